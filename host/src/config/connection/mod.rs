//! Reads the keys of a connection into [`ConnectionKeys`].
//!
//! `[connections.NAME]` has these keys, and a source or a sink may also set them itself. Its own
//! keys are merged over those of the connection that it names, and [`http_config`] then applies the
//! defaults.

mod http_config;
mod request_limits;
mod retry;

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;

use super::digest;
use super::entries::{self, EACH, Entry};
use super::headers::{Headers, read_headers};
use super::kinds::KindFamily;
use super::shape::{ConfigKey, Shape};
use super::table::{ConfigTable, NamedTables};
use super::tls::{TLS, read_tls};
use super::urls::read_base_urls;
use super::value::ConfigValue;
use crate::base::secrets::Secrets;
use crate::base::tls::Tls;
use crate::model::connection::{BaseUrls, Limit};
use crate::model::request::OriginPattern;
use crate::model::response::Statuses;
use crate::model::retry::RetryPolicy;
use retry::{RETRY, RetryKeys};

pub use retry::{BACKOFF, read_backoff};

const DNS_PORT: u16 = 53;

/// The keys of a connection.
pub const CONNECTION: &[ConfigKey] = &[
    ConfigKey(
        "base_url",
        Shape::OneOrMany(&Shape::Text),
        "What a relative url is appended to: one, a list, or srv+https://name.",
    ),
    ConfigKey(
        "headers",
        Shape::Map(&Shape::Any),
        "Headers, which are sent to the configured origin only.",
    ),
    ConfigKey("auth", Shape::Kinds(KindFamily::Auth), "How to log in."),
    ConfigKey("tls", TLS, "The certificates to trust and to present."),
    ConfigKey(
        "dns",
        Shape::Text,
        "A name server in place of the system's.",
    ),
    ConfigKey(
        "allow_origins",
        Shape::OneOrMany(&Shape::Text),
        "Other origins that a hook or an item may send a request to.",
    ),
    ConfigKey(
        "follow_redirects",
        Shape::Boolean,
        "Whether up to ten redirects are followed (true).",
    ),
    ConfigKey(
        "connect_timeout",
        Shape::Duration,
        "The time limit for connecting (10s).",
    ),
    ConfigKey(
        "read_timeout",
        Shape::Duration,
        "The longest wait for the next bytes of a response (60s).",
    ),
    ConfigKey(
        "idle_timeout",
        Shape::Duration,
        "How long an unused connection stays open (90s).",
    ),
    ConfigKey(
        "timeout",
        Shape::Duration,
        "The time limit for a whole request (10m).",
    ),
    ConfigKey(
        "max_body",
        Shape::Size,
        "The largest body, after decompression (4GiB if it is read record by record, else 64MiB).",
    ),
    ConfigKey(
        "max_connections",
        Shape::Count,
        "The most requests under way at once.",
    ),
    ConfigKey(
        "max_connections_per_host",
        Shape::Count,
        "The most requests under way at once to each origin (64).",
    ),
    ConfigKey(
        "rate_limit",
        Shape::Text,
        "The highest rate of requests, like 10/s or 5000/h.",
    ),
    ConfigKey("retry", RETRY, "How a failed request is repeated."),
];

/// The `[connections.NAME]` tables, by name.
#[derive(Default)]
pub struct Connections<'a> {
    shared: HashMap<&'a str, ConnectionKeys<'a>>,
    /// The tables with `each`, which are read anew for each entry.
    copied: HashMap<&'a str, ConfigTable<'a>>,
}

impl<'a> Connections<'a> {
    /// Reads and checks all tables that have no `each`, even those that nothing uses yet.
    pub(super) fn read(tables: NamedTables<'a>) -> Result<Self> {
        let mut connections = Self::default();
        for (name, table) in tables {
            if table.peek(EACH).is_some() {
                connections.copied.insert(name, table);
                continue;
            }
            let connection = ConnectionKeys::read_table(table)?;
            connection.check_alone()?;
            connections.shared.insert(name, connection);
        }
        Ok(connections)
    }

