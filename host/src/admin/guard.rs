//! Who may use the port. A web page elsewhere must not be able to, even in the operator's own browser.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Admin, ApiError};
use crate::config::AdminSpec;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub(super) async fn check(
    State(admin): State<Arc<Admin>>,
    request: Request,
    next: Next,
) -> Response {
    let plan = admin.plan();
    let rules = plan
        .admin
        .as_ref()
        .expect("a reload cannot take the port away");
    let mut response = match permit(rules, request.headers(), request.uri().path()) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    let challenge = (response.status() == StatusCode::UNAUTHORIZED).then_some((
        header::WWW_AUTHENTICATE,
        r#"Basic realm="poller", charset="UTF-8""#,
    ));
    let always = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(
        always
            .into_iter()
            .chain(challenge)
            .map(|(name, value)| (name, HeaderValue::from_static(value))),
    );
    response
}

fn permit(rules: &AdminSpec, headers: &HeaderMap, path: &str) -> Result<(), ApiError> {
    let text = |name| {
        headers
            .get(name)
            .map(|value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned())
    };
    let forbid = |why: &str| Err(ApiError(StatusCode::FORBIDDEN, why.into()));
    // Whoever owns a name can point it at this machine.
    let host = text(header::HOST).unwrap_or_default();
    if !host.parse().is_ok_and(|host| is_ours(&host, rules)) {
        return forbid(
            "this Host is not ours; if it is meant to be, add it to `hosts` under [admin]",
        );
    }
    if text(header::ORIGIN).is_some_and(|origin| {
        origin
            .split_once("://")
            .is_none_or(|(_, from)| !from.eq_ignore_ascii_case(&host))
    }) {
        return forbid("a page of another origin may not ask");
    }
    // A load balancer's probe has no token, and learns nothing.
    let Some(token) = rules.token.as_ref().filter(|_| path != "/healthz") else {
        return Ok(());
    };
    let given = text(header::AUTHORIZATION)
        .and_then(|value| given_token(&value))
        .unwrap_or_default();
    aws_lc_rs::constant_time::verify_slices_are_equal(given.as_bytes(), token.as_bytes()).map_err(
        |_| {
            ApiError(
                StatusCode::UNAUTHORIZED,
                "send the token as `Authorization: Bearer …`, or as the password of any user"
                    .into(),
            )
        },
    )
}

fn is_ours(host: &Authority, rules: &AdminSpec) -> bool {
    let name = host.host().trim_matches(['[', ']']).to_lowercase();
    match name.parse::<IpAddr>() {
        _ if host.as_str().contains('@') => false,
        Ok(address) => {
            address.is_loopback() || !rules.listen.ip().is_loopback() || rules.hosts.contains(&name)
        }
        Err(_) => name == "localhost" || rules.hosts.contains(&name),
    }
}

fn given_token(authorization: &str) -> Option<String> {
    let (scheme, value) = authorization.split_once(' ')?;
    match scheme.to_lowercase().as_str() {
        "bearer" => Some(value.trim().into()),
        "basic" => Some(
            String::from_utf8(BASE64_STANDARD.decode(value.trim()).ok()?)
                .ok()?
                .split_once(':')?
                .1
                .into(),
        ),
        _ => None,
    }
}
