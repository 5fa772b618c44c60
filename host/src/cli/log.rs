//! Everything that poller writes to standard error, in the [`Format`] that the user chose.
//!
//! [`StderrLayer`] writes each `tracing` event as a [`Record`]. A command reports its own result
//! with [`say`]. On a terminal, a progress line stays below both.

use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, OnceLock};
use std::{env, fmt};

use chrono::Utc;
use clap::ValueEnum;
use indexmap::IndexMap;
use rustix::termios::tcgetwinsize;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, SubscriberExt};

use crate::base::json::Json;
use crate::base::text;
use crate::base::time::format_time;

const ERASE_LINE: &str = "\r\x1b[K";
const RED: &str = "\x1b[31m";
const YELLOW: &str = "\x1b[33m";
const RESET_COLOUR: &str = "\x1b[0m";
/// The width of a terminal that does not tell its own.
const DEFAULT_COLUMNS: usize = 80;

static FORMAT: OnceLock<Format> = OnceLock::new();
/// The terminal's last line, which stays below the log. It is empty if there is none.
static PROGRESS_LINE: Mutex<String> = Mutex::new(String::new());

// The values of `--log-format`.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
}

/// Sets up the process's log, for events of `level` and more severe ones. Call it only once.
pub(super) fn init(level: Level, format: Format) {
    FORMAT.get_or_init(|| format);
    // Only our own events pass: a library's log knows nothing of our secrets.
    let filter = Targets::new().with_target("poller", level);
    let is_colour_disabled = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    let has_colour = io::stderr().is_terminal() && !is_colour_disabled;
    let subscriber = tracing_subscriber::registry()
        .with(filter)
        .with(StderrLayer { has_colour });
    tracing::subscriber::set_global_default(subscriber).expect("logging is set up once");
}

/// Writes a message that is a command's own answer. As text, it has no time and no level.
pub(super) fn say(message: &str) {
    if is_json() {
        write_line(&Record::plain(message).format_json(Level::INFO));
    } else {
        write_line(&printable(message));
    }
}

/// Writes the reason why a command could not do its work.
pub(super) fn say_error(message: &str) {
    if is_json() {
        write_line(&Record::plain(message).format_json(Level::ERROR));
    } else {
        say(&format!("error: {message}"));
    }
}

/// Returns whether the log is text on a terminal that can erase a line.
pub(super) fn is_interactive() -> bool {
    let is_dumb = env::var_os("TERM").is_some_and(|kind| kind == "dumb");
    !is_json() && io::stderr().is_terminal() && !is_dumb
}

/// Replaces the progress line. An empty `line` removes it.
pub(super) fn set_progress(line: &str) {
    // A line that wraps could not be erased.
    let line: String = line.chars().take(terminal_columns() - 1).collect();
    let mut shown = PROGRESS_LINE.lock().expect("no holder panics");
    if *shown != line {
        write_stderr(&format!("{ERASE_LINE}{line}"));
        *shown = line;
    }
}

/// Removes the progress line, if there is one.
pub(super) fn clear_progress() {
    set_progress("");
}

/// Returns `text` with its control characters escaped and its further lines indented. Text from an
/// API or a module can then neither steer the terminal nor pass for a log line of its own.
pub(super) fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for character in text.chars() {
        if character == '\n' {
            printable.push_str("\n  ");
        } else if text::is_terminal_control(character) {
            printable.extend(character.escape_default());
        } else {
            printable.push(character);
        }
    }
    printable
}

fn is_json() -> bool {
    FORMAT.get() == Some(&Format::Json)
}

fn terminal_columns() -> usize {
    match tcgetwinsize(io::stderr()) {
        Ok(size) if size.ws_col > 0 => size.ws_col.into(),
        _ => DEFAULT_COLUMNS,
    }
}

/// Writes a line above the progress line.
fn write_line(line: &str) {
    let progress = PROGRESS_LINE.lock().expect("no holder panics");
    let erase = if progress.is_empty() { "" } else { ERASE_LINE };
    write_stderr(&format!("{erase}{line}\n{progress}"));
}

fn write_stderr(text: &str) {
    // Polling goes on if nobody reads the log.
    let _ = io::stderr().write_all(text.as_bytes());
}

/// The `tracing` layer that writes one line for each event.
struct StderrLayer {
    has_colour: bool,
}

impl StderrLayer {
    fn format_text(&self, level: Level, record: Record) -> String {
        let message = match record.subject {
            Some(("sink", name)) => format!("sink {name}: {}", record.message),
            Some((_, name)) => format!("{name}: {}", record.message),
            None => record.message,
        };
        let label = match level {
            Level::ERROR if self.has_colour => format!("{RED}ERROR{RESET_COLOUR}"),
            Level::WARN if self.has_colour => format!("{YELLOW}WARN {RESET_COLOUR}"),
            _ => format!("{level:<5}"),
        };
        let time = Utc::now().format("%FT%TZ");
        format!("{time} {label} {}", printable(&message))
    }
}

impl<S: Subscriber> Layer<S> for StderrLayer {
    fn on_event(&self, event: &Event, _: Context<S>) {
        let mut record = Record::default();
        event.record(&mut record);
        let level = *event.metadata().level();
        let line = if is_json() {
            record.format_json(level)
        } else {
            self.format_text(level, record)
        };
        write_line(&line);
    }
}

/// The fields of one log event.
#[derive(Default)]
struct Record {
    /// What the event is about: the word `source` or `sink`, and the name of that.
    subject: Option<(&'static str, String)>,
    message: String,
}

impl Record {
    fn plain(message: &str) -> Self {
        Self {
            subject: None,
            message: message.into(),
        }
    }

    fn format_json(self, level: Level) -> String {
        let mut members = IndexMap::new();
        members.insert("time", format_time(Utc::now()));
        members.insert("level", level.as_str().to_lowercase());
        if let Some((kind, name)) = self.subject {
            members.insert(kind, name);
        }
        members.insert("message", self.message);
        Json::of(&members).escape_for_terminal()
    }
}

/// `tracing` passes a field that is a string to `record_str`, and the message to `record_debug`.
impl Visit for Record {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.subject = Some((field.name(), value.into()));
    }

    fn record_debug(&mut self, _: &Field, value: &dyn fmt::Debug) {
        self.message = format!("{value:?}");
    }
}