    /// Checks the keys and the list of entries of each table for whose `each` `is_checked` holds.
    pub(super) fn check_copied(&self, is_checked: impl Fn(&ConfigValue) -> bool) -> Result<()> {
        for table in self.copied.values() {
            if let Some(each) = table.peek(EACH).filter(&is_checked) {
                entries::list(&each)?;
                let files = Default::default();
                ConnectionKeys::read_table(table.for_entry(Entry::made_up(true, &files)))?;
            }
        }
        Ok(())
    }

    /// Returns the `each` of the connection with this name, if it has one.
    pub(super) fn each_of(&self, name: &str) -> Option<ConfigValue<'a>> {
        self.copied.get(name)?.peek(EACH)
    }

    /// Returns the keys of the connection that `value` names, for the entry that it is read for.
    fn named_by(&self, value: &ConfigValue<'a>) -> Result<ConnectionKeys<'a>> {
        let names = self.shared.keys().chain(self.copied.keys()).copied();
        let name = value.name_among("connection", names)?;
        if let Some(keys) = self.shared.get(name.as_str()) {
            return Ok(keys.clone());
        }
        match value.entry {
            Some(entry) if entry.is_of_connection => {
                ConnectionKeys::read_table(self.copied[name.as_str()].for_entry(entry))
            }
            _ => Err(value
                .span
                .error("a connection with `each` is only for sources that name it outright")),
        }
    }
}

/// The connection keys that one table sets, or that two set together. No default is applied yet.
#[derive(Clone, Default)]
pub struct ConnectionKeys<'a> {
    pub(super) base_url: Option<ConfigValue<'a>>,
    pub(super) headers: Headers<'a>,
    auth: Option<ConfigValue<'a>>,
    tls: Option<Arc<Tls>>,
    dns: Option<SocketAddr>,
    allow_origins: Option<Vec<OriginPattern>>,
    follow_redirects: Option<bool>,
    connect_timeout: Option<Duration>,
    read_timeout: Option<Duration>,
    idle_timeout: Option<Duration>,
    timeout: Option<Duration>,
    max_body: Option<ByteSize>,
    limits: Vec<Limit>,
    /// The table whose users all wait when the API says that its quota is spent.
    quota_owner: Option<String>,
    /// Whether these keys are merged over those of a `[connections.NAME]`.
    is_shared: bool,
    retry: RetryKeys,
    /// A hash of the tables that the keys come from.
    digest: u64,
}

impl<'a> ConnectionKeys<'a> {
    /// Reads a table's own keys, and merges them over those of the `connection` that it names.
    pub fn read_with_shared(
        table: &mut ConfigTable<'a>,
        connections: &Connections<'a>,
    ) -> Result<Self> {
        let shared = table.read("connection", |value| connections.named_by(value))?;
        Ok(Self::read(table)?.merge_over(shared.unwrap_or_default()))
    }

    /// Reads a `[connections.NAME]` table.
    fn read_table(mut table: ConfigTable<'a>) -> Result<Self> {
        let keys = Self::read(&mut table)?;
        table.get(EACH);
        table.finish()?;
        Ok(keys)
    }

    /// Returns the keys for a login request, which has its own headers and shares only `base_url`.
    pub fn for_login_request(&self, headers: Headers<'a>) -> Self {
        Self {
            base_url: self.base_url.clone(),
            headers,
            ..Self::default()
        }
    }

    /// Returns the keys for a sink's uploads. A server is silent for as long as an upload takes, so
    /// the sink sets its own time limit, by the size.
    #[cfg(feature = "s3")]
    pub fn for_uploads(tls: Option<Arc<Tls>>) -> Self {
        Self {
            tls,
            follow_redirects: Some(false),
            read_timeout: Some(Duration::ZERO),
            timeout: Some(Duration::ZERO),
            ..Self::default()
        }
    }

    /// Returns how a failed request is repeated, with defaults for what `retry` leaves out.
    pub fn retry_policy(&self) -> RetryPolicy {
        self.retry.to_policy()
    }

