//! Turns any HTTP API into a dependable stream of events.
//!
//! This library is the inside of the `poller` binary and promises no stable API. The folders
//! follow a poll: `schedule`, `request`, `fetch`, `logic` (run in the `sandbox`), `poll`, `store`
//! and `deliver`, joined by `runtime`.

mod admin;
mod authoring;
mod blocking;
pub mod cli;
mod clock;
mod config;
mod dead_letters;
mod deliver;
mod demo;
mod fetch;
#[cfg(test)]
mod fuzzing;
mod json;
mod logic;
mod monitor;
mod poll;
mod postgres;
mod recording;
mod request;
mod runtime;
mod sandbox;
mod schedule;
mod secrets;
#[cfg(test)]
mod simulation;
mod store;
mod times;
mod trial;
mod wording;

type Timestamp = chrono::DateTime<chrono::Utc>;

/// The same cases on every run, so that a failure is never a matter of luck.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
