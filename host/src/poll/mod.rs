//! One poll, as a state machine without I/O. It is handed the time and the result of its last
//! [`Step`], and answers with the next.

mod commit;
mod dedupe;
mod event;
mod machine;
mod page;
mod rules;
mod state;
mod timing;
mod watermark;

pub use commit::{Commit, Lines, Spool};
pub use dedupe::{KeyLog, Seen};
pub use machine::{Poll, Report, Step};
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
}

#[cfg(test)]
mod tests;
