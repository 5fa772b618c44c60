//! Runs the `split` hook, which turns a page into a [`SplitOutput`], and explains its failures.

use jaq_json::Val;
use poller_sdk::__array::Array;
use poller_sdk::{Error, Page, Result, Rows, anyhow, bail};

use crate::evaluator::Evaluator;
use crate::expression::Expression;
use crate::page_path::Step;
use crate::pipeline::Pipeline;
use crate::plain_path::PlainPath;
use crate::{body, excerpt, json, rows};

/// A message about a missing member names at most this many of the members that are present.
const MAX_NAMES_SHOWN: usize = 12;
const OPTIONAL_LIST_ADVICE: &str = "Write `[]?` for `[]` if the list may be missing";

/// What `split` made of a page.
pub struct SplitOutput {
    pub items: Array,
    /// The row count of the API's own list. It differs from the number of items if the hook
    /// filters or expands the rows.
    pub rows: Rows,
}

/// Returns the items of a page, and fails if any of them is `null`.
pub fn run(hook: &Expression, page: &Page, evaluator: &Evaluator) -> Result<SplitOutput> {
    let quick = run_on_records(hook, page, evaluator).or_else(|| find_single_item(hook, page));
    match quick {
        Some(output) => Ok(output),
        None => run_on_whole_body(hook, page, evaluator),
    }
}

/// Runs a [`Pipeline`] on one record at a time. Returns `None` if the hook is none, or if anything
/// fails. Running it on the whole body then gives the items or the error.
fn run_on_records(hook: &Expression, page: &Page, evaluator: &Evaluator) -> Option<SplitOutput> {
    let (text, outline) = evaluator.outline(page)?;
    let records = outline.records.iter().map(|record| &text[record.clone()]);
    let mut items = Array::default();
    items.reserve(text.len());
    if is_plain_list(hook) && page.format != "ndjson" {
        for record in records {
            if record == "null" {
                return None;
            }
            items.push_text(record);
        }
    } else {
        // With a second list, it takes the whole body to tell which of them has the rows.
        if hook.analysis().lists.len() != 1 || hook.analysis().has_untraced_list {
            return None;
        }
        let filter = Pipeline::parse(hook.text())?.into_filter();
        let variables = evaluator.variables_without_body(page).ok()?;
        filter.run(records, variables, &mut items).ok()?;
    }
    let rows = Rows::Exactly(outline.records.len() as u64);
    Some(SplitOutput { items, rows })
}

/// Returns whether a hook is written like `.data.items[]`. Only such a hook, or a plain path, passes
/// JSON on with the escapes that it came with.
fn is_plain_list(hook: &Expression) -> bool {
    let text = hook.text().trim();
    let path = text.strip_suffix("[]?").or(text.strip_suffix("[]"));
    path.is_some_and(|path| {
        PlainPath::parse(path).is_some() && !path.ends_with(char::is_whitespace)
    })
}

/// Returns the one item of a hook that is a plain path, from the body's text.
fn find_single_item(hook: &Expression, page: &Page) -> Option<SplitOutput> {
    let item = hook
        .plain_path()?
        .validate_and_find(body::json_text(page)?)?;
    if item == "null" {
        return None;
    }
    let mut items = Array::default();
    items.push_text(item);
    let rows = Rows::Exactly(1);
    Some(SplitOutput { items, rows })
}

/// Parses the whole body, and runs the hook on that.
pub fn run_on_whole_body(
    hook: &Expression,
    page: &Page,
    evaluator: &Evaluator,
) -> Result<SplitOutput> {
    let (mut body, variables) = evaluator.input_for(hook, page)?;
    prepare_lists(hook, page, &mut body)?;
    let explain = |error| describe_missing_path(hook.text(), &body).map_or(error, Error::msg);
    let mut items = Array::default();
    for output in hook.run(body.clone(), variables, None)? {
        let item = output.map_err(explain)?;
        if matches!(item, Val::Null) {
            return Err(explain(anyhow!("item {} is null", items.count() + 1)));
        }
        items.push_with(|text| json::append(&item, text))?;
    }
    let rows = rows::count(hook, page, &body, items.count() as u64);
    Ok(SplitOutput { items, rows })
}

/// Deals with scalars that stand where the hook expects a list, since jq's `[]?` would skip them
/// in silence. In XML such a scalar is a list of one, and is wrapped. In other formats it is
/// probably an error text, and fails the hook.
fn prepare_lists(hook: &Expression, page: &Page, body: &mut Val) -> Result<()> {
    let is_xml = page.format == "xml";
    let is_scalar = |value: &Val| match value {
        Val::TStr(text) => !is_xml || !text.trim_ascii().is_empty(),
        other => matches!(other, Val::Num(_) | Val::Bool(_) | Val::BStr(_)),
    };
    let wrap_scalar = |value: &mut Val| {
        if is_scalar(value) {
            let scalar = std::mem::take(value);
            *value = Val::from_iter([scalar]);
        }
    };
    for list in &hook.analysis().lists {
        // `.[][]?` is how jq picks the lists among other values, so scalars are expected there.
        if list.path.steps.last() == Some(&Step::Each) {
            continue;
        }
        let Some(scalar) = list
            .path
            .values(body)
            .into_iter()
            .find(|value| is_scalar(value))
        else {
            continue;
        };
        if is_xml {
            list.path.update(body, &wrap_scalar);
        } else if list.is_optional {
            bail!(
                "`{}` is not a list, but {}",
                list.path,
                excerpt(&scalar.to_string())
            );
        }
    }
    Ok(())
}

/// If the `expression` starts with a plain path that the body lacks, returns a message that says
/// so. It is clearer than jq's own error.
fn describe_missing_path(expression: &str, body: &Val) -> Option<String> {
    let is_in_path = |c: char| c.is_alphanumeric() || matches!(c, '_' | '.');
    let path = expression.trim_start().split(|c| !is_in_path(c)).next()?;
    let mut parent = "the body".to_owned();
    let mut value = body;
    for name in path.strip_prefix('.')?.split_terminator('.') {
        let Val::Obj(members) = value else {
            return None;
        };
        let problem = match json::member(members, name) {
            Some(Val::Null) => format!("`{name}` is null in {parent}"),
            Some(member) => {
                parent = format!("`{name}`");
                value = member;
                continue;
            }
            None if members.is_empty() => format!("found no `{name}`; {parent} is empty"),
            None => format!("found no `{name}`; {parent} has {}", format_names(members)),
        };
        return Some(format!("{problem}. {OPTIONAL_LIST_ADVICE}"));
    }
    None
}

fn format_names(members: &jaq_json::Map) -> String {
    let names = members
        .keys()
        .take(MAX_NAMES_SHOWN)
        .flat_map(json::to_plain_text);
    let quoted: Vec<_> = names.map(|name| format!("`{name}`")).collect();
    excerpt(&quoted.join(", "))
}
