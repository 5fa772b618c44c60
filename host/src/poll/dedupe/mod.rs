//! Which items a source has already delivered.
//!
//! The index is in memory, and the store keeps a log of the changes to it, one block a page: a
//! row for each key would touch a B-tree page for each key. Loading replays the log.

mod digest;
mod log;

use std::collections::HashMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use digest::{Content, Key, Space};
pub use log::KeyLog;

use log::{Entry, Log};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Rule {
    /// Only a key's first item is new.
    Once,
    /// An item is new if its poll has more copies of it than the poll before.
    Copies,
    /// Like `Copies`, after adjacent repeats collapse; and a changed last item is always new.
    Changes,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verdict {
    New,
    Repeat,
    /// New if the poll brings nothing more for the key, which only its end can show.
    NewIfLast,
}

pub struct Sighting {
    pub verdict: Verdict,
    pub is_known_key: bool,
    /// The key's earlier `NewIfLast` was not its last after all.
    pub supersedes_deferred: bool,
}

#[derive(Default)]
pub struct Seen {
    /// From finished polls.
    remembered: HashMap<Key, Remembered>,
    /// From polls that were given up since the last one finished. It goes before `remembered`.
    unfinished: HashMap<Key, Versions>,
    current: HashMap<Key, Current>,
    /// Whether the current poll's events are held back, and so are lost with it.
    is_held: bool,
    /// Milliseconds of successful polling.
    clock: u64,
    /// Keys last returned before this reading of `clock` are forgotten.
    horizon: u64,
    log: Log,
}

struct Remembered {
    versions: Versions,
    returned_at: u64,
}

struct Current {
    versions: Versions,
    last_verdict: Verdict,
}

/// What one poll had for one key.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Versions {
    last: Content,
    /// `None` in the usual case: one copy of `last`.
    #[expect(clippy::box_collection, reason = "a map is six words, for each of millions of keys")]
    copies: Option<Box<HashMap<Content, u64>>>,
}

impl Versions {
    fn one(content: Content) -> Self {
        Self { last: content, copies: None }
    }

    fn count(&self, content: Content) -> u64 {
        match &self.copies {
            Some(copies) => copies.get(&content).copied().unwrap_or(0),
            None => (content == self.last).into(),
        }
    }

    fn copies(&mut self) -> &mut HashMap<Content, u64> {
        self.copies.get_or_insert_with(|| Box::new([(self.last, 1)].into()))
    }

    fn push(&mut self, content: Content) {
        *self.copies().entry(content).or_default() += 1;
        self.last = content;
    }
}

impl Seen {
    /// Gives up the poll in progress, if there is one.
    pub fn begin_poll(&mut self, is_held: bool) {
        if self.current.is_empty() && self.is_held == is_held {
            return;
        }
        self.log.push(&Entry::Began { is_held });
        for (key, Current { mut versions, last_verdict }) in std::mem::take(&mut self.current) {
            if self.is_held && key.space() != Space::DeadLetter {
                continue;
            }
            if let Some(mut earlier) = self.earlier(key).cloned() {
                for (content, count) in earlier.copies().drain() {
                    let copies = versions.copies().entry(content).or_default();
                    *copies = count.max(*copies);
                }
                if last_verdict != Verdict::New {
                    versions.last = earlier.last;
                }
            }
            self.unfinished.insert(key, versions);
        }
        self.is_held = is_held;
    }

    pub fn sight(&mut self, key: Key, content: Content, rule: Rule) -> Sighting {
        self.log.push(&Entry::Sighted { key, content, rule });
        let before = self.current.remove(&key);
        let supersedes_deferred =
            before.as_ref().is_some_and(|before| before.last_verdict == Verdict::NewIfLast);
        let is_first = before.is_none();
        let versions = match (before, rule) {
            (Some(before), Rule::Changes) if before.versions.last == content => {
                self.current.insert(key, before);
                return Sighting {
                    verdict: Verdict::Repeat,
                    is_known_key: true,
                    supersedes_deferred: false,
                };
            }
            (None, _) | (_, Rule::Once) => Versions::one(content),
            (Some(Current { mut versions, .. }), _) => {
                versions.push(content);
                versions
            }
        };
        let earlier = self.earlier(key);
        let is_known_key = !is_first || earlier.is_some();
        let verdict = match (earlier, rule) {
            (None, Rule::Once) if is_first => Verdict::New,
            (_, Rule::Once) => Verdict::Repeat,
            (None, _) => Verdict::New,
            (Some(earlier), _) if versions.count(content) > earlier.count(content) => Verdict::New,
            (Some(earlier), Rule::Changes) if self.ends_differently(key, earlier, &versions) => {
                Verdict::NewIfLast
            }
            (Some(_), _) => Verdict::Repeat,
        };
        self.current.insert(key, Current { versions, last_verdict: verdict });
        Sighting { verdict, is_known_key, supersedes_deferred }
    }

    /// `elapsed` is how much older the keys are that this poll did not return.
    pub fn finish_poll(&mut self, elapsed: Duration, remember: Duration) {
        if self.remembered.is_empty() && self.unfinished.is_empty() && self.current.is_empty() {
            return;
        }
        let milliseconds = |time: Duration| u64::try_from(time.as_millis()).unwrap_or(u64::MAX);
        let clock = self.clock.saturating_add(milliseconds(elapsed));
        self.close(clock, self.horizon.max(clock.saturating_sub(milliseconds(remember))));
        if self.log.is_due_for_rewrite() {
            self.rewrite_log();
        }
    }

    pub fn is_in_this_poll(&self, key: Key) -> bool {
        self.current.contains_key(&key)
    }

    pub fn has_unfinished_poll(&self) -> bool {
        !self.unfinished.is_empty()
    }

    fn close(&mut self, clock: u64, horizon: u64) {
        self.log.push(&Entry::Finished { clock, horizon });
        (self.clock, self.horizon) = (clock, horizon);
        let current = std::mem::take(&mut self.current)
            .into_iter()
            .map(|(key, current)| (key, current.versions));
        for (key, versions) in std::mem::take(&mut self.unfinished).into_iter().chain(current) {
            if key.space().outlives_its_poll() {
                self.remembered.insert(key, Remembered { versions, returned_at: clock });
            }
        }
    }

    fn ends_differently(&self, key: Key, earlier: &Versions, now: &Versions) -> bool {
        // An unfinished poll stopped at some item. If this poll has that item too, it was no end.
        let ends_as_before =
            || self.remembered(key).is_some_and(|finished| finished.last == now.last);
        earlier.last != now.last && !(now.count(earlier.last) > 0 && ends_as_before())
    }

    fn earlier(&self, key: Key) -> Option<&Versions> {
        self.unfinished.get(&key).or_else(|| self.remembered(key))
    }

    fn remembered(&self, key: Key) -> Option<&Versions> {
        let known = self.remembered.get(&key).filter(|known| known.returned_at >= self.horizon)?;
        Some(&known.versions)
    }
}

#[cfg(test)]
mod tests;
