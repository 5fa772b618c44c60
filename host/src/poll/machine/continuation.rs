//! A source without a pagination hook may rely on its watermark to reach the next page, so one
//! response does not show that a key is gone. While a listing of such a source lacks keys, it goes
//! on with a [`Continuation`], until a response brings nothing further.

use std::collections::HashSet;

use super::Poll;
use crate::base::json::Json;
use crate::model::digest::KeyDigest;
use crate::model::listing::Continuation;
use crate::model::page::Item;
use crate::poll::rules::Pagination;
use crate::poll::watermark::Watermark;

impl Poll<'_> {
    /// Returns whether the listing goes on after a response without a next page, and if so prepares
    /// that. `items` are the last of the response, and have not been classified yet.
    pub(super) fn continue_listing(&mut self, items: &[Item]) -> bool {
        let rules = self.rules;
        let may_page_by_watermark = rules.uses_watermark
            && rules.pagination == Pagination::None
            && !rules.source.paging.reverse;
        if !may_page_by_watermark || self.pass.bookmark.listing.is_none() {
            return false;
        }
        let Some(watermark) = self.further_watermark(items) else {
            return false;
        };
        let continues = self.lacks_keys_besides(items);
        let bookmark = &mut self.pass.bookmark;
        if let Some(listing) = &mut bookmark.listing {
            listing.pages = bookmark.page;
            if continues {
                let rows = bookmark.rows;
                listing.continuation = Some(Continuation { watermark, rows });
            }
        }
        continues
    }

    /// Returns the watermark that the current response leads to, if that is past its request's.
    fn further_watermark(&self, items: &[Item]) -> Option<Json> {
        let rules = self.rules;
        let bookmark = &self.pass.bookmark;
        let current = bookmark.continuation();
        if bookmark.rows == current.map_or(0, |current| current.rows) {
            return None;
        }
        if let Some(token) = &bookmark.response_watermark {
            let is_further = current.is_none_or(|current| current.watermark != *token);
            return is_further.then(|| token.clone());
        }
        // The bookmark's own greatest watermark leaves out the items that are very recent.
        let of_earlier_items = bookmark.greatest_watermark.as_ref();
        let greatest = items
            .iter()
            .filter_map(|item| Watermark::of_item(item, rules.source.times))
            .chain(of_earlier_items.map(|json| rules.read_watermark(json)))
            .reduce(|one, other| if other.exceeds(&one) { other } else { one })?;
        current
            .is_none_or(|current| greatest.exceeds(&rules.read_watermark(&current.watermark)))
            .then(|| greatest.json.clone())
    }

    /// Returns whether a known key is neither among `items` nor among the earlier ones of the pass.
    fn lacks_keys_besides(&self, items: &[Item]) -> bool {
        let keys = items.iter().filter_map(Item::key);
        let digests: HashSet<_> = keys.map(KeyDigest::of_key).collect();
        let mut unread = self.loaded.dedupe_index.keys_not_in_this_poll();
        unread.any(|key| !digests.contains(&key))
    }
}
