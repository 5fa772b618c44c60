//! One login, shared by every source and sink that has the same `auth`.

use std::sync::Arc;
use std::time::Instant;

use http::StatusCode;
use http::header::{self, HeaderName, HeaderValue};
use tokio::sync::{Mutex, RwLock};

use super::trust::Trust;
use super::{Auth, Extract, Grant, Method, encode};
use crate::Timestamp;
use crate::fetch::transport::Transport;
use crate::fetch::{FetchError, Response};
use crate::request::Request;
use crate::secrets::Secrets;
use crate::store::Store;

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

pub struct Session {
    auth: Arc<Auth>,
    store: Store,
    extract: Option<Extract>,
    current: Arc<Mutex<Current>>,
    trust: std::sync::Mutex<Trust>,
}

#[derive(Default)]
struct Current {
    grant: Option<Arc<Grant>>,
    failure: Option<(Instant, FetchError)>,
    /// Tokens that the store could not take yet.
    unsaved: Option<super::oauth2::Tokens>,
}

impl Session {
    pub fn new(auth: Arc<Auth>, store: Store, extract: Option<Extract>) -> Self {
        Self { auth, store, extract, current: Arc::default(), trust: Default::default() }
    }

    /// A grant to sign with, other than one that the server has `refused`.
    pub async fn grant(
        self: &Arc<Self>,
        transport: &Transport,
        refused: Option<&Arc<Grant>>,
    ) -> Result<Arc<Grant>, FetchError> {
        if let Method::OnChallenge { value } = &self.auth.method {
            let header = refused.map(|_| (header::AUTHORIZATION, value.clone()));
            return Ok(Arc::new(Grant { header, ..Grant::default() }));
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
        let (session, transport) = (self.clone(), transport.clone());
        // A task of its own, because to drop it half-way could lose a single-use token.
        let under_way = RENEWALS.read().await;
        let renewal = tokio::spawn(async move {
            let _under_way = under_way;
            let old = current.grant.take();
            let result =
                session.renew(&transport, old.as_deref(), &mut current.unsaved).await.map(Arc::new);
            match &result {
                Ok(grant) => current.grant = Some(grant.clone()),
                Err(error) => {
                    (current.grant, current.failure) = (old, Some((Instant::now(), error.clone())))
                }
            }
            result
        });
        renewal.await.unwrap_or_else(|error| Err(FetchError::Passing(error.to_string())))
    }

    pub fn note_accepted(&self) {
        self.trust.lock().expect("no holder panics").note_accepted(chrono::Utc::now());
    }

    /// Replaces the grant, since it may have died without a 401. Returns whether it did.
    pub async fn doubt(self: &Arc<Self>, transport: &Transport, rejected_at: Timestamp) -> bool {
        if !matches!(self.auth.method, Method::OAuth2(_) | Method::Jwt(_) | Method::Login(_)) {
            return false;
        }
        // This process's first grant will be a new one, unless it comes from the store.
        let has_old_grant = self.auth.stores_tokens() || self.current.lock().await.grant.is_some();
        if !has_old_grant || !self.trust.lock().expect("no holder panics").doubt(rejected_at) {
            return false;
        }
        // If there is no new one to be had, the old grant stays and may yet work.
        match self.grant(transport, None).await {
            Ok(grant) => self.grant(transport, Some(&grant)).await.is_ok(),
            Err(_) => false,
        }
    }

    /// Whether a new grant could change this answer.
    pub fn is_refusal(&self, response: &Response) -> bool {
        let is_unauthorized = response.status == StatusCode::UNAUTHORIZED;
        match &self.auth.method {
            Method::Header { .. } | Method::Query { .. } | Method::OAuth1(_) => false,
            Method::OnChallenge { .. } | Method::OAuth2(_) | Method::Jwt(_) => is_unauthorized,
            Method::Login(login) => is_unauthorized || login.is_its_page(&response.url),
        }
    }

    /// Adds the credentials to the request, and to `used` those that the config does not hold.
    pub fn sign(
        &self,
        request: &mut Request,
        grant: &Grant,
        used: &mut Secrets,
    ) -> Result<(), FetchError> {
        used.extend(&grant.secrets);
        let header = match &self.auth.method {
            Method::Header { name, value } => Some((name.clone(), value.clone())),
            Method::Query { name, value } => {
                self.auth.remove_from(&mut request.url);
                let pair = format!("{}={}", encode(name), encode(value));
                request.url.set_query(Some(
                    &request.url.query().map_or(pair.clone(), |query| format!("{query}&{pair}")),
                ));
                None
            }
            Method::OAuth1(oauth) => Some((header::AUTHORIZATION, oauth.authorization(request))),
            _ => grant.header.clone(),
        };
        if let Some(jar) = &grant.cookies {
            jar.lock().expect("no holder panics").add_to(request, used);
        }
        header.map_or(Ok(()), |(name, value)| set(request, name, &value))
    }

    async fn renew(
        &self,
        transport: &Transport,
        old: Option<&Grant>,
        unsaved: &mut Option<super::oauth2::Tokens>,
    ) -> Result<Grant, FetchError> {
        let renewed = match &self.auth.method {
            Method::OAuth2(oauth) => oauth.renew(transport, &self.store, old, unsaved).await,
            Method::Jwt(jwt) => jwt.renew(transport).await,
            Method::Login(login) => login.renew(transport, self.extract.as_ref()).await,
            _ => Ok(Grant::default()),
        };
        // Another address of the API would not help.
        renewed.map_err(|error| match error.map(|why| format!("cannot log in: {why}")) {
            FetchError::Unreachable(why) => FetchError::Passing(why),
            FetchError::Lasting(why) => FetchError::Denied(why),
            other => other,
        })
    }
}

pub(super) fn set(request: &mut Request, name: HeaderName, value: &str) -> Result<(), FetchError> {
    let value = HeaderValue::from_bytes(value.as_bytes());
    let mut value = value.map_err(|_| {
        FetchError::Lasting(format!(
            "the credential for `{name}` has a line break or control character"
        ))
    })?;
    value.set_sensitive(true);
    request.headers.insert(name, value);
    Ok(())
}

/// The error for an answer that gave no credentials.
pub(super) fn refusal(response: &Response, secrets: &Secrets) -> FetchError {
    let url = secrets.hide(&crate::request::without_login(&response.url));
    let why = format!("{url} answered {}{}", response.status, response.quote(secrets));
    if response.is_worth_retrying() {
        FetchError::Paused(why, response.pause(chrono::Utc::now()))
    } else {
        FetchError::Lasting(why)
    }
}
