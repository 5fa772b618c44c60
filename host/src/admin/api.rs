//! The JSON API.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::view::{Condition, SinkView, SourceView};
use super::{Admin, ApiError};
use crate::base::text::excerpt;
use crate::base::time::clock;
use crate::model::state::WaitStatus;
use crate::runtime::keys::recall_key;
use crate::runtime::runner::Runner;
use crate::runtime::{Plan, dead_letters};
use crate::store::DeadLetterFilter;

const SOURCES_AT_A_TIME: usize = 50;
const LETTERS_AT_A_TIME: usize = 20;

type Answer = Result<Json<Value>, ApiError>;

#[derive(Deserialize)]
pub(super) struct Filter {
    /// A part of the name.
    #[serde(default)]
    q: String,
    status: Option<Condition>,
    #[serde(default)]
    offset: usize,
}

pub(super) async fn overview(
    State(admin): State<Arc<Admin>>,
    Query(filter): Query<Filter>,
) -> Answer {
    let (plan, stored, now) = (admin.plan(), admin.overview().await?, clock::now());
    let mut sources = SourceView::all(&plan, &stored, now);
    let mut statuses = BTreeMap::<_, usize>::new();
    sources
        .iter()
        .for_each(|source| *statuses.entry(source.status).or_default() += 1);
    let wanted = filter.q.trim().to_lowercase();
    sources.retain(|source| {
        filter.status.is_none_or(|status| status == source.status)
            && source.name.to_lowercase().contains(&wanted)
    });
    sources.sort_by_key(|source| source.status.min(Condition::Active));
    let (matches, shown) = (
        sources.len(),
        Vec::from_iter(
            sources
                .into_iter()
                .skip(filter.offset)
                .take(SOURCES_AT_A_TIME),
        ),
    );
    let activity = admin
        .reading
        .activity(shown.iter().map(|source| source.name.into()).collect(), now)
        .await?;

    let mut held = BTreeMap::<_, usize>::new();
    stored
        .holders
        .values()
        .for_each(|node| *held.entry(node).or_default() += 1);
    let nodes = stored
        .nodes
        .iter()
        .map(|name| json!({"name": name, "holds": held.get(name).unwrap_or(&0)}));
    let removed = stored.sources.iter().filter(|(name, left)| {
        left.undelivered + left.dead_letters > 0 && plan.source(name).is_none()
    });
    let removed = removed.map(|(name, left)| json!({"name": name, "undelivered": left.undelivered, "dead_letters": left.dead_letters}));
    Ok(Json(json!({
        "now": now,
        "statuses": statuses,
        "matches": matches,
        "sources": shown,
        "removed_sources": Vec::from_iter(removed),
        "activity": activity,
        "sinks": SinkView::all(&plan, &admin.shared, &stored),
        "dead_letters": stored.sources.values().map(|source| source.dead_letters).sum::<u64>(),
        "nodes": Vec::from_iter(nodes),
        "reload_error": admin.shared.monitor.reload_error(),
    })))
}

fn find<'a>(plan: &'a Plan, name: &str) -> Result<&'a Runner, ApiError> {
    plan.source(name).ok_or_else(|| {
        ApiError(
            StatusCode::NOT_FOUND,
            format!("there is no source `{name}`"),
        )
    })
}

pub(super) async fn source(State(admin): State<Arc<Admin>>, Path(name): Path<String>) -> Answer {
    let (plan, stored, now) = (admin.plan(), admin.overview().await?, clock::now());
    let source = find(&plan, &name)?;
    let view = SourceView::new(source, &stored, now);
    let mut sinks = SinkView::all(&plan, &admin.shared, &stored);
    sinks.retain(|sink| view.consumers.iter().any(|consumer| consumer == sink.name));
    let (polls, mut activity) = (
        admin.reading.recent_polls(&name).await?,
        admin.reading.activity(vec![name.clone()], now).await?,
    );
    Ok(Json(
        json!({"now": now, "source": view, "sinks": sinks, "activity": activity.remove(&name), "polls": polls}),
    ))
}

