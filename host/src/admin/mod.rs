//! The admin port: a health check, metrics, a JSON API, and the web page that shows it.

mod api;
mod guard;
mod metrics;
mod view;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, oneshot, watch};
use tokio::time::{Instant, timeout};
use tracing::info;

use crate::base::time::{Timestamp, clock};
use crate::model::storage::StoreLocation;
use crate::runtime::{Plan, Shared};
use crate::store::{Access, Overview, Store};

const PAGE: [(&str, &str, &str); 9] = [
    ("/", "text/html", include_str!("page/index.html")),
    ("/style.css", "text/css", include_str!("page/style.css")),
    ("/app.js", "text/javascript", include_str!("page/app.js")),
    ("/dom.js", "text/javascript", include_str!("page/dom.js")),
    (
        "/parts.js",
        "text/javascript",
        include_str!("page/parts.js"),
    ),
    (
        "/sections.js",
        "text/javascript",
        include_str!("page/sections.js"),
    ),
    (
        "/overview.js",
        "text/javascript",
        include_str!("page/overview.js"),
    ),
    (
        "/source.js",
        "text/javascript",
        include_str!("page/source.js"),
    ),
    ("/dead.js", "text/javascript", include_str!("page/dead.js")),
];

struct Admin {
    shared: Arc<Shared>,
    plan: watch::Receiver<Arc<Plan>>,
    /// A connection of its own, so that no commit waits for a long read.
    reading: Store,
    overview: Mutex<Option<(Instant, Arc<Overview>)>>,
    started: Timestamp,
}

/// It is served until this is dropped.
pub struct Port {
    stop: Option<oneshot::Sender<()>>,
    thread: Option<std::thread::JoinHandle<std::io::Result<()>>>,
}

impl Drop for Port {
    /// The thread holds the state, which must be closed before the process ends.
    fn drop(&mut self) {
        self.stop = None;
        let _ = self.thread.take().map(|thread| thread.join());
    }
}

/// Takes the port, if the config has one.
pub async fn listen(
    shared: Arc<Shared>,
    plan: watch::Receiver<Arc<Plan>>,
    state: &StoreLocation,
) -> Result<Option<Port>> {
    let Some(address) = plan.borrow().admin.as_ref().map(|admin| admin.listen) else {
        return Ok(None);
    };
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("admin: cannot listen on {address}"))?;
    let admin = Arc::new(Admin {
        shared,
        plan,
        reading: Store::open(state, Access::Read)?,
        overview: Mutex::default(),
        started: clock::now(),
    });
    let mut router = Router::new()
        .route("/healthz", get(health))
        .route("/metrics", get(metrics::get))
        .route("/api/overview", get(api::overview))
        .route("/api/sources/{source}", get(api::source))
        .route("/api/sources/{source}/key", get(api::key))
        .route("/api/sources/{source}/{action}", post(api::act))
        .route("/api/dead", get(api::dead))
        .route("/api/dead/retry", post(api::retry));
    for (path, kind, text) in PAGE {
        router = router.route(
            path,
            get((
                [(header::CONTENT_TYPE, format!("{kind}; charset=utf-8"))],
                text,
            )),
        );
    }
    let router = router
        .layer(middleware::from_fn_with_state(admin.clone(), guard::check))
        .with_state(admin);
    info!("the web page is at http://{}", listener.local_addr()?);
    // A thread of its own, so that a page of thousands of sources makes no poll late.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let (listener, (stop, stopped)) = (listener.into_std()?, oneshot::channel::<()>());
    let thread = std::thread::Builder::new().name("admin".into()).spawn(move || {
    runtime.block_on(async {
        tokio::select! {
            served = async { axum::serve(TcpListener::from_std(listener)?, router).await } => served,
            _ = stopped => Ok(()),
        }
    })
})?;
    Ok(Some(Port {
        stop: Some(stop),
        thread: Some(thread),
    }))
}

impl Admin {
    fn plan(&self) -> Arc<Plan> {
        self.plan.borrow().clone()
    }

    /// Read anew once ten times as long has passed as reading it took, however many ask.
    async fn overview(&self) -> Result<Arc<Overview>> {
        let mut kept = self.overview.lock().await;
        if let Some((_, overview)) = kept.as_ref().filter(|(until, _)| *until > Instant::now()) {
            return Ok(overview.clone());
        }
        *kept = None;
        let asked = Instant::now();
        let overview = Arc::new(self.reading.overview().await?);
        *kept = Some((
            asked + (asked.elapsed() * 10).min(Duration::from_secs(5)),
            overview.clone(),
        ));
        Ok(overview)
    }

    async fn note_change(&self) {
        *self.overview.lock().await = None;
        self.shared.nudge.notify_one();
    }
}

/// A source that fails is no reason to restart the process, so only the state counts.
async fn health(State(admin): State<Arc<Admin>>) -> (StatusCode, &'static str) {
    match timeout(Duration::from_secs(5), admin.shared.store.outside_changes()).await {
        Ok(Ok(_)) => (StatusCode::OK, "ok\n"),
        _ => (
            StatusCode::SERVICE_UNAVAILABLE,
            "the state cannot be reached\n",
        ),
    }
}

struct ApiError(StatusCode, String);

impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}"))
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({"error": self.1}))).into_response()
    }
}
