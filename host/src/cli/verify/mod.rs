//! `poller verify`: tests a source against the live API, for the mistakes that lose or repeat items.
//!
//! A [`Verifier`] reads the list twice, and in between polls from chosen watermarks. The checks in
//! the other files turn that into a [`Report`]. Data may change meanwhile, so each check reports only
//! what it has seen twice.

mod continuations;
mod keys;
mod pages;
mod report;
mod volatile;
mod watermarks;

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use http::Method;
use tokio::time::{Instant, sleep_until};

use super::authoring::warn_of_stale_modules;
use super::log;
use super::output::OutputFormat;
use super::sampling::{self, ENDLESS, End, Outlook, Route, Sample, Sampler};
use super::trial::parent_from_item;
use crate::base::blocking;
use crate::base::paging_names::MISSED_PAGE;
use crate::base::text;
use crate::config::Config;
use crate::http::transport::NetworkConnector;
use crate::model::source::SourceSpec;
use crate::runtime::{self, PreparedSource};
use report::Report;

const MAX_REQUESTS: usize = 60;
/// Each reading of the list has at most this many pages.
const MAX_PAGES: usize = 10;
/// Readings are this far apart, so that a field which counts seconds differs between them.
const TIME_BETWEEN_READINGS: Duration = Duration::from_millis(1100);

// The arguments of `poller verify`.
#[derive(Args)]
pub(super) struct Options {
    source: String,
    /// For a source with `for_each`: the data of a parent's event
    #[arg(long, value_name = "JSON")]
    item: Option<String>,
    /// Repeat a request that is not a GET without asking
    #[arg(short, long)]
    yes: bool,
    /// One JSON object, with the findings
    #[arg(long)]
    json: bool,
}

/// The tests of one source.
struct Verifier {
    source: PreparedSource,
    sampler: Sampler,
    /// When the last reading of the list has ended.
    last_read: Option<Instant>,
    report: Report,
}

/// Verifies the source, or its first copy, and prints the report. Returns whether all is well.
pub(super) async fn execute(mut config: Config, options: Options) -> Result<bool> {
    config.retain_sources(&[options.source])?;
    warn_of_stale_modules(&config);
    let prepared = runtime::prepare(&config, &[]).await?;
    let copies = prepared.sources.len();
    let source = prepared.sources.into_iter().next();
    let source = sampling::simplify(source.context("the source's entry is broken")?)?;
    let spec = source.rules.source.clone();
    let parent = parent_from_item(&spec, options.item.as_deref())?;
    if !options.yes {
        ask_before_repeating(&spec).await?;
    }
    let store = runtime::open_store_for_inspection(&config)?;
    let client = source.client(&mut runtime::http_clients(NetworkConnector, &store), true)?;
    let mut verifier = Verifier {
        source,
        sampler: Sampler::new(client, parent, MAX_REQUESTS),
        last_read: None,
        report: Report::new(&spec.name),
    };
    if copies > 1 {
        verifier.report.note(format!(
            "Of the {copies} copies, only the first was tested."
        ));
    }
    let result = verifier.run().await;
    let mut report = verifier.report;
    report.error = result.err().map(|error| format!("{error:#}"));
    report.requests = verifier.sampler.requests;
    report.print(spec.secrets(), OutputFormat::from_json_flag(options.json))?;
    Ok(report.findings.is_empty() && report.error.is_none())
}

/// Fails unless the request only reads, or the user agrees to have it repeated.
async fn ask_before_repeating(source: &SourceSpec) -> Result<()> {
    let method = &source.fetch.request.method;
    if matches!(*method, Method::GET | Method::HEAD) {
        return Ok(());
    }
    let warning = format!("verify sends this source's {method} request up to {MAX_REQUESTS} times");
    ensure!(
        io::stdin().is_terminal(),
        "{warning}. If it changes nothing, add --yes"
    );
    log::say(&format!("{warning}. Go on? [y/N]"));
    let answer = blocking::spawn(|| io::stdin().lines().next().transpose()).await??;
    let answer = answer.unwrap_or_default().trim().to_lowercase();
    ensure!(matches!(answer.as_str(), "y" | "yes"), "nothing was sent");
    Ok(())
}

impl Verifier {
    /// Runs the checks. An error says why a poll of the source would fail, or never end.
    async fn run(&mut self) -> Result<()> {
        let first = self.read_list(MAX_PAGES).await;
        if first
            .error()
            .is_some_and(|error| error.contains(MISSED_PAGE))
        {
            self.report_missed_page(&first).await;
            return Ok(());
        }
        if let Some(error) = first.error() {
            bail!("{error}");
        }
        self.describe(&first);
        if self.sampler.outlook(&self.source, &first).await == Outlook::EndlessItems {
            bail!(
                "{ENDLESS}: a page far past any real end still has items and a next page. Make the paging hook stop"
            );
        }
        let probes = self.probe_watermark(&first).await?;
        let second = self.read_list(MAX_PAGES).await;
        if let Some(error) = second.error() {
            bail!("the second reading has failed: {error}");
        }
        let volatile = self.check_content(&first, &second).await;
        self.check_keys(&first, &second, &volatile);
        self.check_pages(&first, &second).await;
        self.check_watermark(&first, &second, probes).await;
        if self.sampler.is_spent() {
            self.report
                .note("Not every test was finished, since no more requests could be sent.");
        }
        Ok(())
    }

    /// Reads the list from its start, as a first poll does.
    async fn read_list(&mut self, max_pages: usize) -> Sample {
        if let Some(last_read) = self.last_read {
            sleep_until(last_read + TIME_BETWEEN_READINGS).await;
        }
        let sample = self
            .sampler
            .sample(&self.source, Route::first(max_pages))
            .await;
        self.last_read = Some(Instant::now());
        sample
    }

    /// Records how much has been read, and what that leaves untested.
    fn describe(&mut self, sample: &Sample) {
        let report = &mut self.report;
        report.pages = sample.pages.len();
        report.items = sample.items().count();
        if !self.source.rules.is_split {
            report.note("The source has no `split`, so each response is one item.");
        }
        if sample.end == End::Cut {
            report.note("Only the start of the list was read, so its end was not tested.");
        }
        if report.items == 0 {
            report.note("There were no items, so the key and the watermark were not tested.");
        }
        let errors: Vec<_> = sample
            .pages
            .iter()
            .flat_map(|page| &page.item_errors)
            .collect();
        if let Some(error) = errors.first() {
            report.note(format!(
                "{} would be set aside: {error}",
                text::count(errors.len(), "item")
            ));
        }
    }
}
