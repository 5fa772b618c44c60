//! `[connections.NAME]`, whose keys a source may also set itself.

use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use http::HeaderName;
use url::Url;

use super::document::Table;
use super::request;
use super::value::Value;
use crate::fetch::{Format, Retry, Route, Statuses};
use crate::request::{Landing, OriginPattern, Origins};
use crate::schedule::Backoff;
use crate::secrets::Secrets;

/// The keys that one table sets.
#[derive(Clone, Default)]
pub(super) struct Connection<'a> {
    pub base_url: Option<Value<'a>>,
    pub headers: Vec<(HeaderName, Value<'a>)>,
    allow_origins: Option<Vec<OriginPattern>>,
    follow_redirects: Option<bool>,
    connect_timeout: Option<Duration>,
    read_timeout: Option<Duration>,
    timeout: Option<Duration>,
    max_body: Option<ByteSize>,
    retry: RetryKeys,
}

#[derive(Clone, Default)]
struct RetryKeys {
    times: Option<u64>,
    delay: Option<Duration>,
    max_delay: Option<Duration>,
    backoff: Option<Backoff>,
}

impl<'a> Connection<'a> {
    pub fn read(table: &mut Table<'a>) -> Result<Self> {
        Ok(Self {
            base_url: table.read("base_url", |value| base_url(value).map(|_| value.clone()))?,
            headers: table.read("headers", read_headers)?.unwrap_or_default(),
            allow_origins: table
                .read("allow_origins", |value| value.list().iter().map(read_origin).collect())?,
            follow_redirects: table.read("follow_redirects", Value::boolean)?,
            connect_timeout: table.read("connect_timeout", Value::duration)?,
            read_timeout: table.read("read_timeout", Value::duration)?,
            timeout: table.read("timeout", Value::duration)?,
            max_body: table.read("max_body", Value::size)?,
            retry: table.read("retry", read_retry)?.unwrap_or_default(),
        })
    }

    /// Fills in what this table leaves out. `headers` and `retry` are merged by name.
    pub fn or(self, mut shared: Self) -> Self {
        shared.headers.retain(|(name, _)| self.headers.iter().all(|(own, _)| own != name));
        Self {
            base_url: self.base_url.or(shared.base_url),
            headers: [shared.headers, self.headers].concat(),
            allow_origins: self.allow_origins.or(shared.allow_origins),
            follow_redirects: self.follow_redirects.or(shared.follow_redirects),
            connect_timeout: self.connect_timeout.or(shared.connect_timeout),
            read_timeout: self.read_timeout.or(shared.read_timeout),
            timeout: self.timeout.or(shared.timeout),
            max_body: self.max_body.or(shared.max_body),
            retry: RetryKeys {
                times: self.retry.times.or(shared.retry.times),
                delay: self.retry.delay.or(shared.retry.delay),
                max_delay: self.retry.max_delay.or(shared.retry.max_delay),
                backoff: self.retry.backoff.or(shared.retry.backoff),
            },
        }
    }

    pub fn retry(&self) -> Retry {
        let defaults = Retry::default();
        let delay = self.retry.delay.unwrap_or(defaults.delay);
        Retry {
            times: self.retry.times.unwrap_or(defaults.times),
            delay,
            max_delay: self.retry.max_delay.unwrap_or(defaults.max_delay.max(delay)),
            backoff: self.retry.backoff.unwrap_or(defaults.backoff),
        }
    }

    pub fn into_route(
        self,
        home: Vec<url::Origin>,
        secrets: Secrets,
        format: Option<Format>,
        success: Statuses,
    ) -> Route {
        let limit = |set: Option<Duration>, seconds| {
            Some(set.unwrap_or(Duration::from_secs(seconds))).filter(|limit| !limit.is_zero())
        };
        Route {
            origins: Origins { home, allowed: self.allow_origins.unwrap_or_default() },
            secrets,
            accept: format.unwrap_or(Format::Json).accept(),
            success,
            follow_redirects: self.follow_redirects.unwrap_or(true),
            connect_timeout: limit(self.connect_timeout, 10),
            read_timeout: limit(self.read_timeout, 60),
            timeout: limit(self.timeout, 600),
            max_body: self.max_body.unwrap_or(ByteSize::mib(64)),
        }
    }
}

/// Offline, this stands for a URL whose variables are not set.
pub(super) const UNSET_URL: &str = "https://unset.invalid/";

pub(super) fn base_url(value: &Value) -> Result<Url> {
    if value.has_placeholder() {
        return Ok(UNSET_URL.parse()?);
    }
    value.parse("a URL that starts with http:// or https:// and has no template", |text| {
        Url::parse(text)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https") && !text.contains("{{"))
    })
}

fn read_headers<'a>(value: &Value<'a>) -> Result<Vec<(HeaderName, Value<'a>)>> {
    let mut headers: Vec<(HeaderName, Value)> = Vec::new();
    for (name, value) in value.table()?.entries() {
        let name: HeaderName =
            name.parse().map_err(|_| value.place.error("this is not a valid header name"))?;
        value.check(
            headers.iter().all(|(earlier, _)| *earlier != name),
            "this header is set twice",
        )?;
        value.check(
            !matches!(name.as_str(), "content-length" | "transfer-encoding"),
            "poller sets this header itself",
        )?;
        // Also a connection that no source uses yet is checked.
        request::template(&value, Landing::Plain, &mut Secrets::default())?;
        headers.push((name, value));
    }
    Ok(headers)
}

fn read_origin(value: &Value) -> Result<OriginPattern> {
    value.parse("an origin with no path, like \"https://*.cdn.example\"", OriginPattern::parse)
}

fn read_retry(value: &Value) -> Result<RetryKeys> {
    let mut table = value.table()?;
    let keys = RetryKeys {
        times: table.read("times", Value::count)?,
        delay: table.read("delay", Value::duration)?,
        max_delay: table.read("max_delay", Value::duration)?,
        backoff: table.read("backoff", Value::backoff)?,
    };
    table.finish().map(|()| keys)
}
