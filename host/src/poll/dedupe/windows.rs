//! For a source with `window`, each pass is a poll of its own to the [`DedupeIndex`], and
//! [`KeyWindows`] has the window in which each key was last read.
//!
//! Windows are not always read in the order of their times. The record tells an older version of a
//! key from a newer one, and an item without a key from its twin at another time.

use std::ops::Range;

use foldhash::HashMap;

use super::DedupeIndex;
use super::log::Entry;
use super::table::Table;
use super::versions::{Versions, VersionsRef};
use crate::base::time::{Stretch, Stretches};
use crate::model::digest::{ContentDigest, KeyDigest, KeyNamespace};

/// The window of the current poll, and the last one of each key.
pub(super) struct KeyWindows {
    pub current: Stretch,
    /// Each key is tagged with an index into `windows`.
    keys: Table,
    windows: Vec<Stretch>,
    /// This has all the windows of an item without a key, in order, unless that has come only once.
    twins: HashMap<KeyDigest, Vec<Reading>>,
}

/// A window that has had a key, and how often if the key stands for a whole item.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub window: Stretch,
    pub copies: u64,
}

impl KeyWindows {
    fn of(&self, key: KeyDigest) -> Option<Stretch> {
        let (_, index) = self.keys.get(key)?;
        Some(self.windows[index as usize])
    }

    /// Records that the key was last read like this. That replaces what was known of the same time.
    pub fn set(&mut self, key: KeyDigest, reading: Reading) {
        let window = reading.window;
        if key.namespace() != KeyNamespace::Key {
            let last = self.of(key).map(Reading::once);
            let known = self.twins.remove(&key);
            let mut readings = known.unwrap_or_else(|| Vec::from_iter(last));
            readings.splice(overlapping(&readings, window), [reading]);
            if readings.len() > 1 || reading.copies > 1 {
                self.twins.insert(key, readings);
            }
        }
        if self.windows.last() != Some(&window) {
            self.windows.push(window);
        }
        let index = self.windows.len() as u64 - 1;
        self.keys
            .insert(key, Versions::one(ContentDigest::NONE), index);
    }

    /// Records that the current window has had these `versions` of a key, if that is an item's key or
    /// stands for a whole item. A window that is not finished may have more.
    pub fn note_read(&mut self, key: KeyDigest, versions: VersionsRef, is_finished: bool) {
        let mut reading = Reading::once(self.current);
        match key.namespace() {
            KeyNamespace::Key => {}
            KeyNamespace::Content | KeyNamespace::Compared
                if versions.last == ContentDigest::NONE =>
            {
                reading.copies = versions.count(ContentDigest::NONE);
                if !is_finished {
                    reading.copies = reading.copies.max(self.known_copies(key).unwrap_or(0));
                }
            }
            _ => return,
        }
        self.set(key, reading);
    }

    /// If the key stands for a whole item that some window has had, returns how many copies of that
    /// are known from the current window's time.
    pub fn known_copies(&self, key: KeyDigest) -> Option<u64> {
        if key.namespace() == KeyNamespace::Key {
            return None;
        }
        let Some(readings) = self.twins.get(&key) else {
            return Some(u64::from(self.of(key)?.overlaps(self.current)));
        };
        let of_this_time = &readings[overlapping(readings, self.current)];
        Some(of_this_time.iter().map(|reading| reading.copies).sum())
    }

    /// Yields each key with its last reading, or with all of them if it has twins.
    pub fn iter(&self) -> impl Iterator<Item = (KeyDigest, Reading)> {
        let records = self.keys.iter();
        let single = records.filter(|record| !self.twins.contains_key(&record.key));
        let single =
            single.map(|record| (record.key, Reading::once(self.windows[record.tag as usize])));
        let twins = self
            .twins
            .iter()
            .flat_map(|(key, readings)| readings.iter().map(|reading| (*key, *reading)));
        single.chain(twins)
    }

