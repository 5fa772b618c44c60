//! Dead letters: events that were refused or expired, bad items, and failed runs of a chain.

use std::collections::HashMap;

use anyhow::Result;
use rusqlite::params;
use serde::Serialize;

use super::checksum::unseal;
use super::tasks::{self, NewTask};
use super::{Store, execute, outbox};
use crate::json::Json;
use crate::poll::Lines;

/// Letters with one of these ids or sources; all if there is neither.
#[derive(Default, Clone)]
pub struct Selection {
    pub ids: Vec<i64>,
    pub sources: Vec<String>,
}

#[derive(Serialize)]
pub struct DeadLetter {
    pub id: i64,
    pub time: String,
    /// Whose event it is.
    pub source: String,
    /// The sink, or `source:NAME` for a chain's run. An item that a hook failed on has none.
    pub target: Option<String>,
    pub reason: String,
    pub reply: Option<Json>,
    /// Sending it now would put it after a newer event with its key.
    pub is_stale: bool,
    pub event: Json,
}

impl Store {
    /// The next few after the id `after`, oldest first.
    pub async fn dead_letters(&self, selection: &Selection, after: i64) -> Result<Vec<DeadLetter>> {
        let (ids, sources) = (Json::of(&selection.ids), Json::of(&selection.sources));
        self.transact(move |database| {
            let mut select = database.prepare_cached(
                "SELECT id, time, source, reader, reason, reply, sealed, is_stale OR EXISTS (
                     SELECT 1 FROM tasks WHERE tasks.reader = dead.reader AND tasks.lane = dead.lane
                     AND coalesce(tasks.position, tasks.id) > dead.position)
                 FROM dead_letters AS dead WHERE id > ?1 AND (?2 || ?3 = '[][]' OR id IN (SELECT value FROM json_each(?2))
                     OR EXISTS (SELECT 1 FROM json_each(?3) WHERE value = source OR 'source:' || value = reader))
                 ORDER BY id LIMIT 500",
            )?;
            let rows = select.query_map(params![after, ids.text(), sources.text()], |row| row.try_into())?;
            rows.map(|row| {
                let (id, time, source, target, reason, reply, sealed, is_stale): (_, _, _, _, _, Option<String>, _, _) = row?;
                let event = Json::stored(String::from_utf8(unseal(sealed)?)?);
                Ok(DeadLetter { id, time, source, target, reason, reply: reply.map(Json::stored), is_stale, event })
            })
            .collect()
        })
        .await
    }

    /// The id of the newest letter.
    pub async fn last_dead_letter(&self) -> Result<i64> {
        self.transact(|database| {
            Ok(database
                .query_one("SELECT coalesce(max(id), 0) FROM dead_letters", [], |row| row.get(0))?)
        })
        .await
    }

    /// Queues letters again. A bad item goes to the `readers` of its source.
    pub async fn revive(&self, ids: Vec<i64>, readers: HashMap<String, Vec<String>>) -> Result<()> {
        self.transact(move |database| {
            let mut delete = database.prepare("DELETE FROM dead_letters WHERE id = ? RETURNING source, reader, lane, position, context, sealed")?;
            for id in ids {
                for row in delete.query_map([id], |row| row.try_into())?.collect::<Vec<_>>() {
                    let (source, reader, lane, position, context, sealed): (String, Option<String>, Option<String>, _, Option<String>, _) = row?;
                    let (line, context) = (unseal(sealed)?, context.as_deref());
                    let Some(reader) = &reader else {
                        let readers = readers.get(&source).ok_or_else(|| anyhow::anyhow!("the source `{source}` is no longer in the config"))?;
                        outbox::Writer { database, source: &source, readers, context }.queue(Lines { text: line, count: 1 })?;
                        continue;
                    };
                    let context = tasks::store_context(database, context)?;
let size = tasks::insert(database, &NewTask { reader, source: &source, lane: lane.as_deref(), position, context }, line)?;
                    outbox::add_to_backlog(database, &source, size)?;
                }
            }
            Ok(())
        })
        .await
    }

    pub async fn drop_dead_letters(&self, ids: Vec<i64>) -> Result<()> {
        self.transact(move |database| {
            ids.iter().try_for_each(|id| {
                execute(database, "DELETE FROM dead_letters WHERE id = ?", [id]).map(drop)
            })
        })
        .await
    }
}
