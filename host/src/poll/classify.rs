//! Sorts a page's items into events, duplicates and dead letters. A [`Classifier`] shows each item
//! to the dedupe index, gives it a [`Disposition`], and writes the events into a [`Commit`].

use std::collections::HashMap;

use tracing::warn;

use super::dedupe::{DedupeIndex, Observation, Rule, Verdict};
use super::recheck;
use super::rules::PollRules;
use crate::base::text;
use crate::base::time::Timestamp;
use crate::model::commit::{Commit, EventLines, SetAsideItem};
use crate::model::digest::{ContentDigest, KeyDigest, KeyNamespace};
use crate::model::event::Envelope;
use crate::model::page::{Item, Labels};
use crate::model::source::DedupeMode;
use crate::model::state::Bookmark;

/// A guess at the bytes that an event has besides its data, for sizing buffers.
const ESTIMATED_ENVELOPE_SIZE: usize = 256;

/// What becomes of an item.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Disposition {
    /// The item is delivered, because it has not been seen before.
    New,
    /// The item is delivered, because its key is known but its content is new.
    Changed,
    /// The item is delivered, because dedupe is off.
    NotCompared,
    /// The item is delivered at the poll's end, unless a later item has the same key.
    Deferred,
    /// The item is in the spool of a `reverse` poll, and is classified after the last page.
    Spooled,
    /// The item is skipped, because it has been seen with the same content.
    Unchanged,
    /// The item is skipped, because its key has been seen and `dedupe` is `key`.
    KeySeen,
    /// The item becomes a dead letter, because a hook failed on it.
    SetAside,
    /// The item is skipped, because it has already become a dead letter.
    SetAsideBefore,
}

impl Disposition {
    /// Returns what is done with the item, and the reason, in words for the user.
    pub fn action_and_reason(self) -> (&'static str, &'static str) {
        match self {
            Self::New => ("deliver", "new"),
            Self::Changed => ("deliver", "changed"),
            Self::NotCompared => ("deliver", "dedupe is off"),
            Self::Deferred => ("hold", "new if it stays its key's last in this poll"),
            Self::Spooled => ("hold", "`reverse` waits for the last page"),
            Self::Unchanged => ("skip", "seen before, unchanged"),
            Self::KeySeen => ("skip", "its key has been seen"),
            Self::SetAside => ("set aside", "a hook failed on it"),
            Self::SetAsideBefore => ("skip", "already set aside"),
        }
    }

    fn of(item: &Item, dedupe: DedupeMode, observation: &Observation, order: PageOrder) -> Self {
        let Ok(labels) = &item.labels else {
            return match observation.verdict {
                Verdict::Repeat => Self::SetAsideBefore,
                Verdict::New | Verdict::NewIfLast => Self::SetAside,
            };
        };
        let has_key = labels.key.is_some();
        match observation.verdict {
            Verdict::Repeat if has_key && dedupe == DedupeMode::Key => Self::KeySeen,
            Verdict::Repeat => Self::Unchanged,
            Verdict::NewIfLast if order == PageOrder::Earlier => Self::Deferred,
            _ if dedupe == DedupeMode::Off => Self::NotCompared,
            _ if has_key && observation.is_known_key => Self::Changed,
            _ => Self::New,
        }
    }
}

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
    pub dedupe_index: &'a mut DedupeIndex,
    /// The bookmark of the pass, which also numbers the events.
    pub bookmark: &'a mut Bookmark,
    pub order: PageOrder,
}

/// What dedupe has decided about the items of one page.
struct Decisions {
    /// One disposition for each item.
    dispositions: Vec<Disposition>,
    /// By position on the page, the keys of the items that are new if they stay their key's last.
    deferred_keys: HashMap<usize, KeyDigest>,
    /// The keys whose deferred event from an earlier page is superseded by an item of this one.
    withdrawn_keys: Vec<KeyDigest>,
}

