//! A window that delivers its unchanged items again may fail after its first pages. Its next try must
//! not deliver those a third time, so their keys get the mark [`MarkSet::Resent`].

use super::Poll;
use crate::poll::dedupe::MarkSet;

impl Poll<'_> {
    /// Marks the keys that the current pass has delivered, if its window resends.
    pub(super) fn mark_resent_keys(&mut self) {
        if let Some(window) = &self.pass.bookmark.window
            && window.resends
        {
            let mark = window.mark(self.window_state());
            let index = &mut self.loaded.dedupe_index;
            index.mark_keys_of_this_poll(MarkSet::Resent, mark);
            let windows = self.loaded.state.windows.as_mut();
            if let Some(scan) = windows.and_then(|windows| windows.scan_mut(window.scan)) {
                scan.is_partly_resent = true;
            }
        }
    }

    /// Removes those marks once the scans that they were for are done, cancelled or asked for anew.
    pub(super) fn forget_resent_keys_if_unneeded(&mut self) {
        let is_needed = self
            .window_state()
            .scans()
            .any(|(_, scan)| scan.is_partly_resent);
        if !is_needed {
            self.loaded.dedupe_index.clear_marks(MarkSet::Resent);
        }
    }
}
