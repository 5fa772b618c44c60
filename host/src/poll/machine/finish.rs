//! How a poll ends, in success or failure, and what goes into every [`Commit`].

use std::mem;

use super::report::FailureKind;
use super::{Phase, Poll, Step};
use crate::base::time::{Timestamp, after};
use crate::model::commit::{Commit, SliceChange};
use crate::model::page::WaitProgress;
use crate::model::state::WaitStatus;
use crate::model::window::ScanId;

impl Poll<'_> {
    /// Ends the poll in success, with `commit` as its last. `progress` is what `until` has said.
    pub(super) fn succeed(
        &mut self,
        mut commit: Commit,
        progress: Option<WaitProgress>,
        now: Timestamp,
    ) -> Step {
        self.report_held_deletions();
        let state = &mut self.loaded.state;
        commit.is_for_chains_only |= self.rules.is_skipping(state);
        state.is_first_poll = false;
        if let Some(windows) = &mut state.windows {
            windows.existing_until = None;
        }
        state.bookmark = None;
        state.last_success = Some(now);
        state.last_error = None;
        state.failures = 0;
        state.submission = None;
        state.rejected_at = None;
        state.token_doubted_at = None;
        if let Some(wait) = &mut state.wait {
            wait.polls += 1;
            match progress {
                Some(WaitProgress::Done) if commit.hold => state.status = WaitStatus::Waiting,
                Some(WaitProgress::Done) => state.status = WaitStatus::Done,
                Some(WaitProgress::Pending(Some(delay))) => {
                    wait.next_poll = Some(after(now, self.rules.cap_interval(delay)));
                }
                Some(WaitProgress::Pending(None)) | None => {}
            }
        }
        commit.is_final_success = state.wait.is_none() || state.status == WaitStatus::Done;
        self.finish(commit, now)
    }

    /// Ends the poll in failure, unless it can go on with another window. The first line of `reason`
    /// is the cause, and the rest is advice.
    pub(super) fn fail(&mut self, kind: FailureKind, reason: String, now: Timestamp) -> Step {
        let message = self.format_failure(&reason);
        if let Some(step) = self.skip_window(kind, &message, now) {
            return step;
        }
        self.report_failure(kind, message);
        self.finish_in_failure(Commit::default(), now)
    }

    /// Ends the poll in the failure that its report has, with `commit` as its last.
    pub(super) fn finish_in_failure(&mut self, commit: Commit, now: Timestamp) -> Step {
        let is_resync = self.is_resync_in_place_of_poll();

        let state = &mut self.loaded.state;
        state.failures += 1;
        state.listings.failed_resyncs += u64::from(is_resync);
        state.last_failure = Some(now);
        let pause = self.rules.pause_after_failures(state.failures);
        state.not_before = state.not_before.max(Some(after(now, pause)));
        if self.phase == Phase::Resuming
            && let Some(stored) = &mut state.bookmark
        {
            stored.failed_resumes += 1;
        }
        if let Some(wait) = &mut state.wait {
            wait.polls += 1;
        }
        self.finish(commit, now)
    }

    /// Returns the cause with its page number, then the request, and then the advice.
    pub(super) fn format_failure(&self, reason: &str) -> String {
        let (cause, advice) = reason.split_once('\n').unwrap_or((reason, ""));
        let of_what = if self.is_resync_in_place_of_poll() {
            " of a resync"
        } else {
            ""
        };
        let headline = format!("{}{of_what}: {cause}", self.describe_place());
        let mut lines = vec![headline.as_str(), &self.page_request.description, advice];
        lines.retain(|line| !line.is_empty());
        lines.join("\n")
    }

    /// Returns the number of the current page, and its window if it has one, for a message.
    pub(super) fn describe_place(&self) -> String {
        let Some(window) = self.window() else {
            return format!("page {}", self.page());
        };
        let of_what = match window.scan {
            ScanId::Regular => "",
            ScanId::Resync => " of a resync",
            ScanId::Backfill(_) => " of a backfill",
        };
        format!("window {}{of_what}, page {}", window.bounds, self.page())
    }

    /// Returns the poll's last commit. A wait that has gone on too long fails here.
    fn finish(&mut self, commit: Commit, now: Timestamp) -> Step {
        let state = &mut self.loaded.state;
        if state.status == WaitStatus::Active
            && let Some(mut reason) = self.rules.reason_to_give_up(state, now)
        {
            state.status = WaitStatus::Failed;
            if let Some(failure) = &self.report.failure {
                reason.push('\n');
                reason.push_str(failure);
            }
            self.report.failure = Some(reason);
        }
        if state.status == WaitStatus::Failed {
            self.report.cause = FailureKind::Permanent;
        }
        state.last_error = self.report.failure.clone();
        if self.report.shows_working_hooks() {
            state.all_set_aside_at = None;
        } else if self.report.dead > 0 {
            state.all_set_aside_at = state.scheduled_from;
        }
        // The commit depends on the phase that the poll was in.
        let step = self.commit(commit);
        self.phase = Phase::Finished;
        step
    }

    /// Returns the step that stores `commit`. It also removes any slices that no page needs now.
    pub(super) fn commit(&mut self, mut commit: Commit) -> Step {
        let state = &mut self.loaded.state;
        if state.has_slices && self.pass.bookmark.sliced_page.is_none() {
            state.has_slices = false;
            commit.slices = SliceChange::RemoveAll;
        }
        Step::Commit(Box::new(self.complete(commit)))
    }

    /// Adds the source's state and the changes to its keys to `commit`.
    pub(super) fn complete(&mut self, mut commit: Commit) -> Commit {
        let state = &mut self.loaded.state;
        state.secrets_in_watermark = match &state.watermark {
            Some(watermark) => self.rules.source.secrets().find_in_watermark(watermark),
            None => Vec::new(),
        };
        commit.is_for_chains_only |= self.rules.is_skipping(state);
        commit.key_texts = mem::take(&mut self.key_texts);
        if let Some(usage) = &mut state.listings.key_texts {
            let texts = &commit.key_texts;
            usage.weight += texts.of_known_keys.weight() + texts.of_new_keys.weight();
        }
        commit.state = state.clone();
        commit.keys = self.loaded.dedupe_index.take_log();
        commit.context = self.event_context.take();
        commit.discard_unfinished = self.phase == Phase::Starting;
        if self.phase == Phase::Starting {
            self.phase = Phase::Running;
        }
        commit
    }
}
