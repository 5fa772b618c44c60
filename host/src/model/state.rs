//! A [`SourceState`] is what is stored about a source, besides its keys and events. While a poll is
//! in progress it holds a [`Bookmark`], and while a source waits for `until` it holds a [`Wait`].
//!
//! This is the stored format: a new field needs a default, and none may change its meaning.

use std::ops::Not;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::listing::{Continuation, KeyTextScan, Listing, ListingHistory, ResyncRequest};
use super::page::{NextPage, Page, RowCount, WaitProgress};
use super::recheck::{Recheck, RowFields, Stall};
use super::request::kept::Kept;
use super::slice::SlicedPage;
use super::window::{BackfillRequest, Window, WindowState};
use crate::base::json::Json;
use crate::base::time::Timestamp;

/// The stored state of one source, or in a chain of one of its scopes.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceState {
    pub status: WaitStatus,
    /// The stored watermark. It is `None` until something has replaced `initial_watermark`.
    pub watermark: Option<Json>,
    /// The secrets in the watermark, since a link may hold a key that is rotated later. See
    /// [`Secrets::find_in_watermark`](crate::base::secrets::Secrets::find_in_watermark).
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secrets_in_watermark: Vec<(String, String)>,
    /// The values that templates have computed in place of a watermark.
    #[serde(skip_serializing_if = "Kept::is_empty")]
    pub kept: Kept,
    /// This is present while confirming passes keep the watermark from moving.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stall: Option<Box<Stall>>,
    /// The start of the last poll. A cron source that has had none counts from its first start-up.
    pub scheduled_from: Option<Timestamp>,
    /// The end of a pause that the server, or a run of failures, has asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_failure: Option<Timestamp>,
    pub last_success: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    /// The number of failed polls since the last success.
    pub failures: u64,
    /// When a poll began whose new items all became dead letters, if the hooks have not recovered since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub all_set_aside_at: Option<Timestamp>,
    /// Whether any item has ever passed the `key` and `watermark` hooks. Until one has, their
    /// errors are blamed on the hooks and not on the items.
    pub has_passed_an_item: bool,
    /// The number of rows on the last page that had a next one. It is `None` until the paging hook
    /// has returned a next page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub full_page: Option<u64>,
    /// Whether the request for page 3 was the same as that for page 2, when a poll last got that
    /// far.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeats_position: Option<bool>,
    /// The [`Bookmark::row_fields`] of the last pass that has set them. A first reading does not count,
    /// so that the second begins with the same knowledge.
    #[serde(skip_serializing_if = "RowFields::is_empty")]
    pub row_fields: RowFields,
    /// When the server or a hook last rejected a request, if no page has been accepted since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejected_at: Option<Timestamp>,
    /// When such rejections last led to a fresh token, if no poll has succeeded since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_doubted_at: Option<Timestamp>,
    /// The progress of the current wait, if the source has `until`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<Wait>,
    /// The [`FetchSpec::subject`](super::source::FetchSpec::subject) that the wait was for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_subject: Option<String>,
    /// The unfinished poll, from which the next one can resume.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bookmark: Option<Box<Bookmark>>,
    /// Whether the store may hold slices of a large page.
    #[serde(skip_serializing_if = "Not::not")]
    pub has_slices: bool,
    /// The ETag for the next poll's `If-None-Match`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub validator: Option<Validator>,
    /// The first part of a POST's `Idempotency-Key`. It is kept until the poll has succeeded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub submission: Option<String>,
    /// In a chain, this is the task that the last run was for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<i64>,
    /// In a chain, this is the id of that task's event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<String>,
    /// In a chain, these are the keys of the run's ancestors.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lineage: Vec<String>,
    /// The time before which keys were forgotten, when the children of forgotten keys were last removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub swept_at: Option<Duration>,
    #[serde(skip_serializing_if = "ListingHistory::is_empty")]
    pub listings: ListingHistory,
    /// Whether the source had no state when these polls began, and none of them has succeeded yet.
    /// It is kept only for `skip_existing`.
    #[serde(skip_serializing_if = "Not::not")]
    pub is_first_poll: bool,
    /// This is present if the source has a `compare` hook.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Box<Comparison>>,
    /// This is present if the source has `window`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub windows: Option<Box<WindowState>>,
}

