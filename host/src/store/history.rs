//! What the sources have lately done, for the web page. Each source's [`History`] is added from
//! time to time, and read back as its recent polls and its [`Activity`] in the last hour.

use std::collections::HashMap;

use anyhow::Result;
use serde::Serialize;

use super::Store;
use super::sql::{Database, Read, Write, impl_from_row, values};
use crate::base::json::Json;
use crate::base::time::Timestamp;

const MINUTES_KEPT: i64 = 60;
const MAX_QUIET_POLLS: usize = 5;
const MAX_OTHER_POLLS: usize = 20;

const INSERT_POLL: Write = Write("INSERT INTO polls (source, is_quiet, json) VALUES (?1, ?2, ?3)");
const TRIM_POLLS: Write = Write(
    "DELETE FROM polls
     WHERE source = ?1 AND is_quiet = ?2 AND id <= (
         SELECT id FROM polls
         WHERE source = ?1 AND is_quiet = ?2
         ORDER BY id DESC
         LIMIT 1 OFFSET ?3)",
);
const DELETE_POLLS_OF_OTHERS: Write = Write("DELETE FROM polls WHERE NOT source IN LIST(?1)");
const SELECT_POLLS: Read = Read("SELECT json FROM polls WHERE source = ?1 ORDER BY id DESC");

const ADD_ACTIVITY: Write = Write(
    "INSERT INTO activity VALUES (?1, ?2, ?3, ?4, ?5, ?6)
     ON CONFLICT (source, minute) DO UPDATE SET
         items = activity.items + ?3,
         errors = activity.errors + ?4,
         updates = activity.updates + ?5,
         deletions = activity.deletions + ?6",
);
const TRIM_ACTIVITY: Write = Write("DELETE FROM activity WHERE source = ?1 AND minute <= ?2");
const DELETE_OLD_ACTIVITY: Write = Write("DELETE FROM activity WHERE minute <= ?1");
/// The second half finds each node's totals, which are stored under `/NODE`.
const SELECT_ACTIVITY: Read = Read(
    "SELECT source, minute, items, errors, updates, deletions FROM activity WHERE source IN LIST(?1)
     UNION ALL
     SELECT '', minute, items, errors, updates, deletions FROM activity
     WHERE source > '/' AND source < '0'",
);

/// Returns how many polls of one kind are kept for each source. Quiet polls, which brought nothing,
/// are counted apart, or they would push out the others.
pub fn max_polls_kept(is_quiet: bool) -> usize {
    if is_quiet {
        MAX_QUIET_POLLS
    } else {
        MAX_OTHER_POLLS
    }
}

/// What one source has done since its history was last stored.
#[derive(Default)]
pub struct History {
    /// Each poll comes with whether it was quiet.
    pub polls: Vec<(bool, Json)>,
    pub counts: Counts,
}

/// What one source, or all of them, have done in a stretch of time.
#[derive(Default, Clone, Copy)]
pub struct Counts {
    /// The items that became events, of which `updates` and `deletions` are a part.
    pub items: u64,
    pub updates: u64,
    pub deletions: u64,
    /// The polls that failed.
    pub errors: u64,
}

impl Counts {
    fn add(&mut self, other: Self) {
        self.items += other.items;
        self.updates += other.updates;
        self.deletions += other.deletions;
        self.errors += other.errors;
    }
}

/// The [`Counts`] for each minute of the last hour, with the present minute last.
#[derive(Serialize)]
pub struct Activity {
    items: Vec<u64>,
    updates: Vec<u64>,
    deletions: Vec<u64>,
    errors: Vec<u64>,
}

impl Activity {
    fn zero() -> Self {
        let zeros = || vec![0; MINUTES_KEPT as usize];
        Self {
            items: zeros(),
            updates: zeros(),
            deletions: zeros(),
            errors: zeros(),
        }
    }
}

/// A row of the table `activity`.
struct ActivityRow {
    source: String,
    minute: i64,
    items: u64,
    errors: u64,
    updates: u64,
    deletions: u64,
}
impl_from_row!(ActivityRow: source, minute, items, errors, updates, deletions);

impl Store {
    /// Adds each source's history, and deletes what that pushes out.
    pub async fn add_history(
        &self,
        histories: Vec<(String, History)>,
        now: Timestamp,
    ) -> Result<()> {
        let minute = minute_of(now);
        self.transact(move |database| {
            let mut total = Counts::default();
            for (source, history) in &histories {
                add_activity(database, source, minute, history.counts)?;
                add_polls(database, source, history)?;
                total.add(history.counts);
            }
            let node = format!("/{}", database.writer_id());
            add_activity(database, &node, minute, total)
        })
        .await
    }

    /// Deletes the history of the sources that have left the config, which now has `sources`, and
    /// of the nodes that have left the cluster.
    pub async fn drop_old_history(&self, sources: Vec<String>, now: Timestamp) -> Result<()> {
        let last_old_minute = minute_of(now) - 2 * MINUTES_KEPT;
        self.transact(move |database| {
            database.execute(DELETE_POLLS_OF_OTHERS, values![sources])?;
            database.execute(DELETE_OLD_ACTIVITY, values![last_old_minute])
        })
        .await
    }

    /// Returns a source's stored polls, newest first.
    pub async fn recent_polls(&self, source: &str) -> Result<Vec<Json>> {
        let source = source.to_owned();
        let polls = self
            .transact(move |database| database.all(SELECT_POLLS, values![source]))
            .await?;
        Ok(polls.into_iter().map(Json::stored).collect())
    }

    /// Returns the activity of each of `sources`, and under `""` that of all sources together.
    pub async fn activity(
        &self,
        sources: Vec<String>,
        now: Timestamp,
    ) -> Result<HashMap<String, Activity>> {
        let first_minute = minute_of(now) - MINUTES_KEPT + 1;
        let minutes = first_minute..first_minute + MINUTES_KEPT;
        self.transact(move |database| {
            let rows: Vec<ActivityRow> = database.all(SELECT_ACTIVITY, values![sources])?;
            let names = sources.into_iter().chain([String::new()]);
            let mut by_source: HashMap<_, _> = names.map(|name| (name, Activity::zero())).collect();
            for row in rows {
                if minutes.contains(&row.minute)
                    && let Some(activity) = by_source.get_mut(&row.source)
                {
                    let index = (row.minute - first_minute) as usize;
                    activity.items[index] += row.items;
                    activity.updates[index] += row.updates;
                    activity.deletions[index] += row.deletions;
                    activity.errors[index] += row.errors;
                }
            }
            Ok(by_source)
        })
        .await
    }
}

/// Returns the minutes since 1970.
fn minute_of(time: Timestamp) -> i64 {
    time.timestamp() / 60
}

fn add_activity(database: &dyn Database, source: &str, minute: i64, counts: Counts) -> Result<()> {
    let Counts {
        items,
        updates,
        deletions,
        errors,
    } = counts;
    if items + errors == 0 {
        return Ok(());
    }
    database.execute(
        ADD_ACTIVITY,
        values![source, minute, items, errors, updates, deletions],
    )?;
    database.execute(TRIM_ACTIVITY, values![source, minute - MINUTES_KEPT])
}

fn add_polls(database: &dyn Database, source: &str, history: &History) -> Result<()> {
    for (is_quiet, poll) in &history.polls {
        database.execute(INSERT_POLL, values![source, is_quiet, poll.text()])?;
        database.execute(
            TRIM_POLLS,
            values![source, is_quiet, max_polls_kept(*is_quiet)],
        )?;
    }
    Ok(())
}
