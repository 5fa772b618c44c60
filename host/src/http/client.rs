//! A [`Client`] makes one try of a request. It picks an address, follows redirects, and has its
//! [`AuthSession`] sign each hop that goes to a configured origin. Its [`Sender`] sends each hop.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use async_trait::async_trait;
use http::{StatusCode, header};
use url::Url;

use super::sender::Sender;
use super::session::AuthSession;
use crate::base::secrets::Secrets;
use crate::base::time::Timestamp;
use crate::model::auth::Grant;
use crate::model::connection::{FetchError, HttpClient, HttpConfig, Redirects};
use crate::model::cookies::CookieJar;
use crate::model::request::{Request, describes_event, without_login};
use crate::model::response::Response;
use crate::model::traffic::Traffic;

const MAX_REDIRECTS: usize = 10;

/// The HTTP client of one source or sink.
pub struct Client {
    sender: Sender,
    /// This is present if the connection has `auth`.
    session: Option<Arc<AuthSession>>,
}

/// A session, and the grant that it is to sign one request and its redirects with.
#[derive(Clone, Copy)]
struct Signer<'a> {
    session: &'a AuthSession,
    grant: &'a Grant,
}

#[async_trait]
impl HttpClient for Client {
    async fn fetch(&self, request: Request) -> Result<Response, FetchError> {
        self.sender
            .endpoints
            .send_with_failover(request, |request| self.send_authenticated(request))
            .await
            .map_err(|error| self.redact_error(error))
    }

    async fn force_token_renewal(&self, rejected_at: Timestamp) -> bool {
        match &self.session {
            Some(session) => session.force_renewal(&self.sender, rejected_at).await,
            None => false,
        }
    }

    fn note_accepted(&self) {
        if let Some(session) = &self.session {
            session.note_accepted();
        }
    }
}

impl Client {
    /// Returns a client that sends through `sender`, and signs with `session` if there is one.
    pub(super) fn new(sender: Sender, session: Option<Arc<AuthSession>>) -> Self {
        Self { sender, session }
    }

    /// Returns the client with its requests counted in `traffic`.
    pub fn watched_by(mut self, traffic: Arc<Traffic>) -> Self {
        self.sender.traffic = traffic;
        self
    }

    /// Returns the traffic in which the client's requests are counted.
    pub fn traffic(&self) -> &Arc<Traffic> {
        &self.sender.traffic
    }

    /// Returns whether the client avoids an address at present, which a new client would not know.
    pub fn avoids_an_address(&self) -> bool {
        self.sender.endpoints.has_recent_failure()
    }

    /// Sends the request to every address, for `check --connect`. Returns each redacted URL with
    /// its result.
    pub async fn probe(&self, request: Request) -> Vec<(String, Result<Response, FetchError>)> {
        let candidates = match self.sender.endpoints.candidates(&request.url).await {
            Ok(candidates) => candidates,
            Err(error) => {
                return vec![(self.redact_url(&request.url), Err(self.redact_error(error)))];
            }
        };
        let mut results = Vec::new();
        for candidate in candidates {
            let shown_url = self.redact_url(&candidate.url);
            let request = Request {
                url: candidate.url,
                ..request.clone()
            };
            let result = self.send_authenticated(request).await;
            results.push((shown_url, result.map_err(|error| self.redact_error(error))));
        }
        results
    }

    /// Sends the request with a grant, and once more with a new one if the server refuses that.
    async fn send_authenticated(&self, request: Request) -> Result<Response, FetchError> {
        let origins = &self.config().origins;
        let session = match &self.session {
            Some(session) if origins.is_home(&request.url) => session,
            _ => return self.follow_redirects(request, None).await,
        };
        let grant = session.grant(&self.sender).await?;
        let signer = Signer {
            session,
            grant: &grant,
        };
        let response = self.follow_redirects(request.clone(), Some(signer)).await?;
        let is_refused = origins.is_home(&response.url) && session.is_refusal(&response);
        if !is_refused {
            return Ok(response);
        }

        let new_grant = session.replace(&self.sender, &grant, &response).await?;
        let signer = Signer {
            session,
            grant: &new_grant,
        };
        let mut response = self.follow_redirects(request, Some(signer)).await?;
        if !session.is_refusal(&response) {
            session.keep_for_later(new_grant).await;
        } else if response.status != StatusCode::UNAUTHORIZED {
            return Err(FetchError::Permanent(
                "the server sends a fresh login back to the login page".into(),
            ));
        }
        // The server has seen the refused grant too, and may echo it.
        response.credentials.extend(&grant.secrets);
        Ok(response)
    }

