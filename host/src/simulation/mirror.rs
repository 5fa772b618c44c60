//! The part of the oracle that judges change capture. It replays a sink's events into a table, as a
//! mirror would, and compares that with the API's rows.

use std::collections::BTreeMap;

use super::oracle::Event;
use super::scenario::Scenario;
use super::shop::Row;
use crate::model::event::Change;

/// The rows of one source, by their key.
type Table = BTreeMap<String, Row>;

/// Describes how the table that the `events` of a source lead to differs from the API's `rows`.
pub fn find_difference(
    events: &[Event],
    source: &str,
    rows: &[Row],
    scenario: &Scenario,
) -> Option<String> {
    let mut table = Table::new();
    for event in events.iter().filter(|event| event.source == source) {
        let key = event.subject.clone()?;
        match event.row() {
            Some(row) if event.change != Some(Change::Deleted) => table.insert(key, row),
            _ => table.remove(&key),
        };
    }
    for row in rows.iter().filter(|row| row.is_listed(scenario)) {
        let mirrored = table.remove(&row.id.to_string());
        if !mirrored.is_some_and(|mirrored| scenario.stands_for(&mirrored, row)) {
            return Some(format!("{source} has {mirrored:?} for {row:?}"));
        }
    }
    let (_, row) = table.pop_first()?;
    Some(format!("{source} still has {row:?}"))
}

/// Checks that each event of a sink without repeats has the right `change` and `parent`, and that
/// none deletes a row which the API has. The API never brings a deleted row back.
pub fn judge_changes(events: &[Event], rows: &[Row], scenario: &Scenario) -> Result<(), String> {
    let mut last_changes = BTreeMap::new();
    for event in events {
        let is_child = event.source == "details";
        let has_changes = scenario.has_keys && (is_child || scenario.has_dedupe());
        let last_change = last_changes.insert((&event.source, &event.subject), event.change);
        let is_tombstone = event.row().is_some_and(|row| row.is_gone);
        let is_held = |row: &Row| !row.is_gone && event.subject == Some(row.id.to_string());
        let is_right = match (event.change, last_change.flatten()) {
            (None, _) => !has_changes,
            (Some(_), Some(Change::Deleted)) => false,
            (Some(Change::Deleted), _) if rows.iter().any(is_held) => {
                return Err(format!("{event:?} deletes a row that the API has"));
            }
            (Some(Change::Deleted), last) => {
                scenario.capture.finds_deletions() && (last.is_some() || is_tombstone)
            }
            (Some(Change::Created), last) => last.is_none() && !is_tombstone,
            (Some(Change::Updated), last) => last.is_some() && !is_tombstone,
        };
        if !is_right {
            return Err(format!(
                "{event:?} has the wrong change, after {last_change:?}"
            ));
        }
        let parent = if is_child { &event.subject } else { &None };
        if event.parent != *parent {
            return Err(format!("{event:?} has the wrong parent"));
        }
    }
    Ok(())
}
