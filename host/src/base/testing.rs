//! Helpers that the unit tests share.

use proptest::test_runner::{Config, RngSeed};

/// Returns settings that give the same cases on every run, so that a failure is never bad luck.
pub fn seeded_config() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
