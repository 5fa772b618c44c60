//! Redacts a [`Response`], which may echo the secrets of the config, the credentials that its
//! request carried, and the cookies that it sets. A [`Redactor`] from here knows all three.

use bytes::Bytes;
use http::header::SET_COOKIE;

use super::Response;
use crate::base::secrets::{Redactor, Secrets};
use crate::base::text;

/// Only this much of an error's body is redacted and kept.
const MAX_ERROR_BODY_BYTES: usize = 1 << 16;
/// A message quotes no more than this of a body.
const MAX_QUOTE_LENGTH: usize = 300;

impl Response {
    /// Returns a colon and the redacted start of the body, to end a message with, since that is
    /// where APIs say what is wrong. Returns an empty string if there is nothing to quote.
    pub fn quote(&self, secrets: &Secrets) -> String {
        // The text is redacted before it is cut short, so that no half of a secret is left.
        let charset = self.charset_or_utf8(None);
        let mut redactor = self.redactor(secrets);
        let start = redactor.redact_body(&self.error_body(), charset);
        let (decoded, ..) = charset.decode(&start);
        let excerpt = text::excerpt(&redactor.redact(&decoded), MAX_QUOTE_LENGTH);
        if excerpt.is_empty() {
            return excerpt;
        }
        format!(": {excerpt}")
    }

    /// Returns a redactor for `secrets`, the request's credentials and the cookies that the
    /// response sets.
    pub fn redactor(&self, secrets: &Secrets) -> Redactor {
        self.all_secrets(secrets).redactor()
    }

    /// Returns a redactor like [`Response::redactor`] that leaves ordinary variables alone. It is
    /// for a response that goes to a hook, a chain or a sink.
    pub fn credentials_redactor(&self, secrets: &Secrets) -> Redactor {
        self.all_secrets(secrets).credentials().redactor()
    }

    /// Returns the headers as anything outside the host may see them.
    pub fn redacted_headers(&self, redactor: &mut Redactor) -> Vec<(String, String)> {
        self.headers
            .keys()
            .map(|name| {
                (
                    name.to_string(),
                    self.redacted_header(name.as_str(), redactor),
                )
            })
            .collect()
    }

    /// Returns as much of the body as is kept of an error. It is not redacted yet.
    pub(super) fn error_body(&self) -> Bytes {
        self.body.slice(..self.body.len().min(MAX_ERROR_BODY_BYTES))
    }

    fn redacted_header(&self, name: &str, redactor: &mut Redactor) -> String {
        let value = self.header(name).unwrap_or_default();
        match name {
            "set-cookie" => "${cookie}".into(),
            "authorization" | "x-auth-token" | "x-access-token" | "x-api-key" => {
                format!("${{{name}}}")
            }
            "link" | "location" | "content-location" => redactor.redact_url(&value),
            _ => redactor.redact_value(&value),
        }
    }

    /// Returns the `configured` secrets together with the response's own.
    fn all_secrets(&self, configured: &Secrets) -> Secrets {
        let mut secrets = configured.clone();
        secrets.extend(&self.credentials);
        for header in self.headers.get_all(SET_COOKIE) {
            let header = String::from_utf8_lossy(header.as_bytes());
            // The cookie's attributes follow the first semicolon.
            let cookie = header.split(';').next().unwrap_or_default();
            let is_sent = false;
            secrets.add_cookies(cookie, is_sent);
        }
        secrets
    }
}