impl Classifier<'_> {
    /// Returns a commit with the page's events and dead letters, and each item's disposition.
    /// `item_times` are from [`super::advance::record_item_watermarks`], or empty.
    pub fn classify(
        mut self,
        items: &[Item],
        item_times: &[u32],
        now: Timestamp,
    ) -> (Commit, Vec<Disposition>) {
        self.record_parent_keys(items);
        let decisions = self.decide(items, item_times);
        let commit = self.build_commit(items, &decisions, now);
        self.warn_of_dead_letters(&commit.dead_letters);
        (commit, decisions.dispositions)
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

    /// Shows each item to the dedupe index, and turns the verdicts into dispositions.
    fn decide(&mut self, items: &[Item], item_times: &[u32]) -> Decisions {
        let identities = self.identify(items);
        let read_again =
            recheck::rows_read_again(self.rules, self.dedupe_index, self.bookmark, items);

        let mut dispositions = Vec::with_capacity(items.len());
        let mut withdrawn_keys = Vec::new();
        let mut deferred_positions = HashMap::new();
        for (position, (item, identity)) in items.iter().zip(identities).enumerate() {
            let Some(Identity { key, content, rule }) = identity else {
                dispositions.push(Disposition::NotCompared);
                continue;
            };
            let item_time = item_times.get(position).copied().unwrap_or(0);
            let mut observation = self.dedupe_index.observe(key, content, rule, item_time);
            if observation.verdict == Verdict::New && read_again.get(position) == Some(&true) {
                observation.verdict = Verdict::Repeat;
            }
            if observation.supersedes_deferred {
                match deferred_positions.remove(&key) {
                    Some(earlier) => dispositions[earlier] = Disposition::Unchanged,
                    None => withdrawn_keys.push(key),
                }
            }
            if observation.verdict == Verdict::NewIfLast {
                deferred_positions.insert(key, position);
            }
            let disposition = Disposition::of(item, self.rules.dedupe, &observation, self.order);
            dispositions.push(disposition);
        }

        let deferred_keys = deferred_positions
            .into_iter()
            .map(|(key, position)| (position, key))
            .collect();
        Decisions {
            dispositions,
            deferred_keys,
            withdrawn_keys,
        }
    }

    /// Returns each item's identity, or `None` for an item that cannot be a duplicate.
    fn identify(&self, items: &[Item]) -> Vec<Option<Identity>> {
        let skips_index = self.rules.dedupe == DedupeMode::Off && self.is_read_only_once();
        let identify_item = |item: &Item| {
            if skips_index && item.labels.is_ok() {
                None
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
        is_whole_poll && !self.dedupe_index.expects_repeats()
    }

    /// Writes an event for each item that is delivered, deferred or set aside.
    fn build_commit(&mut self, items: &[Item], decisions: &Decisions, now: Timestamp) -> Commit {
        let mut commit = Commit::default();
        for key in &decisions.withdrawn_keys {
            commit.deferred.push((key.to_bytes(), None));
        }
        let rules = self.rules;
        let bookmark = &mut *self.bookmark;
        let envelope = Envelope::new(&rules.source.name, rules.is_split, &bookmark.poll_id, now);
        for (position, item) in items.iter().enumerate() {
            match (decisions.dispositions[position], &item.labels) {
                (
                    Disposition::New | Disposition::Changed | Disposition::NotCompared,
                    Ok(labels),
                ) => {
                    let items_left = items.len() - position;
                    let event_size = item.data.text().len() + ESTIMATED_ENVELOPE_SIZE;
                    let batch = commit.open_batch(|| items_left * event_size);
                    envelope.write(batch, bookmark, labels.key.as_deref(), &item.data);
                }
                (Disposition::Deferred, Ok(labels)) => {
                    let mut event = EventLines::default();
                    envelope.write(&mut event, bookmark, labels.key.as_deref(), &item.data);
                    let key = decisions.deferred_keys[&position];
                    commit.deferred.push((key.to_bytes(), Some(event)));
                }
                (Disposition::SetAside, Err(reason)) => {
                    let mut event = EventLines::default();
                    envelope.write(&mut event, bookmark, None, &item.data);
                    let reason = reason.clone();
                    commit.dead_letters.push(SetAsideItem { event, reason });
                }
                _ => {}
            }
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

/// What the dedupe index knows an item by, and the rule that it compares it with.
struct Identity {
    key: KeyDigest,
    content: ContentDigest,
    rule: Rule,
}

impl Identity {
    fn of(item: &Item, rules: &PollRules) -> Self {
        let Ok(labels) = &item.labels else {
            return Self::by_content(item, KeyNamespace::DeadLetter, Rule::Once);
        };
        match (&labels.key, rules.dedupe) {
            (_, DedupeMode::Off) => {
                Self::by_content(item, KeyNamespace::ContentInPoll, Rule::Copies)
            }
            (Some(key), DedupeMode::Key) => Self::by_key(item, key, Rule::Once),
            (Some(key), DedupeMode::Changes) => Self::by_key(item, key, Rule::Changes),
            // All responses are about one thing, so a page that changes back has changed.
            (None, DedupeMode::Changes) if !rules.is_split => Self {
                key: KeyDigest::new(KeyNamespace::Content, b""),
                content: ContentDigest::new(item.fingerprint()),
                rule: Rule::Changes,
            },
            (None, _) => Self::by_content(item, KeyNamespace::Content, Rule::Copies),
        }
    }

    fn by_key(item: &Item, key: &str, rule: Rule) -> Self {
        Self {
            key: KeyDigest::new(KeyNamespace::Key, key.as_bytes()),
            content: ContentDigest::new(item.fingerprint()),
            rule,
        }
    }

    /// Returns an identity in which the item's content serves as its key.
    fn by_content(item: &Item, namespace: KeyNamespace, rule: Rule) -> Self {
        Self {
            key: KeyDigest::of_content(namespace, item.fingerprint()),
            content: ContentDigest::NONE,
            rule,
        }
    }
}
