//! `[sinks.NAME]`

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::connection::{Connection, Connections, read_tls};
use super::document::{Place, Table};
use super::request::RequestKeys;
use super::value::Value;
use super::{digest, state};
use crate::deliver::{NatsSink, Policy, PostgresSink, Stream};
use crate::fetch::{Redirects, Route};
use crate::request::{ITEM_NAMES, Request, RequestTemplate};
use crate::store::Location;

/// The sink that is there without being defined.
pub const DEFAULT_SINK: &str = "stdout";

#[derive(Clone)]
pub struct Sink {
    pub name: String,
    pub kind: SinkKind,
    /// Changes with its config.
    pub digest: u64,
}

#[derive(Clone)]
pub enum SinkKind {
    Stream(Stream),
    Http(Box<Endpoint>),
}

#[derive(Clone)]
pub struct Endpoint {
    pub place: Place,
    pub request: RequestTemplate,
    /// As much of a request as is known without an event.
    pub sample: Option<Request>,
    pub route: Arc<Route>,
    pub policy: Policy,
    pub is_batched: bool,
    pub uses_item: bool,
    pub forward_headers: Vec<String>,
    pub exclude_headers: Vec<String>,
}

impl Sink {
    pub fn endpoint(&self) -> Option<&Endpoint> {
        if let SinkKind::Http(endpoint) = &self.kind { Some(endpoint) } else { None }
    }

    /// The sinks that get its replies and dead letters.
    pub fn followers(&self) -> impl Iterator<Item = &str> {
        self.endpoint()
            .into_iter()
            .flat_map(|endpoint| [&endpoint.policy.errors, &endpoint.policy.responses])
            .flatten()
            .map(String::as_str)
    }
}

#[derive(Clone, Copy)]
enum KindName {
    Stdout,
    File,
    Http,
    Postgres,
    Nats,
}

pub(super) fn read_all<'a>(
    tables: Vec<(&'a str, Table<'a>)>,
    connections: &Connections<'a>,
    state: &Location,
    config: &Path,
) -> Result<Vec<Sink>> {
    let mut taken = vec![(identity(config), "the config".to_owned())];
    if let Location::File(path) = state {
        let file = |ending| PathBuf::from(format!("{}{ending}", identity(path).display()));
        taken.extend(
            ["", "-wal", "-shm", ".lock", ".lock-setup"]
                .map(|ending| (file(ending), "the state".into())),
        );
    }
    let names: Vec<_> = tables.iter().map(|(name, _)| *name).chain([DEFAULT_SINK]).collect();
    let is_nats =
        |table: &Table| table.kind().is_some_and(|kind| kind.eq_ignore_ascii_case("nats"));
    let has_several_nats = tables.iter().filter(|(_, table)| is_nats(table)).count() > 1;
    let mut sinks = Vec::new();
    for (name, mut table) in tables {
        let kind = table.read("kind", |value| {
            value.one_of(&[
                ("stdout", KindName::Stdout),
                ("file", KindName::File),
                ("http", KindName::Http),
                ("postgres", KindName::Postgres),
                ("nats", KindName::Nats),
            ])
        })?;
        let written = table.digest();
        let kind = match table.require("kind", kind)? {
            KindName::Stdout => table.finish().map(|()| SinkKind::Stream(Stream::Stdout))?,
            KindName::Http => SinkKind::Http(read_endpoint(table, connections, &names)?.into()),
            KindName::Postgres => SinkKind::Stream(read_postgres(table)?),
            KindName::Nats => {
                let id_suffix = if has_several_nats { format!("@{name}") } else { String::new() };
                SinkKind::Stream(read_nats(table, id_suffix)?)
            }
            KindName::File if matches!(state, Location::Shared(_)) => {
                return Err(table.place_at("kind").error("a `file` sink cannot have each event once when the state is shared, since any node may deliver; use a `postgres`, `nats` or `http` sink"));
            }
            KindName::File => {
                let value = table.get("path");
                table.finish()?;
                let value = table.require("path", value)?;
                let path = value.path()?;
                let file = identity(&path);
                if let Some((_, user)) = taken.iter().find(|(other, _)| *other == file) {
                    return Err(value
                        .place
                        .error(format!("{} is already the file of {user}", path.display())));
                }
                taken.push((file, format!("the sink `{name}`")));
                SinkKind::Stream(Stream::File(path))
            }
        };
        let digest = match &kind {
            SinkKind::Http(endpoint) => endpoint.route.digest,
            SinkKind::Stream(Stream::Postgres(sink)) => digest((written, sink.address.tls())),
            SinkKind::Stream(Stream::Nats(sink)) => {
                digest((written, &sink.tls, &sink.credentials, &sink.id_suffix))
            }
            SinkKind::Stream(_) => written,
        };
        sinks.push(Sink { name: name.into(), kind, digest });
    }
    if sinks.iter().all(|sink| sink.name != DEFAULT_SINK) {
        sinks.push(Sink {
            name: DEFAULT_SINK.into(),
            kind: SinkKind::Stream(Stream::Stdout),
            digest: 0,
        });
    }
    for (sink, endpoint) in sinks.iter().filter_map(|sink| Some((sink, sink.endpoint()?))) {
        let next = |name: &str| {
            Vec::from_iter(sinks.iter().filter(|sink| sink.name == name).flat_map(Sink::followers))
        };
        super::refuse_cycle(&sink.name, next).map_err(|circle| {
            endpoint.place.error(format!("`errors` and `responses` go in a circle: {circle}"))
        })?;
    }
    Ok(sinks)
}

