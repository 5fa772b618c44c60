//! One login, shared by every source and sink that has the same `auth`.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use tokio::sync::{Mutex, RwLock};

use super::sender::Sender;
use super::trust::Trust;
use crate::base::secrets::Secrets;
use crate::base::time::{Timestamp, clock};
use crate::model::auth::{Auth, Grant, Renewal, RenewalPolicy, TokenExtractor, TokenStore};
use crate::model::connection::FetchError;
use crate::model::request::Request;
use crate::model::response::Response;

/// Each renewal holds a share of this.
static RENEWALS: RwLock<()> = RwLock::const_new(());

/// Waits for the renewals under way: the answer to one may hold the only valid refresh token.
pub async fn finish_renewals() {
    if RENEWALS.try_write().is_err() {
        tracing::info!(
            "waiting for a token that is being renewed; a second signal stops at once, and may lose it"
        );
        drop(RENEWALS.write().await);
    }
}

pub struct AuthSession {
    auth: Arc<Auth>,
    store: Arc<dyn TokenStore>,
    extract: Option<TokenExtractor>,
    current: Arc<Mutex<Current>>,
    trust: std::sync::Mutex<Trust>,
}

#[derive(Default)]
struct Current {
    grant: Option<Arc<Grant>>,
    failure: Option<(Instant, FetchError)>,
}

impl AuthSession {
    pub fn new(
        auth: Arc<Auth>,
        store: Arc<dyn TokenStore>,
        extract: Option<TokenExtractor>,
    ) -> Self {
        Self {
            auth,
            store,
            extract,
            current: Arc::default(),
            trust: Default::default(),
        }
    }

    /// A grant to sign with, other than one that the server has `refused`.
    pub async fn grant(
        self: &Arc<Self>,
        sender: &Sender,
        refused: Option<&Arc<Grant>>,
    ) -> Result<Arc<Grant>, FetchError> {
        match (self.auth.scheme.renewal_policy(), refused) {
            (RenewalPolicy::Never, _) | (RenewalPolicy::OnChallenge, None) => {
                return Ok(Arc::default());
            }
            (RenewalPolicy::OnChallenge, Some(_)) => {
                return self.renew(sender, None).await.map(Arc::new);
            }
            (RenewalPolicy::Token, _) => {}
        }
        let asked = Instant::now();
        let mut current = self.current.clone().lock_owned().await;
        match (&current.grant, &current.failure) {
            (Some(grant), _)
                if grant.is_fresh()
                    && !refused.is_some_and(|refused| Arc::ptr_eq(refused, grant)) =>
            {
                return Ok(grant.clone());
            }
            // All who waited for a renewal share its failure.
            (_, Some((time, error))) if *time >= asked => return Err(error.clone()),
            _ => {}
        }
        let (session, sender) = (self.clone(), sender.clone());
        // A task of its own, because to drop it half-way could lose a single-use token.
        let under_way = RENEWALS.read().await;
        let renewal = tokio::spawn(async move {
            let _under_way = under_way;
            let old = current.grant.take();
            let result = session.renew(&sender, old.as_deref()).await.map(Arc::new);
            match &result {
                Ok(grant) => current.grant = Some(grant.clone()),
                Err(error) => {
                    (current.grant, current.failure) = (old, Some((Instant::now(), error.clone())))
                }
            }
            result
        });
        renewal
            .await
            .unwrap_or_else(|error| Err(FetchError::Transient(error.to_string())))
    }

    pub fn note_accepted(&self) {
        self.trust
            .lock()
            .expect("no holder panics")
            .note_accepted(clock::now());
    }

    /// Replaces the grant, since it may have died without a 401. Returns whether it did.
    pub async fn doubt(self: &Arc<Self>, sender: &Sender, rejected_at: Timestamp) -> bool {
        if self.auth.scheme.renewal_policy() != RenewalPolicy::Token {
            return false;
        }
        // This process's first grant will be a new one, unless it comes from the store.
        let has_old_grant =
            self.auth.scheme.stores_tokens() || self.current.lock().await.grant.is_some();
        if !has_old_grant
            || !self
                .trust
                .lock()
                .expect("no holder panics")
                .doubt(rejected_at)
        {
            return false;
        }
        // If there is no new one to be had, the old grant stays and may yet work.
        match self.grant(sender, None).await {
            Ok(grant) => self.grant(sender, Some(&grant)).await.is_ok(),
            Err(_) => false,
        }
    }

    /// Whether a new grant could change this answer.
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

    async fn renew(&self, sender: &Sender, old: Option<&Grant>) -> Result<Grant, FetchError> {
        let renewal = Renewal {
            server: sender,
            store: &*self.store,
            secrets: &sender.http.secrets,
            extractor: self.extract.as_ref(),
            previous: old,
        };
        let renewed = self.auth.scheme.renew(renewal).await;
        // Another address of the API would not help.
        renewed.map_err(
            |error| match error.map(|why| format!("cannot log in: {why}")) {
                FetchError::Unreachable(why) => FetchError::Transient(why),
                FetchError::Permanent(why) => FetchError::Denied(why),
                other => other,
            },
        )
    }
}
