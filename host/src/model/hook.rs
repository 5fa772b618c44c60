//! A source's [`Hook`]s get a response as a [`HookInput`], and answer with a [`HookOutcome`].

use std::time::Duration;

use serde::Serialize;

use super::event::Parent;
use super::page::{Page, RowCount, WaitProgress};
use super::response::Response;
use super::window::WindowBounds;
use crate::base::json::Json;
use crate::base::text;
use crate::base::time::{Timestamp, clock};

/// The verdict on a response for which a hook has itself failed.
pub const BROKEN_VERDICT: &str = "error";
/// The end of the error for an item that has no key, although the hook has worked.
pub const NULL_KEY: &str = "the key is null";

/// The hooks as the config names them.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Hook {
    RetryWhen,
    ResetWhen,
    FailWhen,
    Until,
    Split,
    Key,
    Watermark,
    Compare,
    DeletedWhen,
    ResponseWatermark,
    CountRows,
    NextUrl,
    NextCursor,
}

impl Hook {
    /// Lists every hook, in the order of the variants.
    pub const ALL: [Self; 13] = [
        Self::RetryWhen,
        Self::ResetWhen,
        Self::FailWhen,
        Self::Until,
        Self::Split,
        Self::Key,
        Self::Watermark,
        Self::Compare,
        Self::DeletedWhen,
        Self::ResponseWatermark,
        Self::CountRows,
        Self::NextUrl,
        Self::NextCursor,
    ];

    /// Returns the hook's key in the config.
    pub fn key(self) -> &'static str {
        match self {
            Self::RetryWhen => "retry_when",
            Self::ResetWhen => "reset_when",
            Self::FailWhen => "fail_when",
            Self::Until => "until",
            Self::Split => "split",
            Self::Key => "key",
            Self::Watermark => "watermark",
            Self::Compare => "compare",
            Self::DeletedWhen => "deleted_when",
            Self::ResponseWatermark => "response_watermark",
            Self::CountRows => "count_rows",
            Self::NextUrl => "next_url",
            Self::NextCursor => "next_cursor",
        }
    }

    /// Returns the hook that does the same job in another way. A source has at most one of the two.
    pub fn alternative(self) -> Option<Self> {
        match self {
            Self::Watermark => Some(Self::ResponseWatermark),
            Self::ResponseWatermark => Some(Self::Watermark),
            Self::NextUrl => Some(Self::NextCursor),
            Self::NextCursor => Some(Self::NextUrl),
            _ => None,
        }
    }
}

/// A response, with what the hooks may know about the poll.
#[derive(Clone)]
pub struct HookInput {
    pub response: Response,
    pub status: StatusMeaning,
    /// The time at which the response came.
    pub received: Timestamp,
    pub position: PollPosition,
}

/// The state of a poll when it has fetched a page.
#[derive(Clone)]
pub struct PollPosition {
    pub watermark: Option<Json>,
    /// The cursor that this page was requested with.
    pub cursor: Option<Json>,
    /// The number of this page, counted from 1.
    pub page: u64,
    /// The number of rows on the poll's earlier pages.
    pub total: RowCount,
    /// Whether the paging hook has ever returned a next page for this source.
    pub has_paged: bool,
    /// The time at which the poll started.
    pub started: Timestamp,
    pub until: UntilMode,
    /// In a chain, this is the event that the run is for.
    pub parent: Option<Parent>,
    /// The stretch of time that the request asked for, if the source has `window`.
    pub window: Option<WindowBounds>,
}

impl HookInput {
    /// Returns whether the config counts the response's status as a success.
    pub fn is_success(&self) -> bool {
        self.status == StatusMeaning::Success
    }

    /// Returns the input for a response that is no part of a poll.
    pub fn alone(response: Response) -> Self {
        let now = clock::now();
        Self {
            response,
            status: StatusMeaning::Success,
            received: now,
            position: PollPosition {
                watermark: None,
                cursor: None,
                page: 1,
                total: RowCount::default(),
                has_paged: false,
                started: now,
                until: UntilMode::No,
                parent: None,
                window: None,
            },
        }
    }
}

/// What a source's config makes of a response's status.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum StatusMeaning {
    Success,
    /// The status is listed under `empty`: there are no items and no next page, whatever the body
    /// says.
    Empty,
    /// The status is neither a success nor listed under `empty`.
    Refusal,
}

/// Whether and when the `until` hook runs on a response.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum UntilMode {
    /// It does not run, because there is no wait or an earlier page has ended it.
    No,
    /// It runs first. A pending response is read no further, since it may not even have items.
    BeforeItems,
    /// It runs, and the items are read whatever it says.
    AlongWithItems,
}

/// What the hooks have made of one response. Its messages hold no secrets.
pub enum HookOutcome {
    /// The request is to be repeated, after at least this long.
    Retry(Duration),
    /// The API has refused the watermark as expired, so the poll starts again from
    /// `initial_watermark`.
    Reset,
    /// The status is no success, and no hook knows better.
    Refused,
    /// A hook has found an error inside a successful response.
    Failed(String),
    /// A hook has itself failed.
    Broken(String),
    /// The `until` hook is not true yet. It may name the delay until the next poll.
    Pending(Option<Duration>),
    /// The response is accepted, and this is what it holds.
    Page(Page),
}

impl HookOutcome {
    /// Returns the page or the error, which are the only outcomes that reading a slice has.
    pub fn into_slice(self) -> Result<Page, String> {
        match self {
            Self::Page(page) => Ok(page),
            Self::Broken(reason) => Err(reason),
            _ => unreachable!("only the hooks on items run on a slice"),
        }
    }

    /// Combines this outcome of a large page's other hooks with that of its slices. The other hooks
    /// have the last word, since they may know a body with a bad slice for an error of the API's.
    pub fn after_slices(self, slices: Result<u64, String>) -> Self {
        match (self, slices) {
            (Self::Page(page), Ok(slices)) => Self::Page(Page { slices, ..page }),
            (Self::Page(_) | Self::Broken(_), Err(reason)) => Self::Broken(reason),
            (other, _) => other,
        }
    }

    /// Returns the outcome in a word or two. Recordings keep these, so they must not change.
    pub fn verdict(&self) -> String {
        match self {
            Self::Retry(Duration::ZERO) => "retry".into(),
            Self::Retry(delay) => format!("retry after {}", text::duration(*delay)),
            Self::Reset => "reset".into(),
            Self::Refused => "refused".into(),
            Self::Failed(_) => "fail".into(),
            Self::Broken(_) => BROKEN_VERDICT.into(),
            Self::Pending(delay) => format_pending(*delay),
            Self::Page(page) => match page.progress {
                Some(WaitProgress::Pending(delay)) => format_pending(delay),
                Some(WaitProgress::Done) => "done".into(),
                None => "accept".into(),
            },
        }
    }
}

fn format_pending(delay: Option<Duration>) -> String {
    match delay {
        Some(delay) => format!("pending for {}", text::duration(delay)),
        None => "pending".into(),
    }
}

/// What one call of a hook cost and printed.
#[derive(Serialize)]
pub struct HookCall {
    pub hook: String,
    /// How long the call took. A module's first call includes making its instance.
    pub milliseconds: f64,
    /// The size of the instance's memory after the call, in bytes.
    pub memory: u64,
    /// What the hook printed.
    pub log: String,
    #[serde(skip)]
    pub has_crashed: bool,
}
