//! The keys that say which code reads a source's responses, read into a [`HooksSpec`].

use anyhow::Result;
use encoding_rs::Encoding;

use super::csv;
use crate::base::json::Json;
use crate::config::Named;
use crate::config::document::ConfigTable;
use crate::config::shape::{ConfigKey, Shape};
use crate::config::value::ConfigValue;
use crate::model::hook::Hook;
use crate::model::response::BodyFormat;
use crate::model::source::{HookChoice, HookKind, HooksSpec};

pub const KEYS: &[ConfigKey] = &[
    ConfigKey(
        "csv",
        Shape::Table(&[&[
            ConfigKey(
                "delimiter",
                Shape::Text,
                "One character (found from the file).",
            ),
            ConfigKey(
                "quote",
                Shape::TextOr(&Shape::Boolean),
                "One character, or false if quotes are text (\").",
            ),
            ConfigKey("skip", Shape::Count, "Lines above the heading (0)."),
            ConfigKey(
                "columns",
                Shape::Some(&Shape::Text),
                "The columns' names, for a file without a heading.",
            ),
        ]]),
        "The dialect of a CSV body.",
    ),
    ConfigKey(
        "format",
        Shape::Choice(&["json", "ndjson", "xml", "feed", "csv", "text"]),
        "Of the body (by its Content-Type).",
    ),
    ConfigKey(
        "charset",
        Shape::Text,
        "Of the body (as declared, else UTF-8).",
    ),
    ConfigKey(
        "module",
        Shape::Text,
        "A module, for every hook that it exports.",
    ),
    ConfigKey(
        "settings",
        Shape::Named(&Shape::Any),
        "For the source's modules.",
    ),
];

const HOOK: Shape = Shape::TextOr(&Shape::Table(&[&[ConfigKey(
    "module",
    Shape::Text,
    "The module that answers this hook.",
)]]));

pub const HOOKS: &[ConfigKey] = &[
    ConfigKey("retry_when", HOOK, "Whether to repeat the request."),
    ConfigKey("reset_when", HOOK, "Whether the watermark has expired."),
    ConfigKey("fail_when", HOOK, "Whether a success hides an error."),
    ConfigKey("until", HOOK, "Whether the wait is over."),
    ConfigKey("split", HOOK, "The items of a body."),
    ConfigKey("key", HOOK, "What an item is about."),
    ConfigKey("watermark", HOOK, "An item's place in the order."),
    ConfigKey("response_watermark", HOOK, "A token for the next poll."),
    ConfigKey(
        "count_rows",
        HOOK,
        "The API's own list on a page, or its length.",
    ),
    ConfigKey("next_url", HOOK, "The next page's URL."),
    ConfigKey("next_cursor", HOOK, "The next page's cursor."),
];

pub fn read(table: &mut ConfigTable, named: &Named) -> Result<HooksSpec> {
    let format = table.read("format", |value| value.one_of(&BodyFormat::NAMES))?;
    let csv = table.read("csv", |value| {
        value.check(
            format.is_none_or(|format| format == BodyFormat::Csv),
            "`format` is not `csv`",
        )?;
        csv::read(value).map(Box::new)
    })?;
    let charset = table.read("charset", |value| {
        value.parse("a charset like \"windows-1252\"", |label| {
            Encoding::for_label_no_replacement(label.as_bytes())
        })
    })?;
    let choices = read_hooks(table, named)?;
    let module = table.read("module", |value| module_name(value, named))?;
    let settings = table.get("settings");
    Ok(HooksSpec {
        choices,
        module,
        settings: settings
            .as_ref()
            .map_or_else(|| Json::parse("{}"), ConfigValue::json)?,
        settings_span: settings.map_or_else(|| table.span.clone(), |settings| settings.span),
        unset_variable: first_unset_variable(table),
        format: format.or(csv.is_some().then_some(BodyFormat::Csv)),
        csv,
        charset,
    })
}

/// Refuses `settings` that no module would get. Call it after the table's unknown keys have been
/// refused, since `module` may be there but misspelt.
pub fn check_settings(table: &mut ConfigTable, hooks: &HooksSpec) -> Result<()> {
    let Some(settings) = table.get("settings") else {
        return Ok(());
    };
    let has_module = hooks.module.is_some()
        || hooks
            .choices
            .iter()
            .any(|choice| matches!(choice.kind, HookKind::Module(_)));
    settings.check(
        has_module,
        "settings are for a module, and this source has none",
    )?;
    settings.table()?;
    Ok(())
}

/// Returns the error for the first variable that decides a hook's answer and is not set.
fn first_unset_variable(table: &mut ConfigTable) -> Option<String> {
    let keys = Hook::ALL.map(Hook::key).into_iter().chain(["settings"]);
    let mut values = keys.filter_map(|key| table.get(key));
    values.find_map(|value| Some(value.require_variables().err()?.to_string()))
}

fn read_hooks(table: &mut ConfigTable, named: &Named) -> Result<Vec<HookChoice>> {
    let mut choices: Vec<HookChoice> = Vec::new();
    for hook in Hook::ALL {
        let Some(value) = table.get(hook.key()) else {
            continue;
        };
        if let Some(other) = choices
            .iter()
            .find(|choice| Some(choice.hook) == hook.alternative())
        {
            return Err(value.span.error(format!(
                "a source has `{}` or `{}`, not both",
                other.hook.key(),
                hook.key()
            )));
        }

        let kind = match value.node.as_str() {
            Some(written) => HookKind::Jq {
                code: value.expanded()?.to_jq(),
                written: written.into(),
            },
            None => {
                let mut table = value
                    .table()
                    .map_err(|_| value.expected("a jq expression or { module = \"name\" }"))?;
                let name = table.read("module", |value| module_name(value, named))?;
                table.finish()?;
                HookKind::Module(table.require("module", name)?)
            }
        };
        choices.push(HookChoice {
            hook,
            span: value.span,
            kind,
        });
    }
    choices.shrink_to_fit();
    Ok(choices)
}

fn module_name(value: &ConfigValue, named: &Named) -> Result<String> {
    value.name_among(
        "module",
        named.modules.iter().map(|module| module.name.as_str()),
    )
}
