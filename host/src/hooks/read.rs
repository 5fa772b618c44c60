//! Calls the hooks on one response, in order. A [`PageReader`] makes the calls through a
//! [`HookSession`], has [`answers`] validate what they return, and assembles the [`HookOutcome`].
//!
//! An `Err(String)` in this file is the message of a [`HookOutcome::Broken`].

use std::time::Duration;

use http::StatusCode;

use super::sandbox::wit::paging;
use super::sandbox::wit::response_check::Verdict;
use super::sandbox::wit::terminal_condition::Progress;
use super::sandbox::{CallError, Instance, OvertimeQueue};
use super::session::HookSession;
use super::{Binding, Hooks, answers};
use crate::base::json::Json;
use crate::model::hook::{Hook, HookCall, HookInput, HookOutcome, StatusMeaning, UntilMode};
use crate::model::page::{Item, NextPage, Page, RowCount, WaitProgress};
use crate::model::response::record;

/// How many different row counts a page may have. The paging hook is called for each.
const MAX_ROW_COUNTS: usize = 16;
const UNCLEAR_LIST: &str = "the next page depends on `$count` or `$total`, and it is unclear \
    which of the lists in `split` the API pages. Name that list in `count_rows`: for a `split` \
    like `.a[].b[]` it is `.a` or `[.a[].b[]]`";

/// The part of a page that one read is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    /// The response has the page's whole body, and all hooks run.
    Whole,
    /// The response has one slice of a large body. Only its items and rows are found.
    Slice,
    /// The response has the last slice of a large body, which has these rows in all. Everything is
    /// found but the items.
    Rest(RowCount),
}

impl Hooks {
    /// Returns what the hooks make of a response, and what each call cost and printed.
    ///
    /// The future computes on the thread that polls it, for as long as the hooks take.
    pub async fn read(&self, input: &HookInput) -> (HookOutcome, Vec<HookCall>) {
        self.read_part(input, Part::Whole, None).await
    }

    /// Does what [`Self::read`] does for one `part` of a page. A slow hook waits for its turns in
    /// the `overtime` queue.
    pub async fn read_part(
        &self,
        input: &HookInput,
        part: Part,
        overtime: Option<OvertimeQueue>,
    ) -> (HookOutcome, Vec<HookCall>) {
        let mut reader = PageReader::new(self, input, overtime);
        let result = match part {
            Part::Whole => reader.read_page(None).await,
            Part::Slice => reader.read_slice().await,
            Part::Rest(rows) => reader.read_page(Some(rows)).await,
        };
        let outcome = result.unwrap_or_else(HookOutcome::Broken);
        (outcome, reader.session.calls)
    }
}

/// Reads one response with one source's hooks.
pub(super) struct PageReader<'a> {
    pub hooks: &'a Hooks,
    input: &'a HookInput,
    session: HookSession<'a>,
}

/// What the paging hook has said about the next page.
#[derive(Default)]
struct PagingAnswer {
    next: Option<NextPage>,
    /// The URL of the next page as the hook gave it, if it gave a URL.
    link: Option<String>,
}

impl<'a> PageReader<'a> {
    fn new(hooks: &'a Hooks, input: &'a HookInput, overtime: Option<OvertimeQueue>) -> Self {
        Self {
            hooks,
            input,
            session: HookSession::new(hooks, input, overtime),
        }
    }

    async fn read_slice(&mut self) -> Result<HookOutcome, String> {
        let items = self.items().await?;
        let counts = self.count_rows(items.len() as u64).await?;
        Ok(HookOutcome::Page(Page {
            items,
            rows: bounds_of(&counts),
            ..Page::default()
        }))
    }

