//! `[connections.NAME]`, whose keys a source or a sink may also set itself.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use http::HeaderName;
use url::Url;

use super::document::ConfigTable;
use super::kinds::Family;
use super::limits::MAX_HEADERS;
use super::shape::{ConfigKey, Shape};
use super::value::ConfigValue;
use super::{Purpose, auth, request};
use crate::base::schedule::Backoff;
use crate::base::secrets::Secrets;
use crate::base::tls::Tls;
use crate::model::connection::{BaseUrls, HttpConfig, Limit, LimitKind, PoolConfig, Redirects};
use crate::model::request::{EncodeContext, OriginPattern, Origins, Request, TemplateContext};
use crate::model::response::{BodyFormat, Statuses};
use crate::model::retry::RetryPolicy;

pub const CONNECTION: &[ConfigKey] = &[
    ConfigKey(
        "base_url",
        Shape::Some(&Shape::Text),
        "What a relative url is appended to: one, a list, or srv+https://name.",
    ),
    ConfigKey(
        "headers",
        Shape::Named(&Shape::Any),
        "Sent to the configured origin only.",
    ),
    ConfigKey("auth", Shape::Kinds(Family::Auth), "How to log in."),
    ConfigKey("tls", TLS, "Certificates."),
    ConfigKey(
        "dns",
        Shape::Text,
        "A name server in place of the system's.",
    ),
    ConfigKey(
        "allow_origins",
        Shape::Some(&Shape::Text),
        "Other origins that a hook or an item may send a request to.",
    ),
    ConfigKey("follow_redirects", Shape::Boolean, "Up to ten (true)."),
    ConfigKey("connect_timeout", Shape::Duration, "To connect (10s)."),
    ConfigKey("read_timeout", Shape::Duration, "Between bytes (60s)."),
    ConfigKey(
        "idle_timeout",
        Shape::Duration,
        "How long an unused connection stays open (90s).",
    ),
    ConfigKey("timeout", Shape::Duration, "For a whole request (10m)."),
    ConfigKey("max_body", Shape::Size, "After decompression (64MiB)."),
    ConfigKey(
        "max_connections",
        Shape::Count,
        "Requests under way at once.",
    ),
    ConfigKey(
        "max_connections_per_host",
        Shape::Count,
        "The same for each origin (64).",
    ),
    ConfigKey("rate_limit", Shape::Text, "Like 10/s or 5000/h."),
    ConfigKey(
        "retry",
        Shape::Table(&[&[
            ConfigKey("times", Shape::Count, "Tries after the first (5)."),
            ConfigKey("delay", Shape::Duration, "Before the first of them (1s)."),
            ConfigKey("max_delay", Shape::Duration, "The longest delay (60s)."),
            ConfigKey("backoff", BACKOFF, "How the delay grows (exponential)."),
        ]]),
        "How a failed request is repeated.",
    ),
];

pub const TLS: Shape = Shape::Table(&[&[
    ConfigKey(
        "ca",
        Shape::Text,
        "A private authority, or the server's own certificate, in PEM.",
    ),
    ConfigKey("cert", Shape::Text, "A client certificate, in PEM."),
    ConfigKey("key", Shape::Text, "Its key."),
]]);

pub const BACKOFF: Shape = Shape::Choice(&["fixed", "linear", "exponential"]);

/// Offline, this stands for a URL whose variables are not set.
pub const UNSET_URL: &str = "https://unset.invalid/";
const DEFAULT_PER_HOST: usize = 64;

pub type Connections<'a> = std::collections::HashMap<&'a str, ConnectionKeys<'a>>;

/// The keys that one table sets.
#[derive(Clone, Default)]
pub struct ConnectionKeys<'a> {
    pub base_url: Option<ConfigValue<'a>>,
    pub headers: Vec<(HeaderName, ConfigValue<'a>)>,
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
    retry: RetryKeys,
    /// Of the tables that it is made of.
    digest: u64,
}

#[derive(Clone, Default)]
struct RetryKeys {
    times: Option<u64>,
    delay: Option<Duration>,
    max_delay: Option<Duration>,
    backoff: Option<Backoff>,
}

impl<'a> ConnectionKeys<'a> {
    pub fn read(table: &mut ConfigTable<'a>) -> Result<Self> {
        Ok(Self {
            digest: table.digest(),
            base_url: table.read("base_url", |value| read_bases(value).map(|_| value.clone()))?,
            headers: table.read("headers", read_headers)?.unwrap_or_default(),
            auth: table.get("auth"),
            tls: table.read("tls", read_tls)?,
            dns: table.read("dns", |value| {
                let on_port_53 =
                    |text: &str| Some(SocketAddr::new(text.parse::<IpAddr>().ok()?, 53));
                value.parse("a name server like \"127.0.0.1:8600\"", |text| {
                    text.parse().ok().or(on_port_53(text))
                })
            })?,
            allow_origins: table.read("allow_origins", |value| {
                value.list().iter().map(read_origin).collect()
            })?,
            follow_redirects: table.read("follow_redirects", ConfigValue::boolean)?,
            connect_timeout: table.read("connect_timeout", ConfigValue::duration)?,
            read_timeout: table.read("read_timeout", ConfigValue::duration)?,
            idle_timeout: table.read("idle_timeout", ConfigValue::duration)?,
            timeout: table.read("timeout", ConfigValue::duration)?,
            max_body: table.read("max_body", ConfigValue::size)?,
            limits: read_limits(table)?,
            quota_owner: Some(table.span.key().into()),
            retry: table.read("retry", read_retry)?.unwrap_or_default(),
        })
    }

