//! Asks the hooks about one response, in order, and distrusts their answers.

use std::time::Duration;

use anyhow::Result;
use anyhow::{Context, bail, ensure};
use http::StatusCode;

use super::sandbox::wit::response_check::Verdict;
use super::sandbox::wit::{paging, terminal_condition};
use super::sandbox::{CallError, Instance, Overtime};
use super::session::HookSession;
use super::{Binding, Hooks};
use crate::base::json::{Canonical, Json};
use crate::model::hook::{AskUntil, Hook, HookCall, HookInput, HookOutcome, StatusMeaning};
use crate::model::page::{Item, Labels, NextPage, Page, RowCount, WaitProgress};
use crate::model::request::follow;
use crate::model::response::record;

/// Keys, watermarks and cursors are stored and sent on, so they cannot be whole documents.
const MAX_LABEL_LENGTH: usize = 64 * 1024;
const MAX_COUNTS: usize = 16;
const UNCLEAR_LIST: &str = "the next page depends on `$count` or `$total`, and it is unclear which of the lists in `split` the API pages. Name that list in `count_rows`: for a `split` like `.a[].b[]` it is `.a` or `[.a[].b[]]`";

impl Hooks {
    /// Computes on the calling thread for as long as the hooks take.
    pub async fn read(&self, input: &HookInput) -> (HookOutcome, Vec<HookCall>) {
        self.read_paced(input, None).await
    }

    /// The same, but a hook that takes long waits for its turns in `overtime`.
    pub async fn read_paced(
        &self,
        input: &HookInput,
        overtime: Option<Overtime>,
    ) -> (HookOutcome, Vec<HookCall>) {
        let mut reader = PageReader::new(self, input, overtime);
        (
            reader.read().await.unwrap_or_else(HookOutcome::Broken),
            reader.session.calls,
        )
    }
}

struct PageReader<'a> {
    hooks: &'a Hooks,
    input: &'a HookInput,
    session: HookSession<'a>,
}

impl<'a> PageReader<'a> {
    fn new(hooks: &'a Hooks, input: &'a HookInput, overtime: Option<Overtime>) -> Self {
        Self {
            hooks,
            input,
            session: HookSession::new(hooks, input, overtime),
        }
    }

    async fn read(&mut self) -> Result<HookOutcome, String> {
        if let Some(objection) = self.check_response().await? {
            return Ok(objection);
        }
        if self.input.status == StatusMeaning::Refusal {
            return Ok(HookOutcome::Refused);
        }
        let mut page = Page::default();
        if let Some(until) = self
            .hooks
            .binding(Hook::Until)
            .filter(|_| self.input.until != AskUntil::No)
        {
            use terminal_condition::Progress as Wit;
            let progress = match self
                .ask(until, Instance::check_progress)
                .await?
                .unwrap_or(Wit::Pending(None))
            {
                Wit::Pending(delay) => WaitProgress::Pending(delay.map(Duration::from_millis)),
                Wit::Done => WaitProgress::Done,
                Wit::Failed(why) => {
                    return Ok(HookOutcome::Failed(self.session.blame(until, &why)));
                }
            };
            if let (WaitProgress::Pending(delay), AskUntil::BeforeItems) =
                (progress, self.input.until)
            {
                return Ok(HookOutcome::Pending(delay));
            }
            page.progress = Some(progress);
        }
        if self.input.status == StatusMeaning::Empty {
            return Ok(HookOutcome::Page(page));
        }
        page.items = self.items().await?;
        page.response_watermark = self.response_watermark().await?;
        let counts = self.count_rows(page.items.len() as u64).await?;
        page.rows = RowCount {
            least: counts[0],
            most: counts[counts.len() - 1],
        };
        (page.next, page.link) = self.next_page(&counts).await?;
        Ok(HookOutcome::Page(page))
    }

    /// Three keys share one interface. Each module is asked once, and heard on the keys it holds.
    async fn check_response(&mut self) -> Result<Option<HookOutcome>, String> {
        let mut verdicts = vec![None; self.hooks.providers.len()];
        for hook in [Hook::RetryWhen, Hook::ResetWhen, Hook::FailWhen] {
            let Some(binding) = self.hooks.binding(hook) else {
                continue;
            };
            if verdicts[binding.provider].is_none() {
                verdicts[binding.provider] =
                    Some(self.ask(binding, Instance::check_response).await?);
            }
            return Ok(Some(
                match (hook, verdicts[binding.provider].clone().flatten()) {
                    (Hook::RetryWhen, Some(Verdict::Retry(delay))) => {
                        HookOutcome::Retry(Duration::from_millis(delay))
                    }
                    (Hook::ResetWhen, Some(Verdict::Reset)) => HookOutcome::Reset,
                    (Hook::FailWhen, Some(Verdict::Fail(why))) if self.input.is_success() => {
                        HookOutcome::Failed(self.session.blame(binding, &why))
                    }
                    _ => continue,
                },
            ));
        }
        Ok(None)
    }

