//! `[modules.NAME]`

use std::path::PathBuf;

use anyhow::Result;

use super::document::{Place, Table};
use super::value::Value;
use crate::sandbox::Limits;

/// The name under which the bundled module's limits are set.
pub const JQ_MODULE: &str = "jq";

pub struct ModuleFile {
    pub name: String,
    pub place: Place,
    pub path: PathBuf,
    pub sha256: Option<String>,
    pub limits: Limits,
}

/// The user's modules, and the limits for jq.
pub(super) fn read_all(tables: Vec<(&str, Table)>) -> Result<(Vec<ModuleFile>, Limits)> {
    let (mut modules, mut jq_limits) = (Vec::new(), Limits::default());
    for (name, mut table) in tables {
        let limits = read_limits(&mut table)?;
        if name == JQ_MODULE {
            if let Some(path) = table.get("path").or(table.get("sha256")) {
                return Err(path
                    .place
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
        modules.push(ModuleFile {
            name: name.into(),
            path: path.path()?,
            place: path.place,
            sha256,
            limits,
        });
    }
    Ok((modules, jq_limits))
}

fn read_limits(table: &mut Table) -> Result<Limits> {
    let defaults = Limits::default();
    let timeout = table.read("timeout", |value| {
        value.check(!value.duration()?.is_zero(), "a module's time always has a limit")?;
        value.duration()
    })?;
    Ok(Limits {
        memory: table.read("memory", Value::size)?.unwrap_or(defaults.memory),
        timeout: timeout.unwrap_or(defaults.timeout),
        max_reply: table.read("max_reply", Value::size)?.unwrap_or(defaults.max_reply),
    })
}
