//! An [`AuthSession`] is one login, shared by every source and sink that has the same `auth`.
//!
//! It keeps the current [`Grant`], and has the login's scheme renew that when it has expired or the
//! server has refused it.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard, RwLock};
use tracing::info;

use super::renewal_throttle::RenewalThrottle;
use super::sender::Sender;
use crate::base::secrets::Secrets;
use crate::base::time::{Timestamp, clock};
use crate::model::auth::{Auth, Grant, Renewal, RenewalPolicy, TokenExtractor, TokenStore};
use crate::model::connection::FetchError;
use crate::model::request::Request;
use crate::model::response::Response;

/// Each renewal of a token holds a read lock on this while it runs.
static RENEWALS: RwLock<()> = RwLock::const_new(());

/// Waits for the renewals in progress. The response to one may hold the only valid refresh token.
pub async fn finish_renewals() {
    if RENEWALS.try_write().is_err() {
        info!(
            "waiting for a token that is being renewed; a second signal stops at once, and may \
             lose it"
        );
        let _all_finished = RENEWALS.write().await;
    }
}

/// The live state of one login.
pub struct AuthSession {
    auth: Arc<Auth>,
    store: Arc<dyn TokenStore>,
    extractor: Option<TokenExtractor>,
    /// A renewal holds this lock from start to end, so other requests wait for its result.
    cache: Arc<AsyncMutex<GrantCache>>,
    throttle: Mutex<RenewalThrottle>,
}

/// The results of a session's renewals so far.
#[derive(Default)]
struct GrantCache {
    grant: Option<Arc<Grant>>,
    /// The time and the error of the last renewal that failed.
    failure: Option<(Instant, FetchError)>,
}

impl AuthSession {
    /// Returns a session that has no grant yet.
    pub fn new(
        auth: Arc<Auth>,
        store: Arc<dyn TokenStore>,
        extractor: Option<TokenExtractor>,
    ) -> Self {
        Self {
            auth,
            store,
            extractor,
            cache: Arc::default(),
            throttle: Mutex::default(),
        }
    }

    /// Returns the grant to sign a new request with.
    pub async fn grant(self: &Arc<Self>, sender: &Sender) -> Result<Arc<Grant>, FetchError> {
        match self.auth.scheme.renewal_policy() {
            RenewalPolicy::OnChallenge | RenewalPolicy::Never => Ok(Arc::default()),
            RenewalPolicy::FromChallenge => {
                Ok(self.cache.lock().await.grant.clone().unwrap_or_default())
            }
            RenewalPolicy::Token => self.cached_or_renewed(sender, None).await,
        }
    }

    /// Returns a grant in place of the one that the server has `refused` with this `response`.
    pub async fn replace(
        self: &Arc<Self>,
        sender: &Sender,
        refused: &Arc<Grant>,
        response: &Response,
    ) -> Result<Arc<Grant>, FetchError> {
        match self.auth.scheme.renewal_policy() {
            RenewalPolicy::Token => self.cached_or_renewed(sender, Some(refused)).await,
            _ => self.renew(sender, None, Some(response)).await,
        }
    }

    /// Lets later requests use a grant from [`Self::replace`] that the server has accepted. They
    /// must not have it sooner, since a challenge may be good for only one request.
    pub async fn keep_for_later(&self, grant: Arc<Grant>) {
        if self.auth.scheme.renewal_policy() == RenewalPolicy::FromChallenge {
            self.cache.lock().await.grant = Some(grant);
        }
    }

    /// Notes that a request was accepted, which shows that the grant is good.
    pub fn note_accepted(&self) {
        self.throttle().note_accepted(clock::now());
    }

    /// Replaces the grant after a rejection, since it may have become invalid without a 401.
    /// Returns whether it did.
    pub async fn force_renewal(self: &Arc<Self>, sender: &Sender, rejected_at: Timestamp) -> bool {
        if self.auth.scheme.renewal_policy() != RenewalPolicy::Token {
            return false;
        }
        // This process's first grant will be a new one, unless it comes from the store.
        let has_old_grant =
            self.auth.scheme.stores_tokens() || self.cache.lock().await.grant.is_some();
        if !has_old_grant || !self.throttle().admit(rejected_at) {
            return false;
        }
        // If there is no new grant to be had, the old one stays and may yet work.
        let Ok(old_grant) = self.grant(sender).await else {
            return false;
        };
        self.cached_or_renewed(sender, Some(&old_grant))
            .await
            .is_ok()
    }

