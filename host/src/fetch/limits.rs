//! How many requests may be under way, and how many may start in a window of time.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use url::Url;

/// A request that has no answer after this long has surely reached the server.
const LONGEST_TRAVEL: Duration = Duration::from_secs(1);

/// Equal limits are one limit, shared by all who have it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Limit {
    /// The table of the config that sets it.
    pub owner: String,
    pub kind: LimitKind,
    pub count: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum LimitKind {
    // Entered in this order. A slow host must not sit on the places of the whole pool, and the
    // rate comes last so that nothing waits between it and the wire.
    PerHost,
    Total,
    Rate(Duration),
}

type Key = (Limit, Option<url::Origin>);

#[derive(Clone, Default)]
pub struct Gates {
    limits: Arc<[Limit]>,
    semaphores: Arc<Mutex<HashMap<Key, Arc<Semaphore>>>>,
}

pub struct Turn {
    _places: Vec<OwnedSemaphorePermit>,
    arrivals: Vec<oneshot::Sender<()>>,
}

impl Gates {
    /// Gates for these limits that share their counts with all others made from `self`.
    pub fn with(&self, limits: &[Limit]) -> Self {
        let mut limits = limits.to_vec();
        limits.sort_by_key(|limit| limit.kind);
        Self { limits: limits.into(), semaphores: self.semaphores.clone() }
    }

    pub async fn enter(&self, url: &Url) -> Turn {
        let mut turn = Turn { _places: Vec::new(), arrivals: Vec::new() };
        for limit in &*self.limits {
            let place =
                self.semaphore(limit, url).acquire_owned().await.expect("it is never closed");
            let LimitKind::Rate(window) = limit.kind else {
                turn._places.push(place);
                continue;
            };
            // The server counts from when a request arrives, which is only known to be before its answer.
            let (arrival, arrived) = oneshot::channel();
            turn.arrivals.push(arrival);
            tokio::spawn(async move {
                let _ = tokio::time::timeout(LONGEST_TRAVEL.max(window), arrived).await;
                tokio::time::sleep(window).await;
                drop(place);
            });
        }
        turn
    }

    fn semaphore(&self, limit: &Limit, url: &Url) -> Arc<Semaphore> {
        let key = (limit.clone(), (limit.kind == LimitKind::PerHost).then(|| url.origin()));
        let mut semaphores = self.semaphores.lock().expect("no holder panics");
        semaphores
            .entry(key)
            .or_insert_with(|| Arc::new(Semaphore::new(limit.count.min(Semaphore::MAX_PERMITS))))
            .clone()
    }
}

impl Turn {
    pub fn note_arrival(&mut self) {
        self.arrivals.clear();
    }
}
