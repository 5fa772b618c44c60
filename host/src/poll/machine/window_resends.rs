//! A window that delivers its unchanged items again may fail after its first pages. Its next try must
//! not deliver those a third time, so their keys get the mark [`MarkSet::Resent`].

use super::Poll;
use crate::poll::dedupe::MarkSet;

impl Poll<'_> {
    /// Marks the keys that the current window has delivered before it failed, if it resends.
    pub(super) fn mark_resent_keys(&mut self) {
        if let Some(window) = &self.pass.bookmark.window
            && window.resends
            && !self.rules.holds_events()
        {
            let index = &mut self.loaded.dedupe_index;
            index.mark_keys_of_this_poll(MarkSet::Resent, window.mark());
        }
    }

    /// Removes those marks once nothing is left to resend.
    pub(super) fn forget_resent_keys_if_unneeded(&mut self) {
        let state = &self.loaded.state;
        let mut backfills = state.windows.iter().flat_map(|windows| &windows.backfills);
        let is_resending = backfills.any(|backfill| backfill.request.resends)
            || state.listings.pending.is_some_and(|resync| resync.resends);
        if !is_resending {
            self.loaded.dedupe_index.clear_marks(MarkSet::Resent);
        }
    }
}
