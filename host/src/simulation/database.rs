//! The simulated machine's [`Database`]: the real store on SQLite in memory, whose commits take
//! time and can fail.

use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use rusqlite::Connection;

use super::oracle::Leftovers;
use super::world::{Fault, Handle};
use crate::store::JobQueue;
use crate::store::sqlite::file::in_memory;
use crate::store::sqlite::run_group;

const MAX_GROUP: usize = 256;
const CRC_LENGTH: usize = 4;
const TABLES: &str = "SELECT name FROM sqlite_schema WHERE type = 'table'";
const FILE_CHECKPOINT: &str = "SELECT sealed FROM checkpoints WHERE reader = 'file'";
const SOURCE_STATE: &str = "SELECT sealed FROM scopes WHERE scope = 's'";

/// A connection that outlasts the crashes of poller.
#[derive(Clone)]
pub struct Database(Arc<Mutex<Connection>>);

impl Database {
    /// Empties this thread's database. It is kept, since preparing the statements takes as long as
    /// a run.
    pub fn empty() -> Self {
        thread_local!(static DATABASE: Database = Database(Arc::new(in_memory().unwrap().into())));
        let database = DATABASE.with(Self::clone);
        database.delete_all_rows();
        database
    }

    fn delete_all_rows(&self) {
        let connection = self.0.lock().unwrap();
        let mut tables = connection.prepare_cached(TABLES).unwrap();
        for table in tables.query_map([], |row| row.get::<_, String>(0)).unwrap() {
            let delete = format!("DELETE FROM {}", table.unwrap());
            connection
                .prepare_cached(&delete)
                .unwrap()
                .execute([])
                .unwrap();
        }
    }

    /// Runs the store's transactions, in place of the store's own thread.
    pub async fn serve(self, world: Handle, mut jobs: JobQueue) {
        let mut group = Vec::new();
        while jobs.recv_many(&mut group, MAX_GROUP).await > 0 {
            world.step(20).await;
            {
                let connection = self.0.lock().unwrap();
                run_group(&connection, std::mem::take(&mut group), || {
                    commit(&connection, &world)
                });
            }
            if world.lock().scenario.window.is_some()
                && let Some(state) = self.sealed_json(SOURCE_STATE)
                && let Some(watermark) = state["watermark"].as_i64()
            {
                world.lock().note_stored_watermark(watermark);
            }
            // A crash can come before any caller has heard of the commit.
            world.survive().await;
        }
    }

    /// Returns the checkpoint that the file sink has last stored.
    pub fn file_checkpoint(&self) -> Option<serde_json::Value> {
        self.sealed_json(FILE_CHECKPOINT)
    }

    fn sealed_json(&self, query: &str) -> Option<serde_json::Value> {
        let connection = self.0.lock().unwrap();
        let mut statement = connection.prepare_cached(query).unwrap();
        let stored: Vec<u8> = statement.query_one([], |row| row.get(0)).ok()?;
        Some(serde_json::from_slice(&stored[..stored.len() - CRC_LENGTH]).unwrap())
    }

    /// Measures what the store holds.
    pub fn leftovers(&self) -> Leftovers {
        let database = self.0.lock().unwrap();
        let number = |sql: &str| {
            let mut statement = database.prepare_cached(sql).unwrap();
            statement
                .query_one([], |row| row.get::<_, Option<i64>>(0))
                .unwrap()
                .unwrap_or(0)
        };
        let tables = [
            "batches",
            "queue",
            "held",
            "slices",
            "spool",
            "tasks",
            "contexts",
            "dead_letters",
        ];
        let rows = tables.map(|table| number(&format!("SELECT count(*) FROM {table}")));
        let sizes = "SELECT sum(length(sealed)) AS size FROM key_blocks GROUP BY scope";
        Leftovers {
            waiting: rows.iter().sum::<i64>() + number("SELECT sum(abs(bytes)) FROM backlogs"),
            key_log: number(&format!("SELECT max(size) FROM ({sizes})")) as usize,
            revisits: number("SELECT count(*) FROM revisits") as usize,
            child_scopes: number("SELECT count(*) FROM scopes WHERE scope LIKE '%/%'") as usize,
        }
    }
}

fn commit(connection: &Connection, world: &Handle) -> Result<()> {
    let mut world = world.lock();
    if world.strikes(Fault::FailedCommit, 0.25) {
        bail!("the disk is full");
    }
    connection.prepare_cached("COMMIT")?.execute([])?;
    if world.strikes(Fault::DoubtfulCommit, 0.25) {
        bail!("the sync has failed");
    }
    Ok(())
}
