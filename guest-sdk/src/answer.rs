use std::time::Duration;

use serde::Serialize;

use crate::Result;

/// What [`check_response`](crate::Logic::check_response) makes of a response.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// No objection: the status decides.
    Accept,
    /// Repeat the request under the source's `retry`, waiting at least this long.
    Retry(Duration),
    /// The watermark has expired: go back to `initial_watermark` and start the poll again.
    Reset,
    /// A success status hides an error: fail the poll for this reason.
    Fail(String),
}

/// How far the thing that a source waits for has come.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Progress {
    /// Not yet. The source's backoff says when to look again.
    Pending,
    /// Not yet. Look again after this long.
    PendingFor(Duration),
    /// The wait is over.
    Done,
    /// It never will be done, for this reason.
    Failed(String),
}

/// How many rows the API's list has on one page.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Rows {
    /// The list has this many.
    Exactly(u64),
    /// It is unclear which list is paged. The poll fails unless each count gives the same next page.
    OneOf(Vec<u64>),
}

/// Where the next page is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Next {
    /// This page was the last.
    End,
    /// At this URL, which may be relative to the page's own.
    Url(String),
    /// At this `cursor`, as JSON text. Make it with [`Next::cursor`].
    Cursor(String),
}

impl Next {
    /// The page at `url`, or the end if there is none.
    pub fn url(url: Option<impl Into<String>>) -> Self {
        url.map_or(Self::End, |url| Self::Url(url.into()))
    }

    /// The page that the request gives with this `cursor`, or the end if there is none.
    pub fn cursor(cursor: Option<impl Serialize>) -> Result<Self> {
        Ok(match cursor {
            Some(cursor) => Self::Cursor(serde_json::to_string(&cursor)?),
            None => Self::End,
        })
    }
}
