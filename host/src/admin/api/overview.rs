//! `GET /api/overview`, and the [`OverviewQuery`] that selects its sources.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use serde::Deserialize;
use serde_json::{Value, json};

use super::ApiResult;
use crate::admin::AdminState;
use crate::admin::groups::Grouping;
use crate::admin::view::{ConsumerView, SourceView};
use crate::base::time::{Timestamp, clock};
use crate::model::ids::ConsumerId;
use crate::runtime::Plan;
use crate::runtime::health::{Condition, frozen_processes};
use crate::store::Overview;

const MAX_SOURCES_PER_PAGE: usize = 50;
const MAX_ENTRY_ERRORS: usize = 10;

/// The query string that selects the sources of an overview.
#[derive(Deserialize)]
pub(super) struct OverviewQuery {
    /// A part of the source's name, in any case.
    #[serde(default, rename = "q")]
    search: String,
    status: Option<Condition>,
    /// The name of a sink that the source sends to.
    sink: Option<String>,
    /// How many of the matching sources to skip.
    #[serde(default)]
    offset: usize,
}

impl OverviewQuery {
    /// Returns the sources that match, with those that need attention first, and how many sources
    /// there are of each status. Unless the query narrows them down, copies are summed up.
    fn select<'a>(
        &self,
        plan: &'a Plan,
        stored: &'a Overview,
        now: Timestamp,
    ) -> (Vec<Listed<'a>>, BTreeMap<Condition, usize>) {
        let search = self.search.trim().to_lowercase();
        let sink = self.sink.clone().map(ConsumerId::Sink);
        let mut statuses = BTreeMap::new();
        let views = SourceView::all(plan, stored, now)
            .inspect(|view| *statuses.entry(view.health.status).or_default() += 1);
        let mut listed: Vec<_> = if search.is_empty() && self.status.is_none() && sink.is_none() {
            let groups = Grouping::new(plan, 0).sources(views).into_iter();
            groups
                .map(|view| (view.health.status, Listed::View(view.into())))
                .collect()
        } else {
            let matches = |view: &SourceView| {
                self.status
                    .is_none_or(|status| status == view.health.status)
                    && sink
                        .as_ref()
                        .is_none_or(|sink| view.consumers.contains(sink))
                    && view.name.to_lowercase().contains(&search)
            };
            views
                .filter(matches)
                .map(|view| (view.health.status, Listed::Name(view.name)))
                .collect()
        };
        // Sources that are done keep their places among the active ones.
        listed.sort_by_key(|(status, _)| Condition::Active.min(*status));
        (
            listed.into_iter().map(|(_, source)| source).collect(),
            statuses,
        )
    }
}

/// A row of the overview. Of the many that may match a search, only those on one page need a view.
enum Listed<'a> {
    View(Box<SourceView<'a>>),
    Name(&'a str),
}

/// Answers `GET /api/overview` with one page of sources, and with all consumers and nodes.
pub(super) async fn show(
    State(admin): State<Arc<AdminState>>,
    Query(query): Query<OverviewQuery>,
) -> ApiResult {
    let plan = admin.plan();
    let stored = admin.overview().await?;
    let now = clock::now();

    let (matching, statuses) = query.select(&plan, &stored, now);
    let match_count = matching.len();
    let page: Vec<_> = matching
        .into_iter()
        .skip(query.offset)
        .take(MAX_SOURCES_PER_PAGE)
        .filter_map(|listed| match listed {
            Listed::View(view) => Some(*view),
            Listed::Name(name) => Some(SourceView::new(plan.source(name)?, &stored, now)),
        })
        .collect();
    let names = page.iter().map(|source| source.name.into()).collect();
    let activity = admin.read_store.activity(names, now).await?;
    let dead_letters: u64 = stored
        .sources
        .values()
        .map(|source| source.dead_letters)
        .sum();
    let broken_entries = plan.broken_entries.iter().take(MAX_ENTRY_ERRORS);
    let entry_errors: Vec<_> = broken_entries.map(|entry| &entry.error).collect();
    let in_trouble = statuses.iter().filter(|(status, _)| status.is_trouble());
    let in_trouble: usize = in_trouble.map(|(_, sources)| sources).sum();
    Ok(Json(json!({
        "now": now,
        "statuses": statuses,
        "sources_in_trouble": in_trouble,
        "frozen": frozen_processes(&stored),
        "matches": match_count,
        "sources": page,
        "removed_sources": removed_sources(&plan, &stored),
        "activity": activity,
        "sinks": Grouping::new(&plan, 0).consumers(ConsumerView::all(&plan, &admin.shared, &stored)),
        "dead_letters": dead_letters,
        "nodes": nodes(&stored),
        "broken_entries": plan.broken_entries.len(),
        "entry_errors": entry_errors,
        "reload_error": admin.shared.monitor.reload_error(),
    })))
}

/// Lists the sources that have left the config, but still have events or dead letters.
fn removed_sources(plan: &Plan, stored: &Overview) -> Vec<Value> {
    let mut removed = Vec::new();
    for (name, source) in &stored.sources {
        if source.undelivered + source.dead_letters > 0 && plan.source(name).is_none() {
            removed.push(json!({
                "name": name,
                "undelivered": source.undelivered,
                "dead_letters": source.dead_letters,
            }));
        }
    }
    removed
}

/// Lists the nodes of the cluster, each with the number of leases that it holds.
fn nodes(stored: &Overview) -> Vec<Value> {
    let leases = count_each(stored.holders.values());
    let describe = |name| json!({"name": name, "holds": leases.get(name).unwrap_or(&0)});
    stored.nodes.iter().map(describe).collect()
}

/// Returns how often each value occurs.
fn count_each<T: Ord>(values: impl Iterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    for value in values {
        *counts.entry(value).or_default() += 1;
    }
    counts
}
