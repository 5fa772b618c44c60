//! The keys that say which code reads a source's responses, read into a [`HooksSpec`].

use anyhow::Result;
use encoding_rs::Encoding;

use super::{Definitions, csv};
use crate::base::json::Json;
use crate::config::shape::{ConfigKey, Shape};
use crate::config::table::ConfigTable;
use crate::config::value::ConfigValue;
use crate::model::hook::Hook;
use crate::model::response::BodyFormat;
use crate::model::slice::SliceLimits;
use crate::model::source::{HookChoice, HookKind, HooksSpec};

/// The keys that say how a body is decoded, and which module reads it.
pub const KEYS: &[ConfigKey] = &[
    ConfigKey("csv", csv::CSV, "The dialect of a CSV body."),
    ConfigKey(
        "format",
        Shape::Choice(&["json", "ndjson", "xml", "feed", "csv", "text"]),
        "The format of the body (by its Content-Type).",
    ),
    ConfigKey(
        "charset",
        Shape::Text,
        "The charset of the body (as declared, else UTF-8).",
    ),
    ConfigKey(
        "module",
        Shape::Text,
        "A module, for every hook that it exports.",
    ),
    ConfigKey(
        "settings",
        Shape::Map(&Shape::Any),
        "Values that the source's modules get.",
    ),
];

/// A hook is a jq expression, or a table that names a module.
const HOOK: Shape = Shape::TextOr(&Shape::Table(&[&[ConfigKey(
    "module",
    Shape::Text,
    "The module that answers this hook.",
)]]));

/// The key of each hook.
pub const HOOKS: &[ConfigKey] = &[
    ConfigKey("retry_when", HOOK, "Whether to repeat the request."),
    ConfigKey("reset_when", HOOK, "Whether the watermark has expired."),
    ConfigKey("fail_when", HOOK, "Whether a success hides an error."),
    ConfigKey("until", HOOK, "Whether the wait is over."),
    ConfigKey("split", HOOK, "The items of a body."),
    ConfigKey("key", HOOK, "What an item is about."),
    ConfigKey("watermark", HOOK, "An item's place in the order."),
    ConfigKey(
        "compare",
        HOOK,
        "The part of an item that counts as its content.",
    ),
    ConfigKey(
        "deleted_when",
        HOOK,
        "Whether an item is the API's tombstone.",
    ),
    ConfigKey("response_watermark", HOOK, "A token for the next poll."),
    ConfigKey(
        "count_rows",
        HOOK,
        "The API's own list on a page, or its length.",
    ),
    ConfigKey("next_url", HOOK, "The next page's URL."),
    ConfigKey("next_cursor", HOOK, "The next page's cursor."),
];

/// Reads the keys of [`KEYS`] and [`HOOKS`].
pub fn read(table: &mut ConfigTable, definitions: &Definitions) -> Result<HooksSpec> {
    let mut format = table.read("format", |value| value.one_of(&BodyFormat::NAMES))?;
    let csv = table.read("csv", |value| {
        let may_be_csv = format.is_none_or(|format| format == BodyFormat::Csv);
        value.check(may_be_csv, "`format` is not `csv`")?;
        csv::read(value)
    })?;
    if csv.is_some() {
        format = Some(BodyFormat::Csv);
    }
    let charset = table.read("charset", read_charset)?;
    let choices = read_choices(table, definitions)?;
    let module = table.read("module", |value| read_module_name(value, definitions))?;
    let (settings, settings_span) = match table.get("settings") {
        Some(value) => (value.json()?, value.span),
        None => (Json::parse("{}")?, table.span.clone()),
    };
    Ok(HooksSpec {
        choices,
        module,
        settings,
        settings_span,
        unset_variable: first_unset_variable(table),
        format,
        csv: csv.map(Box::new),
        charset,
        slice_limits: SliceLimits::default(),
    })
}

/// Refuses `settings` that no module would get. Call it after the table's unknown keys have been
/// refused, since `module` may be there but misspelt.
pub fn check_settings(table: &mut ConfigTable, hooks: &HooksSpec) -> Result<()> {
    let Some(settings) = table.get("settings") else {
        return Ok(());
    };
    settings.check(
        hooks.uses_module(),
        "settings are for a module, and this source has none",
    )?;
    settings.table()?;
    Ok(())
}

/// Returns the error for the first variable that decides a hook's outcome and is not set.
fn first_unset_variable(table: &mut ConfigTable) -> Option<String> {
    let keys = Hook::ALL.map(Hook::key).into_iter().chain(["settings"]);
    for key in keys {
        if let Some(value) = table.get(key)
            && let Err(error) = value.require_variables()
        {
            return Some(error.to_string());
        }
    }
    None
}

fn read_charset(value: &ConfigValue) -> Result<&'static Encoding> {
    value.parse("a charset like \"windows-1252\"", |label| {
        Encoding::for_label_no_replacement(label.as_bytes())
    })
}

/// Reads the hooks that are set one by one. It refuses two that are alternatives to each other.
fn read_choices(table: &mut ConfigTable, definitions: &Definitions) -> Result<Vec<HookChoice>> {
    let mut choices: Vec<HookChoice> = Vec::new();
    for hook in Hook::ALL {
        let Some(value) = table.get(hook.key()) else {
            continue;
        };
        if let Some(alternative) = hook.alternative()
            && choices.iter().any(|choice| choice.hook == alternative)
        {
            return Err(value.span.error(format!(
                "a source has `{}` or `{}`, not both",
                alternative.key(),
                hook.key()
            )));
        }
        let kind = read_hook_kind(&value, definitions)?;
        choices.push(HookChoice {
            hook,
            span: value.span,
            kind,
        });
    }
    choices.shrink_to_fit();
    Ok(choices)
}

fn read_hook_kind(value: &ConfigValue, definitions: &Definitions) -> Result<HookKind> {
    if let Some(written) = value.node.as_str() {
        return Ok(HookKind::Jq {
            code: value.expanded()?.to_jq(),
            written: written.into(),
        });
    }
    let Ok(mut table) = value.table() else {
        return Err(value.expected("a jq expression or { module = \"name\" }"));
    };
    let name = table.read("module", |value| read_module_name(value, definitions))?;
    table.finish()?;
    Ok(HookKind::Module(table.require("module", name)?))
}

fn read_module_name(value: &ConfigValue, definitions: &Definitions) -> Result<String> {
    let modules = definitions.modules.iter();
    value.name_among("module", modules.map(|module| module.name.as_str()))
}
