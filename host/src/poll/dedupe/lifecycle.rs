//! Moves keys between the tables of a [`DedupeIndex`] when a poll begins or finishes.

use std::mem;
use std::time::Duration;

use super::DedupeIndex;
use super::log::Entry;
use super::observe::{KeyState, Verdict};
use super::table::Table;
use crate::model::digest::KeyNamespace;

/// A carried item is dropped once more than this many polls in a row have not returned it. One is
/// too few, since pages that shift can hide it.
const MAX_CARRIED_AGE: u64 = 6;

impl DedupeIndex {
    /// Begins a poll, and abandons the one in progress, if there is one. `is_held` says whether the
    /// new poll holds its events until its end.
    pub(in crate::poll) fn begin_poll(&mut self, is_held: bool) {
        self.clear_row_pages();
        self.abandon_poll(is_held);
        self.compact_log();
    }

    /// Moves what the current poll has delivered to `unfinished`.
    pub(super) fn abandon_poll(&mut self, next_is_held: bool) {
        if self.current.is_empty() && self.is_held == next_is_held {
            return;
        }
        self.log.push(&Entry::Began {
            is_held: next_is_held,
        });
        let abandoned = mem::take(&mut self.current);
        for record in abandoned.drain() {
            // Held events are lost with their poll, but dead letters are stored at once.
            if self.is_held && record.key.namespace() != KeyNamespace::DeadLetter {
                continue;
            }
            let mut versions = record.versions;
            let own_versions = self.windows.is_some().then(|| versions.clone());
            if let Some(earlier) = self.earlier_versions(record.key) {
                let was_delivered = KeyState::unpack(record.tag).last_verdict == Verdict::New;
                let last_delivered = if was_delivered {
                    versions.last
                } else {
                    earlier.last
                };
                versions.merge(earlier);
                versions.last = last_delivered;
            }
            if let Some((windows, own)) = self.windows.as_mut().zip(own_versions) {
                let is_finished = false;
                windows.note_read(record.key, own.as_ref(), is_finished);
            }
            self.unfinished.insert(record.key, versions, 0);
        }
        self.is_held = next_is_held;
    }

    /// Renews the carried items that this poll has returned, and ages the others. If the watermark
    /// `is_held_back`, all of the poll's other items will be read again too, and so are carried.
    /// Call it before [`DedupeIndex::finish_poll`].
    pub(in crate::poll) fn carry_over(&mut self, is_held_back: bool) {
        let has_items = !self.current.is_empty() || !self.unfinished.is_empty();
        let adds_items = is_held_back && has_items;
        if self.carried.is_empty() && !adds_items {
            return;
        }
        self.log.push(&Entry::CarriedOver { is_held_back });
        self.carried
            .retain_and_retag(|_, age| (age < MAX_CARRIED_AGE).then_some(age + 1));
        for record in self.unfinished.iter().chain(self.current.iter()) {
            let earlier = self.carried.get(record.key);
            let is_read_again = is_held_back || earlier.is_some();
            if record.key.namespace() == KeyNamespace::ContentInPoll && is_read_again {
                let mut versions = record.versions.to_owned();
                if let Some((earlier, _)) = earlier {
                    versions.merge(earlier);
                }
                self.carried.insert(record.key, versions, 0);
            }
        }
    }

    /// Finishes the current poll. The keys that it has not returned grow older by `elapsed`, and
    /// are forgotten once they are older than `remember`.
    pub(in crate::poll) fn finish_poll(&mut self, elapsed: Duration, remember: Duration) {
        if self.remembered.is_empty() && self.unfinished.is_empty() && self.current.is_empty() {
            return;
        }
        let clock = self.clock.saturating_add(milliseconds(elapsed));
        let clock = clock.min(Table::MAX_TAG);
        let oldest_to_keep = clock.saturating_sub(milliseconds(remember));
        self.finish_poll_at(clock, self.forget_before.max(oldest_to_keep));
        self.compact_log();
    }

    /// Sets the clock and `forget_before`, and moves `unfinished` and `current` to `remembered`.
    pub(super) fn finish_poll_at(&mut self, clock: u64, forget_before: u64) {
        self.log.push(&Entry::Finished {
            clock,
            forget_before,
        });
        self.clock = clock;
        self.forget_before = forget_before;
        let unfinished = mem::take(&mut self.unfinished);
        self.remember(unfinished);
        let current = mem::take(&mut self.current);
        if let Some(windows) = &mut self.windows {
            let is_finished = true;
            for record in current.iter() {
                windows.note_read(record.key, record.versions, is_finished);
            }
        }
        self.remember(current);
        self.renew_lacking_keys();
    }

    /// Adds the keys of `table` that outlive their poll to `remembered`, as returned just now.
    fn remember(&mut self, mut table: Table) {
        table.retain_and_retag(|key, _| key.namespace().outlives_its_poll().then_some(self.clock));
        if self.remembered.is_empty() {
            self.remembered = table;
            return;
        }
        for record in table.drain() {
            self.remembered
                .insert(record.key, record.versions, record.tag);
        }
    }
}

fn milliseconds(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}
