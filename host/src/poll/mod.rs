//! One poll of a source, as a state machine without I/O. A [`Poll`] is handed the time and the
//! result of its last [`Step`], and returns the next. It follows the source's [`PollRules`],
//! changes its [`LoadedState`], and ends with a [`PollReport`].
//!
//! `machine` has the steps. The other modules each answer one question for it:
//!
//! | Module | Question |
//! | --- | --- |
//! | `rules`, `render`, `timing` | What does the config say, what is requested, and when? |
//! | `classify`, `identity`, `disposition`, `dedupe` | Which of a page's items become events? |
//! | `listing_rules`, `absence`, `gaps` | When is the whole list read, and which keys are gone? |
//! | `position`, `recheck`, `dropped_rows` | Can the pages shift, and has a row slipped between two of them? |
//! | `coverage` | What has a finished pass over the pages proved? |
//! | `watermark`, `decimal`, `advance` | How do watermarks compare, and how far does one move? |
//! | `window_queue`, `scan` | Which window is read next, and what is left to read after it? |
//! | `guess` | Which pages will follow this one? |

mod absence;
mod advance;
mod classify;
mod coverage;
mod decimal;
mod dedupe;
mod disposition;
pub mod dropped_rows;
mod gaps;
mod guess;
mod identity;
mod listing_rules;
mod listing_start;
mod machine;
mod position;
mod recheck;
mod render;
mod rules;
mod scan;
#[cfg(test)]
mod tests;
mod timing;
mod watermark;
mod window_queue;

pub use dedupe::{DedupeIndex, KeyRecord};
pub use disposition::{Decision, Disposition};
pub use machine::{FailureKind, Forecast, Foresight, Poll, PollReport, Step};
pub use rules::PollRules;
pub use watermark::Watermark;

use crate::model::state::SourceState;

/// All that a source remembers between polls. After a commit that failed it is ahead of the store,
/// and must be loaded again.
#[derive(Default)]
pub struct LoadedState {
    pub state: SourceState,
    pub dedupe_index: DedupeIndex,
    /// The bytes of the source's undelivered events and dead letters, when last known.
    pub backlog: u64,
}
