//! `auth = { kind = … }`

use std::time::Duration;

use anyhow::Result;
use http::header::{AUTHORIZATION, HeaderName};
use indexmap::IndexMap;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use url::Url;

use super::connection::{self, Connection};
use super::document::Table;
use super::request::RequestKeys;
use super::value::Value;
use crate::fetch::auth::{
    self, Auth, ClientAuth, Jwt, Login, Method, OAuth1, OAuth2, SignatureMethod, SigningKey,
};
use crate::json::Json;
use crate::request::Context;
use crate::secrets::{Secrets, names_a_credential};

type Read = fn(&mut Reader, &Connection) -> Result<Method>;

const KINDS: [(&str, Read); 7] = [
    ("basic", basic),
    ("bearer", bearer),
    ("api_key", api_key),
    ("oauth1", oauth1),
    ("oauth2", oauth2),
    ("jwt", jwt),
    ("login", login),
];

/// Adds its values to `secrets`. A login's `url` is relative to the `connection`'s base.
pub(super) fn read(value: &Value, connection: &Connection, secrets: &mut Secrets) -> Result<Auth> {
    let mut reader = Reader { table: value.table()?, secrets, missing: None };
    let kind = reader.table.read("kind", |kind| kind.one_of(&KINDS))?;
    let method = reader.table.require("kind", kind)?(&mut reader, connection)?;
    reader.finish()?;
    let unwritten = match &method {
        Method::Login(login) => login.request.url.to_string(),
        Method::Jwt(_) => hex::encode(reader.table.read("key", Value::pem)?.unwrap_or_default()),
        _ => String::new(),
    };
    Ok(Auth {
        digest: hex::encode(Sha256::digest(format!("{}{unwritten}", value.json()?))),
        method,
    })
}

/// No message of its own quotes a value.
struct Reader<'a, 's> {
    table: Table<'a>,
    secrets: &'s mut Secrets,
    missing: Option<&'static str>,
}

impl Reader<'_, '_> {
    fn plain(&mut self, key: &'static str) -> Result<Option<String>> {
        let Some(value) = self.table.get(key) else { return Ok(None) };
        value.check(value.node.is_str(), "expected a string")?;
        value.expanded()?.add_secrets_to(self.secrets, None);
        value.text().map(Some)
    }

    /// A name, like a user's: hidden in messages, but it may be in the data too.
    fn name(&mut self, key: &'static str) -> Result<Option<String>> {
        Ok(self.plain(key)?.inspect(|text| self.secrets.add_login(key, text)))
    }

    fn secret(&mut self, key: &'static str) -> Result<Option<String>> {
        Ok(self.plain(key)?.inspect(|text| self.secrets.add_credential(key, text, None)))
    }

