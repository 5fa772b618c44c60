//! What a renewal yields: a token, cookies, or both.

use std::sync::Mutex;
use std::time::Duration;

use cookie_store::{CookieStore, RawCookie};
use http::HeaderName;
use url::Url;

use crate::Timestamp;
use crate::fetch::Response;
use crate::schedule::after;
use crate::secrets::Secrets;

#[derive(Default)]
pub struct Grant {
    pub header: Option<(HeaderName, String)>,
    pub cookies: Option<Mutex<CookieStore>>,
    pub renew_at: Option<Timestamp>,
    pub secrets: Secrets,
}

impl Grant {
    pub fn with_token(
        name: HeaderName,
        prefix: &str,
        token: &str,
        renew_at: Option<Timestamp>,
    ) -> Self {
        let mut secrets = Secrets::default();
        secrets.add_credential("token", token, None);
        Self { header: Some((name, format!("{prefix}{token}"))), cookies: None, renew_at, secrets }
    }

    pub fn bearer(token: &str, renew_at: Option<Timestamp>) -> Self {
        Self::with_token(http::header::AUTHORIZATION, "Bearer ", token, renew_at)
    }

    pub fn is_fresh(&self) -> bool {
        self.renew_at.is_none_or(|time| chrono::Utc::now() < time)
    }

    /// A session's cookie may change with any response.
    pub fn note_cookies(&self, response: &Response) {
        if let Some(jar) = &self.cookies {
            let headers = response.headers.get_all("set-cookie").iter();
            let cookies = headers
                .filter_map(|header| RawCookie::parse(header.to_str().ok()?.to_owned()).ok());
            jar.lock().expect("no holder panics").store_response_cookies(cookies, &response.url);
        }
    }

    pub fn cookies_for(&self, url: &Url) -> Option<String> {
        let jar = self.cookies.as_ref()?.lock().expect("no holder panics");
        let cookies: Vec<_> =
            jar.get_request_values(url).map(|(name, value)| format!("{name}={value}")).collect();
        (!cookies.is_empty()).then(|| cookies.join("; "))
    }
}

/// A little before the end, so that no request sets out with a token that expires on the way.
pub fn renewal_time(lifetime: Duration) -> Timestamp {
    after(chrono::Utc::now(), lifetime - (lifetime / 4).min(Duration::from_secs(60)))
}
