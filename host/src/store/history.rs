//! What the sources have lately done, for the web page.

use std::collections::HashMap;

use anyhow::Result;
use serde::Serialize;

use super::Store;
use super::sql::values;
use crate::base::json::Json;
use crate::base::time::Timestamp;

const MINUTES_KEPT: i64 = 60;

/// For each source. Polls that brought nothing are counted apart, or they would push out the others.
pub fn polls_kept(is_quiet: bool) -> usize {
    if is_quiet { 5 } else { 20 }
}

/// One source's, since it was last stored.
#[derive(Default)]
pub struct History {
    /// Each with whether it was quiet.
    pub polls: Vec<(bool, Json)>,
    pub items: u64,
    pub errors: u64,
}

/// By minute, the present one last.
#[derive(Serialize)]
pub struct Activity {
    items: Vec<u64>,
    errors: Vec<u64>,
}

impl Store {
    pub async fn add_history(
        &self,
        histories: Vec<(String, History)>,
        now: Timestamp,
    ) -> Result<()> {
        let minute = now.timestamp() / 60;
        self.transact(move |database| {
            let count = |source: &str, items: u64, errors: u64| {
                if items + errors == 0 {
                    return Ok(());
                }
                let sql = "INSERT INTO activity VALUES (?1, ?2, ?3, ?4)
                    ON CONFLICT (source, minute) DO UPDATE SET items = activity.items + ?3, errors = activity.errors + ?4";
                database.execute(sql, values![source, minute, items, errors])?;
                database.execute("DELETE FROM activity WHERE source = ?1 AND minute <= ?2", values![source, minute - MINUTES_KEPT])
            };
            for (source, History { polls, items, errors }) in &histories {
                count(source, *items, *errors)?;
                for (is_quiet, poll) in polls {
                    database.execute("INSERT INTO polls (source, is_quiet, json) VALUES (?1, ?2, ?3)", values![source, is_quiet, poll.text()])?;
                    let sql = "DELETE FROM polls WHERE source = ?1 AND is_quiet = ?2
                        AND id <= (SELECT id FROM polls WHERE source = ?1 AND is_quiet = ?2 ORDER BY id DESC LIMIT 1 OFFSET ?3)";
                    database.execute(sql, values![source, is_quiet, polls_kept(*is_quiet)])?;
                }
            }
            let sum = |part: fn(&History) -> u64| histories.iter().map(|(_, history)| part(history)).sum();
            count(&format!("/{}", database.node().unwrap_or(0)), sum(|history| history.items), sum(|history| history.errors))
        })
        .await
    }

    /// Of the sources that have left the config, and the nodes that have left the cluster.
    pub async fn drop_old_history(&self, sources: Vec<String>, now: Timestamp) -> Result<()> {
        self.transact(move |database| {
            database.execute(
                "DELETE FROM polls WHERE NOT source IN LIST(?1)",
                values![sources],
            )?;
            database.execute(
                "DELETE FROM activity WHERE minute <= ?1",
                values![now.timestamp() / 60 - 2 * MINUTES_KEPT],
            )
        })
        .await
    }

    /// Newest first.
    pub async fn recent_polls(&self, source: &str) -> Result<Vec<Json>> {
        let (source, sql) = (
            source.to_owned(),
            "SELECT json FROM polls WHERE source = ?1 ORDER BY id DESC",
        );
        let polls = self
            .transact(move |database| database.all(sql, values![source]))
            .await?;
        Ok(polls.into_iter().map(Json::stored).collect())
    }

    /// For each of `sources`, and under `""` for all that there are.
    pub async fn activity(
        &self,
        sources: Vec<String>,
        now: Timestamp,
    ) -> Result<HashMap<String, Activity>> {
        let first = now.timestamp() / 60 - MINUTES_KEPT + 1;
        self.transact(move |database| {
            let sql = "SELECT source, minute, items, errors FROM activity WHERE source IN LIST(?1)
                UNION ALL SELECT '', minute, items, errors FROM activity WHERE source > '/' AND source < '0'";
            let rows: Vec<(String, i64, u64, u64)> = database.all(sql, values![sources])?;
            let zeros = || vec![0; MINUTES_KEPT as usize];
            let names = sources.into_iter().chain([String::new()]);
            let mut all: HashMap<_, _> = names.map(|name| (name, Activity { items: zeros(), errors: zeros() })).collect();
            for (source, minute, items, errors) in rows {
                if let Some(activity) = all.get_mut(&source).filter(|_| (first..first + MINUTES_KEPT).contains(&minute)) {
                    activity.items[(minute - first) as usize] += items;
                    activity.errors[(minute - first) as usize] += errors;
                }
            }
            Ok(all)
        })
        .await
    }
}
