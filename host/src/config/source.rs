//! `[sources.NAME]`

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use chrono_tz::Tz;
use encoding_rs::Encoding;

use super::Named;
use super::connection::Connection;
use super::csv::{self, CsvDialect};
use super::document::{Place, Table};
use super::initial_watermark::InitialWatermark;
use super::request::RequestKeys;
use super::value::Value;
use crate::fetch::{Format, Retry, Route, Statuses};
use crate::json::Json;
use crate::logic::{Hook, spell_time};
use crate::poll::{CHAIN_READER, POLL_WORK, SourceState, Status};
use crate::request::kept::KeptValues;
use crate::request::{Context, ITEM_NAMES, POLL_NAMES, Request, RequestTemplate};
use crate::schedule::{Backoff, Cron, Schedule};
use crate::store::Target;
use crate::times::Times;
use crate::wording::suggestion;

#[derive(Clone)]
pub struct Source {
    pub name: String,
    pub place: Place,
    pub schedule: Schedule,
    pub times: Times,
    /// Its first request, as far as that is known before there is any state.
    pub sample: Option<Request>,
    pub request: RequestTemplate,
    pub route: Arc<Route>,
    pub retry: Retry,
    pub format: Option<Format>,
    pub csv: Option<Box<CsvDialect>>,
    pub charset: Option<&'static Encoding>,
    /// Those set one by one; they go before `module`'s.
    pub hooks: Vec<HookChoice>,
    pub module: Option<String>,
    pub settings: Json,
    /// Offline: the error for a variable that its hooks need and that is not set.
    pub unset_variable: Option<String>,
    pub settings_place: Place,
    pub initial_watermark: Option<InitialWatermark>,
    pub lookback: Option<Duration>,
    /// The default depends on the hooks that the module turns out to have.
    pub dedupe: Option<Dedupe>,
    pub remember: Duration,
    /// Its events are held until the last page is in.
    pub atomic: bool,
    pub reverse: bool,
    pub max_pages: u64,
    /// The most that one poll may hold back or spool.
    pub max_held: ByteSize,
    /// Whether several pages are read twice. By default that depends on how they are asked for.
    pub recheck: Option<bool>,
    pub etag: bool,
    /// The statuses that mean "no items and no next page".
    pub empty: Option<Statuses>,
    /// A digest of what the request asks for. A wait for another subject is another wait.
    pub subject: String,
    pub waiting: Waiting,
    /// The first of the keys that need an `until` hook.
    pub waiting_place: Option<Place>,
    /// Its sinks, and the sources that run for each of its events.
    pub readers: Vec<String>,
    pub chain: Option<Chain>,
    /// The sources below it in its chains, at any depth.
    pub descendants: Vec<String>,
    /// As a parent or a child.
    pub is_in_chain: bool,
    /// Whether a reader has a use for its responses' headers.
    pub keeps_headers: bool,
}

/// For a source with `for_each`.
#[derive(Clone)]
pub struct Chain {
    pub parent: String,
    pub place: Place,
    pub concurrency: usize,
    pub expire: Duration,
}

#[derive(Clone)]
pub struct HookChoice {
    pub hook: Hook,
    pub place: Place,
    pub kind: HookKind,
}

#[derive(Clone)]
pub enum HookKind {
    /// Messages show the expression as `written`, without the values of variables.
    Jq {
        code: String,
        written: String,
    },
    Module(String),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Dedupe {
    Changes,
    Key,
    Off,
}

#[derive(Debug, Clone, Copy)]
pub struct Waiting {
    pub backoff: Backoff,
    pub max_interval: Option<Duration>,
    pub max_polls: Option<u64>,
    pub deadline: Option<Duration>,
    pub emit: Emit,
    pub await_signal: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Emit {
    Final,
    Every,
}

impl Source {
    /// The stored one, with any secret in it as that is today.
    pub fn renewed_watermark(&self, state: &SourceState) -> Option<Json> {
        Some(self.route.secrets.renew_in(state.watermark.as_ref()?, &state.secrets_in_watermark))
    }

