//! Tasks are single events, for consumers that can fail on one and go on with another.
//!
//! Such a consumer calls [`Store::settle_and_claim`] in a loop. It hands in a [`Settlement`] for
//! each task that it has tried and a [`ClaimRequest`], and gets a [`Claim`] with further tasks. A
//! claim is not stored: a task stays due until it is settled, so a crash loses none.
//!
//! A task's column `due` says when it may be tried: 0 for a fresh task, a time for a postponed one,
//! and NULL while an earlier task has the same ordering key.

mod claim;
mod settle;
mod transfer;

use anyhow::Result;

pub use claim::{Claim, ClaimRequest, Probe};
pub use settle::{Removal, Settlement, TaskOutcome, remove};
pub use transfer::{NewTask, insert, insert_context, oldest_ids, read_lines, return_to_queue};

use super::Store;
use super::checksum::append_crc;
use super::sql::{StoredId, Write, values};
use crate::base::time::Timestamp;
use crate::model::ids::ConsumerId;

/// A claim stops growing at this many bytes, and so does one split of batches into tasks.
const MAX_CLAIM_BYTES: u64 = 4 << 20;

/// This returns no row if the mark is there already.
const MARK_RUNNING: Write = Write(
    "INSERT INTO checkpoints VALUES (?1 || ' running', ?2)
     ON CONFLICT (reader) DO NOTHING
     RETURNING reader",
);
const MARK_STOPPED: Write = Write("DELETE FROM checkpoints WHERE reader = ?1 || ' running'");
const MARK_UNANSWERED: Write =
    Write("UPDATE tasks SET unanswered_at = ?2 WHERE reader = ?1 AND due >= 0");
const RESET_BACKOFF: Write =
    Write("UPDATE tasks SET due = not_before WHERE reader = ?1 AND due > 0 AND failures > 0");

impl Store {
    /// Stores how the tried tasks went, and then returns tasks that are due.
    pub async fn settle_and_claim(
        &self,
        consumer: &ConsumerId,
        settlements: Vec<Settlement>,
        request: ClaimRequest,
        now: Timestamp,
    ) -> Result<Claim> {
        let consumer = StoredId::of(consumer);
        self.transact(move |database| {
            database.lock(consumer.as_str())?;
            settle::settle(database, settlements)?;
            claim::claim(database, &consumer, request, now.timestamp_millis())
        })
        .await
    }

    /// Records that a sink starts sending. If it did not stop cleanly last time, any of its tasks
    /// may have been in flight, so they are marked as unanswered.
    pub async fn mark_running(&self, sink: &ConsumerId, now: Timestamp) -> Result<()> {
        let sink = StoredId::of(sink);
        self.transact(move |database| {
            let new_mark: Option<String> =
                database.optional(MARK_RUNNING, values![sink, append_crc(Vec::new())])?;
            if new_mark.is_none() {
                database.execute(MARK_UNANSWERED, values![sink, now.timestamp_millis()])?;
            }
            Ok(())
        })
        .await
    }

    /// Records that a sink has stopped cleanly, with no task in flight.
    pub async fn mark_stopped(&self, sink: &ConsumerId) -> Result<()> {
        let sink = StoredId::of(sink);
        self.transact(move |database| database.execute(MARK_STOPPED, values![sink]))
            .await
    }

    /// Ends the backoff of a consumer's failing tasks. A delay that the server asked for stays.
    pub async fn reset_backoff(&self, consumer: &ConsumerId) -> Result<()> {
        let consumer = StoredId::of(consumer);
        self.transact(move |database| database.execute(RESET_BACKOFF, values![consumer]))
            .await
    }
}
