//! The JSON API. Each handler takes the [`AdminState`] and returns an [`ApiResult`].

mod dead_letters;
mod lookup;
mod overview;
mod source;

use std::sync::Arc;

use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::Value;

use super::{AdminState, ApiError};
use crate::base::text::excerpt;

/// How much of an event or a reply is sent. Either may be a whole document.
const MAX_PREVIEW_LENGTH: usize = 20_000;

type ApiResult = Result<Json<Value>, ApiError>;

/// Returns the routes of the API.
pub(super) fn routes() -> Router<Arc<AdminState>> {
    Router::new()
        .route("/api/overview", get(overview::show))
        .route("/api/sources/{source}", get(source::show))
        .route("/api/sources/{source}/key", get(lookup::show))
        .route("/api/sources/{source}/{action}", post(source::control))
        .route("/api/dead", get(dead_letters::list))
        .route("/api/dead/retry", post(dead_letters::retry))
}

fn no_such_source(name: &str) -> ApiError {
    ApiError::new(
        StatusCode::NOT_FOUND,
        format!("there is no source `{name}`"),
    )
}

/// Returns the start of a JSON document as text, so that its numbers keep all of their digits.
fn preview(json: &str) -> String {
    if json.len() > MAX_PREVIEW_LENGTH {
        excerpt(json, MAX_PREVIEW_LENGTH)
    } else {
        json.into()
    }
}
