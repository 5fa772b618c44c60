//! How a [`Poll`] starts: with a new [`Pass`] from the watermark, or from the [`Bookmark`] that an
//! unfinished poll has stored.

use std::time::Duration;

use tracing::warn;

use super::pass::Pass;
use super::request::PageRequest;
use super::slices::Staging;
use super::{Phase, Poll, PollReport, Step};
use crate::base::time::Timestamp;
use crate::model::commit::Commit;
use crate::model::event::Parent;
use crate::model::key_texts::KeyTextChanges;
use crate::model::recheck::Recheck;
use crate::model::state::{Bookmark, Comparison, SourceState, Wait, WaitStatus};
use crate::poll::LoadedState;
use crate::poll::rules::PollRules;

/// A stored page is given up after this many polls have failed to get past it.
const MAX_FAILED_RESUMES: u64 = 3;
/// A chain's run goes back to the store after this many retries, and so gives up its place.
const MAX_CHAIN_RETRIES: u64 = 2;

impl<'a> Poll<'a> {
    /// Starts a poll, and returns it with its first step. `seed` decides the events' ids and the
    /// jitter of retries.
    pub fn start(
        rules: &'a PollRules,
        loaded: &'a mut LoadedState,
        parent: Option<&'a Parent>,
        now: Timestamp,
        seed: u64,
    ) -> (Self, Step) {
        note_first_poll(rules, loaded, parent);
        prepare_state(rules, &mut loaded.state, now);
        let has_submitted = loaded.state.submission.is_some();
        let has_stored_page = loaded.state.bookmark.is_some();
        let bookmark = match loaded.state.bookmark.as_deref() {
            Some(stored) => stored.clone(),
            None => Bookmark::first_page(String::new(), now),
        };
        let mut retry_policy = rules.source.fetch.retry;
        if parent.is_some() {
            retry_policy.times = retry_policy.times.min(MAX_CHAIN_RETRIES);
        }
        let mut poll = Self {
            rules,
            loaded,
            parent,
            rng: fastrand::Rng::with_seed(seed),
            retry_policy,
            phase: Phase::Resuming,
            pass: Pass::new(bookmark),
            page_request: PageRequest {
                // The earlier poll may have sent the request for the stored page.
                has_lost_response: true,
                ..PageRequest::default()
            },
            has_reset: false,
            restarts: 0,
            retry_reason: None,
            reason_to_restart: None,
            event_context: None,
            staging: Staging::default(),
            decisions: Vec::new(),
            key_texts: KeyTextChanges::default(),
            windows: None,
            report: PollReport::default(),
        };
        poll.adopt_listing_settings(now);
        let step = if poll.is_parent_deleted() {
            poll.delete_all_keys(now)
        } else if rules.source.has_windows() {
            poll.start_windows(now)
        } else if has_stored_page {
            poll.resume_or_restart(now)
        } else {
            poll.start_from_watermark(now)
        };
        // This comes last, because starting from the watermark clears the flag.
        poll.page_request.has_lost_response |= has_submitted;
        (poll, step)
    }

    /// Goes on from the stored bookmark, if that is still of use.
    pub(super) fn resume_or_restart(&mut self, now: Timestamp) -> Step {
        // Items that are in the store need no request, so they come first.
        if let Some(step) = self.stored_step() {
            if matches!(step, Step::LoadSlice(_)) {
                self.reason_to_restart = self.reason_not_to_resume();
            }
            return step;
        }
        match self.reason_not_to_resume() {
            Some(reason) => self.restart(reason, now),
            None => self.resume(now),
        }
    }

