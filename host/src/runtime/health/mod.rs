//! Decides whether sources, sinks and poller itself are in trouble, and why. The web page,
//! `poller state` and the metrics all report what is decided here.
//!
//! A [`SourceHealth`] or a [`ConsumerHealth`] follows from the config and the store's [`Overview`]
//! alone, so every process and every node comes to the same answer.

mod consumer;
mod process;
mod source;

pub use consumer::ConsumerHealth;
pub use process::frozen_processes;
pub use source::{Condition, SourceHealth};

use crate::base::time::Timestamp;

/// Returns whether a dead letter from this `time` or later is still there, given the `newest` one.
/// The time of a letter has whole seconds.
fn has_letter_since(time: Timestamp, newest: Option<Timestamp>) -> bool {
    newest.is_some_and(|newest| newest.timestamp() >= time.timestamp())
}
