//! How a poll ends, well or badly.

use super::report::FailureKind;
use super::{Poll, Step};
use crate::base::time::{Timestamp, after};
use crate::model::commit::Commit;
use crate::model::page::WaitProgress;
use crate::model::state::WaitStatus;

impl Poll<'_> {
    pub(super) fn finish(
        &mut self,
        commit: Commit,
        progress: Option<WaitProgress>,
        now: Timestamp,
    ) -> Step {
        let state = &mut self.loaded.state;
        (
            state.bookmark,
            state.last_success,
            state.last_error,
            state.failures,
        ) = (None, Some(now), None, 0);
        if let Some(wait) = &mut state.wait {
            wait.polls += 1;
            match progress {
                Some(WaitProgress::Done) => {
                    state.status = if commit.hold {
                        WaitStatus::Waiting
                    } else {
                        WaitStatus::Done
                    }
                }
                Some(WaitProgress::Pending(Some(delay))) => {
                    wait.next_poll = Some(after(now, self.rules.cap_interval(delay)))
                }
                _ => {}
            }
        }
        state.submission = None;
        state.rejected_at = None;
        state.token_doubted_at = None;
        let is_success_for_good = state.wait.is_none() || state.status == WaitStatus::Done;
        self.end(
            Commit {
                is_success_for_good,
                ..commit
            },
            now,
        )
    }

    pub(super) fn fail(&mut self, kind: FailureKind, why: String, now: Timestamp) -> Step {
        let state = &mut self.loaded.state;
        let (cause, advice) = why.split_once('\n').unwrap_or((&why, ""));
        let lines = [
            &format!("page {}: {cause}", self.bookmark.page),
            &self.exchange,
            advice,
        ];
        self.report.failure = Some(
            lines
                .into_iter()
                .filter(|line| !line.is_empty())
                .collect::<Vec<_>>()
                .join("\n"),
        );
        (state.failures, state.last_failure) = (state.failures + 1, Some(now));
        self.report.cause = kind;
        state.not_before = state.not_before.max(Some(after(
            now,
            self.rules.pause_after_failures(state.failures),
        )));
        if let Some(stored) = state.bookmark.as_mut().filter(|_| self.is_resuming) {
            stored.failed_resumes += 1;
        }
        if let Some(wait) = &mut state.wait {
            wait.polls += 1;
        }
        self.end(Commit::default(), now)
    }

    pub(super) fn end(&mut self, commit: Commit, now: Timestamp) -> Step {
        let state = &mut self.loaded.state;
        if state.status == WaitStatus::Active
            && let Some(reason) = self.rules.reason_to_give_up(state, now)
        {
            state.status = WaitStatus::Failed;
            self.report.failure = Some(
                [reason]
                    .into_iter()
                    .chain(self.report.failure.take())
                    .collect::<Vec<_>>()
                    .join("\n"),
            );
        }
        if state.status == WaitStatus::Failed {
            self.report.cause = FailureKind::Permanent;
        }
        state.last_error = self.report.failure.clone();
        self.is_over = true;
        self.commit(commit)
    }

    pub(super) fn commit(&mut self, commit: Commit) -> Step {
        let (state, secrets) = (&mut self.loaded.state, self.rules.source.secrets());
        state.secrets_in_watermark = state
            .watermark
            .as_ref()
            .map(|json| secrets.found_in(json))
            .unwrap_or_default();
        Step::Commit(Box::new(Commit {
            discard_unfinished: std::mem::take(&mut self.is_fresh),
            keys: self.loaded.dedupe_index.take_log(),
            context: self.context.take(),
            state: self.loaded.state.clone(),
            ..commit
        }))
    }
}