#[derive(Deserialize)]
pub(super) struct KeyQuery {
    key: String,
}

pub(super) async fn key(
    State(admin): State<Arc<Admin>>,
    Path(name): Path<String>,
    Query(KeyQuery { key }): Query<KeyQuery>,
) -> Answer {
    let keeps_keys = find(&admin.plan(), &name)?.rules.keeps_keys();
    let mut answer = json!(admin.reading.look_up(&name, &key).await?);
    answer["remembered"] = json!(recall_key(&admin.reading, &name, &key).await?);
    answer["keeps_keys"] = keeps_keys.into();
    Ok(Json(answer))
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Action {
    Poll,
    Pause,
    Resume,
    Complete,
}

pub(super) async fn act(
    State(admin): State<Arc<Admin>>,
    Path((name, action)): Path<(String, Action)>,
) -> Answer {
    let (plan, store) = (admin.plan(), &admin.shared.store);
    let rules = &find(&plan, &name)?.rules;
    let refuse = |why: &str| Err(ApiError(StatusCode::CONFLICT, format!("`{name}` {why}")));
    match action {
        Action::Poll if rules.source.chain.is_some() => {
            return refuse("runs only for the events of its parent");
        }
        Action::Poll if rules.is_finished(&store.state(&rules.source.scope()).await?) => {
            return refuse("has no more polls to come");
        }
        Action::Poll => store.set_wants_poll(&name, true).await?,
        Action::Pause => store.set_paused(&name, true).await?,
        Action::Resume => store.set_paused(&name, false).await?,
        Action::Complete => {
            if !matches!(
                store.complete(rules.source.target()).await?,
                WaitStatus::Waiting | WaitStatus::Done
            ) {
                return refuse("is not waiting for a signal");
            }
        }
    }
    admin.note_change().await;
    Ok(Json(json!({})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Letters {
    source: Option<String>,
    id: Option<i64>,
    #[serde(default)]
    after: i64,
    #[serde(default)]
    force: bool,
}

impl Letters {
    fn selection(&self) -> DeadLetterFilter {
        DeadLetterFilter {
            ids: Vec::from_iter(self.id),
            sources: Vec::from_iter(self.source.clone().filter(|_| self.id.is_none())),
        }
    }
}

pub(super) async fn dead(State(admin): State<Arc<Admin>>, Query(which): Query<Letters>) -> Answer {
    let mut letters = admin
        .reading
        .dead_letters(&which.selection(), which.after, LETTERS_AT_A_TIME + 1)
        .await?;
    let has_more = letters
        .drain(LETTERS_AT_A_TIME.min(letters.len())..)
        .count()
        > 0;
    // As text, which keeps its digits; and only its start, since it may be a whole document.
    let start = |json: &crate::base::json::Json| match json.text() {
        text if text.len() > 20_000 => excerpt(text, 20_000),
        text => text.into(),
    };
    let letters = letters.iter().map(|letter| {
        json!({
            "id": letter.id, "time": letter.time, "source": letter.source, "target": letter.target, "reason": letter.reason,
            "is_stale": letter.is_stale, "reply": letter.reply.as_ref().map(start), "event": start(&letter.event),
        })
    });
    Ok(Json(
        json!({"now": clock::now(), "letters": Vec::from_iter(letters), "has_more": has_more}),
    ))
}

pub(super) async fn retry(State(admin): State<Arc<Admin>>, Query(which): Query<Letters>) -> Answer {
    let plan = admin.plan();
    let consumers_of = |name: &str| Some(plan.source(name)?.rules.source.output.consumers.clone());
    let retried = dead_letters::retry(
        &admin.shared.store,
        &which.selection(),
        which.force,
        consumers_of,
        |consumer| plan.has_consumer(consumer),
    )
    .await?;
    admin.note_change().await;
    Ok(Json(json!(retried)))
}
