//! Sorts a page's items into events, repeats and dead letters.

use std::collections::HashMap;

use tracing::warn;

use super::commit::DeadLetter;
use super::dedupe::{Content, Key, Rule, Sighting, Space, Verdict};
use super::event::Envelope;
use super::state::Bookmark;
use super::{Commit, Lines, Rules, Seen, recheck};
use crate::Timestamp;
use crate::config::Dedupe;
use crate::logic::{Item, Labels};

/// What becomes of an item.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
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

impl Fate {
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

    fn of(item: &Item, dedupe: Dedupe, sighting: &Sighting, is_last: bool) -> Self {
        match (sighting.verdict, &item.labels) {
            (Verdict::Repeat, Err(_)) => Self::SetAsideBefore,
            (_, Err(_)) => Self::SetAside,
            (Verdict::Repeat, Ok(Labels { key: Some(_), .. })) if dedupe == Dedupe::Key => {
                Self::KeySeen
            }
            (Verdict::Repeat, _) => Self::Unchanged,
            (Verdict::NewIfLast, _) if !is_last => Self::Deferred,
            _ if dedupe == Dedupe::Off => Self::NotCompared,
            (_, Ok(Labels { key: Some(_), .. })) if sighting.is_known_key => Self::Changed,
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
pub(super) fn absorb(
    rules: &Rules,
    seen: &mut Seen,
    bookmark: &mut Bookmark,
    items: &[Item],
    dates: &[u32],
    order: Order,
    now: Timestamp,
) -> (Commit, Vec<Fate>) {
    let mut commit = Commit::default();
    let mut fates = Vec::with_capacity(items.len());
    // For each key, the item that is delivered if it stays the key's last.
    let mut deferred = HashMap::new();
    let is_last = order != Order::Earlier;
    let is_read_once = order == Order::Last { is_held_back: false }
        && bookmark.page == 1
        && !seen.expects_repeats();
    if rules.dedupe == Dedupe::Off && rules.is_keyed_parent() {
        for key in items.iter().flat_map(|item| &item.labels).flat_map(|labels| &labels.key) {
            seen.sight(Key::new(Space::Parent, key.as_bytes()), Content::NONE, Rule::Once, 0);
        }
    }

    let identities: Vec<_> = items.iter().map(|item| identify(rules, item, is_read_once)).collect();
    let read_again = recheck::rows_read_again(rules, seen, bookmark, items);

    for (index, (item, identity)) in items.iter().zip(identities).enumerate() {
        let Some((key, content, rule)) = identity else {
            fates.push(Fate::NotCompared);
            continue;
        };
        let mut sighting = seen.sight(key, content, rule, dates.get(index).copied().unwrap_or(0));
        if sighting.verdict == Verdict::New && read_again.get(index) == Some(&true) {
            sighting.verdict = Verdict::Repeat;
        }
        if sighting.supersedes_deferred {
            match deferred.remove(&key) {
                Some(earlier) => fates[earlier] = Fate::Unchanged,
                None => commit.deferred.push((key.to_bytes(), None)),
            }
        }
        if sighting.verdict == Verdict::NewIfLast {
            deferred.insert(key, index);
        }
        fates.push(Fate::of(item, rules.dedupe, &sighting, is_last));
    }
    let deferred: HashMap<usize, Key> =
        deferred.into_iter().map(|(key, index)| (index, key)).collect();

    let envelope = Envelope::new(&rules.source.name, rules.is_split, &bookmark.poll_id, now);
    for (index, (item, fate)) in items.iter().zip(&fates).enumerate() {
        let mut alone = Lines::default();
        match (fate, &item.labels) {
            (Fate::New | Fate::Changed | Fate::NotCompared, Ok(labels)) => {
                let expected = || (items.len() - index) * (item.data.text().len() + 256);
                envelope.write(
                    commit.open_batch(expected),
                    bookmark,
                    labels.key.as_deref(),
                    &item.data,
                );
            }
            (Fate::Deferred, Ok(labels)) => {
                envelope.write(&mut alone, bookmark, labels.key.as_deref(), &item.data);
                commit.deferred.push((deferred[&index].to_bytes(), Some(alone)));
            }
            (Fate::SetAside, Err(reason)) => {
                envelope.write(&mut alone, bookmark, None, &item.data);
                commit.dead_letters.push(DeadLetter { event: alone, reason: reason.clone() });
            }
            _ => {}
        }
    }
    if let Some(DeadLetter { reason, .. }) = commit.dead_letters.first() {
        let (page, count) =
            (bookmark.page, crate::wording::count(commit.dead_letters.len(), "item"));
        warn!(
            source = rules.source.name,
            "page {page}: {count} set aside, see `poller dead list`: {reason}"
        );
    }
    (commit, fates)
}

/// What dedupe knows an item by; `None` if it cannot be a repeat.
fn identify(rules: &Rules, item: &Item, is_read_once: bool) -> Option<(Key, Content, Rule)> {
    if rules.dedupe == Dedupe::Off && is_read_once && item.labels.is_ok() {
        return None;
    }
    let content = item.content;
    let by_content = |space, rule| (Key::of_content(space, content), Content::NONE, rule);
    Some(match (&item.labels, rules.dedupe) {
        (Err(_), _) => by_content(Space::DeadLetter, Rule::Once),
        (Ok(_), Dedupe::Off) => by_content(Space::ContentInPoll, Rule::Copies),
        // All responses are about one thing, so a page that changes back has changed.
        (Ok(Labels { key: None, .. }), Dedupe::Changes) if !rules.is_split => {
            (Key::new(Space::Content, b""), Content::new(content), Rule::Changes)
        }
        (Ok(Labels { key: None, .. }), _) => by_content(Space::Content, Rule::Copies),
        (Ok(Labels { key: Some(key), .. }), dedupe) => {
            let rule = if dedupe == Dedupe::Key { Rule::Once } else { Rule::Changes };
            (Key::new(Space::Key, key.as_bytes()), Content::new(content), rule)
        }
    })
}
