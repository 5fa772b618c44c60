//! The cookies that a server sets, kept for the requests that follow.

use cookie_store::{CookieStore, RawCookie};
use http::header::{self, HeaderValue};

use super::request::Request;
use super::response::Response;
use crate::base::secrets::Secrets;

/// A cookie goes back by the rules of RFC 6265.
#[derive(Default)]
pub struct CookieJar(CookieStore);

impl CookieJar {
    pub fn store(&mut self, response: &Response) {
        let headers = response.headers.get_all(header::SET_COOKIE).iter();
        let cookies =
            headers.filter_map(|header| RawCookie::parse(header.to_str().ok()?.to_owned()).ok());
        self.0.store_response_cookies(cookies, &response.url);
    }

    /// Adds the cookies to the request, in place of any of the same name, and notes them as `used`.
    pub fn add_to(&self, request: &mut Request, used: &mut Secrets) {
        let stored: Vec<_> = self.0.get_request_values(&request.url).collect();
        if stored.is_empty() {
            return;
        }
        let header = request
            .headers
            .get(header::COOKIE)
            .and_then(|header| header.to_str().ok());
        let is_replaced = |cookie: &str| {
            stored
                .iter()
                .any(|(name, _)| cookie.split('=').next() == Some(name))
        };
        let mut cookies: Vec<_> = (header.iter().flat_map(|header| header.split(';')))
            .map(str::trim)
            .filter(|cookie| !is_replaced(cookie))
            .map(str::to_owned)
            .collect();
        for (name, value) in &stored {
            used.add_cookies(cookies.push_mut(format!("{name}={value}")), true);
        }
        // Each part has come from a header, so the whole is a valid one.
        if let Ok(mut value) = HeaderValue::from_str(&cookies.join("; ")) {
            value.set_sensitive(true);
            request.headers.insert(header::COOKIE, value);
        }
    }
}
