//! Reads the `[modules.NAME]` tables into [`ModuleSpec`]s. `[modules.jq]` is special: it sets only
//! the [`ModuleLimits`] of the bundled module.

use std::time::Duration;

use anyhow::Result;

use super::shape::{ConfigKey, Shape};
use super::table::{ConfigTable, NamedTables};
use super::value::ConfigValue;
use crate::model::module::{JQ_MODULE, ModuleLimits, ModuleSpec};

const SHA256_HEX_LENGTH: usize = 64;

/// The keys of `[modules.NAME]`.
pub const MODULE: Shape = Shape::Table(&[&[
    ConfigKey("path", Shape::Text, "A WebAssembly component."),
    ConfigKey("sha256", Shape::Text, "The digest that the file must have."),
    ConfigKey(
        "memory",
        Shape::Size,
        "The most memory that one instance may use (1GiB).",
    ),
    ConfigKey(
        "timeout",
        Shape::Duration,
        "The time limit for one hook on one page (10s).",
    ),
    ConfigKey(
        "max_reply",
        Shape::Size,
        "What one hook may return (256MiB).",
    ),
]]);

/// Returns the user's modules, and the limits of the jq module.
pub fn read_all(tables: NamedTables) -> Result<(Vec<ModuleSpec>, ModuleLimits)> {
    let mut modules = Vec::new();
    let mut jq_limits = ModuleLimits::default();
    for (name, table) in tables {
        if name == JQ_MODULE {
            jq_limits = read_jq_limits(table)?;
        } else {
            modules.push(read_module(name, table)?);
        }
    }
    Ok((modules, jq_limits))
}

fn read_jq_limits(mut table: ConfigTable) -> Result<ModuleLimits> {
    let limits = read_limits(&mut table)?;
    let path = table.get("path");
    let sha256 = table.get("sha256");
    if let Some(value) = path.or(sha256) {
        let message = "`jq` is the bundled module; give yours another name";
        return Err(value.span.error(message));
    }
    table.finish()?;
    Ok(limits)
}

fn read_module(name: &str, mut table: ConfigTable) -> Result<ModuleSpec> {
    let limits = read_limits(&mut table)?;
    let path = table.get("path");
    let sha256 = table.read("sha256", |value| {
        value.text_matching("64 hex digits", is_sha256)
    })?;
    table.finish()?;

    let path = table.require("path", path)?;
    let file = path.path()?;
    path.document.reading.files.note(&file);
    Ok(ModuleSpec {
        name: name.into(),
        path: file,
        span: path.span,
        sha256,
        limits,
    })
}

fn read_limits(table: &mut ConfigTable) -> Result<ModuleLimits> {
    let timeout = table.read("timeout", read_timeout)?;
    let memory = table.read("memory", ConfigValue::size)?;
    let max_reply = table.read("max_reply", ConfigValue::size)?;
    let defaults = ModuleLimits::default();
    Ok(ModuleLimits {
        memory: memory.unwrap_or(defaults.memory),
        timeout: timeout.unwrap_or(defaults.timeout),
        max_reply: max_reply.unwrap_or(defaults.max_reply),
    })
}

fn read_timeout(value: &ConfigValue) -> Result<Duration> {
    let timeout = value.duration()?;
    value.check(!timeout.is_zero(), "a module's time always has a limit")?;
    Ok(timeout)
}

fn is_sha256(text: &str) -> bool {
    text.len() == SHA256_HEX_LENGTH && text.chars().all(|c| c.is_ascii_hexdigit())
}
