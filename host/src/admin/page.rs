//! Serves the web page. Each of its files is an [`Asset`] that the binary carries.

use axum::Router;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;

use super::ApiError;

pub(super) const STYLE_PATH: &str = "/style.css";

/// One file of the web page.
struct Asset {
    url_path: &'static str,
    media_type: &'static str,
    text: &'static str,
}

/// Embeds a script of the `page` directory, to be served under its own name.
macro_rules! script {
    ($file:literal) => {
        Asset {
            url_path: concat!("/", $file),
            media_type: "text/javascript",
            text: include_str!(concat!("page/", $file)),
        }
    };
}

const ASSETS: [Asset; 12] = [
    Asset {
        url_path: "/",
        media_type: "text/html",
        text: include_str!("page/index.html"),
    },
    Asset {
        url_path: STYLE_PATH,
        media_type: "text/css",
        text: include_str!("page/style.css"),
    },
    script!("app.js"),
    script!("place.js"),
    script!("dom.js"),
    script!("parts.js"),
    script!("sections.js"),
    script!("overview.js"),
    script!("source.js"),
    script!("polls.js"),
    script!("lookup.js"),
    script!("dead.js"),
];

/// Returns `router` with a route for each file of the page.
pub(super) fn add_routes<S: Clone + Send + Sync + 'static>(mut router: Router<S>) -> Router<S> {
    for asset in ASSETS {
        let content_type = format!("{}; charset=utf-8", asset.media_type);
        let headers = [(header::CONTENT_TYPE, content_type)];
        router = router.route(asset.url_path, get((headers, asset.text)));
    }
    router
}

/// Returns the page that tells a browser's user why the guard has refused them. The guard's messages
/// quote nothing of the request.
pub(super) fn of_refusal(refusal: &ApiError) -> Response {
    let reason = match refusal.status {
        StatusCode::UNAUTHORIZED => {
            "the token is missing or wrong. Enter the `token` of [admin] as the password, with any \
             user name"
        }
        _ => &refusal.message,
    };
    let page = include_str!("page/refused.html").replace("REASON", reason);
    (refusal.status, Html(page)).into_response()
}
