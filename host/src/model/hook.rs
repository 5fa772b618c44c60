//! A source's [`Hook`]s get a response as a [`HookInput`], and answer with a [`HookOutcome`].

use std::time::Duration;

use serde::Serialize;

use super::event::Parent;
use super::page::{Page, RowCount, WaitProgress};
use super::response::Response;
use crate::base::json::Json;
use crate::base::text;
use crate::base::time::Timestamp;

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
    ResponseWatermark,
    CountRows,
    NextUrl,
    NextCursor,
}

impl Hook {
    pub const ALL: [Self; 11] = [
        Self::RetryWhen,
        Self::ResetWhen,
        Self::FailWhen,
        Self::Until,
        Self::Split,
        Self::Key,
        Self::Watermark,
        Self::ResponseWatermark,
        Self::CountRows,
        Self::NextUrl,
        Self::NextCursor,
    ];

    pub fn key(self) -> &'static str {
        match self {
            Self::RetryWhen => "retry_when",
            Self::ResetWhen => "reset_when",
            Self::FailWhen => "fail_when",
            Self::Until => "until",
            Self::Split => "split",
            Self::Key => "key",
            Self::Watermark => "watermark",
            Self::ResponseWatermark => "response_watermark",
            Self::CountRows => "count_rows",
            Self::NextUrl => "next_url",
            Self::NextCursor => "next_cursor",
        }
    }

    /// The other way to do the same job. A source has at most one of the two.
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
    pub received: Timestamp,
    pub watermark: Option<Json>,
    pub cursor: Option<Json>,
    pub page: u64,
    /// The rows of the poll's earlier pages.
    pub total: RowCount,
    /// Whether the paging hook has ever given this source a page.
    pub has_paged: bool,
    pub started: Timestamp,
    pub until: AskUntil,
    pub parent: Option<Parent>,
}

/// What a source's config makes of a response's status.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum StatusMeaning {
    Success,
    /// It is listed under `empty`: there are no items and no next page, whatever the body says.
    Empty,
    Refusal,
}

impl HookInput {
    pub fn is_success(&self) -> bool {
        self.status == StatusMeaning::Success
    }

    /// For a response that is no part of a poll.
    pub fn alone(response: Response) -> Self {
        let now = chrono::Utc::now();
        Self {
            response,
            status: StatusMeaning::Success,
            received: now,
            watermark: None,
            cursor: None,
            page: 1,
            total: RowCount::default(),
            has_paged: false,
            started: now,
            until: AskUntil::No,
            parent: None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum AskUntil {
    /// There is no wait, or an earlier page has ended it.
    No,
    /// A pending response is read no further; it may not even have items.
    BeforeItems,
    AlongWithItems,
}

/// What the hooks say. Its messages hold no secrets.
pub enum HookOutcome {
    /// Repeat the request, after at least this long.
    Retry(Duration),
    Reset,
    /// The status is no success, and no hook knows better.
    Refused,
    /// A hook has found an error inside a success.
    Failed(String),
    /// A hook has itself failed.
    Broken(String),
    Pending(Option<Duration>),
    Page(Page),
}

impl HookOutcome {
    /// A word or two that recordings keep, so they must not change.
    pub fn verdict(&self) -> String {
        let pending = |delay: &Option<Duration>| match delay {
            Some(delay) => format!("pending for {}", text::duration(*delay)),
            None => "pending".into(),
        };
        match self {
            Self::Retry(Duration::ZERO) => "retry".into(),
            Self::Retry(delay) => format!("retry after {}", text::duration(*delay)),
            Self::Reset => "reset".into(),
            Self::Refused => "refused".into(),
            Self::Failed(_) => "fail".into(),
            Self::Broken(_) => "error".into(),
            Self::Pending(delay)
            | Self::Page(Page {
                progress: Some(WaitProgress::Pending(delay)),
                ..
            }) => pending(delay),
            Self::Page(Page {
                progress: Some(WaitProgress::Done),
                ..
            }) => "done".into(),
            Self::Page(_) => "accept".into(),
        }
    }
}

/// What one call of a hook cost and printed.
#[derive(Serialize)]
pub struct HookCall {
    pub hook: String,
    /// A module's first call includes making its instance.
    pub milliseconds: f64,
    /// The instance's bytes, after the call.
    pub memory: u64,
    pub log: String,
    #[serde(skip)]
    pub has_crashed: bool,
}
