//! Which items a source has already delivered.
//!
//! The index is in memory, and the store keeps a log of the changes to it, one block a page: a
//! row for each key would touch a B-tree page for each key. Loading replays the log.

mod index;
mod log;
mod table;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::digest::{ContentDigest, KeyDigest, KeyNamespace};
use log::{Entry, Log};
use table::{Table, Versions, VersionsRef};

/// A carried item is dropped once this many polls in a row have not returned it. One is too few,
/// since pages that shift can hide it.
const MAX_CARRIED_AGE: u64 = 6;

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

pub struct Observation {
    pub verdict: Verdict,
    pub is_known_key: bool,
    /// The key's earlier `NewIfLast` was not its last after all.
    pub supersedes_deferred: bool,
}

/// What is known of one key.
#[derive(Clone, Copy, Serialize)]
pub struct Recollection {
    is_in_unfinished_poll: bool,
    /// The time of successful polling since a finished poll last returned it.
    seconds_ago: Option<u64>,
}

#[derive(Default)]
pub struct DedupeIndex {
    /// From finished polls, each noted with the `clock` of the last that returned it.
    remembered: Table,
    /// From polls that were given up since the last one finished. It goes before `remembered`.
    unfinished: Table,
    /// Each with a [`KeyState`].
    current: Table,
    /// With dedupe off, the items that were delivered ahead of the watermark and so are read again.
    /// Each is noted with the number of polls since one returned it.
    carried: Table,
    /// The rows of a first reading that is to be checked, each noted with its page.
    places: Table,
    /// Whether the current poll's events are held back, and so are lost with it.
    is_held: bool,
    /// Milliseconds of successful polling.
    clock: u64,
    /// Keys last returned before this reading of `clock` are forgotten.
    horizon: u64,
    log: Log,
}

/// About a key of the current poll.
#[derive(Clone, Copy)]
struct KeyState {
    last_verdict: Verdict,
    /// The Unix time of its first item's watermark, or 0. This is not stored.
    dated: u32,
}

impl KeyState {
    fn pack(self) -> u64 {
        u64::from(self.dated) << 8 | self.last_verdict as u64
    }

    fn unpack(note: u64) -> Self {
        Self {
            last_verdict: [Verdict::New, Verdict::Repeat, Verdict::NewIfLast][note as u8 as usize],
            dated: (note >> 8) as u32,
        }
    }
}

impl DedupeIndex {
    /// Gives up the poll in progress, if there is one.
    pub fn begin_poll(&mut self, is_held: bool) {
        self.drop_places();
        self.give_up_poll(is_held);
        self.compact_log();
    }

    fn give_up_poll(&mut self, is_held: bool) {
        if self.current.is_empty() && self.is_held == is_held {
            return;
        }
        self.log.push(&Entry::Began { is_held });
        for (key, mut versions, note) in std::mem::take(&mut self.current).drain() {
            if self.is_held && key.space() != KeyNamespace::DeadLetter {
                continue;
            }
            if let Some(earlier) = self.earlier(key) {
                let last = if KeyState::unpack(note).last_verdict == Verdict::New {
                    versions.last
                } else {
                    earlier.last
                };
                versions.unite(earlier);
                versions.last = last;
            }
            self.unfinished.insert(key, versions, 0);
        }
        self.is_held = is_held;
    }

    /// `dated` is the Unix time of the item's watermark, or 0.
    pub fn observe(
        &mut self,
        key: KeyDigest,
        content: ContentDigest,
        rule: Rule,
        dated: u32,
    ) -> Observation {
        self.log.push(&Entry::Sighted { key, content, rule });
        let before = self
            .current
            .borrow(key)
            .map(|(versions, note)| (versions, KeyState::unpack(note)));
        let note = before.as_ref().map(|(_, note)| *note);
        let versions = match (before, rule) {
            (Some((versions, note)), Rule::Changes) if versions.last == content => {
                self.current.insert(key, versions, note.pack());
                return Observation {
                    verdict: Verdict::Repeat,
                    is_known_key: true,
                    supersedes_deferred: false,
                };
            }
            (None, _) | (_, Rule::Once) => Versions::one(content),
            (Some((mut versions, _)), _) => {
                versions.push(content);
                versions
            }
        };
        let (earlier, now) = (self.earlier(key), versions.as_ref());
        let is_known_key = note.is_some() || earlier.is_some();
        let verdict = match (earlier, rule) {
            (_, Rule::Once) if is_known_key => Verdict::Repeat,
            (None, _) => Verdict::New,
            (Some(earlier), _) if now.count(content) > earlier.count(content) => Verdict::New,
            (Some(earlier), Rule::Changes) if self.ends_differently(key, &earlier, &now) => {
                Verdict::NewIfLast
            }
            (Some(_), _) => Verdict::Repeat,
        };
        self.current.insert(
            key,
            versions,
            KeyState {
                last_verdict: verdict,
                dated: note.map_or(dated, |note| note.dated),
            }
            .pack(),
        );
        Observation {
            verdict,
            is_known_key,
            supersedes_deferred: note.is_some_and(|note| note.last_verdict == Verdict::NewIfLast),
        }
    }

