//! One poll, as a state machine without I/O. It is handed the time and the result of its last
//! [`Step`], and answers with the next.

mod advance;
pub mod attributes;
mod commit;
mod coverage;
mod dedupe;
mod event;
mod machine;
mod page;
mod position;
mod recheck;
mod rules;
mod state;
mod timing;
mod watermark;

pub use commit::{Commit, Lines, Spool, SpooledPage};
pub use dedupe::{Key, KeyLog, Recollection, Seen, Space};
pub use event::{CHAIN_READER, Event, EventContext, POLL_WORK, Parent, chain_reader};
pub use machine::{Cause, Poll, Report, Step};
pub use page::Fate;
pub use rules::Rules;
pub use state::{SourceState, Status};
pub use watermark::Watermark;

/// All that a source remembers between polls. After a commit that failed it is ahead of the store,
/// and must be loaded again.
#[derive(Default)]
pub struct Memory {
    pub state: SourceState,
    pub seen: Seen,
    /// The bytes of its undelivered events and dead letters, when last known.
    pub backlog: u64,
}

#[cfg(test)]
mod tests;