    /// Returns whether a new grant could change this response.
    pub fn is_refusal(&self, response: &Response) -> bool {
        let scheme = &self.auth.scheme;
        scheme.renewal_policy() != RenewalPolicy::Never && scheme.is_refusal(response)
    }

    /// Adds the credentials to the request, and to `used` those that the config does not hold.
    pub fn sign(
        &self,
        request: &mut Request,
        grant: &Grant,
        used: &mut Secrets,
    ) -> Result<(), FetchError> {
        used.extend(&grant.secrets);
        if let Some(jar) = &grant.cookies {
            jar.lock().expect("no holder panics").add_to(request, used);
        }
        self.auth.scheme.sign(request, grant)
    }

    /// Returns the cached grant if it is fresh and was not `refused`, and else renews it.
    async fn cached_or_renewed(
        self: &Arc<Self>,
        sender: &Sender,
        refused: Option<&Arc<Grant>>,
    ) -> Result<Arc<Grant>, FetchError> {
        let waiting_since = Instant::now();
        let cache = self.cache.clone().lock_owned().await;
        if let Some(grant) = &cache.grant
            && grant.is_fresh()
            && !refused.is_some_and(|refused| Arc::ptr_eq(refused, grant))
        {
            return Ok(grant.clone());
        }
        // All requests that have waited for a renewal share its failure.
        if let Some((failed_at, error)) = &cache.failure
            && *failed_at >= waiting_since
        {
            return Err(error.clone());
        }
        self.renew_in_task(sender, cache).await
    }

    /// Renews the cached grant in a task that goes on if the caller stops waiting. To cancel a
    /// renewal half-way could lose a single-use token.
    async fn renew_in_task(
        self: &Arc<Self>,
        sender: &Sender,
        mut cache: OwnedMutexGuard<GrantCache>,
    ) -> Result<Arc<Grant>, FetchError> {
        let session = self.clone();
        let sender = sender.clone();
        let in_progress = RENEWALS.read().await;
        let task = tokio::spawn(async move {
            let _in_progress = in_progress;
            session.renew_cached(&sender, &mut cache).await
        });
        task.await
            .unwrap_or_else(|error| Err(FetchError::Transient(error.to_string())))
    }

    /// Puts a new grant into the cache. After a failure, the previous one stays there.
    async fn renew_cached(
        &self,
        sender: &Sender,
        cache: &mut GrantCache,
    ) -> Result<Arc<Grant>, FetchError> {
        let previous = cache.grant.take();
        let result = self.renew(sender, previous.as_deref(), None).await;
        match &result {
            Ok(grant) => cache.grant = Some(grant.clone()),
            Err(error) => {
                cache.grant = previous;
                cache.failure = Some((Instant::now(), error.clone()));
            }
        }
        result
    }

    /// Asks the scheme for a new grant.
    async fn renew(
        &self,
        sender: &Sender,
        previous: Option<&Grant>,
        challenge: Option<&Response>,
    ) -> Result<Arc<Grant>, FetchError> {
        let renewal = Renewal {
            server: sender,
            store: &*self.store,
            secrets: &sender.config.secrets,
            extractor: self.extractor.as_ref(),
            previous,
            challenge,
        };
        let grant = self.auth.scheme.renew(renewal).await.map_err(login_error)?;
        Ok(Arc::new(grant))
    }

    fn throttle(&self) -> MutexGuard<'_, RenewalThrottle> {
        self.throttle.lock().expect("no holder panics")
    }
}

/// Turns the error of a renewal into that of the request which needed it.
fn login_error(error: FetchError) -> FetchError {
    match error.map(|reason| format!("cannot log in: {reason}")) {
        // Another address of the API would not help.
        FetchError::Unreachable(reason) => FetchError::Transient(reason),
        FetchError::Permanent(reason) => FetchError::Denied(reason),
        other => other,
    }
}
