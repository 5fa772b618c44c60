//! `poller replay`: runs today's hooks on each [`Entry`] of a recording, and prints what differs
//! from the recorded results.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use tracing::warn;

use super::authoring::warn_of_stale_modules;
use super::log;
use super::output::print;
use crate::base::text::count;
use crate::config::Config;
use crate::model::ids::{definition_of, is_selected_by};
use crate::runtime;
use crate::runtime::recording::{self, Entry};

/// How many differences are printed for one response.
const MAX_SHOWN_DIFFERENCES: usize = 20;

/// Replays the recording in `directory`. With `accept`, it saves the new results in the recording.
/// Returns whether no hook fails, and nothing differs or all that does was accepted.
pub(super) async fn execute(mut config: Config, directory: &Path, accept: bool) -> Result<bool> {
    let mut files = recording::list(directory)?;
    ensure!(
        !files.is_empty(),
        "{} has no recording; make one with `poller run --record`",
        directory.display()
    );
    // A recording may have the copies of entries that are gone, or wrong at present.
    let present: HashSet<_> = config.sources.iter().map(|source| &source.name).collect();
    let is_absent_copy = |name: &String| definition_of(name) != name && !present.contains(name);
    if !files.iter().all(|file| is_absent_copy(&file.source)) {
        let absent = files.extract_if(.., |file| is_absent_copy(&file.source));
        for name in absent.map(|file| file.source).collect::<BTreeSet<_>>() {
            warn!("left out: the config has no working copy `{name}`");
        }
    }
    let mut names: Vec<_> = files.iter().map(|file| file.source.clone()).collect();
    names.dedup();
    config.retain_sources(&names)?;
    warn_of_stale_modules(&config);
    let prepared = runtime::prepare(&config, &[]).await?;
    if let Some(entry) = prepared.broken_entries.first() {
        bail!("{}", entry.error);
    }
    let sources = prepared.sources;

    let mut changed = 0;
    let mut broken = 0;
    for file in &files {
        let source = sources
            .iter()
            .find(|source| is_selected_by(&source.rules.source.name, &file.source))
            .context("it was prepared")?;
        let mut entry = Entry::read(&file.path)?;
        let results = entry
            .replay(&source.rules, &source.hooks)
            .await
            .with_context(|| format!("cannot replay {}", file.path.display()))?;
        let mut differences = recording::differences(&entry.results, &results);
        // A crash is no result to expect, even if the recording has the same one.
        if let Some(error) = results.hook_error() {
            broken += 1;
            if differences.is_empty() {
                differences.push(format!(
                    "  a hook fails, as it did in the recording: {error}"
                ));
            }
            print_differences(&file.path, &entry, differences)?;
            continue;
        }
        if differences.is_empty() {
            continue;
        }
        changed += 1;
        print_differences(&file.path, &entry, differences)?;
        if accept {
            entry.results = results;
            entry.write(&file.path)?;
        }
    }

    let mut outcomes = Vec::new();
    if broken > 0 {
        outcomes.push(format!("a hook fails on {broken}"));
    }
    match changed {
        0 if broken > 0 => {}
        0 => outcomes.push("nothing differs".into()),
        _ if accept => outcomes.push(format!("the new results of {changed} are saved")),
        _ => outcomes.push(format!(
            "{changed} with other results. If those are right, run again with --accept"
        )),
    }
    let outcome = outcomes.join("; ");
    let responses = count(files.len(), "response");
    log::say(&format!("{responses} replayed; {outcome}"));
    Ok(broken == 0 && (changed == 0 || accept))
}

fn print_differences(path: &Path, entry: &Entry, mut lines: Vec<String>) -> Result<()> {
    if lines.len() > MAX_SHOWN_DIFFERENCES {
        let left_out = lines.len() - MAX_SHOWN_DIFFERENCES;
        lines.truncate(MAX_SHOWN_DIFFERENCES);
        lines.push(format!("and {left_out} more"));
    }
    let heading = format!("{}: page {}, {}", path.display(), entry.page, entry.url);
    print(&log::printable(&format!("{heading}\n{}", lines.join("\n"))))
}
