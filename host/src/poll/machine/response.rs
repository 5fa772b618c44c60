//! Hands a response to the hooks as a [`HookInput`], and chooses the next step by their
//! [`HookOutcome`].

use http::{Method, StatusCode};
use tracing::{debug, warn};

use super::{Poll, Step};
use crate::base::text::format_rough_seconds;
use crate::base::time::Timestamp;
use crate::model::commit::Commit;
use crate::model::connection::FetchError;
use crate::model::hook::{HookInput, HookOutcome, StatusMeaning};
use crate::model::page::WaitProgress;
use crate::model::response::Response;
use crate::model::retry::RetryPolicy;
use crate::model::state::WaitStatus;

impl Poll<'_> {
    /// Takes the result of a [`Step::Fetch`] that has come at `now`, and returns the next step.
    pub fn fetched(&mut self, result: Result<Response, FetchError>, now: Timestamp) -> Step {
        let response = match result {
            Ok(response) => response,
            Err(error) => return self.handle_fetch_error(error, now),
        };
        let description = &mut self.page_request.description;
        description.push_str(&format!(" → {}", response.status.as_u16()));
        debug!(source = self.rules.source.name, "{}", description);
        if response.status == StatusCode::PARTIAL_CONTENT && !self.rules.expects_partial_content() {
            let reason = "the server answered 206, with only a part of the body\n\
                If each part is a whole page, list the status: `success = \"200,206\"`.";
            return self.reject(reason.into(), &response, now);
        }
        if self.page() == 1 {
            self.note_start_time(&response, now);
        }
        Step::Read(Box::new(self.hook_input(response, now)))
    }

    /// Takes the outcome of a [`Step::Read`], and returns the next step.
    pub fn read(&mut self, response: &Response, outcome: HookOutcome, now: Timestamp) -> Step {
        if self.is_not_ready(response, &outcome) {
            let reason = "the server answered 202 Accepted, and has no items yet".into();
            return self.retry(reason, response.pause(now), now);
        }
        match outcome {
            HookOutcome::Retry(delay) => {
                self.record_rejection(response, now);
                let pause = delay.min(RetryPolicy::MAX_PAUSE).max(response.pause(now));
                let reason = format!("a hook asks for another try{}", self.quote(response));
                self.retry(reason, pause, now)
            }
            HookOutcome::Reset => self.reset_watermark(response, now),
            HookOutcome::Refused => self.handle_refusal(response, now),
            HookOutcome::Failed(reason) => {
                // The server would answer the same `Idempotency-Key` with the same error.
                self.loaded.state.submission = None;
                if self.rules.waiting.is_some() {
                    self.loaded.state.status = WaitStatus::Failed;
                }
                self.reject(reason, response, now)
            }
            HookOutcome::Broken(reason) => self.reject(reason, response, now),
            HookOutcome::Pending(delay) => {
                self.report.pages += 1;
                self.succeed(Commit::default(), Some(WaitProgress::Pending(delay)), now)
            }
            HookOutcome::Page(page) => self.handle_page(page, response, now),
        }
    }

    fn hook_input(&self, response: Response, now: Timestamp) -> HookInput {
        HookInput {
            status: self.rules.status_meaning(response.status),
            response,
            received: now,
            position: self
                .rules
                .position(&self.loaded.state, &self.pass.bookmark, self.parent),
        }
    }

    /// Records when the server has answered the first page of a pass.
    fn note_start_time(&mut self, response: &Response, now: Timestamp) {
        self.pass.bookmark.server_started = self.server_start_time(response, now);
        if let Some(windows) = &mut self.loaded.state.windows
            && self.rules.status_meaning(response.status) != StatusMeaning::Refusal
            && let Some(lead) = windows.note_server_time(response.time("date"), now)
        {
            warn!(
                source = self.rules.source.name,
                "the server's clock is {} ahead of this machine's; the watermark follows the earlier one",
                format_rough_seconds(lead.as_secs())
            );
        }
    }

    /// Returns a time by the server's clock that is no later than the data in its response. The
    /// `Date` header gives the response's end, rounded down to the second.
    fn server_start_time(&self, response: &Response, now: Timestamp) -> Option<Timestamp> {
        let date = response.time("date")?;
        let by_server_clock = date - response.latency;
        let clocks_agree = date.timestamp() == now.timestamp();
        if !clocks_agree {
            return Some(by_server_clock);
        }
        let by_own_clock = self.pass.bookmark.started.min(now - response.latency);
        Some(by_server_clock.max(by_own_clock))
    }

    /// Returns whether a 202 says that the server is still putting the list together.
    fn is_not_ready(&self, response: &Response, outcome: &HookOutcome) -> bool {
        let has_no_rows = match outcome {
            HookOutcome::Page(page) => page.rows.most == 0 && page.items.is_empty(),
            HookOutcome::Broken(_) => true,
            _ => false,
        };
        response.status == StatusCode::ACCEPTED
            && has_no_rows
            && self.rules.source.fetch.request.method == Method::GET
            && self.rules.is_split
            && self.rules.waiting.is_none()
            && !self.rules.means_empty(response.status)
    }

    /// Drops the watermark and starts again, or fails the poll if it has done so before.
    fn reset_watermark(&mut self, response: &Response, now: Timestamp) -> Step {
        if self.has_reset {
            let reason = "a hook asks for a reset again, right after one".into();
            return self.reject(reason, response, now);
        }
        warn!(
            source = self.rules.source.name,
            "the watermark has expired; going back to `initial_watermark`"
        );
        self.has_reset = true;
        let state = &mut self.loaded.state;
        state.watermark = None;
        state.validator = None;
        state.stall = None;
        if let Some(windows) = &mut state.windows {
            windows.watermark = None;
            self.pass.bookmark.window = None;
            return self.start_windows(now);
        }
        self.start_from_watermark(now)
    }
}