impl SourceState {
    /// Returns the part of the state that is kept from one run of a chain to the next.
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
            row_fields: self.row_fields,
            has_slices: self.has_slices,
            validator: self.validator,
            lineage: self.lineage,
            swept_at: self.swept_at,
            listings: self.listings,
            is_first_poll: self.is_first_poll,
            comparison: self.comparison,
            windows: self.windows,
            ..Self::default()
        }
    }

    /// Returns whether an operator has asked for a resync or a backfill that has yet to be done.
    pub fn has_requested_work(&self) -> bool {
        let windows = self.windows.as_ref();
        self.listings.requested.is_some() || windows.is_some_and(|all| !all.backfills.is_empty())
    }
}

/// What an operator has asked to be done to a source's state. It is stored until the process that
/// runs the source has done it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StateChange {
    /// The watermark becomes this one, or with `None` the initial one.
    SetWatermark(Option<Json>),
    Reset,
    Resync(ResyncRequest),
    Backfill(BackfillRequest),
    /// This is the same for a source with `for_each`, whose state is in the scopes of its parent's keys.
    BackfillChain(BackfillRequest),
    CancelBackfills,
}

/// The `compare` hook by which a source's items are being compared.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Comparison {
    /// A digest of the hook.
    pub hook: String,
    /// This goes into the keys under which the hook's results are remembered. It is new whenever the
    /// hook is, so a result is never compared with one from another hook or from another time.
    pub salt: String,
}

/// The ETag of the last poll's only response.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Validator {
    pub etag: String,
    /// A digest of the request and of the hooks and settings that read the response. With other
    /// ones, the same body would give other events.
    pub conditions: String,
}

/// Where a source stands in its wait for `until`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitStatus {
    /// The source is being polled. One without `until` always has this status.
    #[default]
    Active,
    /// `until` is true, and the events are held for `poller complete`.
    Waiting,
    /// The wait has ended, and its events are released.
    Done,
    /// The wait has ended without `until` becoming true.
    Failed,
}

/// How far a source with `until` has come.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Wait {
    pub began: Timestamp,
    /// The number of polls in this wait so far.
    pub polls: u64,
    /// The time at which the hook wants the next poll, in place of the backoff.
    pub next_poll: Option<Timestamp>,
}

/// A poll in progress, as of the page that it requests next.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Bookmark {
    /// The first part of the id of each of the poll's events.
    pub poll_id: String,
    pub started: Timestamp,
    /// The time `started` by the server's clock, if that is known.
    pub server_started: Option<Timestamp>,
    /// How to request the next page. It is `None` for the first page.
    pub next: Option<NextPage>,
    /// The number of that page, counted from 1.
    pub page: u64,
    /// The least number of rows that the earlier pages have had.
    #[serde(rename = "items")]
    pub rows: u64,
    /// How many more rows they may have had, if it is unclear which list is the paginated one.
    pub unclear_rows: u64,
    /// The number of the poll's events so far, which is the last part of an event's id.
    pub events: u64,
    /// How many events are deferred to the end of the pass, and have not been withdrawn.
    pub deferred: u64,
    /// The size of the events and pages that wait for the poll's end.
    pub held_bytes: u64,
    /// The greatest watermark among the items that the source's watermark may move to.
    pub greatest_watermark: Option<Json>,
    /// Whether an item was too recent for the source's watermark to move to it.
    pub has_recent_item: bool,
    /// Whether a page was a 200 without a body, which says nothing about its items.
    pub has_silent_page: bool,
    /// This is present if the pages are read in two passes.
    pub recheck: Option<Recheck>,
    /// The fields that identify a row, if a page of this pass has looked for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row_fields: Option<RowFields>,
    /// Whether one request has given different pages, which shows that the server keeps the
    /// position.
    pub is_server_side: bool,
    /// The watermark that the `response_watermark` hook has given in this poll.
    pub response_watermark: Option<Json>,
    /// A Unix time that the watermark must not pass. It is set when an item was edited and came
    /// again, since a later one may then have slipped between two pages. It is the time that the
    /// item had before, or 0 if a restart has lost that.
    pub ceiling: Option<u32>,
    /// This is present while the slices of a large page are becoming events.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sliced_page: Option<Box<SlicedPage>>,
    /// This is present if the pass may become a whole listing, and the source has a use for that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listing: Option<Box<Listing>>,
    /// This is present if the source has `window`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<Box<Window>>,
    /// This is present while the poll, after its last page, goes through the texts of its keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_text_scan: Option<KeyTextScan>,
    /// How many pages of a `reverse` poll are in the spool.
    pub spooled: u64,
    /// Whether all pages are in, and the spool is being read back.
    pub is_unspooling: bool,
    /// Whether `until` has been true, so that the poll is reading the pages of the final response.
    pub wait_is_over: bool,
    /// A digest of the poll's first request and its next one, which shows whether the config has
    /// changed them.
    pub requests: String,
    /// How often the poll has failed to go on from here since it last accepted a page.
    pub failed_resumes: u64,
    /// How many of the source's failures were only stops of this pass at a limit.
    pub stops: u64,
}

