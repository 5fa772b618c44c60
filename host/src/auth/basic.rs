//! `kind = "basic"`: a user name and a password (RFC 7617), sent at once or [`OnChallenge`].

use anyhow::Result;
use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::AUTHORIZATION;

use super::header::FixedHeader;
use crate::config::{AuthKind, AuthReader, ConfigKey, ConfigValue, Shape};
use crate::model::auth::{AuthScheme, Grant, Renewal, RenewalPolicy};
use crate::model::connection::FetchError;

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
    let (username, password) = (
        reader.need("username", AuthReader::name)?,
        reader.secret("password")?.unwrap_or_default(),
    );
    if username.contains(':') {
        return Err(reader
            .table
            .span_of("username")
            .error("a user name cannot have a `:`"));
    }
    // Many APIs take their key as the user name.
    if password.len() <= 1 {
        reader.secrets.add_credential("username", &username, None);
    }
    let login = encode_login(&username, &password);
    reader.secrets.add_credential("login", &login, None);
    let value = format!("Basic {login}");
    Ok(
        match reader.table.read("preemptive", ConfigValue::boolean)? {
            Some(false) => Box::new(OnChallenge { value }),
            _ => Box::new(FixedHeader {
                name: AUTHORIZATION,
                value,
            }),
        },
    )
}

/// Returns what follows `Basic ` in the header.
pub fn encode_login(username: &str, password: &str) -> String {
    BASE64_STANDARD.encode(format!("{username}:{password}"))
}

/// Sends the login only after the server has answered 401.
struct OnChallenge {
    value: String,
}

#[async_trait]
impl AuthScheme for OnChallenge {
    fn renewal_policy(&self) -> RenewalPolicy {
        RenewalPolicy::OnChallenge
    }

    async fn renew(&self, _: Renewal<'_>) -> Result<Grant, FetchError> {
        Ok(Grant {
            header: Some((AUTHORIZATION, self.value.clone())),
            ..Grant::default()
        })
    }
}