    async fn items(&mut self) -> Result<Vec<Item>, String> {
        let (texts, content) = match self.hooks.binding(Hook::Split) {
            Some(_) if self.input.response.is_empty() => return Ok(Vec::new()),
            Some(split) => (
                self.session
                    .call(split, Instance::split)
                    .await
                    .map_err(into_text)?,
                None,
            ),
            None if self.input.response.status == StatusCode::NOT_MODIFIED => {
                return Ok(Vec::new());
            }
            None => {
                let (data, content) = record::of(
                    &self.input.response,
                    &self.hooks.secrets,
                    self.hooks.charset,
                    self.input.received,
                );
                (vec![data.to_string()], Some(content.fingerprint()))
            }
        };
        let keys = self.label_each(Hook::Key, &texts, key).await?;
        let watermarks = self.label_each(Hook::Watermark, &texts, watermark).await?;
        let mut canonical = Canonical::default();
        let mut items = Vec::with_capacity(texts.len());
        for ((text, key), watermark) in texts.into_iter().zip(keys).zip(watermarks) {
            let data = Json::parse(text).and_then(|data| {
                if data.is_null() {
                    bail!("it is null")
                } else {
                    Ok(data)
                }
            });
            let data = data.map_err(|why| {
                let split = self
                    .hooks
                    .binding(Hook::Split)
                    .map_or("split", |binding| &binding.label);
                format!(
                    "{split}: item {} cannot be an event: {why}",
                    items.len() + 1
                )
            })?;
            let labels = key.and_then(|key| {
                Ok(Labels {
                    key,
                    watermark: watermark?,
                })
            });
            let content = content.unwrap_or_else(|| canonical.fingerprint(&data));
            items.push(Item {
                data,
                content,
                labels,
            });
        }
        Ok(items)
    }

    async fn label_each<T: Clone>(
        &mut self,
        hook: Hook,
        items: &[String],
        interpret: fn(Json) -> anyhow::Result<Option<T>>,
    ) -> Result<Vec<Result<Option<T>, String>>, String> {
        let Some(binding) = self.hooks.binding(hook).filter(|_| !items.is_empty()) else {
            return Ok(vec![Ok(None); items.len()]);
        };
        let ask = async |instance: &mut Instance| match hook {
            Hook::Key => instance.keys(items).await,
            _ => instance.watermarks(items).await,
        };
        let answers = self.session.call(binding, ask).await.map_err(into_text)?;
        if answers.len() != items.len() {
            return Err(self.session.blame(
                binding,
                &format!("{} answers for {} items", answers.len(), items.len()),
            ));
        }
        let interpret = |text| {
            label(text)
                .and_then(interpret)
                .map_err(|why| format!("{why:#}"))
        };
        let labels = answers.into_iter().map(|answer| answer.and_then(interpret));
        Ok(labels
            .map(|label| label.map_err(|why| self.session.blame(binding, &why)))
            .collect())
    }

    async fn response_watermark(&mut self) -> Result<Option<Json>, String> {
        let Some(binding) = self.hooks.binding(Hook::ResponseWatermark) else {
            return Ok(None);
        };
        let Some(text) = self.ask(binding, Instance::response_watermark).await? else {
            return Ok(None);
        };
        let token = label(self.session.redactor.restore_in_json(text));
        Ok(
            Some(token.map_err(|why| self.session.blame(binding, &format!("{why:#}")))?)
                .filter(is_a_value),
        )
    }

    /// Returns each number of rows that the page may have, in ascending order. There is at least one.
    async fn count_rows(&mut self, items: u64) -> Result<Vec<u64>, String> {
        let binding = self.hooks.binding(Hook::CountRows);
        let Some(binding) = binding.filter(|_| !self.input.response.is_empty()) else {
            return Ok(vec![items]);
        };
        let mut counts = self
            .session
            .call(binding, Instance::count_rows)
            .await
            .map_err(into_text)?;
        counts.sort_unstable();
        counts.dedup();
        match counts.len() {
            0 => Err(self.session.blame(binding, "it gave no count")),
            1..=MAX_COUNTS => Ok(counts),
            _ => Err(self.session.blame(binding, UNCLEAR_LIST)),
        }
    }

