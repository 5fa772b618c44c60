//! `poller try`: takes one page through the real state machine, with nothing stored or delivered.
//!
//! [`dry_run`] drives the poll and fills in a [`report::TrialReport`], which is printed as JSON or
//! by [`display`].

mod display;
mod dry_run;
mod hints;
mod reading;
mod report;
mod saved;

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;

pub(super) use dry_run::without_log;
pub(super) use reading::read_response;

use super::authoring::warn_of_stale_modules;
use super::log;
use super::output::print;
use crate::base::json::Json;
use crate::config::{Config, Purpose};
use crate::http::transport::NetworkConnector;
use crate::model::event::{EventContext, Parent};
use crate::model::ids::definition_of;
use crate::model::source::SourceSpec;
use crate::runtime;
use crate::store::{Access, Store};

// The arguments of `poller try`.
#[derive(Args)]
pub(super) struct Options {
    source: String,
    /// Send nothing, and read the body from this file; it may start with a head, as from `curl -i`
    #[arg(long, value_name = "FILE")]
    response: Option<PathBuf>,
    /// For a source with `for_each`: the data of a parent's event
    #[arg(long, value_name = "JSON")]
    item: Option<String>,
    /// One JSON object, with all items
    #[arg(long)]
    json: bool,
}

impl Options {
    /// Returns what the config is loaded for. With a saved response, no request is sent.
    pub fn purpose(&self) -> Purpose {
        match self.response {
            Some(_) => Purpose::Offline,
            None => Purpose::Polling,
        }
    }
}

/// Tries one page of the source, or of each of its copies, and prints the reports. Returns whether a
/// poll would get past each of those pages.
pub(super) async fn execute(mut config: Config, options: Options) -> Result<bool> {
    config.retain_sources(&[options.source])?;
    warn_of_stale_modules(&config);
    let saved_response = options.response.as_deref();
    let store = match saved_response {
        Some(_) => Store::open(&config.state, Access::Read)?,
        None => runtime::open_store_for_inspection(&config)?,
    };
    let prepared = runtime::prepare(&config, &[]).await?;
    for entry in &prepared.broken_entries[config.broken_entries.len()..] {
        log::say_error(&entry.error);
    }
    let mut is_success = prepared.broken_entries.is_empty();
    let mut clients = runtime::http_clients(NetworkConnector, &store);
    for source in prepared.sources {
        let parent = parent_from_item(&source.rules.source, options.item.as_deref())?;
        let report = dry_run::run(source, &store, &mut clients, parent, saved_response).await?;
        if options.json {
            print(&Json::of(&report).escape_for_terminal())?;
        } else {
            display::print_report(&report)?;
        }
        is_success &= report.error.is_none();
    }
    Ok(is_success)
}

/// Returns the parent event that `--item` stands for. A chained source needs one, and no other
/// source takes one.
pub(super) fn parent_from_item(source: &SourceSpec, item: Option<&str>) -> Result<Option<Parent>> {
    match (&source.chain, item) {
        (None, None) => Ok(None),
        (None, Some(_)) => bail!("--item is for a source with `for_each`"),
        (Some(chain), None) => bail!(
            "it runs for each event of `{}`; give one's data with --item",
            chain.parent
        ),
        (Some(chain), Some(item)) => {
            let item = Json::parse(item).context("--item is not JSON")?;
            let context = EventContext {
                outputs: [(definition_of(&chain.parent).into(), item.clone())].into(),
                ..EventContext::default()
            };
            Ok(Some(Parent {
                item,
                key: None,
                change: None,
                context,
            }))
        }
    }
}
