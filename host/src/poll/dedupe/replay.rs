//! Rebuilds a [`DedupeIndex`] by applying each [`Entry`] of its stored log.

use anyhow::Result;

use super::DedupeIndex;
use super::log::Entry;
use super::table::Table;
use super::windows::Reading;
use crate::model::digest::KeyDigest;

impl DedupeIndex {
    /// Applies the next stored block. With `only_key`, it skips the entries about other keys.
    pub fn replay(&mut self, mut block: &[u8], only_key: Option<KeyDigest>) -> Result<()> {
        self.log.is_replaying = true;
        while !block.is_empty() {
            let (entry, rest) = postcard::take_from_bytes::<Entry>(block)?;
            block = rest;
            if let Some(wanted) = only_key
                && entry.key().is_some_and(|key| key != wanted)
            {
                continue;
            }
            self.apply(entry);
        }
        self.log.is_replaying = false;
        Ok(())
    }

    /// Repeats the change that `entry` records. The methods that it calls count their own entries,
    /// so only those of a compaction are counted here.
    fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Began { is_held } => self.abandon_poll(is_held),
            Entry::Observed { key, content, rule } => {
                self.observe(key, content, rule, 0);
            }
            Entry::Finished {
                clock,
                forget_before,
            } => self.finish_poll_at(clock, forget_before),
            Entry::CarriedOver { is_held_back } => self.carry_over(is_held_back),
            Entry::CarriedCleared => self.carried = Table::default(),
            Entry::RowPage { key, page } => self.record_row_page(key, page),
            Entry::RowPagesCleared => self.clear_row_pages(),
            Entry::Marked { set, key, number } => self.mark(set, key, number),
            Entry::Unmarked { set, key } => {
                self.unmark(set, key);
            }
            Entry::MarksCleared { set } => self.clear_marks(set),
            Entry::MarkedKeysForgotten { set } => {
                self.forget_marked_keys(set);
            }
            Entry::Deleted { key } => self.delete_key(key),
            Entry::WindowBegan { window } => self.set_window(window),
            Entry::InWindow {
                key,
                window,
                copies,
            } => self.set_reading(key, Reading { window, copies }),
            Entry::ForgottenOutside { unread } => self.forget_outside(unread),
            Entry::Remembered {
                key,
                versions,
                returned_at,
            } => {
                self.remembered.insert(key, versions, returned_at);
                self.log.entries += 1;
            }
            Entry::Unfinished { key, versions } => {
                self.unfinished.insert(key, versions, 0);
                self.log.entries += 1;
            }
            Entry::Carried { key, versions, age } => {
                self.carried.insert(key, versions, age);
                self.log.entries += 1;
            }
        }
    }
}
