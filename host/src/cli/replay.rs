//! `poller replay`

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{log, print};
use crate::base::text::count;
use crate::config::Config;
use crate::runtime;
use crate::runtime::recording;
use crate::runtime::recording::Entry;

const LINES_PER_RESPONSE: usize = 20;

/// Whether nothing differs, or all that does was accepted.
pub async fn execute(mut config: Config, folder: &Path, accept: bool) -> Result<bool> {
    let files = recording::list(folder)?;
    ensure!(
        !files.is_empty(),
        "{} has no recording; make one with `poller run --record`",
        folder.display()
    );
    let mut names: Vec<_> = files.iter().map(|file| file.source.clone()).collect();
    names.dedup();
    config.narrow_to(&names)?;
    let sources = runtime::prepare(&config, &[]).await?.sources;

    let mut changed = 0;
    for file in &files {
        let source = sources
            .iter()
            .find(|source| source.rules.source.name == file.source)
            .context("it was prepared")?;
        let mut entry = Entry::read(&file.path)?;
        let results = entry
            .replay(&source.rules, &source.hooks)
            .await
            .with_context(|| format!("cannot replay {}", file.path.display()))?;
        let mut lines = recording::differences(&entry.results, &results);
        if lines.is_empty() {
            continue;
        }
        changed += 1;
        if lines.len() > LINES_PER_RESPONSE {
            let more = lines.drain(LINES_PER_RESPONSE..).count();
            lines.push(format!("and {more} more"));
        }
        print(&log::printable(&format!(
            "{}: page {}, {}\n{}",
            file.path.display(),
            entry.page,
            entry.url,
            lines.join("\n")
        )))?;
        if accept {
            entry.results = results;
            entry.write(&file.path)?;
        }
    }
    let total = count(files.len(), "response");
    log::say(&match (changed, accept) {
        (0, _) => format!("{total} replayed; nothing differs"),
        (_, true) => format!("{total} replayed; the new results of {changed} are saved"),
        (_, false) => format!(
            "{total} replayed; {changed} with other results. If those are right, run again with --accept"
        ),
    });
    Ok(changed == 0 || accept)
}
