//! Credentials that are one header. [`FixedHeader`] is the scheme of every kind whose header never
//! changes, and a [`TokenHeader`] says where a token goes that is renewed.

use anyhow::Result;
use http::header::{AUTHORIZATION, HeaderName};

use crate::base::time::Timestamp;
use crate::config::{AuthReader, ConfigKey, Shape};
use crate::model::auth::{AuthScheme, Grant};
use crate::model::connection::FetchError;
use crate::model::request::Request;

/// Sets the same header on every request.
pub struct FixedHeader {
    pub name: HeaderName,
    pub value: String,
}

impl AuthScheme for FixedHeader {
    fn sign(&self, request: &mut Request, _: &Grant) -> Result<(), FetchError> {
        request.set_credential(self.name.clone(), &self.value)
    }
}

/// The keys of a [`TokenHeader`].
pub const TOKEN_HEADER: &[ConfigKey] = &[
    ConfigKey(
        "header",
        Shape::Text,
        "Where the token goes (Authorization).",
    ),
    ConfigKey(
        "prefix",
        Shape::Text,
        "The text before the token in its header.",
    ),
];

/// The header that carries a token, and the text before the token.
pub struct TokenHeader {
    name: HeaderName,
    prefix: String,
}

impl TokenHeader {
    /// Reads `header` and `prefix`. Only `Authorization` has a prefix by default.
    pub fn read(reader: &mut AuthReader) -> Result<Self> {
        let name = reader.header_name()?.unwrap_or(AUTHORIZATION);
        let default_prefix = if name == AUTHORIZATION { "Bearer " } else { "" };
        let prefix = reader.text("prefix")?.unwrap_or(default_prefix.into());
        Ok(Self { name, prefix })
    }

    /// Returns the header `Authorization: Bearer …`.
    pub fn bearer() -> Self {
        Self {
            name: AUTHORIZATION,
            prefix: "Bearer ".into(),
        }
    }

    /// Returns a grant that sends the token in this header.
    pub fn grant(&self, token: &str, renew_at: Option<Timestamp>) -> Grant {
        let mut grant = Grant {
            header: Some((self.name.clone(), format!("{}{token}", self.prefix))),
            renew_at,
            ..Grant::default()
        };
        grant.secrets.add_credential("token", token, None);
        grant
    }
}
