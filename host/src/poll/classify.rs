//! Sorts a page's items into events, duplicates and dead letters. A [`Classifier`] shows each item
//! to the dedupe index, makes a [`Decision`], and writes the events into a [`Commit`].

use std::collections::HashMap;

use tracing::warn;

use super::dedupe::{DedupeIndex, MarkSet, Observation, Rule, Verdict};
use super::disposition::{Decision, Disposition};
use super::identity::Identity;
use super::recheck;
use super::rules::PollRules;
use crate::base::text;
use crate::model::commit::{Commit, EventLines, SetAsideItem};
use crate::model::digest::{ContentDigest, KeyDigest, KeyNamespace};
use crate::model::event::{Change, Envelope};
use crate::model::ids::ConsumerId;
use crate::model::key_texts::KeyTextChanges;
use crate::model::page::{Item, Labels};
use crate::model::source::DedupeMode;
use crate::model::state::{Bookmark, SourceState};

/// A guess at the bytes that an event has besides its data, for sizing buffers.
const ESTIMATED_ENVELOPE_SIZE: usize = 256;

/// Whether a page is the last of its pass to be classified.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum PageOrder {
    Earlier,
    Last {
        /// Whether the watermark stays short of some items, so that they will be read again.
        is_held_back: bool,
    },
}

/// Classifies the items of one page.
pub(super) struct Classifier<'a> {
    pub rules: &'a PollRules,
    pub state: &'a SourceState,
    pub dedupe_index: &'a mut DedupeIndex,
    /// The bookmark of the pass, which also numbers the events.
    pub bookmark: &'a mut Bookmark,
    /// This gets the text of each key that the store lacks.
    pub key_texts: &'a mut KeyTextChanges,
    pub order: PageOrder,
}

/// What dedupe has decided about the items of one page.
#[derive(Default)]
struct Decisions {
    /// One decision for each item.
    by_item: Vec<Decision>,
    /// By position on the page, the keys of the items that are new if they stay their key's last.
    deferred_keys: HashMap<usize, KeyDigest>,
    /// The keys whose deferred event from an earlier page is superseded by an item of this one.
    withdrawn_keys: Vec<KeyDigest>,
    /// The positions of the unchanged items that the sources with `revisit` have yet to learn of.
    introduced: Vec<usize>,
}

