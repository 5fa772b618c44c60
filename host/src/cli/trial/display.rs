//! `poller try`, on one screen.

use std::path::Path;

use anyhow::Result;
use bytesize::ByteSize;

use super::{ShownItem, ShownNext, Trial};
use crate::base::json::Json;
use crate::base::text::{count, excerpt};
use crate::cli::{log, print, table};
use crate::config::Config;
use crate::runtime;
use crate::store::{Access, Store};

const ITEMS_SHOWN: usize = 10;

/// Whether a poll would get past this page.
pub async fn execute(
    mut config: Config,
    name: String,
    saved: Option<&Path>,
    item: Option<String>,
    as_json: bool,
) -> Result<bool> {
    config.narrow_to(&[name])?;
    let store = if saved.is_some() {
        Store::open(&config.state, Access::Read)?
    } else {
        runtime::open_store_to_look(&config)?
    };
    let source = runtime::prepare(&config, &[]).await?.sources.remove(0);
    let trial = super::run(source, store, saved, item).await?;
    if as_json {
        print(&Json::of(&trial).for_a_terminal())?;
    } else {
        for (label, lines) in sections(&trial) {
            for (index, line) in lines.iter().flat_map(|text| text.lines()).enumerate() {
                print(&log::printable(&format!(
                    "{:<11}{line}",
                    if index == 0 { label } else { "" }
                )))?;
            }
        }
    }
    Ok(trial.error.is_none())
}

fn sections(trial: &Trial) -> Vec<(&'static str, Vec<String>)> {
    let mut sections = Vec::new();
    if let Some(request) = &trial.request {
        let note = match (request.sent, trial.page) {
            (false, _) => " (not sent)".into(),
            (true, 1) => String::new(),
            (true, page) => format!(" (page {page} of an unfinished poll)"),
        };
        let mut lines = vec![format!("{} {}{note}", request.method, request.url)];
        lines.extend(
            request
                .headers
                .iter()
                .map(|(name, value)| format!("{name}: {value}")),
        );
        lines.extend(request.body.as_ref().map(|body| excerpt(body, 300)));
        sections.push(("request", lines));
    }
    if let Some(response) = &trial.response {
        let content_type = response
            .headers
            .get("content-type")
            .map_or("no Content-Type", String::as_str);
        sections.push((
            "response",
            vec![format!(
                "{}, {content_type}, {}",
                response.status,
                ByteSize(response.bytes as u64)
            )],
        ));
    }
    if trial.error.is_none() || !trial.items.is_empty() {
        sections.push(("items", items(&trial.items)));
        if let Some(rows) = trial.rows.filter(|rows| *rows != trial.items.len() as u64) {
            sections.push(("rows", vec![format!("{rows} in the API's list")]));
        }
        let next = trial
            .next
            .as_ref()
            .map_or("none".into(), |next| match next {
                ShownNext::Url(url) => url.clone(),
                ShownNext::Cursor(cursor) => format!("cursor {cursor}"),
            });
        sections.push(("next page", vec![next]));
        let [now, then] = [&trial.watermark, &trial.next_watermark]
            .map(|json| json.as_ref().map_or("none", Json::text));
        sections.push((
            "watermark",
            vec![if now == then {
                format!("stays {now}")
            } else {
                format!("{now} → {then}")
            }],
        ));
    }
    sections.push((
        "verdict",
        [trial.verdict.clone()]
            .into_iter()
            .chain(trial.error.clone())
            .collect(),
    ));
    let costs = trial.hooks.iter().map(|call| {
        [
            call.hook.clone(),
            format!("{:.1} ms", call.milliseconds),
            ByteSize(call.memory).to_string(),
        ]
    });
    sections.push(("hooks", table(costs.collect())));
    sections.push((
        "log",
        trial.hooks.iter().map(|call| call.log.clone()).collect(),
    ));
    sections.push(("hint", trial.hints.clone()));
    sections
}

fn items(items: &[ShownItem]) -> Vec<String> {
    let mut actions = indexmap::IndexMap::<_, usize>::new();
    items
        .iter()
        .for_each(|item| *actions.entry(item.action).or_default() += 1);
    let actions: String = actions
        .iter()
        .map(|(action, number)| format!(", {number} × {action}"))
        .collect();
    let mut lines = vec![format!("{}{actions}", count(items.len(), "item"))];

    // The first few, and the first of every other outcome: that one is what the user is after.
    let mut outcomes = std::collections::HashSet::new();
    let shown = items.iter().enumerate().filter(|(index, item)| {
        outcomes.insert((item.action, excerpt(&item.why, 25))) | (*index < ITEMS_SHOWN)
    });
    let rows = shown.take(2 * ITEMS_SHOWN).map(|(index, item)| {
        let (key, watermark) = (
            item.key.as_deref().unwrap_or("-"),
            item.watermark.as_ref().map_or("-", Json::text),
        );
        [
            (index + 1).to_string(),
            excerpt(key, 24),
            excerpt(watermark, 40),
            excerpt(&format!("{}: {}", item.action, item.why), 60),
            excerpt(item.data.text(), 48),
        ]
    });
    let rows: Vec<_> = [["#", "KEY", "WATERMARK", "ACTION", "ITEM"].map(String::from)]
        .into_iter()
        .chain(rows)
        .collect();
    let left_out = items.len() + 1 - rows.len();
    if !items.is_empty() {
        lines.extend(table(rows));
    }
    lines.extend(
        items
            .iter()
            .find(|item| item.why.len() > 48)
            .map(|item| item.why.clone()),
    );
    lines.extend((left_out > 0).then(|| format!("and {left_out} more; --json has all")));
    lines
}
