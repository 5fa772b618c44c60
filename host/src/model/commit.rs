//! What one transaction stores.

use super::ids::{ConsumerId, Scope};
use super::page::Item;
use super::state::SourceState;

/// A sink reads this much at a time, however large the page was.
const BATCH_SIZE: usize = 1 << 20;

/// The store applies the fields in their order, all or none.
#[derive(Default)]
pub struct Commit {
    /// Drops the held, deferred and spooled events of a poll that will never finish.
    pub discard_unfinished: bool,
    pub spool: Spool,
    /// By key: an event that is delivered at the poll's end, or `None` to withdraw it.
    pub deferred: Vec<(Vec<u8>, Option<EventLines>)>,
    /// Hands the held and then the deferred events to the sinks.
    pub finish_poll: bool,
    pub events: Vec<EventLines>,
    /// Keeps `events` from the sinks until the poll finishes.
    pub hold: bool,
    pub dead_letters: Vec<RejectedItem>,
    pub keys: KeyLog,
    pub state: SourceState,
    /// The [`EventContext`](super::EventContext) of its events, as JSON.
    pub context: Option<String>,
    /// The poll has succeeded, and there is nothing to wait for.
    pub is_success_for_good: bool,
}

/// A stack of pages, which is how a `reverse` poll turns them round.
#[derive(Default)]
pub enum Spool {
    #[default]
    Keep,
    Push(SpooledPage),
    Pop,
}

#[derive(serde::Serialize, serde::Deserialize)]
pub struct SpooledPage {
    pub items: Vec<Item>,
    pub context: Option<String>,
}

impl Commit {
    pub fn size(&self) -> u64 {
        self.events
            .iter()
            .map(|batch| batch.text.len() as u64)
            .sum()
    }
    /// The batch for the next event. `expected` guesses the bytes of all that are still to come.
    pub fn open_batch(&mut self, expected: impl FnOnce() -> usize) -> &mut EventLines {
        if self
            .events
            .last()
            .is_none_or(|batch| batch.text.len() >= BATCH_SIZE)
        {
            self.events.push(EventLines {
                text: Vec::with_capacity(expected().min(BATCH_SIZE + BATCH_SIZE / 16)),
                count: 0,
            });
        }
        self.events.last_mut().expect("there is one now")
    }
}

/// Events as the sinks write them: one JSON object a line.
#[derive(Debug, Default)]
pub struct EventLines {
    pub text: Vec<u8>,
    pub count: u64,
}

pub struct RejectedItem {
    pub event: EventLines,
    pub reason: String,
}

/// The changes since the last commit.
#[derive(Debug, Default)]
pub struct KeyLog {
    /// `blocks` hold all that is known, so the stored ones can go.
    pub replaces_all: bool,
    pub blocks: Vec<Vec<u8>>,
}

/// Whose commit it is, and where its events go.
pub struct CommitTarget {
    pub scope: Scope,
    pub consumers: Vec<ConsumerId>,
    /// For a run of a chain.
    pub run: Option<ChainRun>,
}

pub struct ChainRun {
    /// Settled in the run's last commit, so that a crash cannot repeat a finished run.
    pub task: i64,
    /// Whether the scope's state goes too, having nothing that a later run could use.
    pub leaves_nothing: bool,
}
