//! Reads `auth = { kind = … }` into an [`Auth`]. Each kind reads its own keys, through an
//! [`AuthReader`].

use anyhow::Result;
use http::header::HeaderName;
use sha2::{Digest, Sha256};
use url::Url;

use super::connection::ConnectionKeys;
use super::shape::Shape;
use super::table::ConfigTable;
use super::urls::read_http_url;
use super::value::ConfigValue;
use crate::base::secrets::Secrets;
use crate::model::auth::Auth;

/// Reads an `auth` table, and adds its values to `secrets`.
pub fn read(
    value: &ConfigValue,
    connection: &ConnectionKeys,
    secrets: &mut Secrets,
) -> Result<Auth> {
    let mut reader = AuthReader {
        table: value.table()?,
        connection,
        secrets,
        first_missing_key: None,
        extra_digest_input: String::new(),
    };
    let Shape::Kinds(family) = value.shape else {
        unreachable!("`auth` is declared as a table with a kind");
    };
    let kinds: Vec<_> = value.document.reading.kinds.auth_kinds(family).collect();
    let kind = reader.table.read_kind(&kinds, |kind| kind.name)?;
    let scheme = (kind.read)(&mut reader)?;
    reader.finish()?;

    // Each copy of a connection has tokens of its own.
    if let Some(entry) = value.entry
        && entry.is_of_connection
    {
        reader.add_to_digest(&entry.copy_of(""));
    }
    let digest_input = format!("{}{}", value.json()?, reader.extra_digest_input);
    Ok(Auth {
        scheme,
        digest: hex::encode(Sha256::digest(digest_input)),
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
    first_missing_key: Option<&'static str>,
    /// What the login depends on besides the table's own text.
    extra_digest_input: String,
}

impl AuthReader<'_, '_> {
    /// Reads the key `auth`, which says how the login request itself is authenticated.
    pub fn inner_auth(&mut self) -> Result<Option<Auth>> {
        let Some(value) = self.table.get("auth") else {
            return Ok(None);
        };
        let auth = read(&value, self.connection, self.secrets)?;
        self.add_to_digest(&auth.digest);
        Ok(Some(auth))
    }

    /// Notes something that the login depends on and the table does not hold, such as a file's
    /// contents. Two tables share a login only if this is the same too.
    pub fn add_to_digest(&mut self, text: &str) {
        self.extra_digest_input += text;
    }

    /// Reads a string that is no secret itself. The values of its variables are still redacted.
    pub fn text(&mut self, key: &'static str) -> Result<Option<String>> {
        let Some(value) = self.table.get(key) else {
            return Ok(None);
        };
        value.unquoted_text(self.secrets).map(Some)
    }

    /// Reads a name, such as a user's. It is redacted in messages, but the data may have it too.
    pub fn login_name(&mut self, key: &'static str) -> Result<Option<String>> {
        let name = self.text(key)?;
        if let Some(name) = &name {
            self.secrets.add_login(key, name);
        }
        Ok(name)
    }

    /// Reads a password or a token, and records it as a credential to be redacted.
    pub fn secret(&mut self, key: &'static str) -> Result<Option<String>> {
        let secret = self.text(key)?;
        if let Some(secret) = &secret {
            self.secrets.add_credential(key, secret, None);
        }
        Ok(secret)
    }

    /// Reads a required key with one of the methods above. A missing key gives an empty string
    /// here, and [`finish`](Self::finish) reports it unless it finds a misspelt key first.
    pub fn required(
        &mut self,
        key: &'static str,
        read: fn(&mut Self, &'static str) -> Result<Option<String>>,
    ) -> Result<String> {
        let text = read(self, key)?;
        if text.is_none() && self.first_missing_key.is_none() {
            self.first_missing_key = Some(key);
        }
        Ok(text.unwrap_or_default())
    }

    /// Reads an HTTP URL that may have variables but no template.
    pub fn url(&mut self, key: &'static str) -> Result<Option<Url>> {
        // This records the URL's variables as secrets.
        self.text(key)?;
        self.table.read(key, read_http_url)
    }

    /// Reads the key `header`, which names the header that carries the credential.
    pub fn header_name(&mut self) -> Result<Option<HeaderName>> {
        self.table.read("header", |value| {
            value.parse("the name of a header", |name| name.parse().ok())
        })
    }

    /// Fails if the table has an unknown key, or else if it lacks a required one.
    pub fn finish(&self) -> Result<()> {
        self.table.finish()?;
        match self.first_missing_key {
            Some(key) => Err(self.table.missing_key_error(key)),
            None => Ok(()),
        }
    }
}
