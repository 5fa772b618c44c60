//! `GET /api/sources/{source}/key`, which gathers the [`Traces`] of one item.

use std::sync::Arc;

use anyhow::Result;
use axum::Json;
use axum::extract::{Path, Query, State};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{ApiResult, no_such_source};
use crate::admin::AdminState;
use crate::model::page::key_spellings;
use crate::poll::KeyRecord;
use crate::runtime::keys::find_key_record;
use crate::store::{KeyLookup, Store};

/// The query string that names an item's key.
#[derive(Deserialize)]
pub(super) struct KeyQuery {
    key: String,
}

/// All that the store knows about one key of a source.
#[derive(Serialize)]
struct Traces {
    key: String,
    remembered: Option<KeyRecord>,
    #[serde(flatten)]
    stored: KeyLookup,
}

/// Answers with the traces of the key, and the settings that are needed to make sense of them.
pub(super) async fn show(
    State(admin): State<Arc<AdminState>>,
    Path(name): Path<String>,
    Query(KeyQuery { key }): Query<KeyQuery>,
) -> ApiResult {
    let plan = admin.plan();
    let rules = &plan
        .source(&name)
        .ok_or_else(|| no_such_source(&name))?
        .rules;
    let mut answer = json!(find_traces(&admin.read_store, &name, &key).await?);
    answer["keeps_keys"] = rules.keeps_keys().into();
    answer["dedupe"] = json!(rules.dedupe);
    answer["skips_existing"] = rules.source.skips_existing().into();
    Ok(Json(answer))
}

/// Returns the traces of the first spelling of the `typed` key that has any, or else of the last.
async fn find_traces(store: &Store, source: &str, typed: &str) -> Result<Option<Traces>> {
    let mut traces = None;
    for key in key_spellings(typed) {
        // If the events were read first, an item that came in between would seem delivered.
        let remembered = find_key_record(store, source, &key).await?;
        let stored = store.look_up(source, &key).await?;
        let is_known = remembered.is_some() || !stored.is_empty();
        traces = Some(Traces {
            key,
            remembered,
            stored,
        });
        if is_known {
            break;
        }
    }
    Ok(traces)
}
