//! Reads `auth = { kind = … }`. Each kind reads its own keys, through an [`AuthReader`].

use anyhow::Result;
use http::header::HeaderName;
use sha2::{Digest, Sha256};
use url::Url;

use super::connection;
use super::connection::ConnectionKeys;
use super::document::ConfigTable;
use super::value::ConfigValue;
use crate::base::secrets::Secrets;
use crate::model::auth::Auth;

/// Reads an `auth` table, and adds its values to `secrets`.
pub(super) fn read(
    value: &ConfigValue,
    connection: &ConnectionKeys,
    secrets: &mut Secrets,
) -> Result<Auth> {
    let mut reader = AuthReader {
        table: value.table()?,
        connection,
        secrets,
        missing: None,
        unwritten: String::new(),
    };
    let kinds: Vec<_> = value
        .document
        .kinds
        .auth
        .iter()
        .map(|kind| (kind.name, kind))
        .collect();
    let kind = reader.table.read("kind", |kind| kind.one_of(&kinds))?;
    let kind = reader.table.require("kind", kind)?;
    let scheme = (kind.read)(&mut reader)?;
    reader.finish()?;
    let digest = Sha256::digest(format!("{}{}", value.json()?, reader.unwritten));
    Ok(Auth {
        scheme,
        digest: hex::encode(digest),
    })
}

/// What a kind of authentication reads its keys with. No message of its own quotes a value.
pub struct AuthReader<'a, 's> {
    pub table: ConfigTable<'a>,
    /// The connection that the table belongs to. A login's `url` is relative to its base.
    pub connection: &'s ConnectionKeys<'s>,
    /// The values that must not be shown. The methods here add to them.
    pub secrets: &'s mut Secrets,
    /// The first required key that was absent.
    missing: Option<&'static str>,
    /// What the login depends on besides the table's own text.
    unwritten: String,
}

impl AuthReader<'_, '_> {
    /// Notes something that the login depends on and the table does not hold, such as a file's
    /// contents. Two tables share a login only if this is the same too.
    pub fn add_to_digest(&mut self, text: &str) {
        self.unwritten += text;
    }

    pub fn plain(&mut self, key: &'static str) -> Result<Option<String>> {
        let Some(value) = self.table.get(key) else {
            return Ok(None);
        };
        value.check(value.node.is_str(), "expected a string")?;
        value.expanded()?.add_secrets_to(self.secrets, None);
        value.text().map(Some)
    }

    /// A name, like a user's: hidden in messages, but it may be in the data too.
    pub fn name(&mut self, key: &'static str) -> Result<Option<String>> {
        Ok(self
            .plain(key)?
            .inspect(|text| self.secrets.add_login(key, text)))
    }

    pub fn secret(&mut self, key: &'static str) -> Result<Option<String>> {
        Ok(self
            .plain(key)?
            .inspect(|text| self.secrets.add_credential(key, text, None)))
    }

    /// A missing key is reported by `finish`, after a misspelt one.
    pub fn need(
        &mut self,
        key: &'static str,
        read: fn(&mut Self, &'static str) -> Result<Option<String>>,
    ) -> Result<String> {
        let text = read(self, key)?;
        self.missing = self.missing.or(text.is_none().then_some(key));
        Ok(text.unwrap_or_default())
    }

    pub fn url(&mut self, key: &'static str) -> Result<Option<Url>> {
        self.plain(key)?;
        self.table.read(key, connection::plain_url)
    }

    pub fn header_name(&mut self) -> Result<Option<HeaderName>> {
        self.table.read("header", |value| {
            value.parse("the name of a header", |name| name.parse().ok())
        })
    }

    pub fn finish(&self) -> Result<()> {
        self.table.finish()?;
        self.missing
            .map_or(Ok(()), |key| self.table.require(key, None))
    }
}
