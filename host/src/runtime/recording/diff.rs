//! What differs between two results, in lines for a person.

use std::fmt::Display;

use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::entry::{ItemResult, Results};

const WIDTH: usize = 100;

pub fn differences(old: &Results, new: &Results) -> Vec<String> {
    if old.verdict != new.verdict {
        let reason = new
            .reason
            .as_ref()
            .map(|reason| format!(": {reason}"))
            .unwrap_or_default();
        return vec![format!(
            "verdict: {} → {}{reason}",
            old.verdict, new.verdict
        )];
    }
    let mut lines = Vec::new();
    lines.extend(change("next page", &old.next, &new.next));
    // A change in the number of items is told item by item below.
    let counts_rows = |results: &Results| results.rows != Some(results.items.len() as u64);
    if old.rows.is_some() && (counts_rows(old) || counts_rows(new)) {
        lines.extend(change("rows", &old.rows, &new.rows));
    }
    lines.extend(change(
        "response watermark",
        &old.response_watermark,
        &new.response_watermark,
    ));

    // By content, so that one item more does not make all after it differ.
    let [before, after] = [old, new]
        .map(|results| Vec::from_iter(results.items.iter().map(|item| item.data.canonical())));
    for step in capture_diff_slices(Algorithm::Patience, &before, &after) {
        let (tag, mut old_places, mut new_places) = step.as_tag_tuple();
        loop {
            match (old_places.next(), new_places.next()) {
                (Some(was), Some(is)) => lines.extend(item_changes(
                    is + 1,
                    &old.items[was],
                    &new.items[is],
                    tag == DiffTag::Equal,
                )),
                (Some(was), None) => lines.push(format!(
                    "item {} is gone: {}",
                    was + 1,
                    window(old.items[was].data.text(), 0)
                )),
                (None, Some(is)) => lines.push(format!(
                    "item {} is new: {}",
                    is + 1,
                    window(new.items[is].data.text(), 0)
                )),
                (None, None) => break,
            }
        }
    }
    lines
}

fn item_changes(
    number: usize,
    old: &ItemResult,
    new: &ItemResult,
    has_same_data: bool,
) -> Vec<String> {
    let mut lines = Vec::new();
    if !has_same_data {
        let (old, new) = (old.data.text(), new.data.text());
        let first_difference = old
            .bytes()
            .zip(new.bytes())
            .take_while(|(old, new)| old == new)
            .count();
        let [old, new] = [old, new].map(|text| window(text, first_difference));
        lines.push(format!("item {number}:\n  - {old}\n  + {new}"));
    }
    match (&old.set_aside, &new.set_aside) {
        (None, Some(reason)) => lines.push(format!("item {number} is now set aside: {reason}")),
        (Some(_), None) => lines.push(format!("item {number} is no longer set aside")),
        _ => {
            lines.extend(change(
                format_args!("item {number} key"),
                &old.key,
                &new.key,
            ));
            lines.extend(change(
                format_args!("item {number} watermark"),
                &old.watermark,
                &new.watermark,
            ));
        }
    }
    lines
}

fn change<T: Display + PartialEq>(
    what: impl Display,
    old: &Option<T>,
    new: &Option<T>,
) -> Option<String> {
    let show = |value: &Option<T>| value.as_ref().map_or("none".into(), T::to_string);
    (old != new).then(|| format!("{what}: {} → {}", show(old), show(new)))
}

/// The part of a long text around the byte `focus`.
fn window(text: &str, focus: usize) -> String {
    let start = text.floor_char_boundary(if focus < WIDTH * 2 / 3 {
        0
    } else {
        focus - WIDTH / 3
    });
    let end = text.floor_char_boundary(start + WIDTH);
    let dots = |is_cut| if is_cut { "…" } else { "" };
    format!(
        "{}{}{}",
        dots(start > 0),
        &text[start..end],
        dots(end < text.len())
    )
}
