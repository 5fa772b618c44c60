//! The API's own list behind `split`: how many rows it has, and whether it is a list at all.

use jaq_json::Val;
use poller_sdk::{Page, Result, Rows, bail};

use crate::expression::Expression;
use crate::outline::List;
use crate::place::Step;
use crate::{excerpt, json};

/// Counts the rows from which `split` has made this many `items`.
pub fn count(split: &Expression, page: &Page, body: &Val, items: u64) -> Rows {
    let outline = split.outline();
    let present = outline.lists.iter().filter_map(|list| Some((list, length_of(list, body)?)));
    // In XML, the element that wraps a list is itself a list of one.
    let is_wrapper = |list: &List, length: u64| {
        let inside = list.place.clone().then(Step::Each);
        page.format == "xml"
            && length == 1
            && outline.lists.iter().any(|other| other.place.starts_with(&inside))
    };
    let mut counts: Vec<u64> = present
        .filter(|(list, length)| !is_wrapper(list, *length))
        .map(|(_, length)| length)
        .collect();

    let is_traced = !outline.lists.is_empty();
    let may_have_other_list = outline.has_untraced_list || counts.len() > 1;
    if counts.is_empty() || (may_have_other_list && counts.iter().all(|count| *count < items)) {
        counts.push(items);
    }
    if !is_traced {
        let goes_everywhere = ["..", "recurse"].iter().any(|word| split.text().contains(word));
        add_lists(&|name| goes_everywhere || split.text().contains(name), body, &mut counts);
    }
    Rows::OneOf(counts)
}

/// Reads the answer of the `count_rows` hook, beside the most rows that `split` can have `found`.
pub fn interpret(answer: &Val, found: Option<u64>) -> Result<u64> {
    let count = match (length(answer), answer) {
        (Some(length), _) => length,
        (None, Val::Null) if found.is_some_and(|found| found > 0) => {
            bail!("it is null, though `split` has found rows. Is the path right?")
        }
        (None, Val::Null) => 0,
        (None, _) => match json::to_plain_text(answer)?.parse() {
            Ok(count) => count,
            Err(_) => bail!("{} is neither a count nor a list", excerpt(&answer.to_string())),
        },
    };
    Ok(count)
}

/// Fails if a page has a `count` of rows, though the lists that `split` walks through are empty.
pub fn refuse_total(split: &Expression, count: u64, found: Option<u64>) -> Result<()> {
    if count > 0 && found == Some(0) && !split.outline().lists.is_empty() {
        bail!("it is {count} on a page without rows; it must count this page's rows, not all");
    }
    Ok(())
}

/// Returns the body that `split` runs on. jq's own `[]?` would pass over an error text in the place
/// of a list, and in XML over a list of one.
pub fn with_lists(split: &Expression, page: &Page, mut body: Val) -> Result<Val> {
    for list in &split.outline().lists {
        let is_scalar = |value: &&Val| match value {
            Val::TStr(text) => page.format != "xml" || !text.trim_ascii().is_empty(),
            other => matches!(other, Val::Num(_) | Val::Bool(_) | Val::BStr(_)),
        };
        let Some(scalar) = list.place.values(&body).into_iter().find(is_scalar) else { continue };
        // `.[][]?` is how jq picks the lists among other values.
        let is_picking = list.place.steps.last() == Some(&Step::Each);
        if page.format == "xml" && !is_picking {
            list.place.update(&mut body, &|value| {
                if is_scalar(&&*value) {
                    *value = Val::from_iter([std::mem::take(value)]);
                }
            });
        } else if list.is_optional && !is_picking {
            bail!("`{}` is not a list, but {}", list.place, excerpt(&scalar.to_string()));
        }
    }
    Ok(body)
}

/// Returns the total length of the lists at a place, or `None` if there is none.
fn length_of(list: &List, body: &Val) -> Option<u64> {
    list.place.values(body).into_iter().filter_map(length).reduce(|sum, length| sum + length)
}

fn length(value: &Val) -> Option<u64> {
    match value {
        Val::Arr(elements) => Some(elements.len() as u64),
        Val::Obj(members) => Some(members.len() as u64),
        _ => None,
    }
}

/// Adds the length of each outermost list on whose way every member `is_visited`.
fn add_lists(is_visited: &dyn Fn(&str) -> bool, value: &Val, counts: &mut Vec<u64>) {
    match value {
        Val::Arr(elements) => counts.push(elements.len() as u64),
        Val::Obj(members) => {
            for (name, member) in members.iter() {
                if json::to_plain_text(name).is_ok_and(|name| is_visited(&name)) {
                    add_lists(is_visited, member, counts);
                }
            }
        }
        _ => {}
    }
}

/// Returns the most rows that a page may have.
pub fn most(rows: &Rows) -> u64 {
    match rows {
        Rows::Exactly(count) => *count,
        Rows::OneOf(counts) => counts.iter().copied().max().unwrap_or(0),
    }
}
