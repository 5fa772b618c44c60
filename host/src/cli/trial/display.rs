//! Prints a [`TrialReport`] as text that fits one screen: a label on the left of each section.

use std::collections::HashSet;
use std::slice;

use anyhow::Result;
use bytesize::ByteSize;
use indexmap::IndexMap;

use super::report::{ShownItem, ShownNext, ShownRequest, ShownResponse, TrialReport};
use crate::base::json::Json;
use crate::base::text::{count, excerpt};
use crate::cli::log;
use crate::cli::output::{format_table, print};
use crate::model::event::Change;
use crate::model::hook::HookCall;
use crate::model::ids::definition_of;

const LABEL_WIDTH: usize = 11;
/// The table always has the first items of a page, up to this many.
const LEADING_ITEMS: usize = 10;
const MAX_ITEM_ROWS: usize = 2 * LEADING_ITEMS;
/// Reasons that agree in this many characters count as the same outcome.
const REASON_PREFIX_LENGTH: usize = 25;
/// The table may cut a reason that is longer than this, so the first such is repeated below it.
const MAX_UNCUT_REASON_LENGTH: usize = 48;

// These say how many characters of each value are shown.
const MAX_BODY_LENGTH: usize = 300;
const MAX_KEY_LENGTH: usize = 24;
const MAX_WATERMARK_LENGTH: usize = 40;
const MAX_ACTION_LENGTH: usize = 60;
const MAX_DATA_LENGTH: usize = 48;

/// Prints the report to standard output.
pub(super) fn print_report(report: &TrialReport) -> Result<()> {
    if definition_of(&report.source) != report.source {
        print_section("copy", slice::from_ref(&report.source))?;
    }
    if let Some(window) = &report.window {
        print_section("window", &[window.to_string()])?;
    }
    if let Some(request) = &report.request {
        print_section("request", &format_request(request, report.page))?;
    }
    if let Some(response) = &report.response {
        print_section("response", &[format_response(response)])?;
    }
    if report.error.is_none() || !report.items.is_empty() {
        print_section("items", &format_items(&report.items))?;
        if let Some(rows) = report.rows
            && rows != report.items.len() as u64
        {
            print_section("rows", &[format!("{rows} in the API's list")])?;
        }
        print_section("next page", &[format_next_page(report.next.as_ref())])?;
        print_section("watermark", &[format_watermark_change(report)])?;
    }
    let mut verdict = vec![report.verdict.clone()];
    verdict.extend(report.error.clone());
    print_section("verdict", &verdict)?;
    let costs: Vec<_> = report.hooks.iter().map(cost_row).collect();
    print_section("hooks", &format_table(&costs))?;
    let logs: Vec<_> = report.hooks.iter().map(|call| call.log.clone()).collect();
    print_section("log", &logs)?;
    print_section("hint", &report.hints)
}

/// Prints each line of the `texts`, with the label beside the first. Without lines, it prints
/// nothing.
fn print_section(label: &str, texts: &[String]) -> Result<()> {
    let lines = texts.iter().flat_map(|text| text.lines());
    for (index, line) in lines.enumerate() {
        let label = if index == 0 { label } else { "" };
        print(&log::printable(&format!("{label:<LABEL_WIDTH$}{line}")))?;
    }
    Ok(())
}

fn format_request(request: &ShownRequest, page: u64) -> Vec<String> {
    let note = if !request.sent {
        " (not sent)".into()
    } else if page == 1 {
        String::new()
    } else {
        format!(" (page {page} of an unfinished poll)")
    };
    let mut lines = vec![format!("{} {}{note}", request.method, request.url)];
    for (name, value) in &request.headers {
        lines.push(format!("{name}: {value}"));
    }
    if let Some(body) = &request.body {
        lines.push(excerpt(body, MAX_BODY_LENGTH));
    }
    lines
}

fn format_response(response: &ShownResponse) -> String {
    let content_type = response.headers.get("content-type");
    let content_type = content_type.map_or("no Content-Type", String::as_str);
    let size = ByteSize(response.bytes);
    format!("{}, {content_type}, {size}", response.status)
}

fn format_next_page(next: Option<&ShownNext>) -> String {
    match next {
        Some(ShownNext::Url(url)) => url.clone(),
        Some(ShownNext::Cursor(cursor)) => format!("cursor {cursor}"),
        None => "none".into(),
    }
}

fn format_watermark_change(report: &TrialReport) -> String {
    let before = report.watermark.as_ref().map_or("none", Json::text);
    let after = report.next_watermark.as_ref().map_or("none", Json::text);
    if before == after {
        format!("stays {before}")
    } else {
        format!("{before} → {after}")
    }
}

fn cost_row(call: &HookCall) -> [String; 3] {
    [
        call.hook.clone(),
        format!("{:.1} ms", call.milliseconds),
        ByteSize(call.memory).to_string(),
    ]
}

/// Returns a line that counts the items, and a table of some of them.
fn format_items(items: &[ShownItem]) -> Vec<String> {
    let mut lines = vec![format_action_counts(items)];
    if items.is_empty() {
        return lines;
    }
    let shown = indices_to_show(items);
    let mut rows = vec![["#", "KEY", "WATERMARK", "CHANGE", "ACTION", "ITEM"].map(String::from)];
    for &index in &shown {
        rows.push(item_row(index + 1, &items[index]));
    }
    lines.extend(format_table(&rows));
    let mut reasons = items.iter().map(|item| &item.reason);
    if let Some(reason) = reasons.find(|reason| reason.len() > MAX_UNCUT_REASON_LENGTH) {
        lines.push(reason.clone());
    }
    let left_out = items.len() - shown.len();
    if left_out > 0 {
        lines.push(format!("and {left_out} more; --json has all"));
    }
    lines
}

/// Returns the number of items, and how many of them get each action.
fn format_action_counts(items: &[ShownItem]) -> String {
    let mut counts = IndexMap::<_, usize>::new();
    for item in items {
        *counts.entry(item.action).or_default() += 1;
    }
    let mut line = count(items.len(), "item");
    for (action, number) in counts {
        line.push_str(&format!(", {number} × {action}"));
    }
    line
}

/// Picks the first few items, and the first of every other outcome, since that one is what the
/// user is after.
fn indices_to_show(items: &[ShownItem]) -> Vec<usize> {
    let mut outcomes = HashSet::new();
    let mut indices = Vec::new();
    for (index, item) in items.iter().enumerate() {
        let outcome = (item.action, excerpt(&item.reason, REASON_PREFIX_LENGTH));
        let is_new_outcome = outcomes.insert(outcome);
        if is_new_outcome || index < LEADING_ITEMS {
            indices.push(index);
        }
    }
    indices.truncate(MAX_ITEM_ROWS);
    indices
}

fn item_row(number: usize, item: &ShownItem) -> [String; 6] {
    let key = item.key.as_deref().unwrap_or("-");
    let watermark = item.watermark.as_ref().map_or("-", Json::text);
    let action = format!("{}: {}", item.action, item.reason);
    [
        number.to_string(),
        excerpt(key, MAX_KEY_LENGTH),
        excerpt(watermark, MAX_WATERMARK_LENGTH),
        item.change.map_or("-", Change::name).into(),
        excerpt(&action, MAX_ACTION_LENGTH),
        excerpt(item.data.text(), MAX_DATA_LENGTH),
    ]
}