fn read_postgres(mut table: Table) -> Result<Stream> {
    let [url, name, tls] = ["url", "table", "tls"].map(|key| table.get(key));
    table.finish()?;
    let (url, name) = (table.require("url", url)?, table.require("table", name)?);
    let text = name.text()?;
    let parts = Vec::from_iter(text.splitn(2, '.'));
    parts.iter().try_for_each(|part| state::check_identifier(&name, part))?;
    // Offline, nothing is delivered.
    if url.has_placeholder() {
        return Ok(Stream::Stdout);
    }
    Ok(Stream::Postgres(PostgresSink::new(state::read_address(&url, tls)?, &parts).into()))
}

fn read_nats(mut table: Table, id_suffix: String) -> Result<Stream> {
    let [url, subject, credentials, tls] =
        ["url", "subject", "credentials", "tls"].map(|key| table.get(key));
    table.finish()?;
    let (url, subject) = (table.require("url", url)?, table.require("subject", subject)?);
    if url.document.purpose == super::Purpose::Offline {
        return Ok(Stream::Stdout);
    }
    let is_token = |token: &str| {
        !token.is_empty()
            && !token.contains(|c: char| c.is_whitespace() || c.is_control() || "*>{}".contains(c))
    };
    let subject = subject.parse(
        "a subject like \"shop.orders\", with no space, wildcard or template",
        |text| {
            (text.split('.').all(is_token) && !text.starts_with('$') && text.len() <= 255)
                .then(|| text.to_owned())
        },
    )?;
    let address = url::Url::parse(&state::read_url(&url)?).ok().filter(|url| {
        matches!(url.scheme(), "nats" | "tls") && url.has_host() && url.path().len() <= 1
    });
    let credentials = credentials
        .map(|value| Ok::<_, anyhow::Error>(String::from_utf8(value.pem()?)?))
        .transpose()?;
    let url = address.ok_or_else(|| {
        url.place.error("expected a URL like \"nats://user:${PASSWORD}@host:4222\"")
    })?;
    Ok(Stream::Nats(
        NatsSink {
            url,
            subject,
            id_suffix,
            credentials,
            tls: tls.as_ref().map(read_tls).transpose()?,
        }
        .into(),
    ))
}

fn read_endpoint<'a>(
    mut table: Table<'a>,
    connections: &Connections<'a>,
    sinks: &[&str],
) -> Result<Endpoint> {
    let connection = Connection::read_with_shared(&mut table, connections)?;
    let keys = RequestKeys::read(&mut table, "POST")?;
    let success = table.read("success", super::source::read_statuses)?.unwrap_or_default();
    let (concurrency, expire) = read_pace(&mut table)?;
    let batch = table.read("batch", Value::positive_count)?;
    let patterns = |value: &Value| value.list().iter().map(Value::text).collect::<Result<Vec<_>>>();
    let [forward_headers, exclude_headers] =
        ["forward_headers", "exclude_headers"].map(|key| table.read(key, patterns));
    let [errors, responses] = ["errors", "responses"]
        .map(|key| table.read(key, |value| value.name_among("sink", sinks.iter().copied())));
    table.finish()?;

    let names = [&ITEM_NAMES[..], &["now"]].concat();
    let (request, secrets) = keys.build(&connection, &table.place, &names)?;
    let (uses_item, forward_headers) = (
        ITEM_NAMES.iter().any(|name| request.mentions(name)),
        forward_headers?.unwrap_or_default(),
    );
    if batch.is_some() && (uses_item || request.body.is_some() || !forward_headers.is_empty()) {
        return Err(table.place_at("batch").error("a batch is many events, so its request cannot have a body template, `item` or `forward_headers`"));
    }
    let sample = super::request::sample(&request, &secrets, &table, None)?;
    let policy = Policy {
        concurrency,
        batch: batch.unwrap_or(1) as usize,
        expire,
        retry: connection.retry(),
        errors: errors?,
        responses: responses?,
    };
    let mut route = connection.into_route(sample.as_ref(), secrets, None, success)?;
    if route.redirects == Redirects::All {
        route.redirects = Redirects::SameRequest;
    }
    let exclude_headers = exclude_headers?.unwrap_or_default();
    Ok(Endpoint {
        place: table.place,
        request,
        sample,
        route: route.into(),
        policy,
        is_batched: batch.is_some(),
        uses_item,
        forward_headers,
        exclude_headers,
    })
}

/// `concurrency` and `expire`, which chains have too.
pub(super) fn read_pace(table: &mut Table) -> Result<(usize, Duration)> {
    let concurrency = table.read("concurrency", Value::positive_count)?.unwrap_or(16) as usize;
    Ok((
        concurrency,
        table.read("expire", Value::duration)?.unwrap_or(Duration::from_secs(24 * 3600)),
    ))
}

/// The same for two spellings of one file, which may not exist yet.
fn identity(path: &Path) -> PathBuf {
    let in_real_folder = || {
        Some(std::path::absolute(path).ok()?.parent()?.canonicalize().ok()?.join(path.file_name()?))
    };
    path.canonicalize().ok().or_else(in_real_folder).unwrap_or_else(|| path.into())
}
