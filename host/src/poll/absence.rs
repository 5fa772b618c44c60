//! Decides which keys are gone. A wrong deletion is worse than a late one, so any doubt puts it off.
//!
//! A key that a whole listing lacks gets an [`Absence`] as its mark in the dedupe index, and loses
//! that as soon as any request returns it. At the end of each whole listing, [`judge`] confirms the
//! absences for which there is enough evidence.

use super::dedupe::{DedupeIndex, MarkSet};
use crate::base::time::Timestamp;
use crate::model::digest::KeyDigest;
use crate::model::listing::{HeldDeletions, Listing, ListingHistory};
use crate::model::page::Item;
use crate::model::window::WindowListing;

/// A list may be too busy for one listing ever to close the gaps of another. A key is then deleted
/// once this many in a row have lacked it, which only a long run of bad luck brings about.
pub(super) const MAX_LISTINGS_IN_DOUBT: u8 = 4;
/// `max_deletes` does not apply to this many keys or fewer, so that a short list can become empty.
const ALWAYS_ALLOWED_DELETES: u64 = 100;

/// What is known of a key that a whole listing has lacked. It is stored as a number.
#[derive(Clone, Copy, Default)]
pub(super) struct Absence {
    /// How many finished listings in a row have lacked the key.
    listings: u8,
    /// Whether the listing has returned the key, but another hook has failed on its item.
    is_set_aside: bool,
    /// Whether the key may be that of an item on which `key` has failed.
    may_be_set_aside: bool,
    /// Whether an operator has exempted it from `max_deletes`.
    is_allowed: bool,
    /// Whether the key is to be deleted now.
    is_confirmed: bool,
    /// Whether the last listing to lack the key closed the gaps of one before it that lacked it too.
    is_past_gaps: bool,
}

impl Absence {
    fn pack(self) -> u64 {
        let flags = [
            self.is_set_aside,
            self.may_be_set_aside,
            self.is_allowed,
            self.is_confirmed,
            self.is_past_gaps,
        ];
        let [a, b, c, d, e] = flags.map(u8::from);
        u16::from_le_bytes([self.listings, a | b << 1 | c << 2 | d << 3 | e << 4]).into()
    }

    fn unpack(number: u64) -> Self {
        let [listings, flags, ..] = number.to_le_bytes();
        Self {
            listings,
            is_set_aside: flags & 1 != 0,
            may_be_set_aside: flags & 2 != 0,
            is_allowed: flags & 4 != 0,
            is_confirmed: flags & 8 != 0,
            is_past_gaps: flags & 16 != 0,
        }
    }
}

/// What a whole listing has led to.
#[derive(Default)]
pub(super) struct Judgement {
    /// How many keys are to be deleted now.
    pub confirmed: u64,
    /// How many wait for another listing.
    pub unconfirmed: u64,
    /// How many are kept because they may belong to items on which `key` has failed.
    pub may_be_set_aside: u64,
    /// This is present if there are too many to delete any.
    pub held: Option<HeldDeletions>,
}

/// Notes that a request has returned these items. `listing` is that of the pass, if it has one.
pub(super) fn note_returned(
    index: &mut DedupeIndex,
    mut listing: Option<&mut Listing>,
    items: &[Item],
) {
    for item in items {
        match (item.key(), &mut listing) {
            (Some(key), Some(_)) if item.labels.is_err() => {
                let absence = Absence {
                    is_set_aside: true,
                    ..Absence::default()
                };
                index.mark(MarkSet::Lacking, KeyDigest::of_key(key), absence.pack());
            }
            (Some(key), _) if index.has_marks(MarkSet::Lacking) => {
                index.unmark(MarkSet::Lacking, KeyDigest::of_key(key));
            }
            (None, Some(listing)) => {
                let digest = *item.fingerprint().0.first_chunk().expect("it has twelve");
                let sum = listing
                    .keyless_items
                    .wrapping_add(u64::from_le_bytes(digest));
                listing.keyless_items = sum;
            }
            _ => {}
        }
    }
}

/// Marks the keys that the first reading of a listing has not returned. Call it before that
/// reading is finished in the index.
pub(super) fn mark_lacking(index: &mut DedupeIndex, listing: &mut Listing) {
    let is_unmarked = |key: &KeyDigest| {
        let sets = [MarkSet::Lacking, MarkSet::Unnamed];
        sets.iter().all(|set| index.mark_of(*set, *key).is_none())
    };
    let lacking: Vec<_> = index.keys_not_in_this_poll().filter(is_unmarked).collect();
    for key in lacking {
        index.mark(MarkSet::Lacking, key, Absence::default().pack());
    }
    if index.has_marks(MarkSet::Lacking) {
        listing.known = index.count_remembered_keys() as u64;
    }
}

