//! Logs on stderr, for people or as JSON.

use std::fmt;
use std::io::{IsTerminal, Write};
use std::sync::{Mutex, OnceLock};

use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, SubscriberExt};

use crate::base::json::Json;
use crate::base::text;
use crate::base::time::format_time;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

static FORMAT: OnceLock<Format> = OnceLock::new();
/// The terminal's last line, which stays below the log.
static PROGRESS: Mutex<String> = Mutex::new(String::new());
const ERASE_LINE: &str = "\r\x1b[K";

pub fn init(is_verbose: bool, format: Format) {
    FORMAT.get_or_init(|| format);
    // Ours only: a library's log knows nothing of our secrets.
    let filter = Targets::new().with_target(
        "poller",
        if is_verbose {
            Level::DEBUG
        } else {
            Level::INFO
        },
    );
    let has_colour = std::io::stderr().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let subscriber = tracing_subscriber::registry()
        .with(filter)
        .with(Lines { has_colour });
    tracing::subscriber::set_global_default(subscriber).expect("logging is set up once");
}

/// A message that is a command's own answer, without time or level.
pub fn say(message: &str) {
    if is_json() {
        write_json(
            Level::INFO,
            Fields {
                message: message.into(),
                subject: None,
            },
        )
    } else {
        write(&printable(message))
    }
}

/// Why a command could not do its work.
pub fn fail(message: &str) {
    if is_json() {
        write_json(
            Level::ERROR,
            Fields {
                message: message.into(),
                subject: None,
            },
        )
    } else {
        say(&format!("error: {message}"))
    }
}

pub fn is_for_a_terminal() -> bool {
    !is_json()
        && std::io::stderr().is_terminal()
        && std::env::var_os("TERM").is_none_or(|kind| kind != "dumb")
}

/// An empty line takes it away.
pub fn set_progress(line: String) {
    // A line that wraps could not be erased.
    let columns = rustix::termios::tcgetwinsize(std::io::stderr())
        .ok()
        .map(|size| usize::from(size.ws_col))
        .filter(|columns| *columns > 0);
    let line = String::from_iter(line.chars().take(columns.unwrap_or(80) - 1));
    let mut shown = PROGRESS.lock().expect("no holder panics");
    if *shown != line {
        let _ = std::io::stderr().write_all(format!("{ERASE_LINE}{line}").as_bytes());
        *shown = line;
    }
}

fn is_json() -> bool {
    FORMAT.get() == Some(&Format::Json)
}

fn write_json(level: Level, Fields { subject, message }: Fields) {
    let (time, level) = (
        format_time(chrono::Utc::now()),
        level.as_str().to_lowercase(),
    );
    let members = [("time", time), ("level", level)]
        .into_iter()
        .chain(subject)
        .chain([("message", message)]);
    write(&Json::of(&indexmap::IndexMap::<_, _>::from_iter(members)).for_a_terminal());
}

/// Text from an API or a module can neither steer the terminal nor pass for a log line of its own.
pub fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' => printable.push_str("\n  "),
            _ if text::is_terminal_control(character) => {
                printable.extend(character.escape_default())
            }
            _ => printable.push(character),
        }
    }
    printable
}

fn write(line: &str) {
    // Polling goes on if nobody reads the log.
    let progress = PROGRESS.lock().expect("no holder panics");
    let erase = if progress.is_empty() { "" } else { ERASE_LINE };
    let _ = std::io::stderr().write_all(format!("{erase}{line}\n{progress}").as_bytes());
}

struct Lines {
    has_colour: bool,
}

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event, _: Context<S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let level = *event.metadata().level();
        if is_json() {
            return write_json(level, fields);
        }
        let subject = match fields.subject {
            Some(("sink", name)) => format!("sink {name}: "),
            Some((_, name)) => format!("{name}: "),
            None => String::new(),
        };
        let label = match level {
            Level::ERROR if self.has_colour => "\x1b[31mERROR\x1b[0m".into(),
            Level::WARN if self.has_colour => "\x1b[33mWARN \x1b[0m".into(),
            _ => format!("{level:<5}"),
        };
        let time = chrono::Utc::now().format("%FT%TZ");
        write(&format!(
            "{time} {label} {}",
            printable(&(subject + &fields.message))
        ));
    }
}

#[derive(Default)]
struct Fields {
    /// `source` or `sink`, and its name.
    subject: Option<(&'static str, String)>,
    message: String,
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.subject = Some((field.name(), value.into()));
    }

    fn record_debug(&mut self, _: &Field, value: &dyn fmt::Debug) {
        self.message = format!("{value:?}");
    }
}