    /// Sends the request and each redirect that the config allows, and returns the last response.
    async fn follow_redirects(
        &self,
        mut request: Request,
        signer: Option<Signer<'_>>,
    ) -> Result<Response, FetchError> {
        let mut credentials = Secrets::default();
        // Browsers send a cookie to any port of its host, but another port is another origin.
        let mut jars_by_port: HashMap<Option<u16>, CookieJar> = HashMap::new();
        for _ in 0..=MAX_REDIRECTS {
            let port = request.url.port();
            let jar = jars_by_port.get(&port);
            let mut response = self
                .send_hop(request.clone(), signer, jar, &mut credentials)
                .await?;
            let Some(location) = self.location_to_follow(&request.url, &response) else {
                // This is the URL as it was before an API key went into it.
                response.url = request.url;
                response.credentials = credentials;
                return Ok(response);
            };
            jars_by_port.entry(port).or_default().store(&response);
            request = request
                .redirected(response.status, &location)
                .map_err(|error| FetchError::Permanent(format!("{error:#}")))?;
        }
        Err(FetchError::Permanent(format!(
            "more than {MAX_REDIRECTS} redirects"
        )))
    }

    /// Sends one request, with credentials only if it goes to a configured origin. `jar` has the
    /// cookies that earlier redirects have set. The tokens and cookies sent are added to `used`.
    async fn send_hop(
        &self,
        mut request: Request,
        mut signer: Option<Signer<'_>>,
        jar: Option<&CookieJar>,
        used: &mut Secrets,
    ) -> Result<Response, FetchError> {
        if !self.config().origins.is_home(&request.url) {
            self.strip_credentials(&mut request)?;
            signer = None;
        }
        // A signature holds the time, so it is made only when nothing is left to wait for.
        let permit = self.sender.acquire(&request.url).await?;
        if let Some(event_signer) = &self.config().event_signer {
            event_signer.sign(&mut request, &Grant::default())?;
        }
        if let Some(signer) = signer {
            signer.session.sign(&mut request, signer.grant, used)?;
        }
        if let Some(jar) = jar {
            jar.add_to(&mut request, used);
        }
        let response = self.sender.send(request, permit).await?;
        if let Some(signer) = signer {
            signer.grant.note_cookies(&response);
        }
        Ok(response)
    }

    /// Returns the `Location` of the response to `url`, if it is a redirect that is to be followed.
    fn location_to_follow(&self, url: &Url, response: &Response) -> Option<String> {
        let location = response.header(header::LOCATION.as_str())?;
        if self.config().success.contains(response.status) {
            return None;
        }
        let is_followed = match (self.config().redirects, response.status.as_u16()) {
            (Redirects::All, 301..=303 | 307 | 308) => true,
            (Redirects::SameRequest, 307 | 308) => url
                .join(&location)
                .is_ok_and(|target| target.origin() == url.origin()),
            _ => false,
        };
        is_followed.then_some(location)
    }

    /// Makes a request fit for a foreign origin, which gets no header but those of an event. Fails
    /// if its body holds a secret.
    fn strip_credentials(&self, request: &mut Request) -> Result<(), FetchError> {
        let config = self.config();
        if request.body_holds_any(&config.secrets) {
            let origin = request.url.origin().ascii_serialization();
            return Err(FetchError::Permanent(format!(
                "the body holds a secret, so it is not sent on to {origin}"
            )));
        }
        let credentials = config.secrets.clone().credentials();
        for (name, value) in &mem::take(&mut request.headers) {
            let text = String::from_utf8_lossy(value.as_bytes());
            if describes_event(name.as_str()) && !credentials.occur_in(&text) {
                request.headers.insert(name, value.clone());
            }
        }
        if let Some(auth) = &config.auth {
            auth.scheme.remove_from(&mut request.url);
        }
        Ok(())
    }

    fn redact_url(&self, url: &Url) -> String {
        self.config().secrets.redact(&without_login(url))
    }

    fn redact_error(&self, error: FetchError) -> FetchError {
        error.map(|reason| self.config().secrets.redact(&reason))
    }

    fn config(&self) -> &HttpConfig {
        &self.sender.config
    }
}