    /// Runs all hooks, or those that are not about items if slices have found the `sliced_rows`.
    async fn read_page(&mut self, sliced_rows: Option<RowCount>) -> Result<HookOutcome, String> {
        if let Some(outcome) = self.check_response().await? {
            return Ok(outcome);
        }
        if self.input.status == StatusMeaning::Refusal {
            return Ok(HookOutcome::Refused);
        }

        let mut page = Page::default();
        if self.input.position.until != UntilMode::No
            && let Some(until) = self.hooks.binding(Hook::Until)
        {
            let answer = self.call_leniently(until, Instance::check_progress).await?;
            let progress = match answer.unwrap_or(Progress::Pending(None)) {
                Progress::Pending(delay) => WaitProgress::Pending(delay.map(Duration::from_millis)),
                Progress::Done => WaitProgress::Done,
                Progress::Failed(reason) => {
                    let message = self.session.format_error(until, &reason);
                    return Ok(HookOutcome::Failed(message));
                }
            };
            if self.input.position.until == UntilMode::BeforeItems
                && let WaitProgress::Pending(delay) = progress
            {
                return Ok(HookOutcome::Pending(delay));
            }
            page.progress = Some(progress);
        }
        if self.input.status == StatusMeaning::Empty {
            return Ok(HookOutcome::Page(page));
        }

        if sliced_rows.is_none() {
            page.items = self.items().await?;
        }
        page.response_watermark = self.response_watermark().await?;
        let counts = match sliced_rows {
            Some(RowCount { least, most }) if least == most => vec![least],
            Some(RowCount { least, most }) => vec![least, most],
            None => self.count_rows(page.items.len() as u64).await?,
        };
        page.rows = bounds_of(&counts);
        let paging = self.next_page(&counts).await?;
        page.next = paging.next;
        page.link = paging.link;
        Ok(HookOutcome::Page(page))
    }

    /// Returns the outcome if `retry_when`, `reset_when` or `fail_when` rejects the response.
    ///
    /// The three hooks share one interface. Each module is therefore called once, and its verdict
    /// counts only for the hooks that are bound to it.
    async fn check_response(&mut self) -> Result<Option<HookOutcome>, String> {
        // By provider. The outer `None` means that the provider has not been called yet.
        let mut verdicts: Vec<Option<Option<Verdict>>> = vec![None; self.hooks.providers.len()];
        for hook in [Hook::RetryWhen, Hook::ResetWhen, Hook::FailWhen] {
            let Some(binding) = self.hooks.binding(hook) else {
                continue;
            };
            let cached = &mut verdicts[binding.provider];
            if cached.is_none() {
                let verdict = self
                    .call_leniently(binding, Instance::check_response)
                    .await?;
                *cached = Some(verdict);
            }
            let Some(Some(verdict)) = cached else {
                continue;
            };
            let outcome = match (hook, verdict) {
                (Hook::RetryWhen, Verdict::Retry(delay)) => {
                    HookOutcome::Retry(Duration::from_millis(*delay))
                }
                (Hook::ResetWhen, Verdict::Reset) => HookOutcome::Reset,
                (Hook::FailWhen, Verdict::Fail(reason)) if self.input.is_success() => {
                    HookOutcome::Failed(self.session.format_error(binding, reason))
                }
                _ => continue,
            };
            return Ok(Some(outcome));
        }
        Ok(None)
    }

    /// Returns the items that `split` gives. Without that hook, the whole response is one item.
    async fn items(&mut self) -> Result<Vec<Item>, String> {
        let response = &self.input.response;
        match self.hooks.binding(Hook::Split) {
            Some(_) if response.is_empty() => Ok(Vec::new()),
            Some(split) => {
                let texts = self.call(split, Instance::split).await?;
                let limits = self.hooks.providers[split.provider].module.limits;
                let data = answers::parse_items(texts, limits.max_reply)
                    .map_err(|error| self.format_bad_answer(split, &error))?;
                self.label_items(data, None).await
            }
            None if response.status == StatusCode::NOT_MODIFIED => Ok(Vec::new()),
            None => {
                let (data, content) = record::of(
                    response,
                    &self.hooks.secrets,
                    self.hooks.charset,
                    self.input.received,
                );
                self.label_items(vec![data], Some(content.fingerprint()))
                    .await
            }
        }
    }

    async fn response_watermark(&mut self) -> Result<Option<Json>, String> {
        let Some(binding) = self.hooks.binding(Hook::ResponseWatermark) else {
            return Ok(None);
        };
        let answer = self
            .call_leniently(binding, Instance::response_watermark)
            .await?;
        let Some(text) = answer else {
            return Ok(None);
        };
        answers::parse_position(text, &self.session.credentials_redactor)
            .map_err(|error| self.format_bad_answer(binding, &error))
    }