/// Does what [`mark_lacking`] does for a listing in windows from `origin` on. Call it when its last
/// window is finished in the index.
pub(super) fn mark_lacking_in_windows(
    index: &mut DedupeIndex,
    listing: &WindowListing,
    origin: Timestamp,
) {
    let has_mark = |index: &DedupeIndex, set, key| index.mark_of(set, key).is_some();
    // A key that is lacking already looks as if it had been returned, so that it does not age.
    let is_unreturned = |key: &KeyDigest| {
        !index.is_returned_since(*key, listing.key_clock) || has_mark(index, MarkSet::Lacking, *key)
    };
    let unreturned: Vec<_> = index
        .keys_not_in_this_poll()
        .filter(is_unreturned)
        .collect();
    for key in unreturned {
        // A backfill may have brought the key from before the listing's start.
        let was_not_asked_for = match index.window_of(key) {
            Some(window) => window.start < origin || listing.without_content.overlaps(window),
            // The key is from before the source had `window`, so it may belong to any.
            None => !listing.without_content.is_empty(),
        };
        let sets = [MarkSet::Lacking, MarkSet::Unnamed, MarkSet::Superseded];
        if was_not_asked_for {
            index.unmark(MarkSet::Lacking, key);
        } else if !sets.iter().any(|set| has_mark(index, *set, key)) {
            index.mark(MarkSet::Lacking, key, Absence::default().pack());
        }
    }
}

/// Counts a whole listing against each lacking key, and confirms those that are gone. `history` is
/// as it was before the listing, and `max_deletes` is in percent.
pub(super) fn judge(
    index: &mut DedupeIndex,
    listing: &Listing,
    history: &ListingHistory,
    max_deletes: f64,
) -> Judgement {
    let allows_deletes = history.pending.is_some_and(|resync| resync.allows_deletes);
    // An item that was there beside a key, with the same content, cannot be that key's.
    let has_new_keyless_items = listing.keyless_items != history.keyless_items;
    let marks: Vec<_> = index.marks(MarkSet::Lacking).collect();
    let mut absences = Vec::with_capacity(marks.len());
    for (key, number) in marks {
        let mut absence = Absence::unpack(number);
        if absence.is_set_aside {
            index.unmark(MarkSet::Lacking, key);
            continue;
        }
        absence.may_be_set_aside =
            listing.keyless_items != 0 && (has_new_keyless_items || absence.may_be_set_aside);
        absence.listings = if absence.may_be_set_aside {
            0
        } else {
            MAX_LISTINGS_IN_DOUBT.min(absence.listings + 1)
        };
        absence.is_allowed |= allows_deletes;
        absences.push((key, absence));
    }

    let mut judgement = Judgement {
        held: find_excess(&absences, listing, history, max_deletes),
        ..Judgement::default()
    };
    let are_gaps_closed = listing.gaps.are_closed(history);
    let lacks_new_keys = absences.iter().any(|(_, absence)| absence.listings == 1);
    let may_follow_a_slip = listing.gaps.may_follow_a_slip(history, lacks_new_keys);
    for (key, mut absence) in absences {
        let needed_listings = match listing.pages {
            1 => 1,
            // No row slips between pages that go by the watermark.
            _ if listing.has_checked_windows || listing.continuation.is_some() => 2,
            // A row that has slipped through one listing can dodge the next by an edit that moves it
            // to the first page. The listing after that finds it there.
            _ if are_gaps_closed && (absence.is_past_gaps || !may_follow_a_slip) => 2,
            _ => MAX_LISTINGS_IN_DOUBT,
        };
        absence.is_past_gaps = are_gaps_closed && absence.listings >= 2;
        absence.is_confirmed = judgement.held.is_none() && absence.listings >= needed_listings;
        if absence.is_confirmed {
            judgement.confirmed += 1;
        } else if absence.may_be_set_aside {
            judgement.may_be_set_aside += 1;
        } else {
            judgement.unconfirmed += 1;
        }
        index.mark(MarkSet::Lacking, key, absence.pack());
    }
    judgement
}

/// Returns the numbers, if more keys are lacking than `max_deletes` allows.
fn find_excess(
    absences: &[(KeyDigest, Absence)],
    listing: &Listing,
    history: &ListingHistory,
    max_deletes: f64,
) -> Option<HeldDeletions> {
    let counts = |absence: &Absence| !absence.is_allowed && !absence.may_be_set_aside;
    let lacking = absences
        .iter()
        .filter(|(_, absence)| counts(absence))
        .count() as u64;
    // The keys that have come since must not make the same deletions look like a smaller share.
    let known_before = history.held.map_or(listing.known, |held| held.known);
    let known = listing.known.min(known_before).max(lacking);
    let is_excess =
        lacking > ALWAYS_ALLOWED_DELETES && lacking as f64 * 100.0 > known as f64 * max_deletes;
    is_excess.then_some(HeldDeletions { lacking, known })
}

/// Confirms that every key is gone, as it is when the parent's key has been deleted.
pub(super) fn confirm_all(index: &mut DedupeIndex) {
    let absence = Absence {
        is_confirmed: true,
        ..Absence::default()
    };
    index.clear_marks(MarkSet::Lacking);
    index.mark_all_keys(MarkSet::Lacking, absence.pack());
}

/// Deletes the key from the index if it is confirmed to be gone, and returns whether it was.
pub(super) fn delete_if_confirmed(index: &mut DedupeIndex, key: KeyDigest) -> bool {
    let mark = index.mark_of(MarkSet::Lacking, key);
    if !mark.is_some_and(|number| Absence::unpack(number).is_confirmed) {
        return false;
    }
    index.unmark(MarkSet::Lacking, key);
    index.unmark(MarkSet::Unintroduced, key);
    index.delete_key(key);
    true
}
