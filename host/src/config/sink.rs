//! `[sinks.NAME]`

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use super::connection::{Connection, Connections};
use super::document::{Place, Table};
use super::request::RequestKeys;
use super::value::Value;
use crate::deliver::{Policy, Stream};
use crate::fetch::{Redirects, Route};
use crate::request::{ITEM_NAMES, Request, RequestTemplate};

/// The sink that is there without being defined.
pub const DEFAULT_SINK: &str = "stdout";

#[derive(Clone)]
pub struct Sink {
    pub name: String,
    pub kind: SinkKind,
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
    pub route: Route,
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
}

pub(super) fn read_all<'a>(
    tables: Vec<(&'a str, Table<'a>)>,
    connections: &Connections<'a>,
    state: &Path,
    config: &Path,
) -> Result<Vec<Sink>> {
    let state_files = ["", "-wal", "-shm", ".lock", ".lock-setup"]
        .map(|ending| format!("{}{ending}", identity(state).display()));
    let mut taken =
        Vec::from(state_files.map(|file| (PathBuf::from(file), "the state".to_owned())));
    taken.push((identity(config), "the config".into()));
    let names: Vec<_> = tables.iter().map(|(name, _)| *name).chain([DEFAULT_SINK]).collect();
    let mut sinks = Vec::new();
    for (name, mut table) in tables {
        let kind = table.read("kind", |value| {
            value.one_of(&[
                ("stdout", KindName::Stdout),
                ("file", KindName::File),
                ("http", KindName::Http),
            ])
        })?;
        let kind = match table.require("kind", kind)? {
            KindName::Stdout => table.finish().map(|()| SinkKind::Stream(Stream::Stdout))?,
            KindName::Http => SinkKind::Http(read_endpoint(table, connections, &names)?.into()),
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
        sinks.push(Sink { name: name.into(), kind });
    }
    if sinks.iter().all(|sink| sink.name != DEFAULT_SINK) {
        sinks.push(Sink { name: DEFAULT_SINK.into(), kind: SinkKind::Stream(Stream::Stdout) });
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
        route,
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