    /// Returns each number of rows that the page may have, in ascending order. There is at least
    /// one.
    async fn count_rows(&mut self, item_count: u64) -> Result<Vec<u64>, String> {
        let binding = match self.hooks.binding(Hook::CountRows) {
            Some(binding) if !self.input.response.is_empty() => binding,
            _ => return Ok(vec![item_count]),
        };
        let mut counts = self.call(binding, Instance::count_rows).await?;
        counts.sort_unstable();
        counts.dedup();
        match counts.len() {
            0 => Err(self.session.format_error(binding, "it gave no count")),
            1..=MAX_ROW_COUNTS => Ok(counts),
            _ => Err(self.session.format_error(binding, UNCLEAR_LIST)),
        }
    }

    /// Returns the next page. Where the number of rows is unclear, the paging hook must give the
    /// same answer for each of the `counts`, and for the least and the greatest total.
    async fn next_page(&mut self, counts: &[u64]) -> Result<PagingAnswer, String> {
        let next_url = self.hooks.binding(Hook::NextUrl);
        let Some(binding) = next_url.or(self.hooks.binding(Hook::NextCursor)) else {
            return Ok(PagingAnswer::default());
        };
        let answer = self.next_page_after(binding, counts[0]).await?;
        let mut others = Vec::new();
        for count in &counts[1..] {
            others.push(self.next_page_after(binding, *count).await?);
        }
        // An instance knows one total, so the other one needs an instance of its own.
        let total = self.input.position.total;
        if total.least != total.most {
            let mut input = self.input.clone();
            input.position.total = RowCount::exactly(total.most);
            self.session.drop_instances();
            let mut reader = PageReader::new(self.hooks, &input, self.session.overtime.clone());
            let greatest_count = counts[counts.len() - 1];
            others.push(reader.next_page_after(binding, greatest_count).await?);
        }
        if others.iter().any(|other| other.next != answer.next) {
            return Err(self.session.format_error(binding, UNCLEAR_LIST));
        }
        Ok(answer)
    }

    /// Asks the paging hook what follows this page, supposing that the page has `count` rows.
    async fn next_page_after(
        &mut self,
        binding: &Binding,
        count: u64,
    ) -> Result<PagingAnswer, String> {
        let answer = self
            .call_leniently(binding, async |instance| instance.next_page(count).await)
            .await?;
        let link = match &answer {
            Some(paging::Next::Url(link)) => Some(link.clone()),
            _ => None,
        };
        let redactor = &self.session.credentials_redactor;
        let next = answers::parse_next_page(answer, &self.input.response.url, redactor)
            .map_err(|error| self.format_bad_answer(binding, &error))?;
        Ok(PagingAnswer { next, link })
    }

    /// Calls a hook, and takes any error of its to end the read.
    pub async fn call<T>(
        &mut self,
        binding: &Binding,
        function: impl AsyncFnOnce(&mut Instance<'a>) -> Result<T, CallError>,
    ) -> Result<T, String> {
        let answer = self.session.call(binding, function).await;
        answer.map_err(CallError::into_message)
    }

    /// Calls a hook, but returns `None` if it refuses a response that has nothing to read: one
    /// that is empty or is no success.
    async fn call_leniently<T>(
        &mut self,
        binding: &Binding,
        function: impl AsyncFnOnce(&mut Instance<'a>) -> Result<T, CallError>,
    ) -> Result<Option<T>, String> {
        match self.session.call(binding, function).await {
            Ok(answer) => Ok(Some(answer)),
            Err(CallError::Refused(_)) if self.has_nothing_to_read() => Ok(None),
            Err(error) => Err(error.into_message()),
        }
    }

    fn has_nothing_to_read(&self) -> bool {
        !self.input.is_success() || self.input.response.is_empty()
    }

    pub fn format_bad_answer(&self, binding: &Binding, error: &anyhow::Error) -> String {
        self.session.format_error(binding, &format!("{error:#}"))
    }
}

/// Returns the first and the last of the `counts`, which are in ascending order.
fn bounds_of(counts: &[u64]) -> RowCount {
    RowCount {
        least: counts[0],
        most: counts[counts.len() - 1],
    }
}