impl Classifier<'_> {
    /// Returns a commit with the page's events and dead letters, and the decision for each item.
    /// `item_times` are from [`super::advance::record_item_watermarks`], or empty.
    pub fn classify(
        mut self,
        items: &[Item],
        item_times: &[u32],
        envelope: &Envelope,
    ) -> (Commit, Vec<Decision>) {
        self.record_parent_keys(items);
        let decisions = self.decide(items, item_times);
        let commit = self.build_commit(items, &decisions, envelope);
        self.warn_of_dead_letters(&commit.dead_letters);
        (commit, decisions.by_item)
    }

    /// Records the keys of a chain's parent that has dedupe off. A child keeps its state only as
    /// long as the index knows its parent's key.
    fn record_parent_keys(&mut self, items: &[Item]) {
        if self.rules.dedupe != DedupeMode::Off || !self.rules.is_keyed_parent() {
            return;
        }
        for item in items {
            if let Ok(Labels { key: Some(key), .. }) = &item.labels {
                let key = KeyDigest::new(KeyNamespace::Parent, key.as_bytes());
                self.dedupe_index
                    .observe(key, ContentDigest::NONE, Rule::Once, 0);
            }
        }
    }

    /// Shows each item to the dedupe index, and turns the verdicts into decisions.
    fn decide(&mut self, items: &[Item], item_times: &[u32]) -> Decisions {
        let identities = self.identify(items);
        let read_again =
            recheck::rows_read_again(self.rules, self.dedupe_index, self.bookmark, items);
        let comparison = self.state.comparison.as_deref();

        let mut decisions = Decisions::default();
        decisions.by_item.reserve(items.len());
        let mut deferred_positions = HashMap::new();
        for (position, (item, identity)) in items.iter().zip(identities).enumerate() {
            let Some(identity) = identity else {
                let decision = self.apply_skipping(Decision::plain(Disposition::NotCompared));
                decisions.by_item.push(decision);
                continue;
            };
            let key = identity.key;
            if self.check_is_superseded(key) {
                decisions
                    .by_item
                    .push(Decision::plain(Disposition::Superseded));
                continue;
            }
            let item_time = item_times.get(position).copied().unwrap_or(0);
            let mut observation = identity.observe(item, comparison, self.dedupe_index, item_time);
            let is_tombstone = item.labels.as_ref().is_ok_and(|labels| labels.is_deleted);
            if observation.verdict == Verdict::New
                && read_again.get(position) == Some(&true)
                && is_tombstone == observation.was_deleted
            {
                observation.verdict = Verdict::Repeat;
            }
            if observation.supersedes_deferred {
                match deferred_positions.remove(&key) {
                    Some(earlier) => {
                        decisions.by_item[earlier] = Decision::plain(Disposition::Unchanged);
                    }
                    None => decisions.withdrawn_keys.push(key),
                }
            }
            self.keep_key_text(item, key, &observation);
            let is_unintroduced = self.dedupe_index.unmark(MarkSet::Unintroduced, key);
            let decision = self.decide_on(item, key, &mut observation);
            match observation.verdict {
                Verdict::NewIfLast => {
                    deferred_positions.insert(key, position);
                }
                Verdict::Repeat if is_unintroduced && !is_tombstone => {
                    decisions.introduced.push(position);
                }
                Verdict::Repeat | Verdict::New => {}
            }
            decisions.by_item.push(decision);
        }

        decisions.deferred_keys = deferred_positions
            .into_iter()
            .map(|(key, position)| (position, key))
            .collect();
        decisions
    }

    /// Returns whether a later window has had the key. If that window is going to be read again, the
    /// key is marked until it turns up there.
    fn check_is_superseded(&mut self, key: KeyDigest) -> bool {
        let Some(windows) = &self.state.windows else {
            return false;
        };
        let index = &mut *self.dedupe_index;
        let Some(later) = index.later_window_of(key) else {
            index.unmark(MarkSet::Superseded, key);
            return false;
        };
        let is_read_again = match &windows.listing {
            Some(listing) => !index.is_returned_since(key, listing.key_clock),
            None => later.start >= windows.start_of_tail(),
        };
        if is_read_again {
            index.mark(MarkSet::Superseded, key, 0);
        }
        true
    }

    /// Returns the decision for one item. If that is sent again, its verdict becomes `New`.
    fn decide_on(&self, item: &Item, key: KeyDigest, observation: &mut Observation) -> Decision {
        let is_resent = observation.verdict != Verdict::New
            && !observation.is_merged
            && item.labels.is_ok()
            && self.resends(key);
        if is_resent {
            observation.verdict = Verdict::New;
        }
        let mut decision = Decision::of(item, observation, self.rules);
        if is_resent {
            decision.disposition = Disposition::Resent;
        } else if observation.verdict == Verdict::NewIfLast && self.order == PageOrder::Earlier {
            decision.disposition = Disposition::Deferred;
        }
        self.apply_skipping(decision)
    }

    /// Returns whether this pass delivers an item of this key that it would otherwise skip.
    fn resends(&self, key: KeyDigest) -> bool {
        let pending = self.state.listings.pending;
        let is_asked_for = match &self.bookmark.window {
            Some(window) => {
                let mark = self.dedupe_index.mark_of(MarkSet::Resent, key);
                let marked = mark.zip(self.state.windows.as_deref());
                window.resends && marked.is_none_or(|(mark, windows)| mark != window.mark(windows))
            }
            None => self.bookmark.is_resync() && pending.is_some_and(|resync| resync.resends),
        };
        is_asked_for && !self.bookmark.is_second_reading()
    }

    /// Turns the decision to deliver an item into one to only learn it, under `skip_existing`.
    fn apply_skipping(&self, mut decision: Decision) -> Decision {
        if self.rules.is_skipping(self.state) && decision.disposition.is_delivered() {
            decision.disposition = Disposition::Existing;
        }
        decision
    }

    /// Has the store keep the text of an item's key, unless it has that or needs none.
    fn keep_key_text(&mut self, item: &Item, key: KeyDigest, observation: &Observation) {
        if self.state.listings.key_texts.is_none() {
            return;
        }
        let Ok(Labels {
            key: Some(text), ..
        }) = &item.labels
        else {
            return;
        };
        let is_unnamed = self.dedupe_index.unmark(MarkSet::Unnamed, key);
        if !observation.is_known_key {
            self.key_texts.of_new_keys.push(text);
        } else if is_unnamed {
            self.key_texts.of_known_keys.push(text);
        }
    }

    /// Returns each item's identity, or `None` for an item that cannot be a duplicate.
    fn identify(&self, items: &[Item]) -> Vec<Option<Identity>> {
        let skips_index = self.rules.dedupe == DedupeMode::Off && self.is_read_only_once();
        let is_resync = self
            .rules
            .is_resync_in_place_of_poll(self.state, self.bookmark);
        let identify_item = |item: &Item| {
            if skips_index && item.labels.as_ref().is_ok_and(|labels| !labels.is_deleted) {
                None
            } else if is_resync && !self.rules.is_past_watermark(item, self.state) {
                Some(Identity::of(item, self.rules).read_again_by_resync())
            } else {
                Some(Identity::of(item, self.rules))
            }
        };
        items.iter().map(identify_item).collect()
    }

    /// Returns whether this page is a whole poll, whose items no other poll has read or will read.
    fn is_read_only_once(&self) -> bool {
        let is_whole_poll = match self.order {
            PageOrder::Last { is_held_back } => !is_held_back && self.bookmark.page == 1,
            PageOrder::Earlier => {
                let page = self.bookmark.sliced_page.as_ref();
                page.is_some_and(|page| page.is_read_only_once)
            }
        };
        is_whole_poll && self.bookmark.window.is_none() && !self.dedupe_index.expects_repeats()
    }

    /// Writes an event for each item that is delivered, deferred, introduced or set aside.
    fn build_commit(
        &mut self,
        items: &[Item],
        decisions: &Decisions,
        envelope: &Envelope,
    ) -> Commit {
        let mut commit = Commit::default();
        for key in &decisions.withdrawn_keys {
            commit.deferred.push((key.to_bytes(), None));
        }
        let consumers = &self.rules.source.output.consumers;
        let has_chains = consumers.iter().any(ConsumerId::is_chain);
        let bookmark = &mut *self.bookmark;
        for (position, item) in items.iter().enumerate() {
            let Decision {
                disposition,
                change,
            } = decisions.by_item[position];
            let starts_runs = disposition == Disposition::Existing && has_chains;
            match (disposition, &item.labels) {
                (_, Ok(_)) if disposition.is_delivered() || starts_runs => {
                    let items_left = items.len() - position;
                    let event_size = item.data.text().len() + ESTIMATED_ENVELOPE_SIZE;
                    let batch = commit.open_batch(|| items_left * event_size);
                    envelope.write(batch, bookmark, change, item.key(), &item.data);
                }
                (Disposition::Deferred, Ok(_)) => {
                    let mut event = EventLines::default();
                    envelope.write(&mut event, bookmark, change, item.key(), &item.data);
                    let key = decisions.deferred_keys[&position];
                    commit.deferred.push((key.to_bytes(), Some(event)));
                }
                (Disposition::SetAside, Err(reason)) => {
                    let mut event = EventLines::default();
                    envelope.write(&mut event, bookmark, None, None, &item.data);
                    commit.dead_letters.push(SetAsideItem {
                        event,
                        reason: reason.clone(),
                        key: item.key().map(String::from),
                    });
                }
                _ => {}
            }
        }
        for item in decisions
            .introduced
            .iter()
            .map(|position| &items[*position])
        {
            let events = &mut commit.introductions.events;
            envelope.write(
                events,
                bookmark,
                Some(Change::Updated),
                item.key(),
                &item.data,
            );
        }
        commit
    }

    fn warn_of_dead_letters(&self, dead_letters: &[SetAsideItem]) {
        let Some(SetAsideItem { reason, .. }) = dead_letters.first() else {
            return;
        };
        let page = self.bookmark.page;
        let count = text::count(dead_letters.len(), "item");
        warn!(
            source = self.rules.source.name,
            "page {page}: {count} set aside, see `poller dead list`: {reason}"
        );
    }
}
