//! The types that hooks return: [`Verdict`], [`Progress`], [`Rows`] and [`Next`].

use std::time::Duration;

use serde::Serialize;

use crate::Result;

/// The decision of [`check_response`](crate::Logic::check_response) about a response.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// The module has no objection, so the status decides.
    Accept,
    /// The host repeats the request under the source's `retry`, after waiting at least this long.
    Retry(Duration),
    /// The watermark has expired. The host goes back to `initial_watermark` and starts the poll
    /// again.
    Reset,
    /// A success status hides an error. The poll fails for this reason.
    Fail(String),
}

/// The state of a wait, as [`until`](crate::Logic::until) reports it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Progress {
    /// The wait goes on. The source's backoff sets the time of the next poll.
    Pending,
    /// The wait goes on, and the next poll comes after this long.
    PendingFor(Duration),
    /// The wait is over.
    Done,
    /// The wait can never end well, for this reason.
    Failed(String),
}

/// The number of rows that the API's list has on one page.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Rows {
    /// The list has this many rows.
    Exactly(u64),
    /// It is unclear which list is paged, so these are the counts of all candidates. The poll fails
    /// unless each count gives the same next page.
    OneOf(Vec<u64>),
}

/// The location of the next page, as [`next_page`](crate::Logic::next_page) reports it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Next {
    /// This page was the last.
    End,
    /// The next page is at this URL, which may be relative to the page's own.
    Url(String),
    /// The next page is at this `cursor`, which is JSON text. Make it with [`Next::cursor`].
    Cursor(String),
}

impl Next {
    /// Returns the page at `url`, or the end if there is none.
    pub fn url(url: Option<impl Into<String>>) -> Self {
        match url {
            Some(url) => Self::Url(url.into()),
            None => Self::End,
        }
    }

    /// Returns the page that the request gives with this `cursor`, or the end if there is none.
    pub fn cursor(cursor: Option<impl Serialize>) -> Result<Self> {
        Ok(match cursor {
            Some(cursor) => Self::Cursor(serde_json::to_string(&cursor)?),
            None => Self::End,
        })
    }
}
