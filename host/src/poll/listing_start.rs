//! Where a source's listings start. The rows before that place are in no listing, and yet not gone.
//! So a key must not be deleted if it may have come from there.

use anyhow::{Result, ensure};

use super::rules::PollRules;
use crate::base::json::Json;
use crate::base::time::Timestamp;
use crate::model::listing::ListingStart;
use crate::model::state::SourceState;

impl PollRules {
    /// Returns the place from which a listing starts under today's config.
    pub(super) fn listing_start(&self, state: &SourceState, now: Timestamp) -> ListingStart {
        if !self.is_incremental {
            return ListingStart::Beginning;
        }
        let other = |what: Json| ListingStart::Other(hex::encode(what.fingerprint().0));
        let Some(initial) = self.source.initial_watermark(state, now) else {
            let fallbacks = self.source.fetch.request.watermark_fallbacks();
            if fallbacks.is_empty() {
                return ListingStart::Beginning;
            }
            return other(Json::of(&(fallbacks, &state.kept)));
        };
        let start = self.set_back_by_lookback(&initial).unwrap_or(initial);
        if self.read_watermark(&start).is_text() {
            other(start)
        } else {
            ListingStart::Watermark(start)
        }
    }

    /// Returns whether a listing from `start` is sure to have all rows of one from `other`.
    pub(super) fn covers(&self, start: &ListingStart, other: &ListingStart) -> bool {
        match (start, other) {
            (ListingStart::Beginning, _) => true,
            (ListingStart::Watermark(start), ListingStart::Watermark(other)) => {
                self.is_no_later(start, other)
            }
            _ => start == other,
        }
    }

    /// Moves a watermark up to `initial_watermark`, so that no poll brings keys from before that.
    pub(super) fn raise_watermark_to_start(&self, state: &mut SourceState, now: Timestamp) {
        if let Some(initial) = self.source.initial_watermark(state, now)
            && let Some(stored) = &state.watermark
        {
            let (start, stored) = (self.read_watermark(&initial), self.read_watermark(stored));
            // A token that is a text has no order.
            let has_order = self.has_item_watermarks || !start.is_text();
            if self.is_incremental
                && has_order
                && start.is_same_kind(&stored)
                && start.exceeds(&stored)
            {
                state.watermark = Some(initial);
            }
        }
    }

    /// Fails if polls from this watermark may bring keys that the next resync would delete.
    pub fn check_is_within_listings(
        &self,
        watermark: &Json,
        state: &SourceState,
        now: Timestamp,
    ) -> Result<()> {
        if !self.source.changes.deletes || self.listing_start(state, now) == ListingStart::Beginning
        {
            return Ok(());
        }
        let stored = state.watermark.as_ref();
        if stored.is_some_and(|stored| self.is_no_later(stored, watermark)) {
            return Ok(());
        }
        let initial = self.source.initial_watermark(state, now);
        ensure!(
            initial.is_some_and(|initial| self.is_no_later(&initial, watermark)),
            "a resync may start after that watermark, and would delete the items in between; set \
             `initial_watermark` to it instead"
        );
        Ok(())
    }

    fn is_no_later(&self, one: &Json, other: &Json) -> bool {
        let (one, other) = (self.read_watermark(one), self.read_watermark(other));
        if one.is_same_kind(&other) {
            return !one.exceeds(&other);
        }
        // An `initial_watermark` of 0 is just a way to say "everything".
        one.json.text() == "0"
    }
}
