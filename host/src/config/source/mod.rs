//! Reads a `[sources.NAME]` table into a [`SourceSpec`].
//!
//! Each file here has one group of keys: it declares them in `KEYS`, and reads them into that
//! group's part of the spec.

mod changes;
mod csv;
mod dedupe;
mod fetch;
mod hooks;
mod output;
mod paging;
mod schedule;
mod wait;
mod watermark;
mod window;

use std::sync::Arc;

use anyhow::Result;

use super::Purpose;
use super::connection::{CONNECTION, Connections};
use super::entries::{self, EACH};
use super::request::REQUEST;
use super::sender::SENDER;
use super::shape::Shape;
use super::table::ConfigTable;
use crate::base::time::{TimeSettings, clock, format_time};
use crate::model::module::ModuleSpec;
use crate::model::request::TemplateContext;
use crate::model::sink::SinkSpec;
use crate::model::source::{SourceSpec, WatermarkSpec};
use crate::model::window::WindowBounds;
use fetch::FetchKeys;

/// All keys of a source.
pub const SOURCE: Shape = Shape::Table(&[
    schedule::KEYS,
    fetch::KEYS,
    hooks::KEYS,
    hooks::HOOKS,
    watermark::KEYS,
    dedupe::KEYS,
    changes::KEYS,
    paging::KEYS,
    wait::KEYS,
    output::KEYS,
    entries::KEYS,
    REQUEST,
    SENDER,
    CONNECTION,
]);

/// The tables elsewhere in the config that a source can refer to by name.
pub struct Definitions<'a> {
    pub connections: Connections<'a>,
    pub modules: &'a [ModuleSpec],
    pub sinks: &'a [SinkSpec],
}

/// Reads one source, or one copy if the table has an entry. What it has in common with a `sibling`,
/// which is another copy, is not checked again.
pub fn read<'a>(
    name: String,
    mut table: ConfigTable<'a>,
    definitions: &Definitions<'a>,
    sibling: Option<&SourceSpec>,
) -> Result<SourceSpec> {
    let fetch = FetchKeys::read(&mut table, definitions)?;
    let (schedule, timezone) = schedule::read(&mut table)?;
    let hooks = hooks::read(&mut table, definitions)?;
    let (watermark, times) = watermark::read(&mut table, timezone)?;
    let dedupe = dedupe::read(&mut table)?;
    let paging = paging::read(&mut table)?;
    let mut wait = wait::read(&mut table, &schedule)?;
    let changes = changes::read(&mut table, &wait)?;
    let output = output::read(&mut table, definitions)?;
    let chain = output::read_chain(&mut table)?;
    // In a chain, `every` is only for the polls of a wait.
    if chain.is_some() && wait.span.is_none() {
        wait.span = table.get("every").map(|every| every.span);
    }
    table.get(EACH);
    table.finish()?;

    hooks::check_settings(&mut table, &hooks)?;
    let window = window::first_window(&mut table, &watermark, times)?;
    let context = match chain {
        Some(_) => None,
        None => Some(first_context(&watermark, window.as_ref(), times)?),
    };
    let checked = sibling
        .filter(|sibling| *sibling.watermark == watermark && table.purpose() != Purpose::Probing)
        .map(|sibling| &sibling.fetch.request);
    let fetch = fetch.build(
        &table,
        context.as_ref(),
        window.is_some(),
        hooks.format,
        checked,
    )?;
    if window.is_some() {
        window::check(&table, &hooks, &fetch.request)?;
    }
    Ok(SourceSpec {
        name,
        span: table.span,
        schedule,
        times,
        fetch,
        hooks: hooks.into(),
        watermark: watermark.into(),
        dedupe,
        changes,
        paging,
        wait: wait.into(),
        output: output.into(),
        chain,
        copy_inputs: Default::default(),
    })
}

/// Returns what the templates of the source's very first request see.
fn first_context(
    watermark: &WatermarkSpec,
    window: Option<&WindowBounds>,
    times: TimeSettings,
) -> Result<TemplateContext> {
    let now = clock::now();
    let initial = match &watermark.initial {
        Some(initial) => initial.value(Arc::default(), now, times)?,
        None => None,
    };
    let page = 1;
    let context = TemplateContext::new(initial.as_ref(), None, page, &format_time(now), times);
    Ok(match window {
        Some(window) => context.with_window(window),
        None => context,
    })
}
