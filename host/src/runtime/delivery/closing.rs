//! Decides which of a sink's open objects are to be closed now, and when the next one is due.

use std::collections::HashMap;
use std::time::Duration;

use crate::base::time::{Timestamp, after};
use crate::model::object::ObjectLimits;
use crate::store::OpenObject;

/// One round closes at most this many objects, which bounds the checkpoint.
const MAX_OBJECTS_IN_ROUND: usize = 1000;
/// One round closes about this many times `max_size`, which bounds the memory.
const MAX_FULL_OBJECTS_IN_ROUND: u64 = 2;
/// If other consumers are what fills the outbox, closing an object frees little. It then waits this
/// long, or there would be an object for each page that they make room for.
const WAIT_BEHIND_OTHERS: Duration = Duration::from_secs(5);
/// They are what fills it if the object is less than one part in this many of the backlog.
const MAX_BACKLOG_PARTS: u64 = 4;

/// What decides whether an object is closed, besides the object itself.
pub struct ClosingRules<'a> {
    pub limits: ObjectLimits,
    pub max_outbox: u64,
    /// Whether the run is ending, which closes every object.
    pub is_ending: bool,
    /// The time of the first event of each object, by its first entry.
    pub opened_at: &'a HashMap<i64, Timestamp>,
    pub now: Timestamp,
}

/// The outcome of one look at the open objects.
#[derive(Default)]
pub struct Closing {
    /// The sources whose objects are closed in this round.
    pub sources: Vec<String>,
    /// When the first of the other objects is due, if no event is added.
    pub next_due: Option<Timestamp>,
}

impl ClosingRules<'_> {
    /// Picks the objects for one round. They come oldest first, so none is passed over for ever.
    pub fn decide(&self, objects: Vec<OpenObject>) -> Closing {
        let max_size = self.limits.max_size;
        let max_round_bytes = max_size.saturating_mul(MAX_FULL_OBJECTS_IN_ROUND);
        let mut closing = Closing::default();
        let mut round_bytes = 0;
        for object in objects {
            let due = self.due(&object);
            let has_room =
                closing.sources.len() < MAX_OBJECTS_IN_ROUND && round_bytes < max_round_bytes;
            if due <= self.now && has_room {
                round_bytes += object.bytes.min(max_size);
                closing.sources.push(object.source);
            } else if closing.next_due.is_none_or(|earliest| due < earliest) {
                closing.next_due = Some(due);
            }
        }
        closing
    }

    fn due(&self, object: &OpenObject) -> Timestamp {
        let is_outbox_full = object.backlog >= self.max_outbox;
        let fills_outbox = is_outbox_full && object.bytes >= object.backlog / MAX_BACKLOG_PARTS;
        if self.is_ending || fills_outbox || object.bytes >= self.limits.max_size {
            return self.now;
        }
        let wait = if is_outbox_full {
            self.limits.max_wait.min(WAIT_BEHIND_OTHERS)
        } else {
            self.limits.max_wait
        };
        after(self.opened_at[&object.first_entry], wait)
    }
}
