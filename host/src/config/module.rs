//! `[modules.NAME]`

use anyhow::Result;

use super::document::ConfigTable;
use super::shape::{ConfigKey, Shape};
use super::value::ConfigValue;
use crate::model::module::{JQ_MODULE, ModuleLimits, ModuleSpec};

pub const MODULE: Shape = Shape::Table(&[&[
    ConfigKey("path", Shape::Text, "A WebAssembly component."),
    ConfigKey("sha256", Shape::Text, "The digest that the file must have."),
    ConfigKey("memory", Shape::Size, "For one instance (1GiB)."),
    ConfigKey(
        "timeout",
        Shape::Duration,
        "For one hook on one page (10s).",
    ),
    ConfigKey(
        "max_reply",
        Shape::Size,
        "What one hook may return (256MiB).",
    ),
]]);

/// The user's modules, and the limits for jq.
pub(super) fn read_all(
    tables: Vec<(&str, ConfigTable)>,
) -> Result<(Vec<ModuleSpec>, ModuleLimits)> {
    let (mut modules, mut jq_limits) = (Vec::new(), ModuleLimits::default());
    for (name, mut table) in tables {
        let limits = read_limits(&mut table)?;
        if name == JQ_MODULE {
            if let Some(path) = table.get("path").or(table.get("sha256")) {
                return Err(path
                    .span
                    .error("`jq` is the bundled module; give yours another name"));
            }
            table.finish()?;
            jq_limits = limits;
            continue;
        }
        let path = table.get("path");
        let is_sha256 =
            |text: &str| text.len() == 64 && text.chars().all(|c| c.is_ascii_hexdigit());
        let sha256 = table.read("sha256", |value| {
            value.parse("64 hex digits", |text| is_sha256(text).then(|| text.into()))
        })?;
        table.finish()?;
        let path = table.require("path", path)?;
        modules.push(ModuleSpec {
            name: name.into(),
            path: path.path()?,
            span: path.span,
            sha256,
            limits,
        });
    }
    Ok((modules, jq_limits))
}

fn read_limits(table: &mut ConfigTable) -> Result<ModuleLimits> {
    let defaults = ModuleLimits::default();
    let timeout = table.read("timeout", |value| {
        value.check(
            !value.duration()?.is_zero(),
            "a module's time always has a limit",
        )?;
        value.duration()
    })?;
    Ok(ModuleLimits {
        memory: table
            .read("memory", ConfigValue::size)?
            .unwrap_or(defaults.memory),
        timeout: timeout.unwrap_or(defaults.timeout),
        max_reply: table
            .read("max_reply", ConfigValue::size)?
            .unwrap_or(defaults.max_reply),
    })
}
