//! Decides who may use the admin port, by the config's [`AdminSpec`]. A web page from elsewhere
//! must not be able to, even in the operator's own browser.

use std::net::IpAddr;
use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::{AdminState, ApiError, HEALTH_PATH, METRICS_PATH, READINESS_PATH, page};
use crate::config::AdminSpec;

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const BASIC_CHALLENGE: &str = r#"Basic realm="poller", charset="UTF-8""#;

/// Runs around every handler. It refuses a request that is not allowed, and adds the security
/// headers to each response.
pub(super) async fn check(
    State(admin): State<Arc<AdminState>>,
    request: Request,
    next: Next,
) -> Response {
    let plan = admin.plan();
    let spec = plan
        .admin
        .as_ref()
        .expect("a reload cannot take the port away");
    let mut response = match authorize(spec, request.headers(), request.uri().path()) {
        Ok(()) => next.run(request).await,
        Err(refusal) if wants_page(request.headers()) => page::of_refusal(&refusal),
        Err(refusal) => refusal.into_response(),
    };
    set_header(
        &mut response,
        header::CONTENT_SECURITY_POLICY,
        CONTENT_SECURITY_POLICY,
    );
    set_header(&mut response, header::X_CONTENT_TYPE_OPTIONS, "nosniff");
    set_header(&mut response, header::CACHE_CONTROL, "no-store");
    if response.status() == StatusCode::UNAUTHORIZED {
        set_header(&mut response, header::WWW_AUTHENTICATE, BASIC_CHALLENGE);
    }
    response
}

/// Returns whether a browser is going to show the response as it is.
fn wants_page(headers: &HeaderMap) -> bool {
    header_text(headers, header::ACCEPT).is_some_and(|accept| accept.contains("text/html"))
}

/// Checks a request's host, origin and token, in that order.
fn authorize(spec: &AdminSpec, headers: &HeaderMap, path: &str) -> Result<(), ApiError> {
    // Whoever owns a domain name can point it at this machine.
    let host = header_text(headers, header::HOST).unwrap_or_default();
    if !is_allowed_host(&host, spec) {
        return Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "this Host is not ours; if it is meant to be, add it to `hosts` under [admin]",
        ));
    }
    if let Some(origin) = header_text(headers, header::ORIGIN)
        && !is_same_origin(&origin, &host)
    {
        return Err(ApiError::new(
            StatusCode::FORBIDDEN,
            "a page of another origin may not ask",
        ));
    }
    // A load balancer's probe has no token, and neither has the page that asks for one.
    if matches!(path, HEALTH_PATH | READINESS_PATH | page::STYLE_PATH) {
        return Ok(());
    }
    if let Some(token) = &spec.metrics_token
        && path == METRICS_PATH
        && has_token(headers, token)
    {
        return Ok(());
    }
    if let Some(token) = &spec.token
        && !has_token(headers, token)
    {
        return Err(ApiError::new(
            StatusCode::UNAUTHORIZED,
            "send the token as `Authorization: Bearer …`, or as the password of any user",
        ));
    }
    Ok(())
}

/// Returns whether a `Host` header names this server: as `localhost`, by a name in `hosts`, or by
/// an IP address at which it may be listening.
fn is_allowed_host(host: &str, spec: &AdminSpec) -> bool {
    let Ok(authority) = host.parse::<Authority>() else {
        return false;
    };
    if authority.as_str().contains('@') {
        return false;
    }
    let name = authority.host().trim_matches(['[', ']']).to_lowercase();
    if spec.hosts.contains(&name) {
        return true;
    }
    match name.parse::<IpAddr>() {
        Ok(address) => address.is_loopback() || !spec.listen.ip().is_loopback(),
        Err(_) => name == "localhost",
    }
}

fn is_same_origin(origin: &str, host: &str) -> bool {
    match origin.split_once("://") {
        Some((_scheme, authority)) => authority.eq_ignore_ascii_case(host),
        None => false,
    }
}

/// Returns whether the request carries the `expected` token. The comparison takes constant time.
fn has_token(headers: &HeaderMap, expected: &str) -> bool {
    let given = header_text(headers, header::AUTHORIZATION)
        .and_then(|authorization| parse_token(&authorization))
        .unwrap_or_default();
    verify_slices_are_equal(given.as_bytes(), expected.as_bytes()).is_ok()
}

/// Returns the bearer token, or the Basic password, of an `Authorization` header.
fn parse_token(authorization: &str) -> Option<String> {
    let (scheme, value) = authorization.split_once(' ')?;
    match scheme.to_lowercase().as_str() {
        "bearer" => Some(value.trim().into()),
        "basic" => {
            let decoded = BASE64_STANDARD.decode(value.trim()).ok()?;
            let credentials = String::from_utf8(decoded).ok()?;
            let (_user, password) = credentials.split_once(':')?;
            Some(password.into())
        }
        _ => None,
    }
}

fn header_text(headers: &HeaderMap, name: HeaderName) -> Option<String> {
    let value = headers.get(name)?;
    Some(String::from_utf8_lossy(value.as_bytes()).into_owned())
}

fn set_header(response: &mut Response, name: HeaderName, value: &'static str) {
    let value = HeaderValue::from_static(value);
    response.headers_mut().insert(name, value);
}
