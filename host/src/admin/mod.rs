//! The admin port: health checks, metrics, a JSON API, and the web page that shows it.
//!
//! [`listen`] starts an [`AdminServer`] on a thread of its own. Each request passes [`guard`], and
//! its handler gets the [`AdminState`]. The API and the metrics both report the views of [`view`].

mod api;
mod groups;
mod guard;
mod metrics;
mod page;
mod view;

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, net};

use anyhow::{Context, Result};
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, oneshot, watch};
use tokio::time::{Instant, timeout};
use tracing::{info, warn};

use crate::base::time::{Timestamp, clock};
use crate::model::storage::StoreLocation;
use crate::runtime::{Plan, Shared};
use crate::store::{Access, Overview, Store};

const HEALTH_PATH: &str = "/healthz";
const READINESS_PATH: &str = "/readyz";
const METRICS_PATH: &str = "/metrics";
const HEALTH_CHECK_TIMEOUT: Duration = Duration::from_secs(5);
/// An overview is cached for this many times as long as it took to read.
const OVERVIEW_TTL_FACTOR: u32 = 10;
const MAX_OVERVIEW_TTL: Duration = Duration::from_secs(5);

/// A handle to the server's thread. The port is served until this is dropped.
pub struct AdminServer {
    /// Dropping this tells the thread to stop.
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<io::Result<()>>>,
}

/// Starts to serve the admin port, if the config has one. `--once` does without a port that is in
/// use, since a poller with the same config may well be running.
pub async fn listen(
    shared: Arc<Shared>,
    plan: watch::Receiver<Arc<Plan>>,
    store_location: &StoreLocation,
) -> Result<Option<AdminServer>> {
    let Some(address) = plan.borrow().admin.as_ref().map(|admin| admin.listen) else {
        return Ok(None);
    };
    let listener = match TcpListener::bind(address).await {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse && shared.is_once() => {
            warn!("admin: {address} is in use, so this run has no web page");
            return Ok(None);
        }
        bound => bound.with_context(|| format!("admin: cannot listen on {address}"))?,
    };
    let router = router(Arc::new(AdminState {
        shared,
        plan,
        read_store: Store::open(store_location, Access::Read)?,
        cached_overview: Mutex::default(),
        started: clock::now(),
    }));
    info!("the web page is at http://{}", listener.local_addr()?);
    let server = AdminServer::spawn(listener.into_std()?, router)?;
    Ok(Some(server))
}

fn router(admin: Arc<AdminState>) -> Router {
    let router = api::routes()
        .route(HEALTH_PATH, get(health))
        .route(READINESS_PATH, get(readiness))
        .route(METRICS_PATH, get(metrics::scrape));
    page::add_routes(router)
        .layer(middleware::from_fn_with_state(admin.clone(), guard::check))
        .with_state(admin)
}

impl AdminServer {
    /// Serves on a thread of its own, so that a page of thousands of sources makes no poll late.
    fn spawn(listener: net::TcpListener, router: Router) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new()
            .name("admin".into())
            .spawn(move || runtime.block_on(serve(listener, router, stopped)))?;
        Ok(Self {
            stop: Some(stop),
            thread: Some(thread),
        })
    }
}

impl Drop for AdminServer {
    /// Waits for the thread, since it holds the store, which must be closed before the process
    /// ends.
    fn drop(&mut self) {
        self.stop = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

async fn serve(
    listener: net::TcpListener,
    router: Router,
    stopped: oneshot::Receiver<()>,
) -> io::Result<()> {
    let server = axum::serve(TcpListener::from_std(listener)?, router);
    tokio::select! {
        result = server => result,
        _ = stopped => Ok(()),
    }
}

/// What all request handlers share.
struct AdminState {
    shared: Arc<Shared>,
    plan: watch::Receiver<Arc<Plan>>,
    /// A connection of the admin port's own, so that no commit waits for a long read.
    read_store: Store,
    cached_overview: Mutex<Option<CachedOverview>>,
    started: Timestamp,
}

struct CachedOverview {
    overview: Arc<Overview>,
    expires: Instant,
}

impl AdminState {
    /// Returns the plan of the config that was loaded last.
    fn plan(&self) -> Arc<Plan> {
        self.plan.borrow().clone()
    }

    /// Returns the store's overview. It is cached, so that reading it takes only a small share of
    /// the time, however many clients ask.
    async fn overview(&self) -> Result<Arc<Overview>> {
        let mut cache = self.cached_overview.lock().await;
        if let Some(cached) = &*cache
            && cached.expires > Instant::now()
        {
            return Ok(cached.overview.clone());
        }
        *cache = None;
        let started = Instant::now();
        let overview = Arc::new(self.read_store.overview().await?);
        let ttl = (started.elapsed() * OVERVIEW_TTL_FACTOR).min(MAX_OVERVIEW_TTL);
        *cache = Some(CachedOverview {
            overview: overview.clone(),
            expires: started + ttl,
        });
        Ok(overview)
    }

    /// Drops the cached overview and wakes the runtime, after a request has changed the store.
    async fn notify_change(&self) {
        *self.cached_overview.lock().await = None;
        self.shared.store_check_requested.notify_one();
    }
}

/// Answers `GET /healthz`. A source that fails is no reason to restart the process, so only the
/// store counts.
async fn health(State(admin): State<Arc<AdminState>>) -> (StatusCode, &'static str) {
    match timeout(HEALTH_CHECK_TIMEOUT, admin.shared.store.data_version()).await {
        Ok(Ok(_)) => (StatusCode::OK, "ok\n"),
        _ => (
            StatusCode::SERVICE_UNAVAILABLE,
            "the state cannot be reached\n",
        ),
    }
}

/// Answers `GET /readyz`, which says whether this process can take on work.
async fn readiness(State(admin): State<Arc<AdminState>>) -> (StatusCode, &'static str) {
    if admin.shared.is_stopping() {
        return (StatusCode::SERVICE_UNAVAILABLE, "poller is stopping\n");
    }
    if !admin.shared.store.holds_lease() {
        return (
            StatusCode::SERVICE_UNAVAILABLE,
            "this node is not in its cluster\n",
        );
    }
    health(State(admin)).await
}

/// A request's failure. The client gets it as `{"error": message}`.
struct ApiError {
    status: StatusCode,
    message: String,
}

impl ApiError {
    fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
        }
    }
}

impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}"))
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(json!({"error": self.message}))).into_response()
    }
}
