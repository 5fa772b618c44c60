//! Logs for people, on stderr.

use std::fmt;
use std::io::{IsTerminal, Write};

use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, SubscriberExt};

pub fn init(is_verbose: bool) {
    // Ours only: a library's log knows nothing of our secrets.
    let filter =
        Targets::new().with_target("poller", if is_verbose { Level::DEBUG } else { Level::INFO });
    let has_colour = std::io::stderr().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let subscriber = tracing_subscriber::registry().with(filter).with(Lines { has_colour });
    tracing::subscriber::set_global_default(subscriber).expect("logging is set up once");
}

/// A message that is a command's own answer, without time or level.
pub fn say(message: &str) {
    write(&printable(message));
}

/// Text from an API or a module can neither steer the terminal nor pass for a log line of its own.
pub fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' => printable.push_str("\n  "),
            '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}' => {
                printable.extend(character.escape_unicode())
            }
            _ if character.is_control() => printable.extend(character.escape_default()),
            _ => printable.push(character),
        }
    }
    printable
}

fn write(line: &str) {
    // Polling goes on if nobody reads the log.
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

struct Lines {
    has_colour: bool,
}

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event, _: Context<S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let level = *event.metadata().level();
        let label = match level {
            Level::ERROR if self.has_colour => "\x1b[31mERROR\x1b[0m".into(),
            Level::WARN if self.has_colour => "\x1b[33mWARN \x1b[0m".into(),
            _ => format!("{level:<5}"),
        };
        let time = chrono::Utc::now().format("%FT%TZ");
        write(&format!("{time} {label} {}", printable(&(fields.subject + &fields.message))));
    }
}

#[derive(Default)]
struct Fields {
    subject: String,
    message: String,
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.subject = match value.strip_prefix(crate::poll::CHAIN_READER) {
            None if field.name() == "sink" => format!("sink {value}: "),
            source => format!("{}: ", source.unwrap_or(value)),
        };
    }

    fn record_debug(&mut self, _: &Field, value: &dyn fmt::Debug) {
        self.message = format!("{value:?}");
    }
}