    /// Returns the stored watermark, or else the initial one.
    pub fn watermark(&self, state: &SourceState) -> Option<Json> {
        state.watermark.clone().or_else(|| {
            let initial = self.initial_watermark.as_ref()?;
            // The template has been tried when the config was read.
            initial.value(KeptValues::new(&state.kept), crate::clock::now(), self.times).ok()?
        })
    }

    /// The stored one, else the initial one, with no secret.
    pub fn shown_watermark(&self, state: &SourceState) -> Option<Json> {
        let watermark = self.renewed_watermark(state).or_else(|| self.watermark(state))?;
        Some(self.route.secrets.hide_in_json(&watermark))
    }

    /// Whether the stored wait was for something else than what the source asks for now.
    pub fn has_new_subject(&self, state: &SourceState) -> bool {
        state.wait_subject.as_ref().is_some_and(|subject| *subject != self.subject)
    }

    /// Returns the stored status, unless that is of a wait for something else.
    pub fn status(&self, state: &SourceState) -> Status {
        match state.status {
            Status::Done | Status::Failed if self.has_new_subject(state) => Status::Active,
            status => status,
        }
    }

    /// The name of its task, and of its lease.
    pub fn work_name(&self) -> String {
        format!("{}{}", if self.chain.is_some() { CHAIN_READER } else { POLL_WORK }, self.name)
    }

    pub fn target(&self) -> Target {
        Target {
            source: self.name.clone(),
            scope: self.name.clone(),
            readers: self.readers.clone(),
            run: None,
        }
    }

    pub(super) fn read<'a>(name: &str, mut table: Table<'a>, named: &Named<'a>) -> Result<Self> {
        let connection = Connection::read_with_shared(&mut table, &named.connections)?;
        let request_keys = RequestKeys::read(&mut table, "GET")?;
        let timezone = table.read("timezone", read_timezone)?.unwrap_or(Tz::UTC);
        let schedule = read_schedule(&mut table, timezone)?;
        let success = table.read("success", read_statuses)?.unwrap_or_default();
        let format = table.read("format", |value| value.one_of(&Format::NAMES))?;
        let csv = table.read("csv", |value| {
            value.check(
                format.is_none_or(|format| format == Format::Csv),
                "`format` is not `csv`",
            )?;
            csv::read(value).map(Box::new)
        })?;
        let format = format.or(csv.is_some().then_some(Format::Csv));
        let charset = table.read("charset", |value| {
            value.parse("a charset like \"windows-1252\"", |label| {
                Encoding::for_label_no_replacement(label.as_bytes())
            })
        })?;
        let hooks = read_hooks(&mut table, named)?;
        let module = table.read("module", |value| module_name(value, named))?;
        let settings = table.get("settings");
        let per_second = table.read("watermark_unit", |value| {
            value.one_of(&[("s", 1), ("ms", 1000), ("us", 1_000_000), ("ns", 1_000_000_000)])
        })?;
        let times = Times { zone: timezone, per_second };
        let initial_watermark =
            table.read("initial_watermark", |value| InitialWatermark::read(value, times))?;
        let lookback = table.read("lookback", Value::duration)?;
        let reverse = table.read("reverse", Value::boolean)?.unwrap_or(false);
        let dedupe = table.read("dedupe", |value| {
            value.one_of(&[
                ("changes", Dedupe::Changes),
                ("key", Dedupe::Key),
                ("off", Dedupe::Off),
            ])
        })?;
        let remember =
            table.read("remember", Value::duration)?.unwrap_or(Duration::from_secs(30 * 24 * 3600));
        let atomic = table.read("atomic", Value::boolean)?.unwrap_or(false) || reverse;
        let max_pages = table.read("max_pages", Value::positive_count)?.unwrap_or(100_000);
        let max_held = table.read("max_held", Value::size)?.unwrap_or(ByteSize::gib(4));
        let recheck = table.read("recheck", Value::boolean)?;
        let etag = table.read("etag", Value::boolean)?.unwrap_or(true);
        let empty = table.read("empty", read_empty_statuses)?;
        let (waiting, waiting_place) = read_waiting(&mut table, &schedule)?;
        let readers = table.read("sink", |value| read_sinks(value, named))?.unwrap_or_default();
        let chain = read_chain(&mut table)?;
        // In a chain, `every` is only for the polls of a wait.
        let waiting_place = waiting_place
            .or_else(|| chain.as_ref().and(table.get("every")).map(|every| every.place));
        table.finish()?;

