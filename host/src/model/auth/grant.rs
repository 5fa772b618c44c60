//! A [`Grant`] is what a renewal yields: a token, cookies, or both.

use std::sync::Mutex;
use std::time::Duration;

use http::HeaderName;

use super::AuthScheme;
use crate::base::secrets::Secrets;
use crate::base::time::{Timestamp, after, clock};
use crate::model::cookies::CookieJar;
use crate::model::response::Response;

/// A token is renewed a quarter of its lifetime early, but by no more than this.
const MAX_RENEWAL_MARGIN: Duration = Duration::from_secs(60);

/// The credentials that a login has obtained. The default is an empty grant that never expires.
#[derive(Default)]
pub struct Grant {
    /// The name and the value of the header to set on each request.
    pub header: Option<(HeaderName, String)>,
    /// What signs each request, if one fixed header will not do.
    pub signer: Option<Box<dyn AuthScheme>>,
    /// The session's cookies, if the scheme keeps any.
    pub cookies: Option<Mutex<CookieJar>>,
    /// The time at which to replace the grant. Without one, it lasts until it is refused.
    pub renew_at: Option<Timestamp>,
    /// The grant's tokens, which must be redacted like the secrets of the config.
    pub secrets: Secrets,
}

impl Grant {
    /// Returns whether the grant is not yet due for renewal.
    pub fn is_fresh(&self) -> bool {
        self.renew_at.is_none_or(|time| clock::now() < time)
    }

    /// Stores the cookies that a response sets, since a session's cookie may change with any of
    /// them.
    pub fn note_cookies(&self, response: &Response) {
        if let Some(jar) = &self.cookies {
            jar.lock().expect("no holder panics").store(response);
        }
    }
}

/// Returns when to renew a token that has this lifetime from now. That is a little before its end,
/// so that no request is sent with a token that expires on the way.
pub fn renewal_time(lifetime: Duration) -> Timestamp {
    let margin = (lifetime / 4).min(MAX_RENEWAL_MARGIN);
    after(clock::now(), lifetime - margin)
}