    /// A table's own keys, over those of the `connection` that it names.
    pub fn read_with_shared(table: &mut ConfigTable<'a>, all: &Connections<'a>) -> Result<Self> {
        let name = table.read("connection", |value| {
            value.name_among("connection", all.keys().copied())
        })?;
        Ok(Self::read(table)?.or(name
            .map(|name| all[name.as_str()].clone())
            .unwrap_or_default()))
    }

    /// Fills in what this table leaves out. `headers` and `retry` are merged by name, and the limits
    /// of both hold.
    pub fn or(self, mut shared: Self) -> Self {
        shared
            .headers
            .retain(|(name, _)| self.headers.iter().all(|(own, _)| own != name));
        Self {
            digest: super::digest((self.digest, shared.digest)),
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
            quota_owner: shared.quota_owner.or(self.quota_owner),
            retry: RetryKeys {
                times: self.retry.times.or(shared.retry.times),
                delay: self.retry.delay.or(shared.retry.delay),
                max_delay: self.retry.max_delay.or(shared.retry.max_delay),
                backoff: self.retry.backoff.or(shared.retry.backoff),
            },
        }
    }

    pub fn for_login(&self, headers: Vec<(HeaderName, ConfigValue<'a>)>) -> Self {
        Self {
            base_url: self.base_url.clone(),
            headers,
            ..Self::default()
        }
    }

    pub fn bases(&self) -> Result<BaseUrls> {
        self.base_url
            .as_ref()
            .map_or(Ok(BaseUrls::List(Vec::new())), read_bases)
    }

    pub fn retry(&self) -> RetryPolicy {
        let defaults = RetryPolicy::default();
        let delay = self.retry.delay.unwrap_or(defaults.delay);
        RetryPolicy {
            times: self.retry.times.unwrap_or(defaults.times),
            delay,
            max_delay: self
                .retry
                .max_delay
                .unwrap_or(defaults.max_delay.max(delay)),
            backoff: self.retry.backoff.unwrap_or(defaults.backoff),
        }
    }

    /// The origin of the `first` request, if that is known, is the route's own.
    pub fn into_http_config(
        mut self,
        first: Option<&Request>,
        mut secrets: Secrets,
        format: Option<BodyFormat>,
        success: Statuses,
    ) -> Result<HttpConfig> {
        let limit = |set: Option<Duration>, seconds| {
            Some(set.unwrap_or(Duration::from_secs(seconds))).filter(|limit| !limit.is_zero())
        };
        first.inspect(|first| first.add_credentials_to(&mut secrets));
        let auth = self
            .auth
            .as_ref()
            .map(|value| auth::read(value, &self, &mut secrets))
            .transpose()?;
        let bases = self.bases()?;
        let home = bases
            .written()
            .iter()
            .chain(first.map(|first| &first.url))
            .map(Url::origin)
            .collect();
        if let Some(owner) = self.quota_owner.take() {
            self.limits.push(Limit {
                owner,
                kind: LimitKind::Quota,
                count: 0,
            });
        }
        if self
            .limits
            .iter()
            .all(|limit| limit.kind != LimitKind::PerHost)
        {
            self.limits.push(Limit {
                owner: String::new(),
                kind: LimitKind::PerHost,
                count: DEFAULT_PER_HOST,
            });
        }
        let open_at_once = self
            .limits
            .iter()
            .filter(|limit| matches!(limit.kind, LimitKind::PerHost | LimitKind::Total))
            .map(|limit| limit.count);
        Ok(HttpConfig {
            digest: super::digest((
                self.digest,
                &self.tls,
                auth.as_ref().map(|auth| &auth.digest),
            )),
            bases,
            origins: Origins::new(home, self.allow_origins.unwrap_or_default()),
            secrets,
            auth: auth.map(Arc::new),
            accept: format.unwrap_or(BodyFormat::Json).accept(),
            success,
            redirects: if self.follow_redirects == Some(false) {
                Redirects::None
            } else {
                Redirects::All
            },
            pool: PoolConfig {
                connect_timeout: limit(self.connect_timeout, 10),
                read_timeout: limit(self.read_timeout, 60),
                idle_timeout: limit(self.idle_timeout, 90),
                idle_per_host: open_at_once.min().unwrap_or(DEFAULT_PER_HOST),
                tls: self.tls.unwrap_or_default(),
                dns: self.dns,
            },
            limits: self.limits,
            timeout: limit(self.timeout, 600),
            max_body: self.max_body.unwrap_or(ByteSize::mib(64)),
        })
    }
}

fn read_bases(value: &ConfigValue) -> Result<BaseUrls> {
    if value.node.is_str() && value.text()?.starts_with("srv+") {
        let url = value.parse(
            "a URL like \"srv+https://_api._tcp.shop.example\"",
            |text| http_url(text.strip_prefix("srv+")?),
        )?;
        return Ok(BaseUrls::Service { url });
    }
    value.check(!value.list().is_empty(), "the list is empty")?;
    value
        .list()
        .iter()
        .map(plain_url)
        .collect::<Result<_>>()
        .map(BaseUrls::List)
}

/// A URL with variables, but no template.
pub fn plain_url(value: &ConfigValue) -> Result<Url> {
    if value.has_placeholder() {
        return Ok(UNSET_URL.parse()?);
    }
    let is_plain = value
        .node
        .as_str()
        .is_some_and(|written| !written.contains("{{"));
    let text = is_plain
        .then(|| {
            request::template(value, EncodeContext::Url, &mut Secrets::default(), &[])?
                .render(&TemplateContext::empty())
        })
        .transpose()?;
    let url = text.flatten().and_then(|text| http_url(text.trim()));
    url.ok_or_else(|| {
        value.expected("a URL that starts with http:// or https:// and has no template")
    })
}

fn http_url(text: &str) -> Option<Url> {
    Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
}

pub fn read_headers<'a>(value: &ConfigValue<'a>) -> Result<Vec<(HeaderName, ConfigValue<'a>)>> {
    let mut headers: Vec<(HeaderName, ConfigValue)> = Vec::new();
    for (name, value) in value.table()?.entries() {
        value.check(
            headers.len() < MAX_HEADERS,
            format_args!("a table may have at most {MAX_HEADERS} headers"),
        )?;
        let name: HeaderName = name
            .parse()
            .map_err(|_| value.span.error("this is not a valid header name"))?;
        value.check(
            headers.iter().all(|(earlier, _)| *earlier != name),
            "this header is set twice",
        )?;
        value.check(
            !matches!(name.as_str(), "content-length" | "transfer-encoding"),
            "poller sets this header itself",
        )?;
        headers.push((name, value));
    }
    Ok(headers)
}