    /// Returns the URLs of `base_url`. Without that key, the list is empty.
    pub(super) fn base_urls(&self) -> Result<BaseUrls> {
        match &self.base_url {
            Some(value) => read_base_urls(value),
            None => Ok(BaseUrls::List(Vec::new())),
        }
    }

    /// Returns each entry of `base_url` as the config has it.
    pub(super) fn base_url_values(&self) -> Vec<ConfigValue<'a>> {
        self.base_url.iter().flat_map(ConfigValue::list).collect()
    }

    fn read(table: &mut ConfigTable<'a>) -> Result<Self> {
        Ok(Self {
            digest: table.digest(),
            base_url: table.read("base_url", check_base_url)?,
            headers: table.read("headers", read_headers)?.unwrap_or_default(),
            auth: table.get("auth"),
            tls: table.read("tls", read_tls)?,
            dns: table.read("dns", read_name_server)?,
            allow_origins: table.read("allow_origins", |value| value.list_of(read_origin))?,
            follow_redirects: table.read("follow_redirects", ConfigValue::boolean)?,
            connect_timeout: table.read("connect_timeout", ConfigValue::duration)?,
            read_timeout: table.read("read_timeout", ConfigValue::duration)?,
            idle_timeout: table.read("idle_timeout", ConfigValue::duration)?,
            timeout: table.read("timeout", ConfigValue::duration)?,
            max_body: table.read("max_body", ConfigValue::size)?,
            limits: request_limits::read(table)?,
            quota_owner: Some(table.limit_owner()),
            is_shared: false,
            retry: table.read("retry", RetryKeys::read)?.unwrap_or_default(),
        })
    }

    /// Finds the mistakes in `headers` and `auth`, which otherwise show only once they are used.
    fn check_alone(&self) -> Result<()> {
        for (_, value) in &self.headers {
            for string in value.strings() {
                string.expanded()?;
            }
        }
        self.clone()
            .into_http_config(None, Secrets::default(), None, Statuses::default())?;
        Ok(())
    }

    /// Fills in from `shared` what these keys leave out. `headers` and `retry` are merged by name,
    /// and the limits of both hold.
    fn merge_over(self, mut shared: Self) -> Self {
        shared
            .headers
            .retain(|(name, _)| self.headers.iter().all(|(own, _)| own != name));
        Self {
            digest: digest((self.digest, shared.digest)),
            base_url: self.base_url.or(shared.base_url),
            headers: [shared.headers, self.headers].concat(),
            auth: self.auth.or(shared.auth),
            tls: self.tls.or(shared.tls),
            dns: self.dns.or(shared.dns),
            allow_origins: self.allow_origins.or(shared.allow_origins),
            follow_redirects: self.follow_redirects.or(shared.follow_redirects),
            connect_timeout: self.connect_timeout.or(shared.connect_timeout),
            read_timeout: self.read_timeout.or(shared.read_timeout),
            idle_timeout: self.idle_timeout.or(shared.idle_timeout),
            timeout: self.timeout.or(shared.timeout),
            max_body: self.max_body.or(shared.max_body),
            limits: [self.limits, shared.limits].concat(),
            is_shared: shared.quota_owner.is_some(),
            quota_owner: shared.quota_owner.or(self.quota_owner),
            retry: self.retry.merge_over(shared.retry),
        }
    }
}

/// Checks `base_url` and returns it unparsed, since its variables must still become secrets.
fn check_base_url<'a>(value: &ConfigValue<'a>) -> Result<ConfigValue<'a>> {
    read_base_urls(value)?;
    Ok(value.clone())
}

fn read_name_server(value: &ConfigValue) -> Result<SocketAddr> {
    value.parse("a name server like \"127.0.0.1:8600\"", |text| {
        match text.parse::<IpAddr>() {
            Ok(address) => Some(SocketAddr::new(address, DNS_PORT)),
            Err(_) => text.parse().ok(),
        }
    })
}

fn read_origin(value: &ConfigValue) -> Result<OriginPattern> {
    value.parse(
        "an origin with no path, like \"https://*.cdn.example\"",
        OriginPattern::parse,
    )
}
