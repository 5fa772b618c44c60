//! `poller state` without a subcommand. It prints a [`SourceSummary`] of each source from the
//! store's [`Overview`]. As text, it adds the sinks, the errors and what has left the config.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use chrono::Utc;
use indexmap::{IndexMap, IndexSet};
use serde::Serialize;

use super::log;
use super::output::{OutputFormat, format_table, print};
use crate::base::json::Json;
use crate::base::text::{count, excerpt, format_rough_seconds};
use crate::base::time::format_time;
use crate::config::Config;
use crate::model::ids::{WorkId, definition_of};
use crate::model::listing::FinishedResync;
use crate::model::source::SourceSpec;
use crate::model::state::WaitStatus;
use crate::model::window::Progress;
use crate::poll::Watermark;
use crate::store::{Access, Overview, SourceOverview, Store};

/// How many characters of a watermark the table shows.
const MAX_WATERMARK_LENGTH: usize = 60;
/// The table has no more rows than this for the copies of one source.
const MAX_SHOWN_COPIES: usize = 20;

type Row = [String; 8];
type NamedSummary<'a> = (&'a str, &'a SourceSummary);

/// The summary of each source by its name, in the order of the config.
type Summaries<'a> = IndexMap<&'a str, SourceSummary>;

/// The stored state of one source. This is also the output of `--json`.
#[derive(Default, Serialize)]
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
    /// How far its history, resync and backfills have come, if it reads those in windows.
    progress: Vec<Progress>,
    undelivered: u64,
    dead_letters: u64,
    /// The node that holds the source's lease, if the state is shared.
    node: Option<String>,
}

impl SourceSummary {
    fn new(source: &SourceSpec, overview: &Overview) -> Self {
        let nothing_stored = SourceOverview::default();
        let stored = overview.sources.get(&source.name);
        let stored = stored.unwrap_or(&nothing_stored);
        let state = &stored.state();
        let lag = source
            .watermark(state, Utc::now())
            .and_then(|json| Watermark::read(&json, source.times).lag(Utc::now()));
        Self {
            status: source.status(state),
            paused: stored.is_paused,
            watermark: source.redacted_watermark(state, Utc::now()),
            // A chained source has a watermark for each parent key.
            lag_seconds: match source.chain {
                Some(_) => None,
                None => lag.map(|lag| lag.as_secs()),
            },
            last_success: state.last_success.map(format_time),
            last_error: state.last_error.clone(),
            last_resync: state.listings.last_resync,
            deletions_held: source
                .chain
                .is_none()
                .then(|| state.listings.held_deletions()),
            next_page: state.bookmark.as_ref().map(|bookmark| bookmark.page),
            progress: source.progress(state, Utc::now()),
            undelivered: stored.undelivered,
            dead_letters: stored.dead_letters,
            node: overview.holders.get(&source.work_id()).cloned(),
        }
    }

    /// Returns the summary of a copy whose entry has this `error`.
    fn of_broken(name: &str, error: &str, overview: &Overview) -> Self {
        let nothing_stored = SourceOverview::default();
        let stored = overview.sources.get(name).unwrap_or(&nothing_stored);
        let mut state = stored.state();
        // Without the entry, the secrets in a watermark cannot be hidden.
        if !state.secrets_in_watermark.is_empty() {
            state.watermark = None;
        }
        Self {
            status: state.status,
            paused: stored.is_paused,
            watermark: state.watermark,
            last_success: state.last_success.map(format_time),
            last_error: Some(error.into()),
            undelivered: stored.undelivered,
            dead_letters: stored.dead_letters,
            ..Self::default()
        }
    }

    fn status_word(&self) -> String {
        match self.status {
            WaitStatus::Active if self.paused => "paused".into(),
            WaitStatus::Active if self.last_error.is_some() => "failing".into(),
            status => Json::of(&status).plain_text().into(),
        }
    }

    /// Returns whether an operator would want to see this one among many copies.
    fn stands_out(&self) -> bool {
        self.last_error.is_some()
            || self.dead_letters > 0
            || self.paused
            || !self.progress.is_empty()
    }

    fn row(&self, name: &str) -> Row {
        let watermark = match &self.watermark {
            Some(json) => log::printable(&excerpt(json.text(), MAX_WATERMARK_LENGTH)),
            None => "-".into(),
        };
        [
            name.into(),
            self.status_word(),
            watermark,
            self.lag_seconds.map_or("-".into(), format_rough_seconds),
            self.last_success.clone().unwrap_or("-".into()),
            self.undelivered.to_string(),
            self.dead_letters.to_string(),
            log::printable(self.node.as_deref().unwrap_or_default()),
        ]
    }
}

/// The one source of a definition, or all its copies.
struct Group<'a> {
    sources: &'a [NamedSummary<'a>],
    /// Those that get a row and notes of their own.
    shown: Vec<NamedSummary<'a>>,
}

