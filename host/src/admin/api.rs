//! The handlers of the JSON API. Each takes the [`AdminState`] and returns an [`ApiResult`].

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use axum::Json as JsonResponse;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::{Value, json};

use super::groups::Grouping;
use super::view::{Condition, ConsumerView, SourceView};
use super::{AdminState, ApiError};
use crate::base::json::Json;
use crate::base::text::excerpt;
use crate::base::time::{Timestamp, clock};
use crate::model::ids::definition_of;
use crate::model::state::WaitStatus;
use crate::runtime::keys::find_key_record;
use crate::runtime::runner::Runner;
use crate::runtime::{Plan, dead_letters};
use crate::store::{DeadLetter, DeadLetterFilter, Overview};

const MAX_SOURCES_PER_PAGE: usize = 50;
const MAX_DEAD_LETTERS_PER_PAGE: usize = 20;
const MAX_ENTRY_ERRORS: usize = 10;
/// How much of a dead letter's event or reply is sent. Either may be a whole document.
const MAX_PREVIEW_LENGTH: usize = 20_000;

type ApiResult = Result<JsonResponse<Value>, ApiError>;

/// The query string that selects the sources of an overview.
#[derive(Deserialize)]
pub(super) struct OverviewQuery {
    /// A part of the source's name, in any case.
    #[serde(default, rename = "q")]
    search: String,
    status: Option<Condition>,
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
        let mut statuses = BTreeMap::new();
        let views = SourceView::all(plan, stored, now)
            .inspect(|view| *statuses.entry(view.status).or_default() += 1);
        let mut listed: Vec<_> = if search.is_empty() && self.status.is_none() {
            let groups = Grouping::new(plan, 0).sources(views).into_iter();
            groups
                .map(|view| (view.status, Listed::View(view.into())))
                .collect()
        } else {
            let matches = |view: &SourceView| {
                self.status.is_none_or(|status| status == view.status)
                    && view.name.to_lowercase().contains(&search)
            };
            views
                .filter(matches)
                .map(|view| (view.status, Listed::Name(view.name)))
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
pub(super) async fn overview(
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
    Ok(JsonResponse(json!({
        "now": now,
        "statuses": statuses,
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

/// Answers `GET /api/sources/{source}` with the source, its consumers and its recent polls.
pub(super) async fn source(
    State(admin): State<Arc<AdminState>>,
    Path(name): Path<String>,
) -> ApiResult {
    let plan = admin.plan();
    let stored = admin.overview().await?;
    let now = clock::now();

    let source = SourceView::new(find_source(&plan, &name)?, &stored, now);
    let own_consumers: HashSet<_> = source.consumers.iter().collect();
    let consumers = ConsumerView::all(&plan, &admin.shared, &stored);
    let consumers: Vec<_> = consumers
        .filter(|consumer| own_consumers.contains(&consumer.name))
        .collect();
    let polls = admin.read_store.recent_polls(&name).await?;
    let activity = admin.read_store.activity(vec![name.clone()], now).await?;
    Ok(JsonResponse(json!({
        "now": now,
        "source": source,
        "sinks": consumers,
        "activity": activity.get(&name),
        "polls": polls,
    })))
}

fn find_source<'a>(plan: &'a Plan, name: &str) -> Result<&'a Runner, ApiError> {
    plan.source(name).ok_or_else(|| {
        let message = format!("there is no source `{name}`");
        ApiError::new(StatusCode::NOT_FOUND, message)
    })
}

/// The query string that names an item's key.
#[derive(Deserialize)]
pub(super) struct KeyQuery {
    key: String,
}

/// Answers `GET /api/sources/{source}/key` with all that the store knows about one key.
pub(super) async fn look_up_key(
    State(admin): State<Arc<AdminState>>,
    Path(name): Path<String>,
    Query(KeyQuery { key }): Query<KeyQuery>,
) -> ApiResult {
    let keeps_keys = find_source(&admin.plan(), &name)?.rules.keeps_keys();
    let mut answer = json!(admin.read_store.look_up(&name, &key).await?);
    answer["remembered"] = json!(find_key_record(&admin.read_store, &name, &key).await?);
    answer["keeps_keys"] = keeps_keys.into();
    Ok(JsonResponse(answer))
}

/// What an operator can do to a source.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Action {
    /// Poll now, whatever the schedule says.
    Poll,
    Pause,
    Resume,
    /// Release the events of a source that waits with `await_signal`.
    Complete,
}

/// Answers `POST /api/sources/{source}/{action}`, for one source or all copies of a definition.
pub(super) async fn control_source(
    State(admin): State<Arc<AdminState>>,
    Path((name, action)): Path<(String, Action)>,
) -> ApiResult {
    let plan = admin.plan();
    let is_copy = |runner: &&Runner| runner.name() != name && definition_of(runner.name()) == name;
    let mut runners: Vec<_> = plan.sources().filter(is_copy).collect();
    if runners.is_empty() {
        runners.push(find_source(&plan, &name)?);
    }
    let actions = runners
        .into_iter()
        .map(|runner| act(&admin, runner, action));
    let results = join_all(actions).await;
    admin.notify_change().await;
    results.into_iter().collect::<Result<(), _>>()?;
    Ok(JsonResponse(json!({})))
}

async fn act(admin: &AdminState, runner: &Runner, action: Action) -> Result<(), ApiError> {
    let store = &admin.shared.store;
    let rules = &runner.rules;
    let name = runner.name();
    let conflict = |reason: &str| ApiError::new(StatusCode::CONFLICT, format!("`{name}` {reason}"));
    match action {
        Action::Poll => {
            if rules.source.chain.is_some() {
                return Err(conflict("runs only for the events of its parent"));
            }
            let state = store.state(&rules.source.scope()).await?;
            if rules.is_finished(&state) {
                return Err(conflict("has no more polls to come"));
            }
            store.set_wants_poll(name, true).await?;
        }
        Action::Pause => store.set_paused(name, true).await?,
        Action::Resume => store.set_paused(name, false).await?,
        Action::Complete => {
            let status = store.complete(rules.source.target()).await?;
            if !matches!(status, WaitStatus::Waiting | WaitStatus::Done) {
                return Err(conflict("is not waiting for a signal"));
            }
        }
    }
    Ok(())
}

/// The query string that selects dead letters: one by `id`, else those of a `source`, else all.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct DeadLetterQuery {
    source: Option<String>,
    id: Option<i64>,
    /// A list starts after this id.
    #[serde(default)]
    after: i64,
    /// Whether a retry includes the letters whose key has a newer event.
    #[serde(default)]
    force: bool,
}

impl DeadLetterQuery {
    fn filter(&self, plan: &Plan) -> DeadLetterFilter {
        let mut filter = DeadLetterFilter::default();
        if let Some(id) = self.id {
            filter.ids.push(id);
        } else if let Some(source) = &self.source {
            let names = plan.sources().map(Runner::name);
            let copies = names.filter(|name| name != source && definition_of(name) == source);
            filter
                .sources
                .extend(copies.chain([source.as_str()]).map(String::from));
        }
        filter
    }
}

/// Answers `GET /api/dead` with one page of dead letters.
pub(super) async fn list_dead_letters(
    State(admin): State<Arc<AdminState>>,
    Query(query): Query<DeadLetterQuery>,
) -> ApiResult {
    // One letter more than a page shows whether there is another page.
    let limit = MAX_DEAD_LETTERS_PER_PAGE + 1;
    let store = &admin.read_store;
    let mut letters = store
        .dead_letters(&query.filter(&admin.plan()), query.after, limit)
        .await?;
    let has_more = letters.len() > MAX_DEAD_LETTERS_PER_PAGE;
    letters.truncate(MAX_DEAD_LETTERS_PER_PAGE);
    let letters: Vec<_> = letters.iter().map(describe_dead_letter).collect();
    Ok(JsonResponse(json!({
        "now": clock::now(),
        "letters": letters,
        "has_more": has_more,
    })))
}

fn describe_dead_letter(letter: &DeadLetter) -> Value {
    json!({
        "id": letter.id,
        "time": letter.time,
        "source": letter.source,
        "target": letter.target,
        "reason": letter.reason,
        "is_stale": letter.is_stale,
        "reply": letter.reply.as_ref().map(preview),
        "event": preview(&letter.event),
    })
}

/// Returns the start of a JSON document as text, so that its numbers keep all of their digits.
fn preview(json: &Json) -> String {
    let text = json.text();
    if text.len() > MAX_PREVIEW_LENGTH {
        excerpt(text, MAX_PREVIEW_LENGTH)
    } else {
        text.into()
    }
}

/// Answers `POST /api/dead/retry`, which queues dead letters again.
pub(super) async fn retry_dead_letters(
    State(admin): State<Arc<AdminState>>,
    Query(query): Query<DeadLetterQuery>,
) -> ApiResult {
    let plan = admin.plan();
    let consumers_of = |name: &str| {
        let runner = plan.source(name)?;
        Some(runner.rules.source.output.consumers.clone())
    };
    let retried = dead_letters::retry(
        &admin.shared.store,
        &query.filter(&plan),
        query.force,
        consumers_of,
        |consumer| plan.has_consumer(consumer),
    )
    .await?;
    admin.notify_change().await;
    Ok(JsonResponse(json!(retried)))
}
