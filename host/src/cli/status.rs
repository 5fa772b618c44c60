//! `poller state` without a subcommand. It prints a [`SourceSummary`] of each source from the
//! store's [`Overview`]. As text, it adds the sinks, the errors and what has left the config.

use std::collections::HashSet;

use anyhow::Result;
use chrono::Utc;
use indexmap::IndexMap;
use serde::Serialize;

use super::log;
use super::output::{OutputFormat, format_table, print};
use crate::base::json::Json;
use crate::base::text::{count, excerpt, format_rough_seconds};
use crate::base::time::format_time;
use crate::config::Config;
use crate::model::ids::WorkId;
use crate::model::listing::FinishedResync;
use crate::model::source::SourceSpec;
use crate::model::state::WaitStatus;
use crate::poll::Watermark;
use crate::store::{Access, Overview, SourceOverview, Store};

/// How many characters of a watermark the table shows.
const MAX_WATERMARK_LENGTH: usize = 60;

/// The summary of each source by its name, in the order of the config.
type Summaries<'a> = IndexMap<&'a str, SourceSummary>;

/// The stored state of one source. This is also the output of `--json`.
#[derive(Serialize)]
struct SourceSummary {
    status: WaitStatus,
    paused: bool,
    watermark: Option<Json>,
    /// How old the watermark is, if it is a time.
    lag_seconds: Option<u64>,
    last_success: Option<String>,
    last_error: Option<String>,
    last_resync: Option<FinishedResync>,
    /// How many deletions `max_deletes` holds back. For a child, only the log has that.
    deletions_held: Option<u64>,
    /// The page at which an unfinished poll goes on.
    next_page: Option<u64>,
    undelivered: u64,
    dead_letters: u64,
    /// The node that holds the source's lease, if the state is shared.
    node: Option<String>,
}

impl SourceSummary {
    fn new(source: &SourceSpec, overview: &Overview) -> Self {
        let nothing_stored = SourceOverview::default();
        let stored = overview.sources.get(&source.name);
        let stored = stored.map_or(&nothing_stored, Box::as_ref);
        let state = &stored.state;
        let lag = source
            .watermark(state, Utc::now())
            .and_then(|json| Watermark::read(&json, source.times).lag(Utc::now()));
        Self {
            status: source.status(state),
            paused: stored.is_paused,
            watermark: source.redacted_watermark(state, Utc::now()),
            lag_seconds: lag.map(|lag| lag.as_secs()),
            last_success: state.last_success.map(format_time),
            last_error: state.last_error.clone(),
            last_resync: state.listings.last_resync,
            deletions_held: source
                .chain
                .is_none()
                .then(|| state.listings.held_deletions()),
            next_page: state.bookmark.as_ref().map(|bookmark| bookmark.page),
            undelivered: stored.undelivered,
            dead_letters: stored.dead_letters,
            node: overview.holders.get(&source.work_id()).cloned(),
        }
    }

    fn row(&self, name: &str) -> [String; 8] {
        let status = match self.status {
            WaitStatus::Active if self.paused => "paused".into(),
            WaitStatus::Active if self.last_error.is_some() => "failing".into(),
            status => Json::of(&status).plain_text().into(),
        };
        let watermark = match &self.watermark {
            Some(json) => log::printable(&excerpt(json.text(), MAX_WATERMARK_LENGTH)),
            None => "-".into(),
        };
        [
            name.into(),
            status,
            watermark,
            self.lag_seconds.map_or("-".into(), format_rough_seconds),
            self.last_success.clone().unwrap_or("-".into()),
            self.undelivered.to_string(),
            self.dead_letters.to_string(),
            log::printable(self.node.as_deref().unwrap_or_default()),
        ]
    }
}

/// Prints the state of all sources. It works beside a running poller.
pub(super) async fn show(config: &Config, format: OutputFormat) -> Result<()> {
    let overview = Store::open(&config.state, Access::Read)?.overview().await?;
    let mut summaries = Summaries::new();
    for source in &config.sources {
        summaries.insert(&source.name, SourceSummary::new(source, &overview));
    }
    if format == OutputFormat::Json {
        return print(&Json::of(&summaries).escape_for_terminal());
    }

    let node_heading = if overview.nodes.is_empty() {
        ""
    } else {
        "NODE"
    };
    let mut lines = source_table(&summaries, node_heading);
    lines.push(String::new());
    lines.extend(sink_table(config, &overview, node_heading));
    let mut notes = error_notes(&summaries);
    notes.extend(removal_notes(config, &summaries, &overview));
    for note in notes {
        lines.push(format!("\n{}", log::printable(&note)));
    }
    for line in lines {
        print(&line)?;
    }
    Ok(())
}

fn source_table(summaries: &Summaries, node_heading: &str) -> Vec<String> {
    let headings = [
        "SOURCE",
        "STATUS",
        "WATERMARK",
        "LAG",
        "LAST SUCCESS",
        "UNDELIVERED",
        "DEAD",
        node_heading,
    ];
    let mut rows = vec![headings.map(String::from)];
    for (name, summary) in summaries {
        rows.push(summary.row(name));
    }
    format_table(&rows)
}

/// Returns the table of sinks. It leaves out the default sink, `stdout`, if nothing uses that.
fn sink_table(config: &Config, overview: &Overview, node_heading: &str) -> Vec<String> {
    let used: HashSet<_> = config
        .sources
        .iter()
        .flat_map(|source| &source.output.consumers)
        .collect();
    let mut rows = vec![["SINK", "BACKLOG", "DEAD", node_heading].map(String::from)];
    for sink in &config.sinks {
        let id = sink.id();
        let backlog = overview.consumers.get(&id).copied();
        if sink.name == "stdout" && backlog.is_none() && !used.contains(&id) {
            continue;
        }
        let backlog = backlog.unwrap_or_default();
        let node = overview.holders.get(&WorkId::Consume(id));
        rows.push([
            sink.name.clone(),
            backlog.events.to_string(),
            backlog.dead_letters.to_string(),
            node.map(|node| log::printable(node)).unwrap_or_default(),
        ]);
    }
    format_table(&rows)
}

/// Returns a note for each source whose last poll failed.
fn error_notes(summaries: &Summaries) -> Vec<String> {
    let mut notes = Vec::new();
    for (name, summary) in summaries {
        if let Some(error) = &summary.last_error {
            notes.push(format!("{name}: {error}"));
        }
    }
    notes
}

/// Returns a note for each source and consumer that has left the config, but still has events or
/// dead letters.
fn removal_notes(config: &Config, summaries: &Summaries, overview: &Overview) -> Vec<String> {
    let mut notes = Vec::new();
    let mut add_note = |name: &str, events: u64, dead_letters: u64| {
        if events + dead_letters > 0 {
            notes.push(format!(
                "{name}: no longer in the config; {} and {} are kept",
                count(events, "event"),
                count(dead_letters, "dead letter")
            ));
        }
    };
    for (name, source) in &overview.sources {
        if !summaries.contains_key(name.as_str()) {
            add_note(name, source.undelivered, source.dead_letters);
        }
    }
    for (id, backlog) in &overview.consumers {
        let is_sink = config.sinks.iter().any(|sink| sink.id() == *id);
        let is_chain = id.source().is_some_and(|name| summaries.contains_key(name));
        if !is_sink && !is_chain {
            add_note(&id.to_string(), backlog.events, backlog.dead_letters);
        }
    }
    notes
}
