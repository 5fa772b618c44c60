//! Limits how many requests may be in flight, and how many may start in a window of time.
//!
//! A [`Limiter`] has a semaphore for each [`Limit`], and gives a request a [`Permit`] once it has
//! passed all of them. It also holds requests back while the API says that its quota is spent.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Mutex as AsyncMutex, OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::Instant;
use tracing::info;
use url::{Origin, Url};

use crate::base::text;
use crate::model::connection::{FetchError, Limit, LimitKind, SharedRateLimiter};
use crate::model::traffic::Traffic;

/// A request that has no response after this long has surely reached the server.
const MAX_TRANSIT_TIME: Duration = Duration::from_secs(1);
/// A shorter wait for a quota is not worth a line in the log.
const MIN_LOGGED_WAIT: Duration = Duration::from_secs(5);

/// Applies the limits of one connection. Its counts are shared with its clones.
#[derive(Clone)]
pub struct Limiter {
    /// The limits are sorted into the order in which a request passes them.
    limits: Arc<[Limit]>,
    quota_account: u64,
    states: Arc<Mutex<HashMap<LimitId, Arc<LimitState>>>>,
    /// The time at which each spent quota will be reset.
    quota_resets: Arc<Mutex<HashMap<QuotaId, Instant>>>,
    /// This is present if other nodes count toward a rate too.
    cluster: Option<Arc<dyn SharedRateLimiter>>,
}

/// Identifies one count. Requests with the same id count together.
#[derive(PartialEq, Eq, Hash)]
struct LimitId {
    limit: Limit,
    /// This is present if the limit applies to each origin separately.
    origin: Option<Origin>,
}

/// Identifies one quota: the limit, and the account that it is for.
type QuotaId = (LimitId, u64);

/// The live count of one limit.
struct LimitState {
    semaphore: Arc<Semaphore>,
    /// This lets only one request at a time ask the cluster for a turn.
    cluster_lock: AsyncMutex<()>,
}

/// The right to send one request. The request counts as in flight until this is dropped.
#[derive(Default)]
pub struct Permit {
    concurrency_permits: Vec<OwnedSemaphorePermit>,
    /// There is one of these for each rate. Dropping it starts that rate's window.
    arrival_signals: Vec<oneshot::Sender<()>>,
}

/// One request's share of a rate limit.
struct RatePermit {
    local: OwnedSemaphorePermit,
    cluster_turn: Option<ClusterTurn>,
    window: Duration,
}

/// A turn that a request has taken from the [`SharedRateLimiter`].
struct ClusterTurn {
    cluster: Arc<dyn SharedRateLimiter>,
    limit_name: String,
    number: i64,
}

impl Limiter {
    /// Returns a limiter without limits, from which [`Limiter::with_limits`] derives the others.
    pub fn new(cluster: Option<Arc<dyn SharedRateLimiter>>) -> Self {
        Self {
            limits: Arc::default(),
            quota_account: 0,
            states: Arc::default(),
            quota_resets: Arc::default(),
            cluster,
        }
    }

    /// Returns a limiter for these limits. It shares its counts with all others made from `self`.
    pub fn with_limits(&self, limits: &Arc<[Limit]>, quota_account: u64) -> Self {
        Self {
            limits: limits.clone(),
            quota_account,
            ..self.clone()
        }
    }

    /// Waits until every limit allows a request to `url`. The `traffic` is told of a wait for a quota.
    pub async fn acquire(&self, url: &Url, traffic: &Traffic) -> Result<Permit, FetchError> {
        loop {
            // No permit is held during this wait, since other connections share some of the limits.
            while let Some(reset) = self.pending_quota_reset(url) {
                traffic.note_quota_wait(reset);
                tokio::time::sleep_until(reset).await;
            }
            let permit = self.acquire_semaphores(url).await?;
            // Another request may have spent the quota in the meantime.
            if self.pending_quota_reset(url).is_none() {
                return Ok(permit);
            }
        }
    }

    /// Holds back all of the connection's requests to the origin of `url`, for at least `wait`.
    pub fn note_spent_quota(&self, url: &Url, wait: Duration) {
        let Some(id) = self.quota_id(url) else {
            return;
        };
        let now = Instant::now();
        let mut resets = self.quota_resets.lock().expect("no holder panics");
        resets.retain(|_, reset| *reset > now);
        if wait >= MIN_LOGGED_WAIT && !resets.contains_key(&id) {
            let wait = text::duration(wait);
            info!(
                "{}: the API's quota is spent; the next request waits {wait}",
                id.0.limit.owner
            );
        }
        let reset = resets.entry(id).or_insert(now);
        *reset = (now + wait).max(*reset);
    }

