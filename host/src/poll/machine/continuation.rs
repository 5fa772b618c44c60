//! A source without a pagination hook may rely on its watermark to reach the next page, so one
//! response does not show that a key is gone, or which version of it is the last. A listing of such
//! a source goes on with a [`Continuation`], until a response brings nothing further.

use std::collections::HashSet;

use http::StatusCode;

use super::Poll;
use crate::base::json::Json;
use crate::model::digest::KeyDigest;
use crate::model::listing::Continuation;
use crate::model::page::Item;
use crate::model::response::Response;
use crate::poll::identity::Identity;
use crate::poll::rules::Pagination;
use crate::poll::watermark::Watermark;

impl Poll<'_> {
    /// Returns whether the listing goes on after a response without a next page, and if so prepares
    /// that. `items` are the last of the response. It removes those that the pass has had already.
    pub(super) fn continue_listing(&mut self, items: &mut Vec<Item>) -> bool {
        let rules = self.rules;
        let bookmark = &self.pass.bookmark;
        let may_page_by_watermark = rules.uses_watermark && rules.pagination == Pagination::None;
        if !may_page_by_watermark || bookmark.listing.is_none() {
            return false;
        }
        let current = bookmark.continuation().cloned();
        let rows = bookmark.rows - current.as_ref().map_or(0, |current| current.rows);
        let most_rows = current.as_ref().map_or(0, |current| current.most_rows);
        let needs_more = self.lacks_keys_besides(items) || self.is_short_of_watermark(items);
        let is_all_left_out = rows > 0 && items.is_empty();
        let has_unread_items = items.iter().any(|item| !self.has_read(item));
        let further = match &bookmark.response_watermark {
            // A token may change with every response, even if that has nothing new.
            Some(token) => has_unread_items.then(|| token.clone()),
            None => self.further_item_watermark(items),
        };
        // Responses overlap, and a key's versions must not come a second time after its last one.
        if current.is_some() && bookmark.response_watermark.is_none() {
            let index = &self.loaded.dedupe_index;
            items.retain(|item| !Identity::of(item, rules).is_in_this_poll(item, None, index));
        }

        let bookmark = &mut self.pass.bookmark;
        let listing = bookmark.listing.as_mut().expect("it has been checked");
        if has_unread_items {
            listing.pages = bookmark.page;
        }
        // The slices of a `reverse` response are in the spool, and no later one may go before them.
        let can_continue = bookmark.spooled == 0;
        let Some(watermark) = further.filter(|_| needs_more && can_continue) else {
            let may_have_more =
                (is_all_left_out && rows >= most_rows) || (current.is_some() && !can_continue);
            listing.is_in_doubt |= needs_more && may_have_more;
            return false;
        };
        listing.continuation = Some(Continuation {
            watermark,
            rows: bookmark.rows,
            most_rows: most_rows.max(rows),
        });
        true
    }

    /// Counts an empty response to a continuation as a page. Some APIs say so that they have nothing
    /// further, but it may also be a fault, so another listing has to confirm it.
    pub(super) fn note_empty_continuation(&mut self, response: &Response) {
        let bookmark = &mut self.pass.bookmark;
        if let Some(listing) = &mut bookmark.listing
            && listing.continuation.is_some()
            && response.status == StatusCode::OK
            && response.is_empty()
        {
            listing.pages = bookmark.page;
        }
    }

    /// Returns a watermark among the items that is past the one of their request. It prefers the
    /// second greatest, since the response may have ended among the rows that have the greatest.
    fn further_item_watermark(&self, items: &[Item]) -> Option<Json> {
        let rules = self.rules;
        let greatest = greatest_of(self.watermarks_of(items))?;
        let lesser = self
            .watermarks_of(items)
            .filter(|own| greatest.exceeds(own));
        let current = self.pass.bookmark.continuation();
        let is_further = |candidate: &Watermark| {
            current
                .is_none_or(|current| candidate.exceeds(&rules.read_watermark(&current.watermark)))
        };
        let further = greatest_of(lesser)
            .into_iter()
            .chain([greatest])
            .find(is_further)?;
        Some(further.json.clone())
    }

    /// Returns whether a resync has not yet come as far as the polls from the watermark have.
    fn is_short_of_watermark(&self, items: &[Item]) -> bool {
        let Some(stored) = &self.loaded.state.watermark else {
            return false;
        };
        if let Some(token) = &self.pass.bookmark.response_watermark {
            return token != stored;
        }
        let stored = self.rules.read_watermark(stored);
        self.watermarks_of(items).all(|own| stored.exceeds(&own))
    }

    /// Returns whether a known key is neither among `items` nor among the earlier ones of the pass.
    fn lacks_keys_besides(&self, items: &[Item]) -> bool {
        let mut unread = self.loaded.dedupe_index.keys_not_in_this_poll().peekable();
        if unread.peek().is_none() {
            return false;
        }
        let keys = items.iter().filter_map(Item::key);
        let digests: HashSet<_> = keys.map(KeyDigest::of_key).collect();
        unread.any(|key| !digests.contains(&key))
    }

    /// Returns whether an earlier response of the pass has had the item.
    fn has_read(&self, item: &Item) -> bool {
        let comparison = self.loaded.state.comparison.as_deref();
        let index = &self.loaded.dedupe_index;
        Identity::of(item, self.rules).is_in_this_poll(item, comparison, index)
    }

    fn watermarks_of<'a>(
        &self,
        items: &'a [Item],
    ) -> impl Iterator<Item = Watermark<'a>> + use<'a> {
        let times = self.rules.source.times;
        items
            .iter()
            .filter_map(move |item| Watermark::of_item(item, times))
    }
}

fn greatest_of<'a>(watermarks: impl Iterator<Item = Watermark<'a>>) -> Option<Watermark<'a>> {
    watermarks.reduce(|one, other| if other.exceeds(&one) { other } else { one })
}
