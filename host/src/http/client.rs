//! One try of a request: picks an address, follows redirects, and signs each hop that stays at home.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use http::{StatusCode, header};

use super::sender::Sender;
use super::session::AuthSession;
use crate::base::secrets::Secrets;
use crate::base::time::Timestamp;
use crate::model::auth::Grant;
use crate::model::connection::{FetchError, HttpClient, Redirects};
use crate::model::cookies::CookieJar;
use crate::model::request::{Request, without_login};
use crate::model::response::Response;

const MAX_REDIRECTS: usize = 10;

pub struct Client {
    pub(super) sender: Sender,
    pub(super) session: Option<Arc<AuthSession>>,
}

#[async_trait]
impl HttpClient for Client {
    async fn fetch(&self, request: Request) -> Result<Response, FetchError> {
        let result = self
            .sender
            .endpoints
            .first_to_answer(request, |request| self.authorized(request))
            .await;
        result.map_err(|error| error.map(|text| self.sender.http.secrets.redact(&text)))
    }

    async fn doubt_token(&self, rejected_at: Timestamp) -> bool {
        match &self.session {
            Some(session) => session.doubt(&self.sender, rejected_at).await,
            None => false,
        }
    }

    fn note_accepted(&self) {
        self.session
            .iter()
            .for_each(|session| session.note_accepted());
    }
}

impl Client {
    /// Sends the request to every address, for `check --connect`.
    pub async fn probe(&self, request: Request) -> Vec<(String, Result<Response, FetchError>)> {
        let secrets = &self.sender.http.secrets;
        let redact = |error: FetchError| error.map(|text| secrets.redact(&text));
        let name = |url: &url::Url| secrets.redact(&without_login(url));
        let mut results = Vec::new();
        match self.sender.endpoints.candidates(&request.url).await {
            Ok(candidates) => {
                for (_, url) in candidates {
                    results.push((
                        name(&url),
                        self.authorized(Request {
                            url,
                            ..request.clone()
                        })
                        .await
                        .map_err(redact),
                    ));
                }
            }
            Err(error) => results.push((name(&request.url), Err(redact(error)))),
        }
        results
    }

    async fn authorized(&self, request: Request) -> Result<Response, FetchError> {
        let Some(session) = self
            .session
            .as_ref()
            .filter(|_| self.sender.http.origins.is_home(&request.url))
        else {
            return self.follow(request, None).await;
        };
        let grant = session.grant(&self.sender, None).await?;
        let response = self
            .follow(request.clone(), Some((session, &grant)))
            .await?;
        if !self.sender.http.origins.is_home(&response.url) || !session.is_refusal(&response) {
            return Ok(response);
        }
        let renewed = session.grant(&self.sender, Some(&grant)).await?;
        let mut response = self.follow(request, Some((session, &renewed))).await?;
        if response.status != StatusCode::UNAUTHORIZED && session.is_refusal(&response) {
            return Err(FetchError::Permanent(
                "the server sends a fresh login back to the login page".into(),
            ));
        }
        response.credentials.extend(&grant.secrets);
        Ok(response)
    }

    async fn follow(
        &self,
        mut request: Request,
        login: Option<(&Arc<AuthSession>, &Arc<Grant>)>,
    ) -> Result<Response, FetchError> {
        let http = &self.sender.http;
        let mut credentials = Secrets::default();
        // Browsers send a cookie to any port of its host, but another port is another origin.
        let mut jars = HashMap::<_, CookieJar>::new();
        for _ in 0..=MAX_REDIRECTS {
            let mut hop = request.clone();
            let login = login.filter(|_| http.origins.is_home(&hop.url));
            if let Some((session, grant)) = login {
                session.sign(&mut hop, grant, &mut credentials)?;
            } else if !http.origins.is_home(&hop.url) {
                self.leave_credentials_behind(&mut hop)?;
            }
            let port = hop.url.port();
            if let Some(jar) = jars.get(&port) {
                jar.add_to(&mut hop, &mut credentials);
            }
            let mut response = self.sender.send(hop).await?;
            login.inspect(|(_, grant)| grant.note_cookies(&response));
            let is_followed = |location: &String| match (http.redirects, response.status.as_u16()) {
                _ if http.success.contains(response.status) => false,
                (Redirects::All, 301..=303 | 307 | 308) => true,
                (Redirects::SameRequest, 307 | 308) => request
                    .url
                    .join(location)
                    .is_ok_and(|url| url.origin() == request.url.origin()),
                _ => false,
            };
            match response
                .header(header::LOCATION.as_str())
                .filter(is_followed)
            {
                Some(location) => {
                    jars.entry(port).or_default().store(&response);
                    request = request
                        .redirected(response.status, &location)
                        .map_err(|error| FetchError::Permanent(format!("{error:#}")))?;
                }
                None => {
                    // The URL as it was before a key went into it.
                    (response.url, response.credentials) = (request.url, credentials);
                    return Ok(response);
                }
            }
        }
        Err(FetchError::Permanent(format!(
            "more than {MAX_REDIRECTS} redirects"
        )))
    }

    fn leave_credentials_behind(&self, request: &mut Request) -> Result<(), FetchError> {
        let http = &self.sender.http;
        if request.body_holds_any(&http.secrets) {
            let origin = request.url.origin().ascii_serialization();
            return Err(FetchError::Permanent(format!(
                "the body holds a secret, so it is not sent on to {origin}"
            )));
        }
        request.headers.clear();
        http.auth
            .iter()
            .for_each(|auth| auth.scheme.remove_from(&mut request.url));
        Ok(())
    }
}