    /// Returns when the quota for the origin of `url` will be reset, if it is spent now.
    fn pending_quota_reset(&self, url: &Url) -> Option<Instant> {
        let resets = self.quota_resets.lock().expect("no holder panics");
        if resets.is_empty() {
            return None;
        }
        let reset = resets.get(&self.quota_id(url)?).copied();
        reset.filter(|reset| *reset > Instant::now())
    }

    fn quota_id(&self, url: &Url) -> Option<QuotaId> {
        let limit = self
            .limits
            .iter()
            .find(|limit| limit.kind == LimitKind::Quota)?;
        Some((LimitId::new(limit, url), self.quota_account))
    }

    /// Waits for each limit but the quota, one after the other.
    async fn acquire_semaphores(&self, url: &Url) -> Result<Permit, FetchError> {
        let mut permit = Permit::default();
        for limit in self.limits.iter() {
            if limit.kind == LimitKind::Quota {
                continue;
            }
            let state = self.state(limit, url);
            let semaphore = state.semaphore.clone();
            let local = semaphore.acquire_owned().await.expect("it is never closed");
            let LimitKind::Rate(window) = limit.kind else {
                permit.concurrency_permits.push(local);
                continue;
            };
            let rate_permit = RatePermit {
                local,
                cluster_turn: self.take_cluster_turn(limit, &state, window).await?,
                window,
            };
            let (arrival_signal, arrival) = oneshot::channel();
            permit.arrival_signals.push(arrival_signal);
            tokio::spawn(rate_permit.release_after_window(arrival));
        }
        Ok(permit)
    }

    /// Waits for a turn of a rate limit among all nodes. Returns `None` if there is no cluster.
    async fn take_cluster_turn(
        &self,
        limit: &Limit,
        state: &LimitState,
        window: Duration,
    ) -> Result<Option<ClusterTurn>, FetchError> {
        let Some(cluster) = self.cluster.clone() else {
            return Ok(None);
        };
        let _guard = state.cluster_lock.lock().await;
        let limit_name = format!("{} {}/{window:?}", limit.owner, limit.count);
        let max_duration = arrival_timeout(window) + window;
        let number = cluster
            .take_turn(&limit_name, limit.count, max_duration)
            .await
            .map_err(|error| {
                FetchError::Transient(format!("the state database keeps `rate_limit`: {error:#}"))
            })?;
        Ok(Some(ClusterTurn {
            cluster,
            limit_name,
            number,
        }))
    }

    /// Returns the count that a request to `url` belongs to, and creates that on first use.
    fn state(&self, limit: &Limit, url: &Url) -> Arc<LimitState> {
        let id = LimitId::new(limit, url);
        let mut states = self.states.lock().expect("no holder panics");
        states
            .entry(id)
            .or_insert_with(|| Arc::new(LimitState::new(limit.count)))
            .clone()
    }
}

impl LimitId {
    fn new(limit: &Limit, url: &Url) -> Self {
        let origin = match limit.kind {
            LimitKind::Quota | LimitKind::PerHost => Some(url.origin()),
            LimitKind::Total | LimitKind::Rate(_) => None,
        };
        Self {
            limit: limit.clone(),
            origin,
        }
    }
}

impl LimitState {
    fn new(count: usize) -> Self {
        Self {
            semaphore: Arc::new(Semaphore::new(count.min(Semaphore::MAX_PERMITS))),
            cluster_lock: AsyncMutex::default(),
        }
    }
}

impl Permit {
    /// Notes that the request has reached the server, which starts the window of each rate.
    pub fn note_arrival(&mut self) {
        self.arrival_signals.clear();
    }
}

impl RatePermit {
    /// Releases the permit one window after the request has arrived. The server counts from the
    /// arrival, of which we know only that it comes before the response.
    async fn release_after_window(self, arrival: oneshot::Receiver<()>) {
        let timeout = arrival_timeout(self.window);
        let has_arrived = tokio::time::timeout(timeout, arrival).await.is_ok();
        // The window starts here, so it runs on while the cluster is told.
        let window_end = tokio::time::sleep(self.window);
        if has_arrived && let Some(turn) = self.cluster_turn {
            turn.end(self.window).await;
        }
        window_end.await;
        drop(self.local);
    }
}

impl ClusterTurn {
    async fn end(self, window: Duration) {
        // If this fails, the turn only becomes free later.
        let _ = self
            .cluster
            .end_turn(&self.limit_name, self.number, window)
            .await;
    }
}

/// Returns how long to wait for a response before its request is taken to have arrived anyway.
fn arrival_timeout(window: Duration) -> Duration {
    MAX_TRANSIT_TIME.max(window)
}
