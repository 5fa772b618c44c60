//! How many requests may be under way, and how many may start in a window of time.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::Instant;
use tracing::info;
use url::Url;

use crate::base::text;
use crate::model::connection::{FetchError, Limit, LimitKind, SharedRateLimiter};

/// A request that has no answer after this long has surely reached the server.
const LONGEST_TRAVEL: Duration = Duration::from_secs(1);
/// A shorter wait for a quota is not worth a line in the log.
const NOTABLE_WAIT: Duration = Duration::from_secs(5);

type LimitId = (Limit, Option<url::Origin>);

#[derive(Clone)]
pub struct Limiter {
    limits: Arc<[Limit]>,
    limiter: Arc<Mutex<HashMap<LimitId, Arc<Gate>>>>,
    /// When each quota that is spent will be renewed.
    renewals: Arc<Mutex<HashMap<LimitId, Instant>>>,
    /// Where other nodes count toward a rate too.
    cluster: Option<Arc<dyn SharedRateLimiter>>,
}

struct Gate {
    places: Arc<Semaphore>,
    /// One request at a time asks the cluster.
    asking: tokio::sync::Mutex<()>,
}

pub struct Permit {
    _places: Vec<OwnedSemaphorePermit>,
    arrivals: Vec<oneshot::Sender<()>>,
}

impl Limiter {
    pub fn new(cluster: Option<Arc<dyn SharedRateLimiter>>) -> Self {
        Self {
            limits: Arc::default(),
            limiter: Arc::default(),
            renewals: Arc::default(),
            cluster,
        }
    }

    /// Gates for these limits that share their counts with all others made from `self`.
    pub fn with(&self, limits: &[Limit]) -> Self {
        let mut limits = limits.to_vec();
        limits.sort_by_key(|limit| limit.kind);
        Self {
            limits: limits.into(),
            ..self.clone()
        }
    }

    pub async fn enter(&self, url: &Url) -> Result<Permit, FetchError> {
        loop {
            // No place is held during this wait, since other connections share some of them.
            while let Some(renewal) = self.renewal(url) {
                tokio::time::sleep_until(renewal).await;
            }
            let turn = self.take_places(url).await?;
            if self.renewal(url).is_none() {
                return Ok(turn);
            }
        }
    }

    /// Holds back all of the connection's requests to the origin of `url`.
    pub fn note_spent_quota(&self, url: &Url, wait: Duration) {
        let Some(key) = self.quota_key(url) else {
            return;
        };
        let (now, mut renewals) = (
            Instant::now(),
            self.renewals.lock().expect("no holder panics"),
        );
        renewals.retain(|_, renewal| *renewal > now);
        if wait >= NOTABLE_WAIT && !renewals.contains_key(&key) {
            let wait = text::duration(wait);
            info!(
                "{}: the API's quota is spent; the next request waits {wait}",
                key.0.owner
            );
        }
        let renewal = renewals.entry(key).or_insert(now);
        *renewal = (now + wait).max(*renewal);
    }

    fn renewal(&self, url: &Url) -> Option<Instant> {
        let renewals = self.renewals.lock().expect("no holder panics");
        if renewals.is_empty() {
            return None;
        }
        renewals
            .get(&self.quota_key(url)?)
            .copied()
            .filter(|renewal| *renewal > Instant::now())
    }

    fn quota_key(&self, url: &Url) -> Option<LimitId> {
        let limit = self
            .limits
            .iter()
            .find(|limit| limit.kind == LimitKind::Quota)?;
        Some((limit.clone(), Some(url.origin())))
    }

    async fn take_places(&self, url: &Url) -> Result<Permit, FetchError> {
        let mut turn = Permit {
            _places: Vec::new(),
            arrivals: Vec::new(),
        };
        for limit in self
            .limits
            .iter()
            .filter(|limit| limit.kind != LimitKind::Quota)
        {
            let gate = self.gate(limit, url);
            let place = gate
                .places
                .clone()
                .acquire_owned()
                .await
                .expect("it is never closed");
            let LimitKind::Rate(window) = limit.kind else {
                turn._places.push(place);
                continue;
            };
            let (travel, mut shared) = (LONGEST_TRAVEL.max(window), None);
            if let Some(cluster) = self.cluster.clone() {
                let (_asking, name) = (
                    gate.asking.lock().await,
                    format!("{} {}/{window:?}", limit.owner, limit.count),
                );
                let taken = cluster.take_turn(&name, limit.count, travel + window).await;
                let taken = taken.map_err(|error| {
                    FetchError::Transient(format!(
                        "the state database keeps `rate_limit`: {error:#}"
                    ))
                })?;
                shared = Some((cluster, name, taken));
            }
            // The server counts from when a request arrives, which is only known to be before its answer.
            let (arrival, arrived) = oneshot::channel();
            turn.arrivals.push(arrival);
            tokio::spawn(async move {
                let has_arrived = tokio::time::timeout(travel, arrived).await.is_ok();
                let window_ends = tokio::time::sleep(window);
                if let Some((cluster, name, taken)) = shared.filter(|_| has_arrived) {
                    // If this fails, the turn is only free later.
                    let _ = cluster.end_turn(&name, taken, window).await;
                }
                window_ends.await;
                drop(place);
            });
        }
        Ok(turn)
    }

    fn gate(&self, limit: &Limit, url: &Url) -> Arc<Gate> {
        let key = (
            limit.clone(),
            (limit.kind == LimitKind::PerHost).then(|| url.origin()),
        );
        let places = || Semaphore::new(limit.count.min(Semaphore::MAX_PERMITS)).into();
        let mut limiter = self.limiter.lock().expect("no holder panics");
        limiter
            .entry(key)
            .or_insert_with(|| {
                Gate {
                    places: places(),
                    asking: Default::default(),
                }
                .into()
            })
            .clone()
    }
}

impl Permit {
    pub fn note_arrival(&mut self) {
        self.arrivals.clear();
    }
}
