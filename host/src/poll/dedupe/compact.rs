//! Keeps the [`Log`] of a [`DedupeIndex`] in proportion to its keys, by replacing it with a
//! snapshot of the tables.

use super::DedupeIndex;
use super::log::{Entry, Log};
use super::windows::Reading;

/// A log of up to this many entries is not worth compacting.
const MIN_ENTRIES_TO_COMPACT: usize = 1000;

impl DedupeIndex {
    /// Rewrites the log once it has doubled, which keeps the cost for each entry constant. Call it
    /// only between polls, when `current` is empty.
    pub(super) fn compact_log(&mut self) {
        if self.log.entries < self.log.next_compaction_check {
            return;
        }
        // Forgotten keys stay in their table until a compaction, and must not put it off.
        let forgotten = self
            .remembered
            .iter()
            .filter(|record| record.tag < self.forget_before)
            .count();
        let entries_of_each = if self.windows.is_some() { 2 } else { 1 };
        let needed = self.len().saturating_sub(entries_of_each * forgotten);
        if self.log.entries <= 2 * needed + MIN_ENTRIES_TO_COMPACT {
            self.log.next_compaction_check = self.log.entries + needed / 2 + 1;
            return;
        }
        self.remembered.retain_and_retag(|_, returned_at| {
            (returned_at >= self.forget_before).then_some(returned_at)
        });
        if let Some(windows) = &self.windows {
            let is_known = |key, _| self.remembered.contains(key) || self.unfinished.contains(key);
            self.windows = Some(windows.filtered(is_known));
        }
        self.write_snapshot();
    }

    /// Replaces the log by the entries that rebuild the index as it is now.
    fn write_snapshot(&mut self) {
        self.log = Log::replacing_stored();
        self.log.push(&Entry::Began {
            is_held: self.is_held,
        });
        self.log.push(&Entry::Finished {
            clock: self.clock,
            forget_before: self.forget_before,
        });
        for record in self.remembered.iter() {
            self.log.push(&Entry::Remembered {
                key: record.key,
                versions: record.versions.to_owned(),
                returned_at: record.tag,
            });
        }
        for record in self.unfinished.iter() {
            self.log.push(&Entry::Unfinished {
                key: record.key,
                versions: record.versions.to_owned(),
            });
        }
        for record in self.carried.iter() {
            self.log.push(&Entry::Carried {
                key: record.key,
                versions: record.versions.to_owned(),
                age: record.tag,
            });
        }
        for (&set, marks) in &self.marks {
            for (&key, &number) in marks {
                self.log.push(&Entry::Marked { set, key, number });
            }
        }
        if let Some(windows) = &self.windows {
            let window = Some(windows.current);
            self.log.push(&Entry::WindowBegan { window });
            for (key, Reading { window, copies }) in windows.iter() {
                self.log.push(&Entry::InWindow {
                    key,
                    window,
                    copies,
                });
            }
        }
        for record in self.row_pages.iter() {
            self.log.push(&Entry::RowPage {
                key: record.key,
                page: record.tag,
            });
        }
    }
}
