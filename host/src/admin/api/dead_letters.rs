//! `GET /api/dead` and `POST /api/dead/retry`, and the [`DeadLetterQuery`] that both take.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ApiResult, preview};
use crate::admin::{AdminState, ApiError};
use crate::base::time::clock;
use crate::model::ids::is_selected_by;
use crate::runtime::Plan;
use crate::runtime::dead_letters::{self, DeadLetterPages};
use crate::runtime::runner::Runner;
use crate::store::{DeadLetter, DeadLetterFilter};

const MAX_LETTERS_PER_PAGE: usize = 20;

/// The query string that selects dead letters: one by `id`, else those of a `source`, else all.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct DeadLetterQuery {
    source: Option<String>,
    id: Option<i64>,
    /// Only the letters for this sink are selected.
    #[serde(default)]
    sink: String,
    /// Only the letters with this key or text are selected.
    #[serde(default, rename = "q")]
    search: String,
    /// A list skips this many letters.
    #[serde(default)]
    offset: usize,
    /// A list starts after this id.
    #[serde(default)]
    after: i64,
    /// Whether a retry includes the letters whose key has a newer event.
    #[serde(default)]
    force: bool,
}

impl DeadLetterQuery {
    fn filter(&self, plan: &Plan) -> DeadLetterFilter {
        let mut filter = DeadLetterFilter {
            sink: self.sink.clone(),
            search: self.search.clone(),
            ..DeadLetterFilter::default()
        };
        if let Some(id) = self.id {
            filter.ids.push(id);
        } else if let Some(source) = &self.source {
            let names = plan.sources().map(Runner::name);
            let copies = names.filter(|name| name != source && is_selected_by(name, source));
            filter
                .sources
                .extend(copies.chain([source.as_str()]).map(String::from));
        }
        filter
    }
}

/// Answers `GET /api/dead` with one page of dead letters.
pub(super) async fn list(
    State(admin): State<Arc<AdminState>>,
    Query(query): Query<DeadLetterQuery>,
) -> ApiResult {
    if query.after > 0 && !query.search.is_empty() {
        let message = "a search is not in the order of ids, so page through it with `offset`";
        return Err(ApiError::new(StatusCode::BAD_REQUEST, message));
    }
    let store = &admin.read_store;
    let mut ids = store.dead_letter_ids(&query.filter(&admin.plan())).await?;
    let matches = ids.len();
    ids.retain(|id| *id > query.after);
    let rest = ids.get(query.offset..).unwrap_or_default();
    let page = &rest[..rest.len().min(MAX_LETTERS_PER_PAGE)];
    let mut letters = store.dead_letters(page).await?;
    letters.sort_by_key(|letter| page.iter().position(|id| *id == letter.id));
    let letters: Vec<_> = letters.iter().map(describe).collect();
    Ok(Json(json!({
        "now": clock::now(),
        "letters": letters,
        "matches": matches,
        "has_more": rest.len() > page.len(),
    })))
}

fn describe(letter: &DeadLetter) -> Value {
    json!({
        "id": letter.id,
        "time": letter.time,
        "source": letter.source,
        "target": letter.target,
        "key": letter.key,
        "reason": letter.reason,
        "is_stale": letter.is_stale,
        "reply": letter.reply.as_ref().map(|reply| preview(reply.text())),
        "event": preview(letter.event.text()),
    })
}

/// Answers `POST /api/dead/retry`, which queues dead letters again.
pub(super) async fn retry(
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
        DeadLetterPages::of(&admin.read_store, &query.filter(&plan)).await?,
        query.force,
        consumers_of,
        |consumer| plan.has_consumer(consumer),
    )
    .await?;
    admin.notify_change().await;
    Ok(Json(json!(retried)))
}
