//! Serves the web page. Each of its files is an [`Asset`] that the binary carries.

use axum::Router;
use axum::http::header;
use axum::routing::get;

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

const ASSETS: [Asset; 9] = [
    Asset {
        url_path: "/",
        media_type: "text/html",
        text: include_str!("page/index.html"),
    },
    Asset {
        url_path: "/style.css",
        media_type: "text/css",
        text: include_str!("page/style.css"),
    },
    script!("app.js"),
    script!("dom.js"),
    script!("parts.js"),
    script!("sections.js"),
    script!("overview.js"),
    script!("source.js"),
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
