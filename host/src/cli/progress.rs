//! The progress line that `poller run` keeps below the log on a terminal. It shows the
//! [`SlowPoll`] that has been running for longest.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::log;
use crate::base::text::{count, format_rough_seconds};
use crate::config::Config;
use crate::model::sink::SinkSpec;
use crate::runtime::Shared;
use crate::sinks::stdout;

const REFRESH_INTERVAL: Duration = Duration::from_millis(250);
/// A poll is shown only once it has run for longer than this.
const MIN_SHOWN_DURATION: Duration = Duration::from_secs(1);

/// A poll that is under way. The one that started first sorts first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SlowPoll {
    started: Instant,
    source: String,
    finished_pages: u64,
    items: u64,
    /// How far its windows have come, if it has many to read.
    progress: Option<String>,
}

/// Returns whether there is a terminal for the line, and no events are printed to one. Events
/// would run into the line, and show progress well enough by themselves.
pub(super) fn can_show(config: &Config) -> bool {
    log::is_interactive() && !prints_events_to_terminal(config)
}

fn prints_events_to_terminal(config: &Config) -> bool {
    let is_used = |sink: &SinkSpec| {
        let id = sink.id();
        let mut sources = config.sources.iter();
        sources.any(|source| source.output.consumers.contains(&id))
    };
    let mut stdout_sinks = config
        .sinks
        .iter()
        .filter(|sink| sink.kind == stdout::KIND.name);
    io::stdout().is_terminal() && stdout_sinks.any(is_used)
}

/// Keeps the line up to date until the future is dropped.
pub(super) async fn show(shared: Arc<Shared>) {
    loop {
        sleep(REFRESH_INTERVAL).await;
        log::set_progress(&format_line(&slow_polls(&shared)));
    }
}

fn slow_polls(shared: &Shared) -> Vec<SlowPoll> {
    let mut polls = Vec::new();
    for (name, status) in shared.monitor.sources().iter() {
        if let Some(running) = &status.lock().running
            && running.since.elapsed() > MIN_SHOWN_DURATION
        {
            polls.push(SlowPoll {
                started: running.since,
                source: name.clone(),
                finished_pages: running.pages,
                items: running.items,
                progress: running
                    .progress
                    .as_ref()
                    .map(|progress| progress.describe()),
            });
        }
    }
    polls
}

/// Returns a line like "orders: page 3, 200 items in 5s, and 2 more". Without polls it is empty.
fn format_line(polls: &[SlowPoll]) -> String {
    let Some(oldest) = polls.iter().min() else {
        return String::new();
    };
    let page = format!("page {}", oldest.finished_pages + 1);
    let mut line = format!(
        "{}: {}, {} in {}",
        oldest.source,
        oldest.progress.as_ref().unwrap_or(&page),
        count(oldest.items, "item"),
        format_rough_seconds(oldest.started.elapsed().as_secs())
    );
    if polls.len() > 1 {
        line.push_str(&format!(", and {} more", polls.len() - 1));
    }
    line
}
