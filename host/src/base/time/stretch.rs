//! A [`Stretch`] is the time from one instant up to another, and [`Stretches`] are a set of them.
//! Both are stored formats.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Timestamp, between};

/// The time from `start` up to, but not including, `end`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stretch {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Stretch {
    /// The start of the year 9999, which stands for "no end".
    const FOREVER: Timestamp = Timestamp::from_timestamp(253_370_764_800, 0).unwrap();

    /// Returns the stretch from `start` up to `end`. It is empty unless `end` is the later one.
    pub fn new(start: Timestamp, end: Timestamp) -> Self {
        Self { start, end }
    }

    /// Returns all time from `start` on.
    pub fn from(start: Timestamp) -> Self {
        Self::new(start, Self::FOREVER)
    }

    /// Returns all time before `end`.
    pub fn before(end: Timestamp) -> Self {
        Self::new(Timestamp::MIN_UTC, end)
    }

    /// Returns whether the stretch has no instant.
    pub fn is_empty(self) -> bool {
        self.start >= self.end
    }

    /// Returns whether the two have an instant in common.
    pub fn overlaps(self, other: Self) -> bool {
        !self.within(other).is_empty()
    }

    /// Returns the part of this stretch that lies within `bounds`.
    fn within(self, bounds: Self) -> Self {
        Self::new(self.start.max(bounds.start), self.end.min(bounds.end))
    }
}

/// A set of instants, as stretches that are in order and do not touch.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Stretches(Vec<Stretch>);

impl Stretches {
    /// Returns the set of the instants in one stretch.
    pub fn of(stretch: Stretch) -> Self {
        Self::of_parts([stretch])
    }

    fn of_parts(parts: impl IntoIterator<Item = Stretch>) -> Self {
        Self(parts.into_iter().filter(|part| !part.is_empty()).collect())
    }

    /// Returns the stretches from the earliest to the latest.
    pub fn as_slice(&self) -> &[Stretch] {
        &self.0
    }

    /// Returns whether the set has no instant.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the length of all stretches together.
    pub fn length(&self) -> Duration {
        let lengths = self.0.iter().map(|own| between(own.start, own.end));
        lengths.sum()
    }

    /// Returns whether the set has an instant of `stretch`.
    pub fn overlaps(&self, stretch: Stretch) -> bool {
        self.0.iter().any(|own| own.overlaps(stretch))
    }

    /// Returns the part of the set that lies within `bounds`.
    pub fn within(&self, bounds: Stretch) -> Self {
        Self::of_parts(self.0.iter().map(|own| own.within(bounds)))
    }

    /// Takes the instants of `stretch` out of the set.
    pub fn remove(&mut self, stretch: Stretch) {
        if stretch.is_empty() {
            return;
        }
        let sides = [Stretch::before(stretch.start), Stretch::from(stretch.end)];
        let parts = self
            .0
            .iter()
            .flat_map(|own| sides.map(|side| own.within(side)));
        *self = Self::of_parts(parts);
    }

    /// Adds the instants of `stretch` to the set.
    pub fn add(&mut self, mut stretch: Stretch) {
        if stretch.is_empty() {
            return;
        }
        let first = self.0.partition_point(|own| own.end < stretch.start);
        let end = self.0.partition_point(|own| own.start <= stretch.end);
        for touched in self.0.drain(first..end) {
            stretch.start = stretch.start.min(touched.start);
            stretch.end = stretch.end.max(touched.end);
        }
        self.0.insert(first, stretch);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn stretches_hold_the_same_instants_as_a_set_of_seconds() {
        let mut rng = fastrand::Rng::with_seed(1);
        let time = |second| Timestamp::from_timestamp(second, 0).unwrap();
        let mut stretches = Stretches::default();
        let mut seconds = BTreeSet::new();
        for _ in 0..5000 {
            let start = rng.i64(0..60);
            let range = start..start + rng.i64(-2..9);
            let stretch = Stretch::new(time(range.start), time(range.end));
            let common = seconds.iter().filter(|s| range.contains(*s)).count() as u64;
            assert_eq!(stretches.overlaps(stretch), common > 0);
            assert_eq!(stretches.within(stretch).length().as_secs(), common);
            if rng.bool() {
                stretches.add(stretch);
                seconds.extend(range);
            } else {
                stretches.remove(stretch);
                seconds.retain(|second| !range.contains(second));
            }
            assert_eq!(stretches.length().as_secs(), seconds.len() as u64);
            assert!(stretches.0.is_sorted_by(|a, b| a.end < b.start));
        }
    }
}
