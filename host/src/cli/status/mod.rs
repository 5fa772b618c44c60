//! `poller state` without a subcommand. It prints a [`SourceSummary`] of each source from the
//! store's [`Overview`]. As text, it adds the sinks, the errors and what has left the config.

mod group;
mod summary;

use std::collections::HashSet;

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};

use super::log;
use super::output::{OutputFormat, format_table, print};
use crate::base::json::Json;
use crate::base::text::count;
use crate::config::Config;
use crate::model::ids::{WorkId, definition_of};
use crate::model::sink::SinkSpec;
use crate::model::window::Progress;
use crate::runtime::health::{ConsumerHealth, frozen_processes};
use crate::store::{Access, Overview, Store};
use group::{Group, NamedSummary};
use summary::{SourceSummary, describe_trouble};

/// The summary of each source by its name, in the order of the config.
type Summaries<'a> = IndexMap<&'a str, SourceSummary>;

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
    notes.extend(sink_notes(config, &overview));
    notes.extend(removal_notes(config, &overview));
    notes.extend(frozen_processes(&overview));
    if overview.heartbeats.is_empty() && overview.nodes.is_empty() && !overview.lacks_heartbeats {
        notes.push("No poller is running.".into());
    }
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
    let mut rows = vec![["SINK", "BACKLOG", "DEAD", "STATUS", node_heading].map(String::from)];
    let configured: IndexSet<_> = config.sinks.iter().map(SinkSpec::id).collect();
    let stored = overview.consumers.keys().filter(|id| !id.is_chain());
    for id in configured
        .iter()
        .chain(stored.filter(|id| !configured.contains(*id)))
    {
        if id.sink() == Some("stdout") && !overview.consumers.contains_key(id) && !used.contains(id)
        {
            continue;
        }
        let backlog = overview.backlog_of(id);
        let status = match ConsumerHealth::of(id, configured.contains(id), overview).error {
            Some(_) => "failing",
            None => "ok",
        };
        let node = overview.holders.get(&WorkId::from(id));
        rows.push([
            id.to_string(),
            backlog.events.to_string(),
            backlog.dead_letters.to_string(),
            status.into(),
            node.map(|node| log::printable(node)).unwrap_or_default(),
        ]);
    }
    format_table(&rows)
}

/// Returns the notes on a source: how far its windows have come, why it is in trouble, and what
/// it waits for.
fn notes_on((name, summary): &NamedSummary) -> Vec<String> {
    let progress = summary.progress.iter().map(Progress::describe_with_place);
    let notes = progress.chain(describe_trouble(&summary.reason, &summary.hold));
    notes.map(|note| format!("{name}: {note}")).collect()
}

/// Returns a note for each sink that is failing or has to wait.
fn sink_notes(config: &Config, overview: &Overview) -> Vec<String> {
    let mut notes = Vec::new();
    for sink in &config.sinks {
        let ConsumerHealth { error, hold } = ConsumerHealth::of(&sink.id(), true, overview);
        for note in describe_trouble(&error, &hold) {
            notes.push(format!("sink {}: {note}", sink.name));
        }
    }
    notes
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
