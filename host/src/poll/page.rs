//! Sorts a page's items into events, repeats and dead letters, and notes their watermarks.

use std::collections::HashMap;

use chrono::TimeDelta;
use tracing::warn;

use super::commit::DeadLetter;
use super::dedupe::{Content, Key, Rule, Sighting, Space, Verdict};
use super::event::Envelope;
use super::state::Bookmark;
use super::watermark::Watermark;
use super::{Commit, Lines, Rules, Seen};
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

/// `dates` are from [`note_watermarks`], or empty.
pub(super) fn absorb(
    rules: &Rules,
    seen: &mut Seen,
    bookmark: &mut Bookmark,
    items: &[Item],
    dates: &[u32],
    is_last: bool,
    now: Timestamp,
) -> (Commit, Vec<Fate>) {
    let mut commit = Commit::default();
    let mut fates = Vec::with_capacity(items.len());
    // For each key, the item that is delivered if it stays the key's last.
    let mut deferred = HashMap::new();
    let is_whole_poll = is_last && bookmark.page == 1 && !seen.has_unfinished_poll();

    let identities: Vec<_> =
        items.iter().map(|item| identify(rules, item, is_whole_poll)).collect();

    for (index, (item, identity)) in items.iter().zip(identities).enumerate() {
        let Some((key, content, rule)) = identity else {
            fates.push(Fate::NotCompared);
            continue;
        };
        let sighting = seen.sight(key, content, rule, dates.get(index).copied().unwrap_or(0));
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
fn identify(rules: &Rules, item: &Item, is_whole_poll: bool) -> Option<(Key, Content, Rule)> {
    if rules.dedupe == Dedupe::Off && is_whole_poll && item.labels.is_ok() {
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

/// Comes before the page's items are sighted, while `seen` holds the earlier pages only. Returns the
/// Unix time of each item's watermark, or 0.
pub(super) fn note_watermarks(
    rules: &Rules,
    seen: &mut Seen,
    bookmark: &mut Bookmark,
    items: &[Item],
) -> Vec<u32> {
    if !rules.has_item_watermarks {
        return Vec::new();
    }
    // Where dedupe has not seen the earlier pages' keys, they are noted here.
    let space = if rules.dedupe == Dedupe::Off || rules.source.reverse {
        Space::KeyInPoll
    } else {
        Space::Key
    };
    let key =
        |item: &Item| Some(Key::new(space, item.labels.as_ref().ok()?.key.as_ref()?.as_bytes()));
    let read = |json| Watermark::read(json, rules.source.times);
    let began = bookmark.server_started.unwrap_or(bookmark.started);
    let earlier = bookmark.greatest_watermark.take();
    let (mut greatest, mut dates) = (earlier.as_ref().map(read), vec![0; items.len()]);
    for (item, date) in items.iter().zip(&mut dates) {
        let Some(watermark) =
            item.labels.as_ref().ok().and_then(|labels| labels.watermark.as_ref()).map(read)
        else {
            continue;
        };
        let time = watermark.time();
        *date = time.and_then(|time| time.timestamp().try_into().ok()).unwrap_or(0);
        // An API that writes whole seconds dates an edit up to one second early.
        if time > began.checked_sub_signed(TimeDelta::seconds(1)) {
            let before_edit = key(item).and_then(|key| seen.in_this_poll(key));
            bookmark.ceiling = bookmark.ceiling.into_iter().chain(before_edit).min();
        }
        // Moving past the start would jump over edits to rows whose pages have already gone by.
        if time <= Some(began)
            && greatest.as_ref().is_none_or(|greatest| watermark.exceeds(greatest))
        {
            greatest = Some(watermark);
        }
    }
    bookmark.greatest_watermark = greatest.map(|greatest| greatest.json.clone());
    if space == Space::KeyInPoll {
        for (key, date) in items
            .iter()
            .zip(&dates)
            .filter(|(_, date)| **date > 0)
            .filter_map(|(item, date)| Some((key(item)?, *date)))
        {
            seen.sight(key, Content::NONE, Rule::Once, date);
        }
    }
    let first =
        items.iter().flat_map(|item| &item.labels).find_map(|labels| labels.watermark.as_ref());
    let is_far_off = |json| {
        Watermark::read(json, rules.source.times)
            .time()
            .is_some_and(|time| (time - began).num_days() > 366)
    };
    let doubt = match first {
        None if !items.is_empty() => Some("is null for every item; is its path right?"),
        Some(json) if bookmark.greatest_watermark.is_none() && is_far_off(json) => {
            Some("is years ahead and does not move; is `watermark_unit` right?")
        }
        Some(json) if Watermark::read(json, rules.source.times).looks_like_unknown_time() => Some(
            "looks like a time, but compares as text; convert it in the hook, as with `strptime(…) | mktime`",
        ),
        _ => None,
    };
    if let Some(doubt) = doubt.filter(|_| bookmark.page == 1) {
        warn!(source = rules.source.name, "on page 1, `watermark` {doubt}");
    }
    dates
}
