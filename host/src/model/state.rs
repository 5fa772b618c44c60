//! What is stored about a source, besides its keys and events. This is the stored format: a new
//! field needs a default, and none may change its meaning.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::page::{NextPage, RowCount};
use super::recheck::{Recheck, Stall};
use super::request::kept::Kept;
use crate::base::json::Json;
use crate::base::time::Timestamp;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceState {
    pub status: WaitStatus,
    /// `None` until something has replaced `initial_watermark`.
    pub watermark: Option<Json>,
    /// A link may hold a key that is rotated later; see [`crate::secrets::Secrets::found_in`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secrets_in_watermark: Vec<(String, String)>,
    /// What templates have worked out in place of a watermark.
    #[serde(skip_serializing_if = "Kept::is_empty")]
    pub kept: Kept,
    /// Set while second readings keep the watermark from moving.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stall: Option<Box<Stall>>,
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
    /// The rows of the last page that had a next one. `None` until the paging hook has given a page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub full_page: Option<u64>,
    /// Whether the request for page 3 was the same as that for page 2, when a poll last got that far.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeats_position: Option<bool>,
    /// When the server or a hook last rejected a request, if no page has been accepted since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejected_at: Option<Timestamp>,
    /// When such rejections last led to a fresh token, if no poll has succeeded since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_doubted_at: Option<Timestamp>,
    pub wait: Option<Wait>,
    /// See [`crate::config::Source::subject`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_subject: Option<String>,
    pub bookmark: Option<Box<Bookmark>>,
    pub validator: Option<Validator>,
    /// The start of a POST's `Idempotency-Key`, until the poll has succeeded.
    pub submission: Option<String>,
    /// In a chain: the task that the last run was for, and the id of its event.
    pub task: Option<i64>,
    pub event: Option<String>,
    /// In a chain: the keys of the run's ancestors.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lineage: Vec<String>,
    /// The keys' horizon when the children of forgotten keys were last removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub swept_at: Option<Duration>,
}

impl SourceState {
    /// Returns what outlasts one run of a chain.
    pub fn between_runs(self) -> Self {
        Self {
            watermark: self.watermark,
            secrets_in_watermark: self.secrets_in_watermark,
            kept: self.kept,
            stall: self.stall,
            last_success: self.last_success,
            has_passed_an_item: self.has_passed_an_item,
            full_page: self.full_page,
            repeats_position: self.repeats_position,
            validator: self.validator,
            lineage: self.lineage,
            swept_at: self.swept_at,
            ..Self::default()
        }
    }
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
pub enum WaitStatus {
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
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Bookmark {
    /// The first part of its events' ids.
    pub poll_id: String,
    pub started: Timestamp,
    /// `started` by the server's clock, if that is known.
    pub server_started: Option<Timestamp>,
    /// `None` for the first page.
    pub next: Option<NextPage>,
    pub page: u64,
    /// The rows of the earlier pages.
    #[serde(rename = "items")]
    pub rows: u64,
    /// How many more there are, if it is unclear which list is paged.
    pub unclear_rows: u64,
    pub events: u64,
    /// The bytes of the events and pages that wait for the poll's end.
    pub held_bytes: u64,
    /// Of the items that the watermark may move to.
    pub greatest_watermark: Option<Json>,
    /// Whether an item was too recent for that.
    pub has_recent_item: bool,
    /// Whether a page was a 200 without a body, which says nothing about its items.
    pub has_silent_page: bool,
    /// Present if the pages are read twice.
    pub recheck: Option<Recheck>,
    /// Whether one request has given different pages, so that the server keeps the position.
    pub is_server_side: bool,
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
    /// How many of the source's failures were only stops of this reading at a limit.
    pub stops: u64,
}

impl Bookmark {
    pub fn first_page(poll_id: String, started: Timestamp) -> Self {
        Self {
            poll_id,
            started,
            page: 1,
            ..Self::default()
        }
    }

    pub fn total(&self) -> RowCount {
        RowCount {
            least: self.rows,
            most: self.rows.saturating_add(self.unclear_rows),
        }
    }

    pub fn add_rows(&mut self, rows: RowCount) {
        self.rows = self.rows.saturating_add(rows.least);
        self.unclear_rows = self.unclear_rows.saturating_add(rows.most - rows.least);
    }

    pub fn cursor(&self) -> Option<&Json> {
        match &self.next {
            Some(NextPage::Cursor(cursor)) => Some(cursor),
            _ => None,
        }
    }
}
