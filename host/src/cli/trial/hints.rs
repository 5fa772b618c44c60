//! The usual slips: a config that runs, but not as its author meant.

use std::collections::HashSet;

use indexmap::IndexMap;
use serde_json::value::RawValue;

use crate::hooks::Hooks;
use crate::model::hook::{Hook, HookInput};
use crate::model::page::{Labels, NextPage, Page};
use crate::model::source::DedupeMode;
use crate::poll::{PollRules, Watermark};

pub fn about(
    rules: &PollRules,
    hooks: &Hooks,
    input: &HookInput,
    page: Option<&Page>,
) -> Vec<String> {
    let Some(page) = page else { return Vec::new() };
    let text = input
        .response
        .text(rules.source.hooks.charset)
        .unwrap_or_default();
    let body: IndexMap<String, &RawValue> = serde_json::from_str(&text).unwrap_or_default();
    let labels: Vec<_> = page.items.iter().flat_map(|item| &item.labels).collect();
    let hints = [
        split(rules, page, &text, &body),
        keys(rules, &labels),
        watermarks(rules, input, &labels),
        unused(rules, hooks, page),
        paging(input, page, &body),
    ];
    hints.into_iter().flatten().collect()
}

fn split(
    rules: &PollRules,
    page: &Page,
    text: &str,
    body: &IndexMap<String, &RawValue>,
) -> Option<String> {
    let list = body
        .iter()
        .find(|(_, value)| value.get().starts_with('[') && value.get().contains('{'));
    let list = list
        .map(|(name, _)| format!(".{name}[]"))
        .or(text.trim_start().starts_with('[').then(|| ".[]".into()));
    match &page.items[..] {
        _ if !rules.is_split => Some(format!("Without `split`, the whole response is one event. For each item, try `split = \"{}\"`.", list?)),
        [only] if only.data.text().starts_with('[') => {
            Some("`split` gave one array, so that is one event. For each element, end the expression with `[]`.".into())
        }
        [] => Some(format!("`split` gave no items, though the body has a list at `{}`.", list.filter(|_| !body.is_empty())?)),
        _ => None,
    }
}

fn keys(rules: &PollRules, labels: &[&Labels]) -> Option<String> {
    let keys: Vec<_> = labels
        .iter()
        .filter_map(|labels| labels.key.as_ref())
        .collect();
    match HashSet::<&String>::from_iter(keys.iter().copied()).len() {
        1 if keys.len() > 1 => Some("All items have the same key. Is `key` the item's id?".into()),
        distinct if distinct < keys.len() && rules.dedupe == DedupeMode::Key => Some(
            "Some items share a key, and `dedupe = \"key\"` delivers only the first of each."
                .into(),
        ),
        _ => None,
    }
}

fn watermarks(rules: &PollRules, input: &HookInput, labels: &[&Labels]) -> Option<String> {
    let marks = labels.iter().filter_map(|labels| labels.watermark.as_ref());
    let marks: Vec<_> = marks
        .map(|json| Watermark::read(json, rules.source.times))
        .collect();
    if rules.has_item_watermarks && marks.is_empty() && !labels.is_empty() {
        return Some(
            "`watermark` is null for every item, so the watermark never moves. Is its path right?"
                .into(),
        );
    }
    if let Some(mark) = marks.iter().find(|mark| mark.is_text()) {
        return Some(format!(
            "The watermark {} is neither a number nor a time that poller knows, so it compares as text.",
            mark.json
        ));
    }
    let now = input.response.time("date").unwrap_or(input.started);
    let future = marks.iter().find(|mark| mark.time() > Some(now))?;
    Some(format!(
        "The watermark {} is in the future and does not count. If it is local time, set `timezone`.",
        future.json
    ))
}

fn unused(rules: &PollRules, hooks: &Hooks, page: &Page) -> Option<String> {
    let uses = |variable| rules.source.fetch.request.mentions(variable);
    if matches!(page.next, Some(NextPage::Cursor(_))) && !uses("cursor") && !uses("page") {
        return Some("The request uses neither `{{ cursor }}` nor `{{ page }}`, so every page is the first again.".into());
    }
    let has_watermark = hooks.has(Hook::Watermark) || hooks.has(Hook::ResponseWatermark);
    (has_watermark && !uses("watermark")).then(|| {
        "The request does not use `{{ watermark }}`, so every poll fetches everything.".into()
    })
}

fn paging(input: &HookInput, page: &Page, body: &IndexMap<String, &RawValue>) -> Option<String> {
    let in_header = input
        .response
        .links()
        .iter()
        .any(|(relation, _)| relation == "next")
        .then(|| "$links.next".to_owned());
    let says_more = |(name, value): &(&String, &&RawValue)| {
        let name = name.to_lowercase();
        (name.contains("next") || name.contains("more"))
            && !matches!(value.get(), "null" | "false" | "\"\"" | "0" | "{}")
    };
    let sign = in_header.or_else(|| {
        body.iter()
            .find(says_more)
            .map(|(name, _)| format!(".{name}"))
    })?;
    page.next.is_none().then(|| format!("The poll ends here, though `{sign}` suggests more pages. Check `next_url` or `next_cursor`."))
}
