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
use super::versions::Versions;
use crate::base::time::{Stretch, Stretches};
use crate::model::digest::{ContentDigest, KeyDigest, KeyNamespace};

/// The window of the current poll, and the last one of each key.
pub(super) struct KeyWindows {
    pub current: Stretch,
    /// Each key is tagged with an index into `windows`.
    keys: Table,
    windows: Vec<Stretch>,
    /// For an item without a key, these are the other windows that have had its twins, in order.
    twins: HashMap<KeyDigest, Vec<Stretch>>,
}

impl KeyWindows {
    fn of(&self, key: KeyDigest) -> Option<Stretch> {
        let (_, index) = self.keys.get(key)?;
        Some(self.windows[index as usize])
    }

    /// Records that the key was last read in this window.
    pub fn set(&mut self, key: KeyDigest, window: Stretch) {
        if key.namespace() != KeyNamespace::Key
            && let Some(last) = self.of(key)
            && !last.overlaps(window)
        {
            let others = self.twins.entry(key).or_default();
            others.splice(overlapping(others, last), [last]);
            others.drain(overlapping(others, window));
        }
        if self.windows.last() != Some(&window) {
            self.windows.push(window);
        }
        let index = self.windows.len() as u64 - 1;
        self.keys
            .insert(key, Versions::one(ContentDigest::NONE), index);
    }

    /// Records that the current window has had a key whose `last` content is this, if that is an
    /// item's key or stands for a whole item.
    pub fn note_read(&mut self, key: KeyDigest, last: ContentDigest) {
        let is_recorded = match key.namespace() {
            KeyNamespace::Key => true,
            KeyNamespace::Content | KeyNamespace::Compared => last == ContentDigest::NONE,
            _ => false,
        };
        if is_recorded {
            self.set(key, self.current);
        }
    }

    /// Returns whether this stands for a whole item, that has only been read at other times.
    pub fn is_twin(&self, key: KeyDigest) -> bool {
        let has_been_here = |others: &Vec<_>| !overlapping(others, self.current).is_empty();
        key.namespace() != KeyNamespace::Key
            && self
                .of(key)
                .is_some_and(|last| !last.overlaps(self.current))
            && !self.twins.get(&key).is_some_and(has_been_here)
    }

    /// Yields each key with its window, after the windows of its twins.
    pub fn iter(&self) -> impl Iterator<Item = (KeyDigest, Stretch)> {
        let records = self.keys.iter();
        records.flat_map(|record| {
            let (key, last) = (record.key, self.windows[record.tag as usize]);
            let others = self.twins.get(&key).into_iter().flatten().copied();
            others.chain([last]).map(move |window| (key, window))
        })
    }

    /// Returns how many entries [`Self::iter`] yields.
    pub fn len(&self) -> usize {
        self.keys.len() + self.twins.values().map(Vec::len).sum::<usize>()
    }

    /// Returns a copy with only the keys for which `is_kept` holds, and only their windows.
    pub fn filtered(&self, is_kept: impl Fn(KeyDigest, Stretch) -> bool) -> Box<Self> {
        let mut kept = Self::new(self.current);
        for (key, window) in self.iter().filter(|(key, window)| is_kept(*key, *window)) {
            kept.set(key, window);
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

/// Returns the places of those `windows` that overlap a `stretch`. They are in order, and apart.
fn overlapping(windows: &[Stretch], stretch: Stretch) -> Range<usize> {
    let first = windows.partition_point(|window| window.end <= stretch.start);
    first..windows.partition_point(|window| window.start < stretch.end)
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
        self.log.push(&Entry::InWindow { key, window });
        if let Some(windows) = &mut self.windows {
            windows.set(key, window);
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
