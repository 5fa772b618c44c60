//! What a renewal yields: a token, cookies, or both.

use std::sync::Mutex;
use std::time::Duration;

use http::HeaderName;

use crate::base::secrets::Secrets;
use crate::base::time::{Timestamp, after};
use crate::model::cookies::CookieJar;
use crate::model::response::Response;

#[derive(Default)]
pub struct Grant {
    pub header: Option<(HeaderName, String)>,
    pub cookies: Option<Mutex<CookieJar>>,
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
        Self {
            header: Some((name, format!("{prefix}{token}"))),
            cookies: None,
            renew_at,
            secrets,
        }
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
            jar.lock().expect("no holder panics").store(response);
        }
    }
}

/// A little before the end, so that no request sets out with a token that expires on the way.
pub fn renewal_time(lifetime: Duration) -> Timestamp {
    after(
        chrono::Utc::now(),
        lifetime - (lifetime / 4).min(Duration::from_secs(60)),
    )
}