fn read_origin(value: &ConfigValue) -> Result<OriginPattern> {
    value.parse(
        "an origin with no path, like \"https://*.cdn.example\"",
        OriginPattern::parse,
    )
}

pub fn read_tls(value: &ConfigValue) -> Result<Arc<Tls>> {
    let mut table = value.table()?;
    let [ca, cert, key] = ["ca", "cert", "key"].map(|key| table.get(key));
    table.finish()?;
    if value.document.purpose == Purpose::Offline {
        return Ok(Arc::default());
    }
    // One file may hold both.
    let identity = match (cert, key) {
        (Some(cert), key) => Some((cert.pem()?, key.unwrap_or(cert).pem()?)),
        (None, Some(_)) => table.require("cert", None)?,
        (None, None) => None,
    };
    let tls = Tls {
        ca: ca.map(|ca| ca.pem()).transpose()?,
        identity,
        ..Tls::default()
    };
    tls.config()
        .map_err(|error| value.span.error(format!("{error:#}")))?;
    Ok(tls.into())
}

fn read_limits(table: &mut ConfigTable) -> Result<Vec<Limit>> {
    let mut count =
        |key, kind| table.read(key, |value| Ok((kind, value.positive_count()? as usize)));
    let counts = [
        count("max_connections", LimitKind::Total)?,
        count("max_connections_per_host", LimitKind::PerHost)?,
    ];
    let rate = table.read("rate_limit", |value| {
        value.parse("a rate like \"10/s\", \"5000/h\" or \"100/15m\"", |text| {
            let (count, window) = text.split_once('/')?;
            let window = humantime::parse_duration(window.trim())
                .or_else(|_| humantime::parse_duration(&format!("1{}", window.trim())));
            let window = window
                .ok()
                .filter(|window| (1..=366 * 86_400_000).contains(&window.as_millis()))?;
            Some((
                LimitKind::Rate(window),
                count.trim().parse().ok().filter(|count| *count > 0)?,
            ))
        })
    })?;
    Ok(counts
        .into_iter()
        .chain([rate])
        .flatten()
        .map(|(kind, count)| Limit {
            owner: table.span.key().into(),
            kind,
            count,
        })
        .collect())
}

fn read_retry(value: &ConfigValue) -> Result<RetryKeys> {
    let mut table = value.table()?;
    let keys = RetryKeys {
        times: table.read("times", ConfigValue::count)?,
        delay: table.read("delay", ConfigValue::duration)?,
        max_delay: table.read("max_delay", ConfigValue::duration)?,
        backoff: table.read("backoff", ConfigValue::backoff)?,
    };
    table.finish().map(|()| keys)
}
