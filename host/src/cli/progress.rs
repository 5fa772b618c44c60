//! The progress line that `poller run` keeps below the log on a terminal. It shows the
//! poll that has been running for longest.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::log;
use crate::base::text::{count, format_rough_seconds};
use crate::config::Config;
use crate::model::sink::SinkSpec;
use crate::runtime::Shared;
use crate::runtime::monitor::Running;
use crate::sinks::stdout;

const REFRESH_INTERVAL: Duration = Duration::from_millis(250);
/// A poll is shown only once it has run for longer than this.
const MIN_SHOWN_DURATION: Duration = Duration::from_secs(1);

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

/// Returns the scheduled polls that are slow, with the one that began first at the start.
fn slow_polls(shared: &Shared) -> Vec<Running> {
    let mut polls = shared.monitor.running.all();
    polls.retain(|poll| !poll.is_chain_run && poll.since.elapsed() > MIN_SHOWN_DURATION);
    polls
}

/// Returns a line like "orders: page 3, 200 items in 5s, and 2 more". Without polls it is empty.
fn format_line(polls: &[Running]) -> String {
    let Some(oldest) = polls.first() else {
        return String::new();
    };
    let place = match &oldest.progress {
        Some(progress) => progress.describe(),
        None => format!("page {}", oldest.pages + 1),
    };
    let mut line = format!(
        "{}: {place}, {} in {}",
        oldest.source,
        count(oldest.items, "item"),
        format_rough_seconds(oldest.since.elapsed().as_secs())
    );
    if polls.len() > 1 {
        line.push_str(&format!(", and {} more", polls.len() - 1));
    }
    line
}