impl Bookmark {
    /// Returns the bookmark of a poll that has read nothing yet.
    pub fn first_page(poll_id: String, started: Timestamp) -> Self {
        Self {
            poll_id,
            started,
            page: 1,
            ..Self::default()
        }
    }

    /// Returns the bookmark of a pass that has read nothing yet, under a new poll id.
    pub fn of_new_pass(
        window: Option<Box<Window>>,
        rng: &mut fastrand::Rng,
        now: Timestamp,
    ) -> Self {
        // The time keeps ids apart even if two seeds should ever be equal.
        let poll_id = format!("{:x}{:016x}", now.timestamp_millis(), rng.u64(..));
        Self {
            window,
            ..Self::first_page(poll_id, now)
        }
    }

    /// Returns a bookmark from which the first request of this pass can be rendered.
    pub fn at_first_page(&self) -> Self {
        Self {
            listing: self.listing.clone(),
            window: self.window.clone(),
            ..Self::first_page(String::new(), self.started)
        }
    }

    /// Returns a bookmark from which the request after this `page` can be rendered, if there is one.
    pub fn after(&self, page: &Page) -> Option<Self> {
        let mut after = Self {
            next: Some(page.next.clone()?),
            page: self.page + 1,
            ..self.clone()
        };
        after.add_rows(page.rows);
        after.wait_is_over |= page.progress == Some(WaitProgress::Done);
        Some(after)
    }

    /// Returns whether the pass goes by `initial_watermark`, whatever the stored watermark is.
    pub fn is_resync(&self) -> bool {
        self.listing
            .as_ref()
            .is_some_and(|listing| listing.is_resync)
    }

    /// Returns the further request that the pass's listing has come to, if it has.
    pub fn continuation(&self) -> Option<&Continuation> {
        self.listing.as_ref()?.continuation.as_ref()
    }

    /// Returns whether the poll goes on with what it has stored, and not with a request.
    pub fn has_stored_work(&self) -> bool {
        self.is_unspooling || self.sliced_page.is_some() || self.key_text_scan.is_some()
    }

    /// Returns the number of rows on the earlier pages.
    pub fn total(&self) -> RowCount {
        RowCount {
            least: self.rows,
            most: self.rows.saturating_add(self.unclear_rows),
        }
    }

    /// Adds the rows of one page to the total.
    pub fn add_rows(&mut self, rows: RowCount) {
        self.rows = self.rows.saturating_add(rows.least);
        self.unclear_rows = self.unclear_rows.saturating_add(rows.most - rows.least);
    }

    /// Returns the cursor for the next page, if that is requested by one.
    pub fn cursor(&self) -> Option<&Json> {
        match &self.next {
            Some(NextPage::Cursor(cursor)) => Some(cursor),
            _ => None,
        }
    }
}