    /// Returns why no request may be sent for the stored page, if that is so.
    pub(super) fn reason_not_to_resume(&self) -> Option<&'static str> {
        let stored = &self.pass.bookmark;
        if stored.failed_resumes >= MAX_FAILED_RESUMES {
            Some("it keeps failing")
        } else if stored.requests != self.digest_requests() {
            Some("the request has been edited")
        } else if self.loaded.state.listings.requested.is_some() {
            Some("a resync is due")
        } else if stored.is_server_side {
            Some("the server keeps the position, and may have moved on")
        } else {
            None
        }
    }

    /// Goes on from the stored page.
    fn resume(&mut self, now: Timestamp) -> Step {
        let step = self.fetch_next_page(now);
        // State in format 1 does not say whether the earlier pages were by position.
        let is_undecided =
            self.loaded.state.full_page.is_none() && self.pass.bookmark.recheck.is_none();
        if is_undecided && self.rules.needs_recheck(|| self.is_by_position()) {
            self.pass.bookmark.recheck = Some(Recheck::default());
        }
        step
    }

    /// Logs why the current page is given up, and starts from the watermark.
    pub(super) fn restart(&mut self, reason: &str, now: Timestamp) -> Step {
        let page = self.page();
        let start = match self.window() {
            Some(_) => "the window's first page",
            None => "the watermark",
        };
        warn!(
            source = self.rules.source.name,
            "starting again from {start}, not from page {page}: {reason}"
        );
        self.start_from_watermark(now)
    }

    /// Starts a new pass, and commits what has to be stored before its first request. Items that an
    /// unfinished poll has delivered will be skipped.
    pub(super) fn start_from_watermark(&mut self, now: Timestamp) -> Step {
        self.rewind(now);
        if self.window().is_some() {
            return self.fetch(Duration::ZERO, now);
        }
        let has_new_submission = self.record_submission();
        let has_new_kept_values = self.update_kept_values();
        if self.pass.bookmark.listing.is_some() {
            self.check_listing_start(now);
        }
        if has_new_submission || has_new_kept_values {
            self.commit(Commit::default())
        } else {
            self.fetch(Duration::ZERO, now)
        }
    }

    /// Replaces the pass by one that is at the first page, under a new poll id.
    pub(super) fn rewind(&mut self, now: Timestamp) {
        let window = self.pass.bookmark.window.take();
        let bookmark = Bookmark::of_new_pass(window, &mut self.rng, now);
        self.begin_pass(bookmark);
        if !self.rules.source.has_windows() {
            self.begin_listing(now);
        }
    }

    /// Replaces the pass by a new one, whose first page is that of `bookmark`.
    pub(super) fn begin_pass(&mut self, bookmark: Bookmark) {
        let window = bookmark.window.as_ref().map(|window| window.stretch);
        self.pass = Pass::new(bookmark);
        self.page_request.reset_tries();
        self.reason_to_restart = None;
        self.phase = Phase::Starting;
        self.loaded.state.bookmark = None;
        let is_held = self.rules.holds_events();
        self.loaded.dedupe_index.begin_poll(is_held);
        self.loaded.dedupe_index.set_window(window);
    }

    /// Fixes the start of the `Idempotency-Key` if that is needed, and returns whether it did. In a
    /// chain a POST starts a job, which a crash or a lost response must not start twice.
    fn record_submission(&mut self) -> bool {
        let source = &self.rules.source;
        let state = &mut self.loaded.state;
        let starts_a_job = source.output.is_in_chain && source.fetch.request.is_submission();
        if !starts_a_job || state.submission.is_some() {
            return false;
        }
        state.submission = Some(self.pass.bookmark.poll_id.clone());
        true
    }

    /// Keeps the values that templates compute in place of a watermark, and returns whether they
    /// have changed.
    fn update_kept_values(&mut self) -> bool {
        let is_from_beginning =
            self.loaded.state.watermark.is_none() || self.pass.bookmark.is_resync();
        is_from_beginning && self.rules.remembers_anything() && self.keep_values()
    }

    /// Does that whatever the watermark is.
    pub(super) fn keep_values(&mut self) -> bool {
        let state = &mut self.loaded.state;
        let bookmark = &self.pass.bookmark;
        // If the request cannot be rendered, the fetch reports the error.
        let Ok(kept) = self.rules.values_to_keep(state, bookmark, self.parent) else {
            return false;
        };
        if kept == state.kept {
            return false;
        }
        state.kept = kept;
        true
    }
}

/// Records that a source without any state begins its first poll, if `skip_existing` needs to know.
/// In a chain, that holds only below the parents of their own first poll.
fn note_first_poll(rules: &PollRules, loaded: &mut LoadedState, parent: Option<&Parent>) {
    let source = &rules.source;
    let state = &mut loaded.state;
    let has_no_state = state.last_success.is_none()
        && state.watermark.is_none()
        && state.bookmark.is_none()
        && loaded.dedupe_index.len() == 0;
    state.is_first_poll |= has_no_state
        && (source.skips_existing() || source.output.has_skipping_descendant)
        && parent.is_none_or(|parent| parent.context.is_existing);
}

/// Records in `state` that a poll starts at `now`, and starts or continues the source's wait.
fn prepare_state(rules: &PollRules, state: &mut SourceState, now: Timestamp) {
    state.status = WaitStatus::Active;
    state.scheduled_from = Some(now);
    state.not_before = None;
    if rules.source.has_new_subject(state) {
        state.wait = None;
    }
    if rules.waiting.is_some() {
        state.wait_subject = Some(rules.source.fetch.subject.clone());
        let wait = state.wait.get_or_insert(Wait {
            began: now,
            polls: 0,
            next_poll: None,
        });
        wait.next_poll = None;
    } else {
        state.wait_subject = None;
        state.wait = None;
    }
    if rules.source.has_windows() {
        state.submission = None;
    } else if state.windows.take().is_some() {
        state.bookmark = None;
    }
    state.watermark = rules.source.watermark_with_current_secrets(state);
    let stored_hook = state.comparison.as_ref().map(|comparison| &comparison.hook);
    if stored_hook != rules.comparison_id.as_ref() {
        state.comparison = rules.comparison_id.clone().map(|hook| {
            let salt = format!("{hook} {}", now.timestamp_micros());
            Box::new(Comparison { hook, salt })
        });
    }
}
