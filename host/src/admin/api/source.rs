//! `GET /api/sources/{source}`, and each [`Action`] that an operator can post to a source. The name
//! of a definition stands for all its copies.

use std::collections::HashSet;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ApiResult, no_such_source, preview};
use crate::admin::groups::Grouping;
use crate::admin::view::{ConsumerView, SourceView};
use crate::admin::{AdminState, ApiError};
use crate::base::time::clock;
use crate::model::ids::{Scope, is_selected_by};
use crate::model::state::WaitStatus;
use crate::runtime::Plan;
use crate::runtime::health::{Condition, frozen_processes};
use crate::runtime::runner::Runner;

const MAX_HELD_EVENTS_SHOWN: usize = 5;

/// Answers `GET /api/sources/{source}` with the source, its consumers and its recent polls.
pub(super) async fn show(
    State(admin): State<Arc<AdminState>>,
    Path(name): Path<String>,
) -> ApiResult {
    let plan = admin.plan();
    let stored = admin.overview().await?;
    let now = clock::now();

    let runners = select(&plan, &name)?;
    let mut views = runners
        .iter()
        .map(|runner| SourceView::new(runner, &stored, now));
    let own_consumers: HashSet<_> = runners
        .iter()
        .flat_map(|runner| &runner.rules.source.output.consumers)
        .collect();
    let consumers = ConsumerView::all(&plan, &admin.shared, &stored)
        .filter(|consumer| own_consumers.contains(&consumer.name));
    let is_one_source = runners[0].name() == name;
    let (source, consumers) = if is_one_source {
        (views.next(), consumers.collect())
    } else {
        let grouping = Grouping::new(&plan, 0);
        (grouping.sources(views).pop(), grouping.consumers(consumers))
    };
    let is_waiting = |source: &SourceView| source.health.status == Condition::Waiting;
    let held = if is_one_source && source.as_ref().is_some_and(is_waiting) {
        Some(held_events(&admin, &name).await?)
    } else {
        None
    };
    let polls = admin.read_store.recent_polls(&name).await?;
    let activity = admin.read_store.activity(vec![name.clone()], now).await?;
    Ok(Json(json!({
        "now": now,
        "source": source,
        "sinks": consumers,
        "activity": activity.get(&name),
        "polls": polls,
        "held": held,
        "frozen": frozen_processes(&stored),
    })))
}

/// Describes the events that `complete` would release.
async fn held_events(admin: &AdminState, source: &str) -> Result<Value, ApiError> {
    let scope = Scope::of_source(source);
    let store = &admin.read_store;
    let held = store.held_events(&scope, MAX_HELD_EVENTS_SHOWN).await?;
    let first: Vec<_> = held
        .first
        .iter()
        .map(|event| json!({"key": event.subject, "data": preview(event.data_text())}))
        .collect();
    Ok(json!({"count": held.count, "first": first}))
}

/// Returns the source of this name, or all copies of the definition. There is at least one.
fn select<'a>(plan: &'a Plan, name: &str) -> Result<Vec<&'a Runner>, ApiError> {
    if let Some(runner) = plan.source(name) {
        return Ok(vec![runner]);
    }
    let is_copy = |runner: &&Runner| is_selected_by(runner.name(), name);
    let copies: Vec<_> = plan.sources().filter(is_copy).collect();
    if copies.is_empty() {
        return Err(no_such_source(name));
    }
    Ok(copies)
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

/// Answers `POST /api/sources/{source}/{action}`. For a poll of one source, the answer says what
/// that has to wait for.
pub(super) async fn control(
    State(admin): State<Arc<AdminState>>,
    Path((name, action)): Path<(String, Action)>,
) -> ApiResult {
    let plan = admin.plan();
    let runners = select(&plan, &name)?;
    let mut answer = json!({});
    if let (Action::Poll, [runner]) = (action, &runners[..]) {
        let stored = admin.overview().await?;
        let health = SourceView::new(runner, &stored, clock::now()).health;
        answer = json!({"hold": health.hold, "running_page": health.running_page});
    }
    let results = join_all(runners.iter().map(|runner| act(&admin, runner, action))).await;
    admin.notify_change().await;
    results.into_iter().collect::<Result<(), _>>()?;
    Ok(Json(answer))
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
            store.request_poll(name).await?;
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