impl<'a> Group<'a> {
    fn new(sources: &'a [NamedSummary<'a>], lists_all: bool) -> Self {
        let mut shown = sources.to_vec();
        if !lists_all && sources.len() > MAX_SHOWN_COPIES {
            shown.retain(|(_, summary)| summary.stands_out());
            shown.sort_by_key(|(_, summary)| summary.last_error.is_none());
            shown.truncate(MAX_SHOWN_COPIES);
        }
        Self { sources, shown }
    }

    /// Returns the row of a source, or a row that sums up the copies and then some of theirs.
    fn rows(&self) -> Vec<Row> {
        let (name, first) = self.sources[0];
        if definition_of(name) == name {
            return vec![first.row(name)];
        }
        let mut rows = vec![self.total_row(definition_of(name))];
        rows.extend(
            self.shown
                .iter()
                .map(|(name, summary)| summary.row(&format!("  {name}"))),
        );
        let left_out = self.sources.len() - self.shown.len();
        if left_out > 0 {
            let mut row = Row::default();
            row[0] = format!("  {left_out} more (--all)");
            rows.push(row);
        }
        rows
    }

    /// Returns a row with the copies' statuses, their greatest lag, oldest success and sums.
    fn total_row(&self, definition: &str) -> Row {
        let summaries = || self.sources.iter().map(|(_, summary)| *summary);
        let mut statuses = BTreeMap::<_, usize>::new();
        for summary in summaries() {
            *statuses.entry(summary.status_word()).or_default() += 1;
        }
        let statuses: Vec<_> = statuses
            .iter()
            .map(|(word, number)| format!("{number} {word}"))
            .collect();
        let lag = summaries().filter_map(|summary| summary.lag_seconds).max();
        let success = summaries()
            .map(|summary| summary.last_success.as_deref())
            .min();
        [
            definition.into(),
            statuses.join(", "),
            "-".into(),
            lag.map_or("-".into(), format_rough_seconds),
            success.flatten().unwrap_or("-").into(),
            summaries()
                .map(|summary| summary.undelivered)
                .sum::<u64>()
                .to_string(),
            summaries()
                .map(|summary| summary.dead_letters)
                .sum::<u64>()
                .to_string(),
            String::new(),
        ]
    }
}

/// Prints the state of all sources. It works beside a running poller. Of many copies, the text has
/// only a few that stand out, unless it `lists_all`.
pub(super) async fn show(config: &Config, format: OutputFormat, lists_all: bool) -> Result<()> {
    let overview = Store::open(&config.state, Access::Read)?.overview().await?;
    let mut summaries = Summaries::new();
    for source in &config.sources {
        summaries.insert(&source.name, SourceSummary::new(source, &overview));
    }
    for entry in &config.broken_entries {
        for name in &entry.sources {
            summaries.insert(
                name,
                SourceSummary::of_broken(name, &entry.error, &overview),
            );
        }
    }
    // The copies of a broken entry belong with the other copies of their definition.
    let definitions: IndexSet<_> = summaries.keys().copied().map(definition_of).collect();
    summaries.sort_by_cached_key(|name, _| definitions.get_index_of(definition_of(name)));
    if format == OutputFormat::Json {
        return print(&Json::of(&summaries).escape_for_terminal());
    }

    let node_heading = if overview.nodes.is_empty() {
        ""
    } else {
        "NODE"
    };
    let all: Vec<_> = summaries
        .iter()
        .map(|(name, summary)| (*name, summary))
        .collect();
    let groups = all.chunk_by(|(a, _), (b, _)| definition_of(a) == definition_of(b));
    let groups: Vec<_> = groups
        .map(|sources| Group::new(sources, lists_all))
        .collect();
    let mut lines = source_table(&groups, node_heading);
    lines.push(String::new());
    lines.extend(sink_table(config, &overview, node_heading));
    let mut notes: Vec<_> = groups
        .iter()
        .flat_map(|group| &group.shown)
        .flat_map(notes_on)
        .collect();
    notes.extend(removal_notes(config, &overview));
    for note in notes {
        lines.push(format!("\n{}", log::printable(&note)));
    }
    for line in lines {
        print(&line)?;
    }
    Ok(())
}

fn source_table(groups: &[Group], node_heading: &str) -> Vec<String> {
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
    rows.extend(groups.iter().flat_map(Group::rows));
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

/// Returns the notes on a source: how far its windows have come, and why its last poll failed.
fn notes_on((name, summary): &NamedSummary) -> Vec<String> {
    let progress = summary.progress.iter().map(Progress::describe_with_place);
    let notes = progress.chain(summary.last_error.clone());
    notes.map(|note| format!("{name}: {note}")).collect()
}

/// Returns a note for each source and consumer that has left the config, but still has events or
/// dead letters.
fn removal_notes(config: &Config, overview: &Overview) -> Vec<String> {
    let names: HashSet<_> = config.source_names().collect();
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
        if !names.contains(name.as_str()) {
            add_note(name, source.undelivered, source.dead_letters);
        }
    }
    for (id, backlog) in &overview.consumers {
        let is_sink = config.sinks.iter().any(|sink| sink.id() == *id);
        let is_chain = id.source().is_some_and(|name| names.contains(name));
        if !is_sink && !is_chain {
            add_note(&id.to_string(), backlog.events, backlog.dead_letters);
        }
    }
    notes
}
