//! Looks in a [`Page`] for signs of the usual mistakes: a config that runs, but not as its author
//! meant. Each check returns at most one hint.

use std::collections::HashSet;

use indexmap::IndexMap;
use serde_json::value::RawValue;

use crate::base::json::Json;
use crate::cli::sampling::Offers;
use crate::hooks::Hooks;
use crate::model::hook::{Hook, HookInput};
use crate::model::page::{Labels, NextPage, Page};
use crate::model::source::DedupeMode;
use crate::poll::{PollRules, Watermark};

/// The top-level members of the body. There are none unless it is a JSON object.
type Members<'a> = IndexMap<String, &'a RawValue>;

/// Returns the hints for the `page` that the hooks have made of `input`.
pub(super) fn for_page(
    rules: &PollRules,
    hooks: &Hooks,
    input: &HookInput,
    page: &Page,
) -> Vec<String> {
    let charset = rules.source.hooks.charset;
    let body = input.response.text(charset).unwrap_or_default();
    let members: Members = serde_json::from_str(&body).unwrap_or_default();
    let labels: Vec<_> = page.items.iter().flat_map(|item| &item.labels).collect();
    let hints = [
        split_hint(rules, page, &body, &members),
        key_hint(rules, &labels),
        watermark_hint(rules, input, &labels),
        compare_hint(&labels),
        unused_variable_hint(rules, hooks, page),
        paging_hint(input, page, &body),
        child_hint(rules),
    ];
    hints.into_iter().flatten().collect()
}

/// Explains why every item of a child looks new.
fn child_hint(rules: &PollRules) -> Option<String> {
    (rules.source.chain.is_some() && rules.keeps_keys()).then(|| {
        "This is a run for a new parent key. A later run skips the items that it has had.".into()
    })
}

/// Notices a `compare` that is null for every item, and so would hide every change.
fn compare_hint(labels: &[&Labels]) -> Option<String> {
    let null = Json::from_own_text("null").fingerprint();
    let mut parts = labels
        .iter()
        .filter_map(|labels| labels.compared)
        .peekable();
    let is_always_null = parts.peek().is_some() && parts.all(|part| part.0 == null.0);
    is_always_null.then(|| {
        "`compare` is null for every item, and no change is delivered while it stays so; is its \
         path right?"
            .into()
    })
}

/// Notices a list in the body whose elements have not become items.
fn split_hint(rules: &PollRules, page: &Page, body: &str, members: &Members) -> Option<String> {
    if !rules.is_split {
        let list = find_list(body, members)?;
        return Some(format!(
            "Without `split`, the whole response is one event. For each item, try \
             `split = \"{list}\"`."
        ));
    }
    match &page.items[..] {
        [only] if only.data.text().starts_with('[') => Some(String::from(
            "`split` gave one array, so that is one event. For each element, end the expression \
             with `[]`.",
        )),
        [] if !members.is_empty() => {
            let list = find_list(body, members)?;
            Some(format!(
                "`split` gave no items, though the body has a list at `{list}`."
            ))
        }
        _ => None,
    }
}

/// Returns the jq expression for the elements of the first member that is a list of objects, or of
/// a body that is itself a list.
fn find_list(body: &str, members: &Members) -> Option<String> {
    for (name, value) in members {
        if value.get().starts_with('[') && value.get().contains('{') {
            return Some(format!(".{name}[]"));
        }
    }
    if body.trim_start().starts_with('[') {
        return Some(".[]".into());
    }
    None
}

/// Notices keys that do not tell the items apart.
fn key_hint(rules: &PollRules, labels: &[&Labels]) -> Option<String> {
    let keys: Vec<_> = labels
        .iter()
        .filter_map(|labels| labels.key.as_ref())
        .collect();
    let distinct: HashSet<_> = keys.iter().collect();
    if distinct.len() == 1 && keys.len() > 1 {
        return Some("All items have the same key. Is `key` the item's id?".into());
    }
    if distinct.len() < keys.len() && rules.dedupe == DedupeMode::Key {
        return Some(String::from(
            "Some items share a key, and `dedupe = \"key\"` delivers only the first of each.",
        ));
    }
    None
}

/// Notices watermarks that are missing, compare as text, or lie in the future.
fn watermark_hint(rules: &PollRules, input: &HookInput, labels: &[&Labels]) -> Option<String> {
    let watermarks: Vec<_> = labels
        .iter()
        .filter_map(|labels| labels.watermark.as_ref())
        .map(|json| Watermark::read(json, rules.source.times))
        .collect();
    if rules.has_item_watermarks && watermarks.is_empty() && !labels.is_empty() {
        return Some(String::from(
            "`watermark` is null for every item, so the watermark never moves. Is its path right?",
        ));
    }
    if let Some(textual) = watermarks.iter().find(|watermark| watermark.is_text()) {
        return Some(format!(
            "The watermark {} is neither a number nor a time that poller knows, so it compares as \
             text.",
            textual.json
        ));
    }
    let now = input
        .response
        .time("date")
        .unwrap_or(input.position.started);
    let future = watermarks
        .iter()
        .find(|watermark| watermark.time() > Some(now))?;
    Some(format!(
        "The watermark {} is in the future and does not count. If it is local time, set \
         `timezone`.",
        future.json
    ))
}

/// Notices a cursor or a watermark that the request does not send.
fn unused_variable_hint(rules: &PollRules, hooks: &Hooks, page: &Page) -> Option<String> {
    let uses = |variable| rules.source.fetch.request.mentions(variable);
    if matches!(page.next, Some(NextPage::Cursor(_))) && !uses("cursor") && !uses("page") {
        return Some(String::from(
            "The request uses neither `{{ cursor }}` nor `{{ page }}`, so every page is the first \
             again.",
        ));
    }
    let has_watermark = hooks.has(Hook::Watermark) || hooks.has(Hook::ResponseWatermark);
    if has_watermark && !uses("watermark") {
        return Some(String::from(
            "The request does not use `{{ watermark }}`, so every poll fetches everything.",
        ));
    }
    None
}

/// Notices a poll that ends though the response points to a further page.
fn paging_hint(input: &HookInput, page: &Page, body: &str) -> Option<String> {
    if page.next.is_some() {
        return None;
    }
    let offers = Offers::of(&input.response, Json::parse(body).ok().as_ref());
    let rows = input.position.total.most + page.rows.most;
    let sign = &offers.sign_of_more(input.position.page, rows)?.expression;
    Some(format!(
        "The poll ends here, though `{sign}` suggests more pages. Check `next_url` or \
         `next_cursor`."
    ))
}
