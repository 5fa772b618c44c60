//! How a poll ends, well or badly.

use crate::poll::{Commit, Status};

use crate::Timestamp;
use crate::logic::Progress;
use crate::schedule::after;

use super::{Cause, Poll, Step};

impl Poll<'_> {
    pub(super) fn finish(
        &mut self,
        commit: Commit,
        progress: Option<Progress>,
        now: Timestamp,
    ) -> Step {
        let state = &mut self.memory.state;
        (state.bookmark, state.last_success, state.last_error, state.failures) =
            (None, Some(now), None, 0);
        if let Some(wait) = &mut state.wait {
            wait.polls += 1;
            match progress {
                Some(Progress::Done) => {
                    state.status = if commit.hold { Status::Waiting } else { Status::Done }
                }
                Some(Progress::Pending(Some(delay))) => {
                    wait.next_poll = Some(after(now, self.rules.cap_interval(delay)))
                }
                _ => {}
            }
        }
        state.submission = None;
        state.rejected_at = None;
        state.token_doubted_at = None;
        let is_success_for_good = state.wait.is_none() || state.status == Status::Done;
        self.end(Commit { is_success_for_good, ..commit }, now)
    }

    pub(super) fn fail(&mut self, kind: Cause, why: String, now: Timestamp) -> Step {
        let state = &mut self.memory.state;
        let (cause, advice) = why.split_once('\n').unwrap_or((&why, ""));
        let lines = [&format!("page {}: {cause}", self.bookmark.page), &self.exchange, advice];
        self.report.failure =
            Some(lines.into_iter().filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n"));
        (state.failures, state.last_failure) = (state.failures + 1, Some(now));
        self.report.cause = kind;
        state.not_before =
            state.not_before.max(Some(after(now, self.rules.pause_after_failures(state.failures))));
        if let Some(stored) = state.bookmark.as_mut().filter(|_| self.is_resuming) {
            stored.failed_resumes += 1;
        }
        if let Some(wait) = &mut state.wait {
            wait.polls += 1;
        }
        self.end(Commit::default(), now)
    }

    pub(super) fn end(&mut self, commit: Commit, now: Timestamp) -> Step {
        let state = &mut self.memory.state;
        if state.status == Status::Active
            && let Some(reason) = self.rules.reason_to_give_up(state, now)
        {
            state.status = Status::Failed;
            self.report.failure = Some(
                [reason]
                    .into_iter()
                    .chain(self.report.failure.take())
                    .collect::<Vec<_>>()
                    .join("\n"),
            );
        }
        if state.status == Status::Failed {
            self.report.cause = Cause::Permanent;
        }
        state.last_error = self.report.failure.clone();
        self.is_over = true;
        self.commit(commit)
    }

    pub(super) fn commit(&mut self, commit: Commit) -> Step {
        let (state, secrets) = (&mut self.memory.state, &self.rules.source.route.secrets);
        state.secrets_in_watermark =
            state.watermark.as_ref().map(|json| secrets.found_in(json)).unwrap_or_default();
        Step::Commit(Box::new(Commit {
            discard_unfinished: std::mem::take(&mut self.is_fresh),
            keys: self.memory.seen.take_log(),
            context: self.context.take(),
            state: self.memory.state.clone(),
            ..commit
        }))
    }
}
