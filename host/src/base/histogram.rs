//! A [`Histogram`] counts durations in fixed buckets. It is small, since a config may need thousands.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// The upper bound of each bucket but the last, in seconds.
const BOUNDS: [f64; 13] = [
    0.005, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0,
];

/// The durations of one kind of work.
#[derive(Default)]
pub struct Histogram {
    /// The last count is of the durations above all [`BOUNDS`].
    counts: [AtomicU64; BOUNDS.len() + 1],
    microseconds: AtomicU64,
}

/// The contents of a [`Histogram`] at one moment.
pub struct Distribution {
    /// Each bound in seconds comes with the number of durations that were no longer.
    pub buckets: Vec<(f64, u64)>,
    pub count: u64,
    pub seconds: f64,
}

impl Histogram {
    /// Counts one duration.
    pub fn observe(&self, duration: Duration) {
        let bucket = BOUNDS.partition_point(|bound| *bound < duration.as_secs_f64());
        self.counts[bucket].fetch_add(1, Relaxed);
        self.microseconds
            .fetch_add(duration.as_micros() as u64, Relaxed);
    }

    /// Returns what has been counted so far.
    pub fn distribution(&self) -> Distribution {
        let mut count = 0;
        let mut buckets = Vec::new();
        for (bucket, in_bucket) in self.counts.iter().enumerate() {
            count += in_bucket.load(Relaxed);
            buckets.extend(BOUNDS.get(bucket).map(|bound| (*bound, count)));
        }
        Distribution {
            buckets,
            count,
            seconds: self.microseconds.load(Relaxed) as f64 / 1e6,
        }
    }
}

#[test]
fn a_duration_counts_toward_each_bound_that_it_does_not_pass() {
    let histogram = Histogram::default();
    for milliseconds in [5, 6, 1000, 400_000] {
        histogram.observe(Duration::from_millis(milliseconds));
    }
    let all = histogram.distribution();
    assert_eq!(all.buckets[..2], [(0.005, 1), (0.025, 2)]);
    assert_eq!(all.buckets[5..7], [(0.5, 2), (1.0, 3)]);
    assert_eq!(all.buckets.last(), Some(&(300.0, 3)));
    assert_eq!((all.count, all.seconds), (4, 401.011));
}