    /// Returns how many entries [`Self::iter`] yields.
    pub fn len(&self) -> usize {
        self.keys.len() - self.twins.len() + self.twins.values().map(Vec::len).sum::<usize>()
    }

    /// Returns a copy with only the keys for which `is_kept` holds, and only their windows.
    pub fn filtered(&self, is_kept: impl Fn(KeyDigest, Stretch) -> bool) -> Box<Self> {
        let mut kept = Self::new(self.current);
        for (key, reading) in self
            .iter()
            .filter(|(key, reading)| is_kept(*key, reading.window))
        {
            kept.set(key, reading);
        }
        kept
    }

    fn new(current: Stretch) -> Box<Self> {
        Box::new(Self {
            current,
            keys: Table::default(),
            windows: Vec::new(),
            twins: HashMap::default(),
        })
    }
}

impl Reading {
    /// Returns the reading of a window that has had a key once.
    pub fn once(window: Stretch) -> Self {
        Self { window, copies: 1 }
    }
}

/// Returns the places of those `readings` that overlap a `stretch`. They are in order, and apart.
fn overlapping(readings: &[Reading], stretch: Stretch) -> Range<usize> {
    let first = readings.partition_point(|reading| reading.window.end <= stretch.start);
    first..readings.partition_point(|reading| reading.window.start < stretch.end)
}

impl DedupeIndex {
    /// Sets the window of the poll that has just begun. Without one, the keys' windows are dropped.
    pub(in crate::poll) fn set_window(&mut self, window: Option<Stretch>) {
        match (window, &mut self.windows) {
            (None, None) => return,
            (None, Some(_)) => self.windows = None,
            (Some(window), Some(windows)) => windows.current = window,
            (Some(window), None) => self.windows = Some(KeyWindows::new(window)),
        }
        self.log.push(&Entry::WindowBegan { window });
    }

    /// Returns what [`KeyWindows::known_copies`] does, if the source has `window`.
    pub(super) fn known_copies(&self, key: KeyDigest) -> Option<u64> {
        self.windows.as_ref()?.known_copies(key)
    }

    /// Returns the window in which a key was last read.
    pub(in crate::poll) fn window_of(&self, key: KeyDigest) -> Option<Stretch> {
        self.windows.as_ref()?.of(key)
    }

    /// Returns the window that has last had an item's key, if that lies after the current one.
    pub(in crate::poll) fn later_window_of(&self, key: KeyDigest) -> Option<Stretch> {
        let windows = self.windows.as_ref()?;
        let last = windows.of(key)?;
        let is_later = key.namespace() == KeyNamespace::Key && last.start >= windows.current.end;
        (is_later && self.knows(key)).then_some(last)
    }

    /// Replaces the window in which a key was last read.
    pub(in crate::poll) fn move_key(&mut self, key: KeyDigest, window: Stretch) {
        self.set_reading(key, Reading::once(window));
    }

    pub(super) fn set_reading(&mut self, key: KeyDigest, reading: Reading) {
        let Reading { window, copies } = reading;
        self.log.push(&Entry::InWindow {
            key,
            window,
            copies,
        });
        if let Some(windows) = &mut self.windows {
            windows.set(key, reading);
        }
    }

    /// Forgets the items whose window has no time that is still `unread`. Call it only between polls.
    pub(in crate::poll) fn forget_outside(&mut self, unread: Stretches) {
        let Some(windows) = &mut self.windows else {
            return;
        };
        let kept = windows.filtered(|_, window| unread.overlaps(window));
        if kept.len() == windows.len() {
            return;
        }
        self.remembered.retain_and_retag(|key, tag| {
            let is_dropped = windows.of(key).is_some() && kept.of(key).is_none();
            (!is_dropped).then_some(tag)
        });
        *windows = kept;
        self.log.push(&Entry::ForgottenOutside { unread });
    }
}