        if let Some(settings) = &settings {
            let has_module = module.is_some()
                || hooks.iter().any(|choice| matches!(choice.kind, HookKind::Module(_)));
            settings.check(has_module, "settings are for a module, and this source has none")?;
            settings.table()?;
        }
        let decisive = Hook::ALL
            .map(Hook::key)
            .into_iter()
            .chain(["settings"])
            .filter_map(|key| table.get(key));
        let unset_variable = Vec::from_iter(decisive)
            .iter()
            .find_map(|value| Some(value.require_variables().err()?.to_string()));
        let names = [&POLL_NAMES[..], if chain.is_some() { &ITEM_NAMES } else { &[] }].concat();
        let (request, secrets) = request_keys.build(&connection, &table.place, &names)?;
        let now = chrono::Utc::now();
        let first_watermark = match &initial_watermark {
            Some(initial) => initial.value(Arc::default(), now, times)?,
            None => None,
        };
        let first = Context::new(first_watermark.as_ref(), None, 1, &spell_time(now), times);
        let sample =
            super::request::sample(&request, &secrets, &table, chain.is_none().then_some(&first))?;

        Ok(Self {
            name: name.into(),
            schedule,
            times,
            request,
            lookback,
            reverse,
            retry: connection.retry(),
            subject: request_keys.subject(&connection)?,
            route: connection.into_route(sample.as_ref(), secrets, format, success)?.into(),
            sample,
            format,
            csv,
            charset,
            hooks,
            module,
            unset_variable,
            settings: settings.as_ref().map_or_else(|| Json::parse("{}"), Value::json)?,
            settings_place: settings.map_or_else(|| table.place.clone(), |settings| settings.place),
            initial_watermark,
            dedupe,
            remember,
            atomic,
            max_pages,
            max_held,
            recheck,
            etag,
            empty,
            waiting,
            waiting_place,
            readers,
            chain,
            descendants: Vec::new(),
            is_in_chain: false,
            keeps_headers: false,
            place: table.place,
        })
    }
}

fn read_chain(table: &mut Table) -> Result<Option<Chain>> {
    let (parent, (concurrency, expire)) = (table.get("for_each"), super::sink::read_pace(table)?);
    let (unfit, why) = match parent {
        Some(_) => (["cron", "await_signal"], "this does not go with `for_each`"),
        None => (["concurrency", "expire"], "this is for a source with `for_each`"),
    };
    unfit
        .into_iter()
        .filter_map(|key| table.get(key))
        .try_for_each(|value| value.check(false, why))?;
    parent
        .map(|value| Ok(Chain { parent: value.text()?, place: value.place, concurrency, expire }))
        .transpose()
}

fn read_timezone(value: &Value) -> Result<Tz> {
    let name = value.text()?;
    name.parse().map_err(|_| {
        let hint = suggestion(&name, chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name()));
        value.place.error(format!("`{name}` is not a time zone like \"Europe/Berlin\"{hint}"))
    })
}

fn read_schedule(table: &mut Table, timezone: Tz) -> Result<Schedule> {
    let every = table.read("every", Value::duration)?;
    let cron = table.read("cron", |value| {
        value.check(every.is_none(), "a source has `every` or `cron`, not both")?;
        let cron =
            Cron::parse(&value.text()?, timezone).map_err(|error| value.place.error(error))?;
        if cron.next_after(chrono::Utc::now()).is_none() {
            tracing::warn!("{}", value.place.error("all its runs are in the past"));
        }
        Ok(cron)
    })?;
    Ok(cron.map_or(Schedule::Every(every.unwrap_or(Duration::from_secs(60))), |cron| {
        Schedule::Cron(cron.into())
    }))
}