    /// Returns the next page, and the link to it as the hook gave that.
    async fn next_page(
        &mut self,
        counts: &[u64],
    ) -> Result<(Option<NextPage>, Option<String>), String> {
        let Some(binding) = self
            .hooks
            .binding(Hook::NextUrl)
            .or(self.hooks.binding(Hook::NextCursor))
        else {
            return Ok((None, None));
        };
        let answer = self.next_page_after(binding, counts[0]).await?;
        let mut others = Vec::new();
        for count in &counts[1..] {
            others.push(self.next_page_after(binding, *count).await?.0);
        }
        // An instance knows one total, so the other one needs an instance of its own.
        let total = self.input.total;
        if total.least != total.most {
            let input = HookInput {
                total: RowCount::exactly(total.most),
                ..self.input.clone()
            };
            self.session.drop_instances();
            let mut reader = PageReader::new(self.hooks, &input, self.session.overtime.clone());
            others.push(
                reader
                    .next_page_after(binding, counts[counts.len() - 1])
                    .await?
                    .0,
            );
        }
        if others.iter().any(|other| *other != answer.0) {
            return Err(self.session.blame(binding, UNCLEAR_LIST));
        }
        Ok(answer)
    }

    async fn next_page_after(
        &mut self,
        binding: &Binding,
        count: u64,
    ) -> Result<(Option<NextPage>, Option<String>), String> {
        let answer = self
            .ask(binding, async |instance| instance.next_page(count).await)
            .await?;
        let link = if let Some(paging::Next::Url(link)) = &answer {
            Some(link.clone())
        } else {
            None
        };
        let next = self
            .interpret_next(answer)
            .map_err(|why| self.session.blame(binding, &format!("{why:#}")))?;
        Ok((next, link))
    }

    fn interpret_next(&self, answer: Option<paging::Next>) -> anyhow::Result<Option<NextPage>> {
        let redactor = &self.session.redactor;
        match answer {
            Some(paging::Next::Url(link)) if !link.is_empty() => {
                ensure!(
                    link.len() <= MAX_LABEL_LENGTH,
                    "the URL is longer than {MAX_LABEL_LENGTH} bytes"
                );
                let url = follow(&self.input.response.url, &redactor.restore(link.clone()));
                Ok(Some(NextPage::Url(
                    url.with_context(|| format!("{link:?}"))?,
                )))
            }
            Some(paging::Next::Cursor(text)) => {
                let cursor = label(redactor.restore_in_json(text))?;
                Ok(is_a_value(&cursor).then_some(NextPage::Cursor(cursor)))
            }
            _ => Ok(None),
        }
    }

    /// `None` if the hook could not read a response that had nothing to read.
    async fn ask<T>(
        &mut self,
        binding: &Binding,
        hook: impl AsyncFnOnce(&mut Instance<'a>) -> Result<T, CallError>,
    ) -> Result<Option<T>, String> {
        match self.session.call(binding, hook).await {
            Ok(answer) => Ok(Some(answer)),
            Err(CallError::Refused(_))
                if !self.input.is_success() || self.input.response.is_empty() =>
            {
                Ok(None)
            }
            Err(error) => Err(into_text(error)),
        }
    }
}

fn into_text((CallError::Refused(text) | CallError::Crashed(text)): CallError) -> String {
    text
}

fn label(text: String) -> anyhow::Result<Json> {
    ensure!(
        text.len() <= MAX_LABEL_LENGTH,
        "the answer is longer than {MAX_LABEL_LENGTH} bytes"
    );
    Json::parse(text).context("the answer is not JSON")
}

/// Whether a position or a watermark is one. APIs write "none" in all of these ways.
fn is_a_value(answer: &Json) -> bool {
    !matches!(answer.text(), "null" | "false" | "\"\"")
}

fn key(key: Json) -> anyhow::Result<Option<String>> {
    ensure!(!key.is_null(), "the key is null");
    Ok(Some(match key.into_string() {
        Ok(text) => text,
        Err(key) => String::from_utf8(key.canonical())?,
    }))
}

fn watermark(mark: Json) -> anyhow::Result<Option<Json>> {
    ensure!(
        !mark.text().starts_with(['{', 't']),
        "a watermark is a number, a string or a list of those, not {mark}"
    );
    Ok((is_a_value(&mark) && mark.text() != "[]").then_some(mark))
}
