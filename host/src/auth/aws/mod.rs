//! `kind = "aws"`: AWS Signature Version 4, which the `s3` sink uses too.
//!
//! [`AwsKeys`] reads the region and the credentials, from a table or else from AWS's variables. They
//! become a [`SigV4`], which signs each request.

mod signer;

use anyhow::Result;
use aws_credential_types::Credentials;

pub use signer::SigV4;

use crate::base::secrets::Secrets;
use crate::config::{AuthKind, AuthReader, ConfigKey, ConfigTable, ConfigValue, Purpose, Shape};
use crate::model::auth::AuthScheme;

/// The keys of [`AwsKeys`].
pub const AWS_KEYS: &[ConfigKey] = &[
    ConfigKey("region", Shape::Text, "The region (AWS_REGION)."),
    ConfigKey(
        "access_key_id",
        Shape::Text,
        "The key's name (AWS_ACCESS_KEY_ID).",
    ),
    ConfigKey(
        "secret_access_key",
        Shape::Text,
        "The key (AWS_SECRET_ACCESS_KEY).",
    ),
    ConfigKey(
        "session_token",
        Shape::Text,
        "The token of a temporary key (AWS_SESSION_TOKEN).",
    ),
];

/// Declares the `aws` kind and its config keys.
pub const KIND: AuthKind = AuthKind {
    name: "aws",
    keys: &[
        AWS_KEYS,
        &[ConfigKey(
            "service",
            Shape::Text,
            "The service's name in signatures, like execute-api.",
        )],
    ],
    read,
};

fn read(reader: &mut AuthReader) -> Result<Box<dyn AuthScheme>> {
    let keys = AwsKeys::read(&mut reader.table)?;
    let service = reader.table.read("service", |value| {
        value.text_matching("a service like \"execute-api\"", is_scope_part)
    })?;
    reader.finish()?;
    // Offline, nothing is signed, and `service` may be a placeholder.
    let service = match reader.table.purpose() {
        Purpose::Offline => service.unwrap_or_default(),
        _ => reader.table.require("service", service)?,
    };
    let region = keys.region(&reader.table, None)?;
    let credentials = keys.credentials(&reader.table, reader.secrets)?;
    Ok(Box::new(SigV4::new(credentials, region, service)))
}

/// The values of [`AWS_KEYS`], before AWS's variables stand in for those that are missing.
pub struct AwsKeys<'a> {
    region: Option<String>,
    access_key_id: Option<ConfigValue<'a>>,
    secret_access_key: Option<ConfigValue<'a>>,
    session_token: Option<ConfigValue<'a>>,
}

impl<'a> AwsKeys<'a> {
    /// Asks the table for each of [`AWS_KEYS`].
    pub fn read(table: &mut ConfigTable<'a>) -> Result<Self> {
        Ok(Self {
            region: table.read("region", |value| {
                value.text_matching("a region like \"eu-west-1\"", is_scope_part)
            })?,
            access_key_id: table.get("access_key_id"),
            secret_access_key: table.get("secret_access_key"),
            session_token: table.get("session_token"),
        })
    }

    /// Returns the region of the table, or else that of the variables, or else the `default`.
    pub fn region(&self, table: &ConfigTable, default: Option<&str>) -> Result<String> {
        let region = self.region.clone();
        let region = region
            .or_else(|| table.variable("AWS_REGION"))
            .or_else(|| table.variable("AWS_DEFAULT_REGION"))
            .or(default.map(Into::into));
        match region {
            Some(region) if is_scope_part(&region) => Ok(region),
            _ if table.purpose() == Purpose::Offline => Ok("unset".into()),
            _ => Err(table
                .span
                .error("`region` is missing, and AWS_REGION names none")),
        }
    }

    /// Returns the credentials, and adds them to `secrets`. They come from the table or from the
    /// variables, and never from both, since a token belongs to one key.
    pub fn credentials(&self, table: &ConfigTable, secrets: &mut Secrets) -> Result<Credentials> {
        let written = [
            &self.access_key_id,
            &self.secret_access_key,
            &self.session_token,
        ];
        let [id, secret, token] = if written.iter().any(|value| value.is_some()) {
            let mut read = |value: &Option<ConfigValue>| -> Result<Option<String>> {
                let Some(value) = value else {
                    return Ok(None);
                };
                let text = value.unquoted_text(secrets)?.trim().to_owned();
                Ok(Some(text).filter(|text| !text.is_empty()))
            };
            [
                Some(table.require("access_key_id", read(&self.access_key_id)?)?),
                Some(table.require("secret_access_key", read(&self.secret_access_key)?)?),
                read(&self.session_token)?,
            ]
        } else {
            [
                "AWS_ACCESS_KEY_ID",
                "AWS_SECRET_ACCESS_KEY",
                "AWS_SESSION_TOKEN",
            ]
            .map(|name| table.variable(name))
        };
        if (id.is_none() || secret.is_none()) && table.purpose() != Purpose::Offline {
            return Err(table.span.error(
                "there are no credentials; set `access_key_id` and `secret_access_key`, or the \
                 variables AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
            ));
        }
        let id = id.unwrap_or_default();
        let secret = secret.unwrap_or_default();
        secrets.add_login("access_key_id", &id);
        secrets.add_credential("secret_access_key", &secret, None);
        secrets.add_credential("session_token", token.as_deref().unwrap_or_default(), None);
        Ok(Credentials::new(id, secret, token, None, "poller"))
    }
}

/// Returns whether a text can be the region or the service in a signature, and part of a host name.
fn is_scope_part(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    !text.is_empty() && text.chars().all(is_allowed)
}