pub(super) fn read_statuses(value: &Value) -> Result<Statuses> {
    let parts = value.list().into_iter().map(|part| Ok(part.json()?.plain_text().into_owned()));
    let text = parts.collect::<Result<Vec<_>>>()?.join(",");
    Statuses::parse(&text).ok_or_else(|| value.expected("statuses like \"200..299,301\""))
}

fn read_empty_statuses(value: &Value) -> Result<Statuses> {
    let statuses = read_statuses(value)?;
    if statuses.contains(http::StatusCode::OK) {
        return Err(value.place.error("200 cannot mean no items, or every item would be dropped"));
    }
    Ok(statuses)
}

fn read_hooks(table: &mut Table, named: &Named) -> Result<Vec<HookChoice>> {
    let mut choices: Vec<HookChoice> = Vec::new();
    for hook in Hook::ALL {
        let Some(value) = table.get(hook.key()) else { continue };
        if let Some(other) = choices.iter().find(|choice| Some(choice.hook) == hook.alternative()) {
            return Err(value.place.error(format!(
                "a source has `{}` or `{}`, not both",
                other.hook.key(),
                hook.key()
            )));
        }

        let kind = match value.node.as_str() {
            Some(written) => {
                HookKind::Jq { code: value.expanded()?.to_jq(), written: written.into() }
            }
            None => {
                let mut table = value
                    .table()
                    .map_err(|_| value.expected("a jq expression or { module = \"name\" }"))?;
                let name = table.read("module", |value| module_name(value, named))?;
                table.finish()?;
                HookKind::Module(table.require("module", name)?)
            }
        };
        choices.push(HookChoice { hook, place: value.place, kind });
    }
    choices.shrink_to_fit();
    Ok(choices)
}

fn module_name(value: &Value, named: &Named) -> Result<String> {
    value.name_among("module", named.modules.iter().map(|module| module.name.as_str()))
}

fn read_waiting(table: &mut Table, schedule: &Schedule) -> Result<(Waiting, Option<Place>)> {
    let values = ["backoff", "max_interval", "max_polls", "deadline", "emit", "await_signal"]
        .map(|key| table.get(key));
    let [backoff, max_interval, max_polls, deadline, emit, await_signal] =
        values.each_ref().map(Option::as_ref);
    if let Some(value) = backoff {
        value.check(
            matches!(schedule, Schedule::Every(_)),
            "this stretches `every`, so it does not go with `cron`",
        )?;
    }
    let emit = emit.map(|value| value.one_of(&[("final", Emit::Final), ("every", Emit::Every)]));
    let waiting = Waiting {
        backoff: backoff.map(Value::backoff).transpose()?.unwrap_or(Backoff::Fixed),
        max_interval: max_interval.map(Value::duration).transpose()?,
        max_polls: max_polls.map(Value::positive_count).transpose()?,
        deadline: deadline.map(Value::duration).transpose()?,
        emit: emit.transpose()?.unwrap_or(Emit::Final),
        await_signal: await_signal.map(Value::boolean).transpose()?.unwrap_or(false),
    };
    Ok((waiting, values.into_iter().flatten().next().map(|value| value.place)))
}

fn read_sinks(value: &Value, named: &Named) -> Result<Vec<String>> {
    let mut sinks = Vec::new();
    for value in value.list() {
        let name = value.name_among("sink", named.sinks.iter().map(|sink| sink.name.as_str()))?;
        value.check(!sinks.contains(&name), format!("`{name}` is listed twice"))?;
        sinks.push(name);
    }
    value.check(!sinks.is_empty(), "the events would go nowhere; name at least one sink")?;
    Ok(sinks)
}
