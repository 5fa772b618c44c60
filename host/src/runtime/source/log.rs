//! The log lines of a scheduled source: a [`PollSummary`] for each poll, and how a wait has ended.

use std::time::Duration;

use tracing::{debug, error, info};

use crate::base::text::{self, count};
use crate::model::state::{SourceState, WaitStatus};
use crate::poll::{Disposition, FailureKind, PollReport};
use crate::runtime::runner::Runner;
use crate::runtime::shared::Shared;

/// A watermark is cut to this length in the log.
const MAX_WATERMARK_LENGTH: usize = 80;

/// What the log says about one poll.
pub struct PollSummary<'a> {
    pub runner: &'a Runner,
    pub report: &'a PollReport,
    /// The source's state after the poll.
    pub state: &'a SourceState,
    pub has_watermark_moved: bool,
    pub duration: Duration,
}

impl PollSummary<'_> {
    /// Writes the poll's entry to the log.
    pub fn log(&self) {
        let source = self.runner.name();
        match &self.report.failure {
            Some(failure) if self.report.cause == FailureKind::DeletionsHeld => {
                error!(source, "{failure}");
            }
            Some(failure) => return error!(source, "{}", self.format_failure(failure)),
            None => {}
        }
        let summary = self.format_success();
        // A quiet source would otherwise fill the log.
        let is_eventful = self.report.new > 0
            || self.report.missed.is_some()
            || self.report.count_of(Disposition::Superseded) > 0
            || self.report.count_of(Disposition::Existing) > 0;
        if is_eventful || self.runner.shared.is_once() || self.state.wait.is_some() {
            info!(source, "{summary}");
        } else {
            debug!(source, "{summary}");
        }
    }

    /// Returns the failure, followed by what the poll has kept of its work.
    fn format_failure(&self, failure: &str) -> String {
        let mut message = failure.to_owned();
        if !self.has_watermark_moved {
            message += "\nThe watermark is unchanged.";
        }
        if let Some(bookmark) = &self.state.bookmark
            && self.state.status == WaitStatus::Active
            && bookmark.page > 1
        {
            message.push(if self.has_watermark_moved { '\n' } else { ' ' });
            message += &format!("The pages before {} are stored.", bookmark.page);
        }
        message
    }

    /// Returns a line such as `3 new, 1 seen before (2 pages in 40ms); watermark 17`.
    fn format_success(&self) -> String {
        let Self { report, state, .. } = self;
        let deleted = report.count_of(Disposition::Deleted);
        let resent = report.count_of(Disposition::Resent);
        let existing = report.count_of(Disposition::Existing);
        let superseded = report.count_of(Disposition::Superseded);
        let mut message = match &state.wait {
            Some(wait) if state.status == WaitStatus::Active && report.new == 0 => {
                format!("not yet, after {}", count(wait.polls, "poll"))
            }
            _ => format!("{} new", report.new - deleted - resent),
        };
        let other_counts = [
            (deleted, "deleted"),
            (resent, "sent again"),
            (report.repeated - existing - superseded, "seen before"),
            (superseded, "skipped for a later window's version"),
            (existing, "skipped as existing"),
            (report.dead, "set aside"),
        ];
        for (number, label) in other_counts {
            if number > 0 {
                message += &format!(", {number} {label}");
            }
        }
        let pages = count(report.pages, "page");
        message += &format!(" ({pages} in {})", text::duration(self.duration));
        if let Some(missed) = report.missed {
            message += &format!(
                "; a resync, which found {} that polls had missed",
                count(missed, "item")
            );
        }
        if self.has_watermark_moved
            && let Some(watermark) = &state.watermark
        {
            let redacted = self.runner.rules.source.secrets().redact_json(watermark);
            let excerpt = text::excerpt(redacted.text(), MAX_WATERMARK_LENGTH);
            message += &format!("; watermark {excerpt}");
        }
        message
    }
}

/// Logs that a wait has failed, and marks the run as failed.
pub fn report_failed_wait(shared: &Shared, name: &str) {
    error!(
        source = name,
        "the wait has failed; `poller state reset {name}` starts it again"
    );
    shared.note_failure();
}

/// Logs that a source holds the events of a wait for another URL, and marks the run as failed.
pub fn report_outdated_wait(shared: &Shared, name: &str) {
    error!(
        source = name,
        "its URL has changed, but it still holds the events of the earlier wait; \
         `poller complete {name}` delivers them, and `poller state reset {name}` drops them"
    );
    shared.note_failure();
}

/// Logs that a wait is over, and that its events are held until an operator releases them.
pub fn report_held_events(name: &str) {
    info!(
        source = name,
        "ready; its events are held until `poller complete {name}`"
    );
}
