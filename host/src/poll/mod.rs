//! One poll, as a state machine without I/O. It is handed the time and the result of its last
//! [`Step`], and answers with the next.

mod advance;
mod classify;
mod coverage;
mod dedupe;
mod machine;
mod position;
mod recheck;
mod rules;
mod timing;
mod watermark;

pub use classify::Disposition;
pub use dedupe::{DedupeIndex, Recollection};
pub use machine::{FailureKind, Poll, PollReport, Step};
pub use rules::PollRules;
pub use watermark::Watermark;

use crate::model::state::SourceState;

/// All that a source remembers between polls. After a commit that failed it is ahead of the store,
/// and must be loaded again.
#[derive(Default)]
pub struct LoadedState {
    pub state: SourceState,
    pub dedupe_index: DedupeIndex,
    /// The bytes of its undelivered events and dead letters, when last known.
    pub backlog: u64,
}

#[cfg(test)]
mod tests;