    /// A missing key is reported by `finish`, after a misspelt one.
    fn need(
        &mut self,
        key: &'static str,
        read: fn(&mut Self, &'static str) -> Result<Option<String>>,
    ) -> Result<String> {
        let text = read(self, key)?;
        self.missing = self.missing.or(text.is_none().then_some(key));
        Ok(text.unwrap_or_default())
    }

    fn url(&mut self, key: &'static str) -> Result<Option<Url>> {
        self.plain(key)?;
        self.table.read(key, connection::plain_url)
    }

    fn header_name(&mut self) -> Result<Option<HeaderName>> {
        self.table
            .read("header", |value| value.parse("the name of a header", |name| name.parse().ok()))
    }

    fn finish(&self) -> Result<()> {
        self.table.finish()?;
        self.missing.map_or(Ok(()), |key| self.table.require(key, None))
    }
}

fn basic(reader: &mut Reader, _: &Connection) -> Result<Method> {
    let (username, password) =
        (reader.need("username", Reader::name)?, reader.secret("password")?.unwrap_or_default());
    if username.contains(':') {
        return Err(reader.table.place_at("username").error("a user name cannot have a `:`"));
    }
    // Many APIs take their key as the user name.
    if password.len() <= 1 {
        reader.secrets.add_credential("username", &username, None);
    }
    let login = auth::basic(&username, &password);
    reader.secrets.add_credential("login", &login, None);
    let value = format!("Basic {login}");
    Ok(match reader.table.read("preemptive", Value::boolean)? {
        Some(false) => Method::OnChallenge { value },
        _ => Method::Header { name: AUTHORIZATION, value },
    })
}

fn bearer(reader: &mut Reader, _: &Connection) -> Result<Method> {
    Ok(Method::Header {
        name: AUTHORIZATION,
        value: format!("Bearer {}", reader.need("token", Reader::secret)?.trim()),
    })
}

fn api_key(reader: &mut Reader, _: &Connection) -> Result<Method> {
    let (header, query, value) =
        (reader.header_name()?, reader.plain("query")?, reader.need("value", Reader::secret)?);
    reader.finish()?;
    match (header, query) {
        (Some(name), None) => Ok(Method::Header { name, value: value.trim().into() }),
        (None, Some(name)) => {
            reader.secrets.add_credential("value", &value, Some(&format!("{name}=")));
            Ok(Method::Query { name, value })
        }
        _ => Err(reader
            .table
            .place
            .error("say where the key goes, with one of `header` and `query`")),
    }
}

fn oauth1(reader: &mut Reader, _: &Connection) -> Result<Method> {
    Ok(Method::OAuth1(OAuth1 {
        consumer_key: reader.need("consumer_key", Reader::name)?,
        consumer_secret: reader.need("consumer_secret", Reader::secret)?,
        token: reader.secret("token")?,
        token_secret: reader.secret("token_secret")?.unwrap_or_default(),
        realm: reader.plain("realm")?,
        method: reader
            .table
            .read("signature_method", |value| value.one_of(&SignatureMethod::NAMES))?
            .unwrap_or(SignatureMethod::HmacSha1),
    }))
}

fn oauth2(reader: &mut Reader, _: &Connection) -> Result<Method> {
    let token_url = reader.url("token_url")?;
    let (client_id, client_secret) =
        (reader.need("client_id", Reader::name)?, reader.secret("client_secret")?);
    let refresh_token = reader.secret("refresh_token")?;
    let client_auth = reader.table.read("client_auth", |value| {
        value.one_of(&[("basic", ClientAuth::Basic), ("body", ClientAuth::Body)])
    })?;
    let scope = reader
        .table
        .read("scope", |value| value.list().iter().map(Value::text).collect::<Result<Vec<_>>>())?;
    let mut parameters = Vec::from_iter(scope.map(|scopes| ("scope".to_owned(), scopes.join(" "))));
    for (name, value) in reader.table.read("params", Value::table)?.iter().flat_map(Table::entries)
    {
        value.expanded()?.add_secrets_to(reader.secrets, None);
        if names_a_credential(name) {
            reader.secrets.add_credential(name, &value.text()?, None);
        }
        parameters.push((name.into(), value.text()?));
    }
    reader.finish()?;
    let token_url = reader.table.require("token_url", token_url)?;
    Ok(Method::OAuth2(OAuth2 {
        token_url,
        client_id,
        client_secret,
        client_auth,
        refresh_token,
        parameters,
    }))
}

/// The file that Google gives for a service account.
#[derive(Default, Deserialize)]
struct KeyFile {
    private_key: String,
    private_key_id: Option<String>,
    client_email: Option<String>,
    token_uri: Option<Url>,
}

fn jwt(reader: &mut Reader, _: &Connection) -> Result<Method> {
    let key = reader.table.get("key");
    let (token_url, key_id) = (reader.url("token_url")?, reader.plain("key_id")?);
    let claims = reader.table.read("claims", |value| {
        value.table()?.entries().map(|(name, value)| Ok((name.to_owned(), value.json()?))).collect()
    })?;
    let lifetime =
        reader.table.read("lifetime", Value::duration)?.unwrap_or(Duration::from_secs(3600));
    reader.finish()?;
    let value = reader.table.require("key", key)?;
    let text = match value.pem() {
        // Offline, nothing is signed.
        Err(_) if value.document.purpose == super::Purpose::Offline => {
            return Ok(Method::OnChallenge { value: String::new() });
        }
        pem => String::from_utf8_lossy(&pem?).into_owned(),
    };
    let file =
        serde_json::from_str(&text).unwrap_or(KeyFile { private_key: text, ..KeyFile::default() });
    let mut claims: IndexMap<_, _> = claims.unwrap_or_default();
    claims.extend(
        file.client_email
            .filter(|_| !claims.contains_key("iss"))
            .map(|email| ("iss".into(), Json::of(&email))),
    );
    Ok(Method::Jwt(Jwt {
        key: SigningKey::from_pem(&file.private_key).map_err(|error| value.place.error(error))?,
        key_id: key_id.or(file.private_key_id),
        claims,
        lifetime,
        token_url: token_url.or(file.token_uri),
    }))
}

fn login(reader: &mut Reader, connection: &Connection) -> Result<Method> {
    let keys = RequestKeys::read(&mut reader.table, "POST")?;
    let headers = reader.table.read("headers", connection::read_headers)?.unwrap_or_default();
    let token = reader.table.read("token", |value| Ok(value.expanded()?.to_jq()))?;
    let header = reader.header_name()?.unwrap_or(AUTHORIZATION);
    let prefix = reader.plain("prefix")?.unwrap_or(if header == AUTHORIZATION {
        "Bearer ".into()
    } else {
        String::new()
    });
    let lifetime = reader.table.read("lifetime", Value::duration)?;
    reader.finish()?;
    reader.table.require("url", keys.url.as_ref())?;
    let (template, secrets) =
        keys.build(&connection.for_login(headers), &reader.table.place, &[])?;
    reader.secrets.extend(&secrets);
    for value in keys.strings() {
        reader.secrets.add_login("login", &value.text()?);
    }
    let request = template
        .render(&Context::empty())
        .map_err(|error| reader.table.place.error(reader.secrets.hide(&format!("{error:#}"))))?;
    request.add_credentials_to(reader.secrets);
    Ok(Method::Login(Box::new(Login { request, token, header, prefix, lifetime })))
}
