//! Runs the `split` hook, which turns a page into a [`SplitOutput`], and explains its failures.

use jaq_json::Val;
use poller_sdk::{Error, Json, Page, Result, Rows, anyhow, bail};

use crate::evaluator::Evaluator;
use crate::expression::Expression;
use crate::page_path::Step;
use crate::{excerpt, json, rows};

/// A message about a missing member names at most this many of the members that are present.
const MAX_NAMES_SHOWN: usize = 12;
const OPTIONAL_LIST_ADVICE: &str = "Write `[]?` for `[]` if the list may be missing";

/// What `split` made of a page.
pub struct SplitOutput {
    pub items: Vec<Json>,
    /// The row count of the API's own list. It differs from the number of items if the hook
    /// filters or expands the rows.
    pub rows: Rows,
}

/// Returns the items of a page, and fails if any of them is `null`.
pub fn run(hook: &Expression, page: &Page, evaluator: &Evaluator) -> Result<SplitOutput> {
    if let Some(items) = evaluator.plain_items(hook, page) {
        let rows = Rows::Exactly(items.len() as u64);
        return Ok(SplitOutput { items, rows });
    }
    let (mut body, variables) = evaluator.input_for(hook, page)?;
    prepare_lists(hook, page, &mut body)?;
    let explain = |error| describe_missing_path(hook.text(), &body).map_or(error, Error::msg);
    let mut items = Vec::new();
    for output in hook.run(body.clone(), variables, None)? {
        let item = output.map_err(explain)?;
        if matches!(item, Val::Null) {
            return Err(explain(anyhow!("item {} is null", items.len() + 1)));
        }
        items.push(json::write(&item)?);
    }
    let rows = rows::count(hook, page, &body, items.len() as u64);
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
