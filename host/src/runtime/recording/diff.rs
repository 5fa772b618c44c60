//! Describes how two [`Results`] differ, in lines for a person.

use std::fmt::Display;

use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::entry::{ItemResult, Results};

const MAX_EXCERPT_BYTES: usize = 100;

/// Returns a line for each difference, and so none if the results agree.
pub fn differences(old: &Results, new: &Results) -> Vec<String> {
    if old.verdict != new.verdict {
        let mut line = format!("verdict: {} → {}", old.verdict, new.verdict);
        if let Some(reason) = &new.reason {
            line += &format!(": {reason}");
        }
        return vec![line];
    }
    let mut lines = Vec::new();
    lines.extend(format_change("next page", &old.next, &new.next));
    // A change in the number of items is told item by item below.
    let has_other_rows = |results: &Results| results.rows != Some(results.items.len() as u64);
    if old.rows.is_some() && (has_other_rows(old) || has_other_rows(new)) {
        lines.extend(format_change("rows", &old.rows, &new.rows));
    }
    lines.extend(format_change(
        "response watermark",
        &old.response_watermark,
        &new.response_watermark,
    ));
    lines.extend(list_changes(&old.items, &new.items));
    lines
}

/// Returns the lines for the items that are gone, new or changed.
fn list_changes(old: &[ItemResult], new: &[ItemResult]) -> Vec<String> {
    // Items are matched by content, so that one item more does not make all after it differ.
    let contents = |items: &[ItemResult]| -> Vec<_> {
        items.iter().map(|item| item.data.canonical()).collect()
    };
    let steps = capture_diff_slices(Algorithm::Patience, &contents(old), &contents(new));
    let mut lines = Vec::new();
    for step in steps {
        let (tag, mut old_indexes, mut new_indexes) = step.as_tag_tuple();
        loop {
            match (old_indexes.next(), new_indexes.next()) {
                (Some(old_index), Some(new_index)) => {
                    let number = new_index + 1;
                    if tag != DiffTag::Equal {
                        lines.push(data_change(number, &old[old_index], &new[new_index]));
                    }
                    lines.extend(label_changes(number, &old[old_index], &new[new_index]));
                }
                (Some(index), None) => {
                    let data = excerpt_around(old[index].data.text(), 0);
                    lines.push(format!("item {} is gone: {data}", index + 1));
                }
                (None, Some(index)) => {
                    let data = excerpt_around(new[index].data.text(), 0);
                    lines.push(format!("item {} is new: {data}", index + 1));
                }
                (None, None) => break,
            }
        }
    }
    lines
}

/// Shows an item's old and new data, around the first byte in which they differ.
fn data_change(number: usize, old: &ItemResult, new: &ItemResult) -> String {
    let old = old.data.text();
    let new = new.data.text();
    let first_difference = old
        .bytes()
        .zip(new.bytes())
        .take_while(|(old, new)| old == new)
        .count();
    let old = excerpt_around(old, first_difference);
    let new = excerpt_around(new, first_difference);
    format!("item {number}:\n  - {old}\n  + {new}")
}

/// Returns the lines for changes in what the hooks have said of an item.
fn label_changes(number: usize, old: &ItemResult, new: &ItemResult) -> Vec<String> {
    let mut lines = Vec::new();
    match (&old.set_aside, &new.set_aside) {
        (None, Some(reason)) => lines.push(format!("item {number} is now set aside: {reason}")),
        (Some(_), None) => lines.push(format!("item {number} is no longer set aside")),
        _ => {
            lines.extend(format_change(
                format_args!("item {number} key"),
                &old.key,
                &new.key,
            ));
            lines.extend(format_change(
                format_args!("item {number} watermark"),
                &old.watermark,
                &new.watermark,
            ));
            if old.deleted != new.deleted {
                let when = if new.deleted { "now" } else { "no longer" };
                lines.push(format!("item {number} is {when} a deletion"));
            } else if old.compared != new.compared {
                lines.push(format!("item {number}: `compare` gives another value"));
            }
        }
    }
    lines
}

/// Returns `what: old → new`, or `None` if the two values are equal.
fn format_change<T: Display + PartialEq>(
    what: impl Display,
    old: &Option<T>,
    new: &Option<T>,
) -> Option<String> {
    if old == new {
        return None;
    }
    let show = |value: &Option<T>| value.as_ref().map_or("none".into(), T::to_string);
    Some(format!("{what}: {} → {}", show(old), show(new)))
}

/// Returns the part of a long text around the byte at `focus`.
fn excerpt_around(text: &str, focus: usize) -> String {
    let start = if focus < MAX_EXCERPT_BYTES * 2 / 3 {
        0
    } else {
        text.floor_char_boundary(focus - MAX_EXCERPT_BYTES / 3)
    };
    let end = text.floor_char_boundary(start + MAX_EXCERPT_BYTES);
    let dots = |is_cut| if is_cut { "…" } else { "" };
    format!(
        "{}{}{}",
        dots(start > 0),
        &text[start..end],
        dots(end < text.len())
    )
}
