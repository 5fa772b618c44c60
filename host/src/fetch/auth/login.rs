//! A request of the user's own that yields a token or a session cookie.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use url::Url;

use super::Grant;
use super::grant::renewal_time;
use super::session::refusal;
use crate::fetch::transport::Transport;
use crate::fetch::{FetchError, Response};
use crate::request::Request;

/// Runs the jq expression `token` on a response.
pub type Extract =
    Arc<dyn Fn(Response) -> Pin<Box<dyn Future<Output = Option<String>> + Send>> + Send + Sync>;

pub struct Login {
    pub request: Request,
    /// The jq code; without it, only cookies are kept.
    pub token: Option<String>,
    pub header: HeaderName,
    pub prefix: String,
    pub lifetime: Option<Duration>,
}

impl Login {
    /// Web applications end a session with a redirect here, not with a 401.
    pub fn is_its_page(&self, url: &Url) -> bool {
        url.origin() == self.request.url.origin()
            && url.path() == self.request.url.path()
            && self.token.is_none()
    }

    pub async fn renew(
        &self,
        transport: &Transport,
        extract: Option<&Extract>,
    ) -> Result<Grant, FetchError> {
        // A redirect is how a form says yes, and its cookie is all that we need of it.
        let response = transport
            .endpoints
            .first_to_answer(self.request.clone(), |request| transport.send(request))
            .await?;
        if !response.status.is_success() && !response.status.is_redirection() {
            return Err(refusal(&response, &transport.route.secrets));
        }
        let renew_at = self.lifetime.map(renewal_time);
        // Neither error quotes the answer, in which we could not tell the token to hide it.
        let lacking =
            |what: &str| FetchError::Lasting(format!("the answer ({}) {what}", response.status));
        let grant = match extract {
            Some(extract) => {
                let token = extract(response.clone())
                    .await
                    .ok_or_else(|| lacking("has no string where `token` looks"))?;
                Grant::with_token(self.header.clone(), &self.prefix, &token, renew_at)
            }
            None if response.headers.contains_key("set-cookie") => {
                Grant { renew_at, ..Grant::default() }
            }
            None => {
                return Err(lacking("sets no cookie; if it holds a token, say where with `token`"));
            }
        };
        let grant = Grant { cookies: Some(Default::default()), ..grant };
        grant.note_cookies(&response);
        Ok(grant)
    }
}