    /// `elapsed` is how much older the keys are that this poll did not return.
    pub fn finish_poll(&mut self, elapsed: Duration, remember: Duration) {
        if self.remembered.is_empty() && self.unfinished.is_empty() && self.current.is_empty() {
            return;
        }
        let milliseconds = |time: Duration| u64::try_from(time.as_millis()).unwrap_or(u64::MAX);
        let clock = self
            .clock
            .saturating_add(milliseconds(elapsed))
            .min(Table::MAX_NOTE);
        self.close(
            clock,
            self.horizon
                .max(clock.saturating_sub(milliseconds(remember))),
        );
        self.compact_log();
    }

    /// Renews the carried items that this poll has returned. If the watermark `is_held_back`, all of
    /// its other items will be read again too. Call it before [`DedupeIndex::finish_poll`].
    pub fn carry_over(&mut self, is_held_back: bool) {
        if self.carried.is_empty()
            && (!is_held_back || self.current.is_empty() && self.unfinished.is_empty())
        {
            return;
        }
        self.log.push(&Entry::CarriedOver { is_held_back });
        self.carried
            .retain(|_, age| (age < MAX_CARRIED_AGE).then_some(age + 1));
        for (key, versions, _) in self.unfinished.iter().chain(self.current.iter()) {
            let earlier = self.carried.get(key).map(|(earlier, _)| earlier);
            if key.space() == KeyNamespace::ContentInPoll && (is_held_back || earlier.is_some()) {
                let mut versions = versions.to_owned();
                earlier
                    .into_iter()
                    .for_each(|earlier| versions.unite(earlier));
                self.carried.insert(key, versions, 0);
            }
        }
    }

    /// Notes the page of a row in a first reading, unless an earlier page has had it.
    pub fn place(&mut self, key: KeyDigest, page: u64) {
        if self.places.get(key).is_none() {
            self.log.push(&Entry::Placed { key, page });
            self.places
                .insert(key, Versions::one(ContentDigest::NONE), page);
        }
    }

    pub fn page_of(&self, key: KeyDigest) -> Option<u64> {
        self.places.get(key).map(|(_, page)| page)
    }

    pub fn drop_places(&mut self) {
        if !std::mem::take(&mut self.places).is_empty() {
            self.log.push(&Entry::PlacesDropped);
        }
    }

    /// Returns the number of entries in all tables.
    pub fn len(&self) -> usize {
        let tables = [
            &self.remembered,
            &self.unfinished,
            &self.current,
            &self.carried,
            &self.places,
        ];
        tables.iter().map(|table| table.len()).sum()
    }

    /// Returns the time of successful polling before which all keys are forgotten.
    pub fn horizon(&self) -> Duration {
        Duration::from_millis(self.horizon)
    }

    /// Whether a poll within `remember` has returned this parent key.
    pub fn knows_parent(&self, key: &str) -> bool {
        let is_known = |space| {
            self.recollect(KeyDigest::new(space, key.as_bytes()))
                .is_some()
        };
        is_known(KeyNamespace::Key) || is_known(KeyNamespace::Parent)
    }

    /// If this poll has had the key, what its first item was `dated`.
    pub fn in_this_poll(&self, key: KeyDigest) -> Option<u32> {
        self.current
            .get(key)
            .map(|(_, note)| KeyState::unpack(note).dated)
    }

    pub fn recollect(&self, key: KeyDigest) -> Option<Recollection> {
        let is_unfinished = self.current.get(key).or(self.unfinished.get(key)).is_some();
        let returned_at = self
            .remembered
            .get(key)
            .map(|(_, returned_at)| returned_at)
            .filter(|at| *at >= self.horizon);
        let seconds_ago = returned_at.map(|at| (self.clock - at) / 1000);
        (is_unfinished || seconds_ago.is_some()).then_some(Recollection {
            is_in_unfinished_poll: is_unfinished,
            seconds_ago,
        })
    }

    /// Whether an earlier poll has delivered items that this one must skip even with dedupe off.
    pub fn expects_repeats(&self) -> bool {
        !self.unfinished.is_empty() || !self.carried.is_empty()
    }

    fn close(&mut self, clock: u64, horizon: u64) {
        self.log.push(&Entry::Finished { clock, horizon });
        (self.clock, self.horizon) = (clock, horizon);
        for mut table in [
            std::mem::take(&mut self.unfinished),
            std::mem::take(&mut self.current),
        ] {
            table.retain(|key, _| key.space().outlives_its_poll().then_some(clock));
            if self.remembered.is_empty() {
                self.remembered = table;
            } else {
                table
                    .drain()
                    .for_each(|(key, versions, note)| self.remembered.insert(key, versions, note));
            }
        }
    }

    fn ends_differently(&self, key: KeyDigest, earlier: &VersionsRef, now: &VersionsRef) -> bool {
        // An unfinished poll stopped at some item. If this poll has that item too, it was no end.
        let ends_as_before = || {
            self.remembered(key)
                .is_some_and(|finished| finished.last == now.last)
        };
        earlier.last != now.last && !(now.count(earlier.last) > 0 && ends_as_before())
    }

    fn earlier(&self, key: KeyDigest) -> Option<VersionsRef<'_>> {
        let recent = self.unfinished.get(key).or_else(|| self.carried.get(key));
        recent
            .map(|(versions, _)| versions)
            .or_else(|| self.remembered(key))
    }

    fn remembered(&self, key: KeyDigest) -> Option<VersionsRef<'_>> {
        self.remembered
            .get(key)
            .filter(|(_, returned_at)| *returned_at >= self.horizon)
            .map(|(versions, _)| versions)
    }
}

#[cfg(test)]
mod tests;
