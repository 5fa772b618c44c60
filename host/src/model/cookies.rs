//! A [`CookieJar`] keeps the cookies that a server sets, for the requests that follow.

use cookie_store::{CookieStore, RawCookie};
use http::header::{self, HeaderValue};

use super::request::Request;
use super::response::Response;
use crate::base::secrets::Secrets;

/// Stores cookies, and sends each of them back by the rules of RFC 6265.
#[derive(Default)]
pub struct CookieJar(CookieStore);

impl CookieJar {
    /// Stores the cookies that the response sets. Those that cannot be parsed are ignored.
    pub fn store(&mut self, response: &Response) {
        let headers = response.headers.get_all(header::SET_COOKIE);
        let cookies = headers.iter().filter_map(parse_set_cookie);
        self.0.store_response_cookies(cookies, &response.url);
    }

    /// Adds the cookies for its URL to the request, in place of any of the same name. Their values
    /// are added to `used`, for redaction.
    pub fn add_to(&self, request: &mut Request, used: &mut Secrets) {
        let stored: Vec<_> = self.0.get_request_values(&request.url).collect();
        if stored.is_empty() {
            return;
        }
        let mut cookies = cookies_of(request);
        cookies.retain(|cookie| stored.iter().all(|(name, _)| *name != name_of(cookie)));
        for (name, value) in stored {
            let cookie = format!("{name}={value}");
            let is_sent = true;
            used.add_cookies(&cookie, is_sent);
            cookies.push(cookie);
        }
        // Each part has come from a header, so the whole is a valid one.
        if let Ok(mut value) = HeaderValue::from_str(&cookies.join("; ")) {
            value.set_sensitive(true);
            request.headers.insert(header::COOKIE, value);
        }
    }
}

fn parse_set_cookie(header: &HeaderValue) -> Option<RawCookie<'static>> {
    let text = header.to_str().ok()?;
    RawCookie::parse(text.to_owned()).ok()
}

/// Returns each `name=value` pair of the request's `Cookie` header.
fn cookies_of(request: &Request) -> Vec<String> {
    match request.headers.get(header::COOKIE).map(HeaderValue::to_str) {
        Some(Ok(header)) => header.split(';').map(|pair| pair.trim().into()).collect(),
        _ => Vec::new(),
    }
}

fn name_of(cookie: &str) -> &str {
    cookie.split_once('=').map_or(cookie, |(name, _)| name)
}
