//! The JSON API. Each handler takes the [`AdminState`] and returns an [`ApiResult`].

mod dead_letters;
mod lookup;
mod overview;
mod source;

use std::sync::Arc;

use axum::http::StatusCode;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use axum::{Json, Router, body, middleware};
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
        .route("/api/{*unknown}", any(StatusCode::NOT_FOUND))
        .layer(middleware::map_response(format_error_as_json))
}

/// Turns an error of axum's own, as for a wrong query or method, into an [`ApiError`].
async fn format_error_as_json(response: Response) -> Response {
    let status = response.status();
    let content_type = response.headers().get(CONTENT_TYPE);
    if status.is_success() || content_type.is_some_and(|value| value == "application/json") {
        return response;
    }
    let (mut parts, body) = response.into_parts();
    parts.headers.remove(CONTENT_TYPE);
    parts.headers.remove(CONTENT_LENGTH);
    let message = match body::to_bytes(body, usize::MAX).await {
        Ok(text) if !text.is_empty() => String::from_utf8_lossy(&text).into_owned(),
        _ => status.to_string(),
    };
    (parts, ApiError::new(status, message)).into_response()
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
