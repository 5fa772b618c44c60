//! Counts the rows of a page, as [`Rows`].
//!
//! The rows are the elements of the API's own list, before `split` filters or reshapes them into
//! items. The count comes from the `count_rows` hook, or else from the lists that the analysis of
//! `split` has found.

use jaq_json::Val;
use poller_sdk::{Page, Result, Rows, bail};

use crate::analysis::List;
use crate::expression::Expression;
use crate::page_path::Step;
use crate::{excerpt, json};

/// Returns the possible row counts of a page from which `split` has made `item_count` items. There
/// are several if more than one list may be the one that the API paginates.
pub fn count(split: &Expression, page: &Page, body: &Val, item_count: u64) -> Rows {
    let analysis = split.analysis();
    let mut counts = Vec::new();
    for list in &analysis.lists {
        let Some(length) = total_length(list, body) else {
            continue;
        };
        // In XML, the element that wraps a list is itself a list of one.
        let is_wrapper = page.format == "xml" && length == 1 && encloses_any(list, &analysis.lists);
        if !is_wrapper {
            counts.push(length);
        }
    }

    let may_have_other_list = analysis.has_untraced_list || counts.len() > 1;
    let has_more_items_than_rows = counts.iter().all(|count| *count < item_count);
    if counts.is_empty() || (may_have_other_list && has_more_items_than_rows) {
        counts.push(item_count);
    }
    if analysis.lists.is_empty() {
        let text = split.text();
        let is_recursive = text.contains("..") || text.contains("recurse");
        let may_visit = |name: &str| is_recursive || text.contains(name);
        add_list_lengths(body, &may_visit, &mut counts);
    }
    Rows::OneOf(counts)
}

/// Returns the greatest number of rows that a page may have.
pub fn max_count(rows: &Rows) -> u64 {
    match rows {
        Rows::Exactly(count) => *count,
        Rows::OneOf(counts) => counts.iter().copied().max().unwrap_or(0),
    }
}

/// Reads the `output` of the `count_rows` hook, which is a count or a list. `split_count` is the
/// greatest number of rows that `split` can have seen, if it has run.
pub fn parse_count(output: &Val, split_count: Option<u64>) -> Result<u64> {
    if let Some(length) = length(output) {
        return Ok(length);
    }
    if matches!(output, Val::Null) {
        if split_count.is_some_and(|count| count > 0) {
            bail!("it is null, though `split` has found rows. Is the path right?");
        }
        return Ok(0);
    }
    match json::to_plain_text(output)?.parse() {
        Ok(count) => Ok(count),
        Err(_) => bail!(
            "{} is neither a count nor a list",
            excerpt(&output.to_string())
        ),
    }
}

/// Fails if `count_rows` gave a positive `count` though the lists of `split` are empty. The hook
/// then probably reads the total of all pages.
pub fn ensure_not_total(split: &Expression, count: u64, split_count: Option<u64>) -> Result<()> {
    if count > 0 && split_count == Some(0) && !split.analysis().lists.is_empty() {
        bail!("it is {count} on a page without rows; it must count this page's rows, not all");
    }
    Ok(())
}

/// Returns whether any of the `others` lies inside an element of `list`.
fn encloses_any(list: &List, others: &[List]) -> bool {
    let elements = list.path.clone().join(Step::Each);
    others.iter().any(|other| other.path.starts_with(&elements))
}

/// Returns the total length of the lists at a path, or `None` if the body has none there.
fn total_length(list: &List, body: &Val) -> Option<u64> {
    let lengths = list.path.values(body).into_iter().filter_map(length);
    lengths.reduce(|sum, length| sum + length)
}

fn length(value: &Val) -> Option<u64> {
    match value {
        Val::Arr(elements) => Some(elements.len() as u64),
        Val::Obj(members) => Some(members.len() as u64),
        _ => None,
    }
}

/// Adds the length of each outermost array that can be reached through members that pass
/// `may_visit`.
fn add_list_lengths(value: &Val, may_visit: &dyn Fn(&str) -> bool, counts: &mut Vec<u64>) {
    match value {
        Val::Arr(elements) => counts.push(elements.len() as u64),
        Val::Obj(members) => {
            for (name, member) in members.iter() {
                if json::to_plain_text(name).is_ok_and(|name| may_visit(&name)) {
                    add_list_lengths(member, may_visit, counts);
                }
            }
        }
        _ => {}
    }
}
