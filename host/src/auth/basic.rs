//! `kind = "basic"`: a user name and a password (RFC 7617). They are sent at once as a
//! [`FixedHeader`], or only [`OnChallenge`].

use anyhow::Result;
use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::AUTHORIZATION;

use super::header::FixedHeader;
use crate::config::{AuthKind, AuthReader, ConfigKey, ConfigValue, Shape};
use crate::model::auth::{AuthScheme, Grant, Renewal, RenewalPolicy};
use crate::model::connection::FetchError;

/// Declares the `basic` kind and its config keys.
pub const KIND: AuthKind = AuthKind {
    name: "basic",
    keys: &[&[
        ConfigKey("username", Shape::Text, "The user."),
        ConfigKey("password", Shape::Text, "The password."),
        ConfigKey(
            "preemptive",
            Shape::Boolean,
            "If false, waits for a 401 (true).",
        ),
    ]],
    read,
};

fn read(reader: &mut AuthReader) -> Result<Box<dyn AuthScheme>> {
    let username = reader.required("username", AuthReader::login_name)?;
    let password = reader.secret("password")?.unwrap_or_default();
    if username.contains(':') {
        let span = reader.table.span_of("username");
        return Err(span.error("a user name cannot have a `:`"));
    }
    // Many APIs take their key as the user name, with no password or a placeholder like `x`.
    if password.len() <= 1 {
        reader.secrets.add_credential("username", &username, None);
    }
    let login = encode_login(&username, &password);
    reader.secrets.add_credential("login", &login, None);
    let authorization = format!("Basic {login}");
    let preemptive = reader.table.read("preemptive", ConfigValue::boolean)?;
    if preemptive.unwrap_or(true) {
        Ok(Box::new(FixedHeader {
            name: AUTHORIZATION,
            value: authorization,
        }))
    } else {
        Ok(Box::new(OnChallenge { authorization }))
    }
}

/// Returns what follows `Basic ` in the `Authorization` header.
pub fn encode_login(username: &str, password: &str) -> String {
    BASE64_STANDARD.encode(format!("{username}:{password}"))
}

/// Sends the login only after the server has answered 401.
struct OnChallenge {
    /// The whole value of the `Authorization` header.
    authorization: String,
}

#[async_trait]
impl AuthScheme for OnChallenge {
    fn renewal_policy(&self) -> RenewalPolicy {
        RenewalPolicy::OnChallenge
    }

    async fn renew(&self, _: Renewal<'_>) -> Result<Grant, FetchError> {
        Ok(Grant {
            header: Some((AUTHORIZATION, self.authorization.clone())),
            ..Grant::default()
        })
    }
}
