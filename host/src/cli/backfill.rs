//! `poller backfill`: stores a [`BackfillRequest`] for a source with `window`. A running poller, or
//! the next run, reads that stretch again.

use anyhow::{Context, Result, ensure};
use chrono::Utc;
use clap::Args;

use super::log;
use super::state::{add_changes, load_rules};
use crate::base::time::{Stretch, Timestamp, format_whole_seconds};
use crate::config::Config;
use crate::model::source::{DedupeMode, SourceSpec};
use crate::model::state::{SourceState, StateChange};
use crate::model::time_scale::TimeScale;
use crate::model::window::BackfillRequest;
use crate::store::{Access, Store};

// The arguments of `poller backfill`.
#[derive(Args)]
pub(super) struct Options {
    source: String,
    /// The start, like 2026-03-01 or 2026-03-01T08:00:00Z
    #[arg(long, value_name = "TIME", required_unless_present = "cancel")]
    from: Option<String>,
    /// The end, which is not included
    #[arg(long, value_name = "TIME", required_unless_present = "cancel")]
    to: Option<String>,
    /// Deliver every item again, changed or not
    #[arg(long)]
    resend: bool,
    /// Drop the source's backfills that are not done
    #[arg(long, conflicts_with_all = ["from", "to", "resend"])]
    cancel: bool,
}

/// Stores the request, for each copy if the name stands for several.
pub(super) async fn execute(config: &Config, options: Options) -> Result<()> {
    let name = &options.source;
    let all_rules = load_rules(config, name).await?;
    let mut changes = Vec::new();
    for rules in &all_rules {
        let source = &rules.source;
        ensure!(
            source.has_windows(),
            "`{name}` has no `window`; `poller resync {name}` reads its whole list again"
        );
        let change = match options.from.as_ref().zip(options.to.as_ref()) {
            None => StateChange::CancelBackfills,
            Some((from, to)) => {
                ensure!(
                    options.resend || rules.dedupe != DedupeMode::Off,
                    "`{name}` has dedupe off, so a backfill delivers every item again; if you want \
                     that, say --resend"
                );
                let request = BackfillRequest {
                    stretch: read_stretch(source, from, to)?,
                    resends: options.resend,
                };
                match source.chain {
                    Some(_) => StateChange::BackfillChain(request),
                    None => StateChange::Backfill(request),
                }
            }
        };
        changes.push((source.name.as_str(), change));
    }
    add_changes(&Store::open(&config.state, Access::Concurrent)?, &changes).await?;
    log::say(&format!(
        "{name}: {}",
        describe(&all_rules[0].source, &changes[0].1)
    ));
    Ok(())
}

/// Returns the stretch between two times, as far as it has passed.
fn read_stretch(source: &SourceSpec, from: &str, to: &str) -> Result<Stretch> {
    let start = read_time(source, "--from", from)?;
    let end = read_time(source, "--to", to)?;
    ensure!(start < end, "--from ({from}) has to be before --to ({to})");
    let now = Utc::now();
    ensure!(start < now, "--from ({from}) is in the future");
    // A Unix time has no earlier value than 0.
    let initial = source.initial_watermark(&SourceState::default(), now);
    let scale = initial.and_then(|initial| TimeScale::of(initial, source.times));
    let start = scale.map_or(start, |scale| scale.floor(start).max(start));
    ensure!(
        start < end,
        "--to ({to}) is before any time that the source can ask for"
    );
    Ok(Stretch::new(start, end.min(now)))
}

fn read_time(source: &SourceSpec, option: &str, text: &str) -> Result<Timestamp> {
    let time = source.times.read(text.trim_matches('"'));
    time.with_context(|| {
        format!("{option} needs a time like 2026-03-01 or 2026-03-01T08:00:00Z, not `{text}`")
    })
}

/// Returns what a stored change will do, and when.
fn describe(source: &SourceSpec, change: &StateChange) -> String {
    let (StateChange::Backfill(request) | StateChange::BackfillChain(request)) = change else {
        return "its backfills are cancelled".into();
    };
    let when = match &source.chain {
        Some(_) => "in its next run for each parent key that it has run for",
        None => "now if a poller is running, or else in the next run",
    };
    let mut message = format!(
        "{} to {} is read again, {when}",
        format_whole_seconds(request.stretch.start),
        format_whole_seconds(request.stretch.end)
    );
    if request.resends {
        message += "; that delivers every item again";
    }
    message
}
