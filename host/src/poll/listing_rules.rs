//! What the [`PollRules`] say about whole listings: whether the config allows them to be found,
//! when a resync is due, and what has to be kept for deletions.

use anyhow::Result;

use super::rules::PollRules;
use super::watermark::Watermark;
use crate::base::json::Json;
use crate::base::time::{Timestamp, between};
use crate::model::hook::Hook;
use crate::model::page::Item;
use crate::model::source::DedupeMode;
use crate::model::state::{Bookmark, SourceState};

/// After this many failed polls in a row, a resync gives way to one poll from the watermark. So an
/// API that cannot list everything still has its new items read.
const MAX_FAILED_RESYNCS: u64 = 3;

impl PollRules {
    /// Fails if a setting of change capture lacks what it needs.
    pub(super) fn check_change_capture(&self) -> Result<()> {
        let source = &self.source;
        let changes = &source.changes;
        if let Some(choice) = source.hooks.choice(Hook::Compare)
            && self.dedupe != DedupeMode::Changes
        {
            let message =
                "this has no effect unless `dedupe` is \"changes\"; remove one of the two";
            return Err(choice.span.error(message));
        }
        let problem: String = if self.has_tombstones && !self.has_keys {
            "`deleted_when` needs to know what is deleted; add `key`".into()
        } else if changes.deletes && !self.keeps_keys() {
            format!(
                "`deletes` goes by the items' keys; {}",
                self.advice_for_keys()
            )
        } else if changes.deletes && self.is_incremental && changes.resync.is_none() {
            "`deletes` needs whole listings, and this source reads only from its watermark on; \
             add `resync`, like `resync = \"24h\"`"
                .into()
        } else if changes.resync.is_some() && self.dedupe == DedupeMode::Off {
            "with dedupe off, each `resync` would deliver every item again; add `key`, or set \
             `dedupe = \"changes\"`"
                .into()
        } else {
            return Ok(());
        };
        Err(source.span.error(problem))
    }

    /// Returns what to write in the config of a source for which [`Self::keeps_keys`] is false.
    pub fn advice_for_keys(&self) -> &'static str {
        if self.has_keys {
            "remove `dedupe = \"off\"`"
        } else {
            "add `key`"
        }
    }

    /// Returns whether any of the source's events can be a deletion.
    pub fn can_delete(&self) -> bool {
        self.source.changes.deletes || self.has_tombstones
    }

    /// Returns whether the source has a use for knowing when it has read the whole list. Its keys
    /// then age only from one whole listing to the next.
    pub(super) fn tracks_listings(&self) -> bool {
        let source = &self.source;
        source.changes.deletes || source.changes.resync.is_some() || self.has_revisitors()
    }

    /// Returns whether sources below this one run again and again for its keys.
    pub(super) fn has_revisitors(&self) -> bool {
        self.keeps_keys() && !self.source.output.revisitors.is_empty()
    }

    /// Returns whether the store keeps the text of each key. A child in the middle of a chain needs
    /// that to pass its parent's deletion on.
    pub(super) fn keeps_key_texts(&self) -> bool {
        let is_in_the_middle = self.source.chain.is_some() && self.is_keyed_parent();
        self.source.changes.deletes || (is_in_the_middle && self.keeps_keys())
    }

    /// Returns whether every poll has to start from the beginning. A module may go by the watermark
    /// though the request does not, and its listings would then lack keys that exist.
    pub(super) fn hides_watermark(&self) -> bool {
        self.source.changes.deletes
            && self.has_watermark
            && !self.is_incremental
            && self.source.hooks.uses_module()
    }

    /// Returns whether a resync has been asked for, or its time has come.
    pub(super) fn is_resync_due(&self, state: &SourceState, now: Timestamp) -> bool {
        let history = &state.listings;
        let is_on_schedule = self.source.changes.resync.is_some_and(|interval| {
            // If the clock has been set far back, the last listing seems to be in the future.
            let is_long_ago = |began| between(began, now).max(between(now, began)) >= interval;
            history.last_began.is_none_or(is_long_ago)
        });
        is_on_schedule || history.pending.is_some()
    }

    /// Returns whether this poll starts from the watermark although a whole listing is due.
    pub(super) fn postpones_listing(&self, state: &SourceState) -> bool {
        self.is_incremental && state.listings.failed_resyncs >= MAX_FAILED_RESYNCS
    }

    /// Returns whether the pass of `bookmark` is a resync, where another poll would start from the
    /// watermark.
    pub(super) fn is_resync_in_place_of_poll(
        &self,
        state: &SourceState,
        bookmark: &Bookmark,
    ) -> bool {
        bookmark.is_resync() && self.is_incremental && state.watermark.is_some()
    }

    /// Returns whether the item's own watermark is known to be past the stored one.
    pub(super) fn is_past_watermark(&self, item: &Item, state: &SourceState) -> bool {
        let own = Watermark::of_item(item, self.source.times);
        let stored = state.watermark.as_ref();
        own.zip(stored)
            .is_some_and(|(own, stored)| own.exceeds(&self.read_watermark(stored)))
    }

    /// Returns whether `skip_existing` keeps this poll's items from the sinks.
    pub(super) fn is_skipping(&self, state: &SourceState) -> bool {
        state.is_first_poll && self.source.skips_existing()
    }

    /// Returns the watermark from which the pass of `bookmark` reads.
    pub(super) fn start_of(&self, state: &SourceState, bookmark: &Bookmark) -> Option<Json> {
        if let Some(window) = &bookmark.window {
            Some(window.bounds.start.clone())
        } else if let Some(continuation) = bookmark.continuation() {
            Some(continuation.watermark.clone())
        } else if bookmark.is_resync() {
            self.source.initial_watermark(state, bookmark.started)
        } else {
            self.source.watermark(state, bookmark.started)
        }
    }
}
