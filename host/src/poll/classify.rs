//! Sorts a page's items into events, repeats and dead letters.

use std::collections::HashMap;

use tracing::warn;

use super::dedupe::{DedupeIndex, Observation, Rule, Verdict};
use super::recheck;
use super::rules::PollRules;
use crate::base::text;
use crate::base::time::Timestamp;
use crate::model::commit::{Commit, EventLines, RejectedItem};
use crate::model::digest::{ContentDigest, KeyDigest, KeyNamespace};
use crate::model::event::Envelope;
use crate::model::page::{Item, Labels};
use crate::model::source::DedupeMode;
use crate::model::state::Bookmark;

/// What becomes of an item.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Disposition {
    New,
    Changed,
    NotCompared,
    Deferred,
    Spooled,
    Unchanged,
    KeySeen,
    SetAside,
    SetAsideBefore,
}

impl Disposition {
    /// What is done, and why.
    pub fn in_words(self) -> (&'static str, &'static str) {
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

    fn of(item: &Item, dedupe: DedupeMode, observation: &Observation, is_last: bool) -> Self {
        match (observation.verdict, &item.labels) {
            (Verdict::Repeat, Err(_)) => Self::SetAsideBefore,
            (_, Err(_)) => Self::SetAside,
            (Verdict::Repeat, Ok(Labels { key: Some(_), .. })) if dedupe == DedupeMode::Key => {
                Self::KeySeen
            }
            (Verdict::Repeat, _) => Self::Unchanged,
            (Verdict::NewIfLast, _) if !is_last => Self::Deferred,
            _ if dedupe == DedupeMode::Off => Self::NotCompared,
            (_, Ok(Labels { key: Some(_), .. })) if observation.is_known_key => Self::Changed,
            _ => Self::New,
        }
    }
}

/// Where a page stands in its reading.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    Earlier,
    Last {
        /// Whether the watermark stays short of some items, so that they will be read again.
        is_held_back: bool,
    },
}

/// `dates` are from [`super::advance::note_watermarks`], or empty.
pub(super) fn classify(
    rules: &PollRules,
    dedupe_index: &mut DedupeIndex,
    bookmark: &mut Bookmark,
    items: &[Item],
    dates: &[u32],
    order: Order,
    now: Timestamp,
) -> (Commit, Vec<Disposition>) {
    let mut commit = Commit::default();
    let mut dispositions = Vec::with_capacity(items.len());
    // For each key, the item that is delivered if it stays the key's last.
    let mut deferred = HashMap::new();
    let is_last = order != Order::Earlier;
    let is_read_once = order
        == Order::Last {
            is_held_back: false,
        }
        && bookmark.page == 1
        && !dedupe_index.expects_repeats();
    if rules.dedupe == DedupeMode::Off && rules.is_keyed_parent() {
        for key in items
            .iter()
            .flat_map(|item| &item.labels)
            .flat_map(|labels| &labels.key)
        {
            dedupe_index.observe(
                KeyDigest::new(KeyNamespace::Parent, key.as_bytes()),
                ContentDigest::NONE,
                Rule::Once,
                0,
            );
        }
    }

    let identities: Vec<_> = items
        .iter()
        .map(|item| identify(rules, item, is_read_once))
        .collect();
    let read_again = recheck::rows_read_again(rules, dedupe_index, bookmark, items);

    for (index, (item, identity)) in items.iter().zip(identities).enumerate() {
        let Some((key, content, rule)) = identity else {
            dispositions.push(Disposition::NotCompared);
            continue;
        };
        let mut observation =
            dedupe_index.observe(key, content, rule, dates.get(index).copied().unwrap_or(0));
        if observation.verdict == Verdict::New && read_again.get(index) == Some(&true) {
            observation.verdict = Verdict::Repeat;
        }
        if observation.supersedes_deferred {
            match deferred.remove(&key) {
                Some(earlier) => dispositions[earlier] = Disposition::Unchanged,
                None => commit.deferred.push((key.to_bytes(), None)),
            }
        }
        if observation.verdict == Verdict::NewIfLast {
            deferred.insert(key, index);
        }
        dispositions.push(Disposition::of(item, rules.dedupe, &observation, is_last));
    }
    let deferred: HashMap<usize, KeyDigest> = deferred
        .into_iter()
        .map(|(key, index)| (index, key))
        .collect();

    let envelope = Envelope::new(&rules.source.name, rules.is_split, &bookmark.poll_id, now);
    for (index, (item, disposition)) in items.iter().zip(&dispositions).enumerate() {
        let mut alone = EventLines::default();
        match (disposition, &item.labels) {
            (Disposition::New | Disposition::Changed | Disposition::NotCompared, Ok(labels)) => {
                let expected = || (items.len() - index) * (item.data.text().len() + 256);
                envelope.write(
                    commit.open_batch(expected),
                    bookmark,
                    labels.key.as_deref(),
                    &item.data,
                );
            }
            (Disposition::Deferred, Ok(labels)) => {
                envelope.write(&mut alone, bookmark, labels.key.as_deref(), &item.data);
                commit
                    .deferred
                    .push((deferred[&index].to_bytes(), Some(alone)));
            }
            (Disposition::SetAside, Err(reason)) => {
                envelope.write(&mut alone, bookmark, None, &item.data);
                commit.dead_letters.push(RejectedItem {
                    event: alone,
                    reason: reason.clone(),
                });
            }
            _ => {}
        }
    }
    if let Some(RejectedItem { reason, .. }) = commit.dead_letters.first() {
        let (page, count) = (
            bookmark.page,
            text::count(commit.dead_letters.len(), "item"),
        );
        warn!(
            source = rules.source.name,
            "page {page}: {count} set aside, see `poller dead list`: {reason}"
        );
    }
    (commit, dispositions)
}

/// What dedupe knows an item by; `None` if it cannot be a repeat.
fn identify(
    rules: &PollRules,
    item: &Item,
    is_read_once: bool,
) -> Option<(KeyDigest, ContentDigest, Rule)> {
    if rules.dedupe == DedupeMode::Off && is_read_once && item.labels.is_ok() {
        return None;
    }
    let content = item.content;
    let by_content = |space, rule| {
        (
            KeyDigest::of_content(space, content),
            ContentDigest::NONE,
            rule,
        )
    };
    Some(match (&item.labels, rules.dedupe) {
        (Err(_), _) => by_content(KeyNamespace::DeadLetter, Rule::Once),
        (Ok(_), DedupeMode::Off) => by_content(KeyNamespace::ContentInPoll, Rule::Copies),
        // All responses are about one thing, so a page that changes back has changed.
        (Ok(Labels { key: None, .. }), DedupeMode::Changes) if !rules.is_split => (
            KeyDigest::new(KeyNamespace::Content, b""),
            ContentDigest::new(content),
            Rule::Changes,
        ),
        (Ok(Labels { key: None, .. }), _) => by_content(KeyNamespace::Content, Rule::Copies),
        (Ok(Labels { key: Some(key), .. }), dedupe) => {
            let rule = if dedupe == DedupeMode::Key {
                Rule::Once
            } else {
                Rule::Changes
            };
            (
                KeyDigest::new(KeyNamespace::Key, key.as_bytes()),
                ContentDigest::new(content),
                rule,
            )
        }
    })
}
