//! What is stored about a source, besides its keys and events. This is the stored format: a new
//! field needs a default, and none may change its meaning.

use serde::{Deserialize, Serialize};

use crate::Timestamp;
use crate::json::Json;
use crate::logic::Next;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceState {
    pub status: Status,
    /// `None` until something has replaced `initial_watermark`.
    pub watermark: Option<Json>,
    /// A link may hold a key that is rotated later; see [`crate::secrets::Secrets::found_in`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secrets_in_watermark: Vec<(String, String)>,
    /// The start of the last poll. A cron source that has had none counts from its first start-up.
    pub scheduled_from: Option<Timestamp>,
    /// The end of a pause that the server, or a run of failures, has asked for.
    pub not_before: Option<Timestamp>,
    pub last_failure: Option<Timestamp>,
    pub last_success: Option<Timestamp>,
    pub last_error: Option<String>,
    /// Failed polls since the last success.
    pub failures: u64,
    /// Until one item has passed `key` and `watermark`, the hooks are to blame, not the items.
    pub has_passed_an_item: bool,
    pub wait: Option<Wait>,
    pub bookmark: Option<Box<Bookmark>>,
    pub validator: Option<Validator>,
    /// The start of a POST's `Idempotency-Key`, until the poll has succeeded.
    pub submission: Option<String>,
    /// In a chain: the task that the last run was for, and the id of its event.
    pub task: Option<i64>,
    pub event: Option<String>,
}

/// The ETag of the last poll's only response.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Validator {
    pub etag: String,
    /// A digest of the request and the logic. With other ones, the same body would give other events.
    pub conditions: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Active,
    /// `until` is true, and the events are held for `poller complete`.
    Waiting,
    Done,
    Failed,
}

/// How far a source with `until` has come.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Wait {
    pub began: Timestamp,
    pub polls: u64,
    /// When the hook wants the next poll, in place of the backoff.
    pub next_poll: Option<Timestamp>,
}

/// A poll in progress, as of the page that it asks for next.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Bookmark {
    /// The first part of its events' ids.
    pub poll_id: String,
    pub started: Timestamp,
    /// `started` by the server's clock, if that is known.
    pub server_started: Option<Timestamp>,
    /// `None` for the first page.
    pub next: Option<Next>,
    pub page: u64,
    pub items: u64,
    pub events: u64,
    pub greatest_watermark: Option<Json>,
    pub response_watermark: Option<Json>,
    /// An item was edited and came again, so a later one may have slipped between two pages. This is
    /// the Unix time that it had before, or 0 if a restart has lost that.
    pub ceiling: Option<u32>,
    /// How many pages of a `reverse` poll are in the spool.
    pub spooled: u64,
    /// All pages are in, and the spool is being read back.
    pub is_unspooling: bool,
    /// `until` has said so, and the final answer is being paged through.
    pub wait_is_over: bool,
    /// A digest of the poll's first request and its next, which shows if they have been edited.
    pub requests: String,
    pub failed_resumes: u64,
}

impl Bookmark {
    pub fn first_page(poll_id: String, started: Timestamp) -> Self {
        Self {
            poll_id,
            started,
            server_started: None,
            next: None,
            page: 1,
            items: 0,
            events: 0,
            greatest_watermark: None,
            response_watermark: None,
            ceiling: None,
            spooled: 0,
            is_unspooling: false,
            wait_is_over: false,
            requests: String::new(),
            failed_resumes: 0,
        }
    }

    pub fn cursor(&self) -> Option<&Json> {
        match &self.next {
            Some(Next::Cursor(cursor)) => Some(cursor),
            _ => None,
        }
    }
}
