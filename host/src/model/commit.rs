//! A [`Commit`] is what one transaction stores for a source: its [`EventLines`], the changes to its
//! keys as a [`KeyLog`], and its new state. A [`CommitTarget`] says whose they are and where the
//! events go.

use serde::Deserialize;

use super::ids::{ConsumerId, Scope};
use super::key_texts::KeyTextChanges;
use super::page::Item;
use super::slice::Slice;
use super::state::SourceState;
use crate::base::time::Timestamp;

/// A batch of events is closed at this size, so that a sink reads about this much at a time,
/// however large the page was.
const TARGET_BATCH_BYTES: usize = 1 << 20;
/// A batch's buffer starts no larger than this, which leaves room for the event that fills it.
const MAX_PREALLOCATED_BYTES: usize = TARGET_BATCH_BYTES + TARGET_BATCH_BYTES / 16;

/// The changes of one transaction. The store applies the fields in their order, all or none.
#[derive(Default)]
pub struct Commit {
    /// Whether to drop the held, deferred and spooled events of a poll that will never finish.
    pub discard_unfinished: bool,
    pub slices: SliceChange,
    pub spool: Spool,
    /// Each entry has a key, and the event to deliver for it at the poll's end. `None` withdraws
    /// the key's event.
    pub deferred: Vec<(Vec<u8>, Option<EventLines>)>,
    /// Whether to hand the held and then the deferred events to the consumers.
    pub releases_held: bool,
    /// The new events, in batches.
    pub events: Vec<EventLines>,
    /// Whether to keep `events` from the consumers until the poll finishes.
    pub hold: bool,
    /// Whether the events, and any that are released, go to the source's chains and not to its sinks.
    pub is_for_chains_only: bool,
    pub introductions: Introductions,
    pub dead_letters: Vec<SetAsideItem>,
    pub keys: KeyLog,
    pub key_texts: KeyTextChanges,
    pub state: SourceState,
    /// The [`EventContext`](super::event::EventContext) of the events, as JSON.
    pub context: Option<String>,
    /// Whether the poll has succeeded, and there is nothing left to wait for.
    pub is_final_success: bool,
}

impl Commit {
    /// Returns the bytes of the events and the introductions.
    pub fn size(&self) -> u64 {
        self.events
            .iter()
            .chain([&self.introductions.events])
            .map(|batch| batch.text.len() as u64)
            .sum()
    }

    /// Returns about how many bytes the commit holds in memory.
    pub fn footprint(&self) -> u64 {
        let slice_bytes = match &self.slices {
            SliceChange::Add(_, slice) => slice.0.len(),
            _ => 0,
        };
        let spooled_bytes = match &self.spool {
            Spool::Push(page) => page.items.iter().map(|item| item.data.text().len()).sum(),
            _ => 0,
        };
        let deferred = self.deferred.iter().filter_map(|(_, event)| event.as_ref());
        let set_aside = self.dead_letters.iter().map(|item| &item.event);
        let single_events: usize = deferred
            .chain(set_aside)
            .map(|event| event.text.len())
            .sum();
        let key_log: usize = self.keys.blocks.iter().map(Vec::len).sum();
        let keys = key_log + self.key_texts.size();
        let others = size_of::<Self>() + slice_bytes + spooled_bytes + single_events + keys;
        self.size() + others as u64
    }

    /// Returns the batch to append the next event to, and starts a new one if the last is full.
    /// `expected_bytes` estimates the size of all events that are still to come.
    pub fn open_batch(&mut self, expected_bytes: impl FnOnce() -> usize) -> &mut EventLines {
        let has_room = self
            .events
            .last()
            .is_some_and(|batch| batch.text.len() < TARGET_BATCH_BYTES);
        if !has_room {
            self.events.push(EventLines {
                text: Vec::with_capacity(expected_bytes().min(MAX_PREALLOCATED_BYTES)),
                count: 0,
            });
        }
        self.events.last_mut().expect("there is one now")
    }
}

/// Events for unchanged items, which tell the sources with `revisit` of keys from before they had
/// it. No other consumer gets them.
#[derive(Default)]
pub struct Introductions {
    pub events: EventLines,
    /// The [`EventContext`](super::event::EventContext) of the events, as JSON.
    pub context: Option<String>,
}

/// What a commit does to the stored slices of a large page. They are numbered from 0.
#[derive(Default)]
pub enum SliceChange {
    #[default]
    Keep,
    /// Adds a slice. Number 0 replaces all that an earlier try has left.
    Add(u64, Slice),
    Remove(u64),
    RemoveAll,
}

/// What a commit does to the spool, the stack on which a `reverse` poll puts its pages in order to
/// deliver them from last to first.
#[derive(Default)]
pub enum Spool {
    #[default]
    Keep,
    Push(SpooledPage),
    Pop,
}

/// One page in the spool. State in format 1 has it as JSON.
#[derive(Deserialize)]
pub struct SpooledPage {
    pub items: Vec<Item>,
    /// The [`EventContext`](super::event::EventContext) of the page's events, as JSON.
    pub context: Option<String>,
}

/// Events as the sinks write them, with one JSON object on each line.
#[derive(Debug, Default)]
pub struct EventLines {
    pub text: Vec<u8>,
    /// The number of events in `text`.
    pub count: u64,
}

/// An item that becomes a dead letter, with the reason.
pub struct SetAsideItem {
    pub event: EventLines,
    pub reason: String,
    /// The item's key, unless it is the `key` hook that has failed. The event does not have it.
    pub key: Option<String>,
}

/// The changes to a scope's dedupe keys since the last commit.
#[derive(Debug, Default)]
pub struct KeyLog {
    /// Whether `blocks` hold all known keys, so that the stored blocks can be deleted.
    pub replaces_all: bool,
    /// The encoded changes, which the store keeps without reading them.
    pub blocks: Vec<Vec<u8>>,
}

/// Says whose commit it is, and where its events go.
pub struct CommitTarget {
    pub scope: Scope,
    pub consumers: Vec<ConsumerId>,
    /// The chains among the `consumers` that get [`Introductions`].
    pub revisit_paths: Vec<ConsumerId>,
    /// This is present if the commit belongs to a run of a chain.
    pub run: Option<ChainRun>,
}

/// One run of a source with `for_each`, for one event of its parent.
pub struct ChainRun {
    /// The run's task. The run's last commit settles it, so that a crash cannot repeat a finished
    /// run.
    pub task: i64,
    /// Whether the scope's state is deleted too, since it has nothing that a later run could use.
    pub deletes_state: bool,
    /// This is present if the source has `revisit`.
    pub revisit: Option<Revisit>,
}

/// The parent's event for which a source with `revisit` runs again and again.
pub struct Revisit {
    /// The event, with its line break.
    pub line: String,
    /// Its [`EventContext`](super::event::EventContext), as JSON.
    pub context: String,
    /// When this run for it has begun.
    pub ran_at: Timestamp,
}
