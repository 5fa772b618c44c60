//! The WebAssembly module that runs jq hooks.
//!
//! The host passes a source's expressions as this module's settings, which become a [`Jq`]. Each
//! hook is an [`Expression`]. The [`Evaluator`] runs it on the page's body, and [`Jq`] turns the
//! output into the answer that the host expects.

mod analysis;
mod body;
mod csv;
mod dialect;
mod envelope;
mod evaluator;
mod expression;
mod feed;
mod json;
mod needs;
mod next_page;
mod normal_text;
mod outline;
mod page_path;
#[path = "../../host/src/base/paging_names.rs"]
mod paging_names;
mod pipeline;
mod plain_path;
mod record_filter;
mod rows;
mod split;
mod template;
mod xml;

use std::cell::OnceCell;
use std::time::Duration;

use jaq_json::Val;
use poller_sdk::__array::{Answers, Array, ArrayText, ItemHook};
use poller_sdk::{Context, Json, Logic, Next, Page, Progress, Result, Rows, Text, Verdict, bail};
use serde::Deserialize;
use serde_json::value::RawValue;

use evaluator::Evaluator;
use expression::{Expression, Scope};
use pipeline::Pipeline;

/// The jq hooks of one source. A value of this type serves one page.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Jq {
    retry_when: Option<Expression>,
    reset_when: Option<Expression>,
    fail_when: Option<Expression>,
    until: Option<Expression>,
    split: Option<Expression>,
    key: Option<Expression>,
    watermark: Option<Expression>,
    compare: Option<Expression>,
    deleted_when: Option<Expression>,
    response_watermark: Option<Expression>,
    count_rows: Option<Expression>,
    next_url: Option<Expression>,
    next_cursor: Option<Expression>,
    /// The setting `body` tells the evaluator how to parse the body.
    #[serde(default, rename = "body")]
    evaluator: Evaluator,
    /// The row count of the list that `split` iterated over. It is empty until `split` has run.
    #[serde(skip)]
    split_rows: OnceCell<Rows>,
}

#[poller_sdk::module]
impl Logic for Jq {
    type Item = Text;

    fn check_settings(&self) -> Result<()> {
        for hook in [&self.next_url, &self.next_cursor].into_iter().flatten() {
            hook.check(Scope::Paging)?;
        }
        let other_hooks = [
            &self.retry_when,
            &self.reset_when,
            &self.fail_when,
            &self.until,
            &self.split,
            &self.key,
            &self.watermark,
            &self.compare,
            &self.deleted_when,
            &self.response_watermark,
            &self.count_rows,
        ];
        for hook in other_hooks.into_iter().flatten() {
            hook.check(Scope::Common)?;
        }
        Ok(())
    }

    fn list_path(&self, format: &str) -> Option<Vec<String>> {
        let pipeline = Pipeline::parse(self.split.as_ref()?.text())?;
        let on_body = [
            &self.retry_when,
            &self.reset_when,
            &self.fail_when,
            &self.until,
            &self.response_watermark,
            &self.next_url,
            &self.next_cursor,
        ];
        let on_items = [
            &self.key,
            &self.watermark,
            &self.compare,
            &self.deleted_when,
        ];
        let needs_list = on_body
            .into_iter()
            .flatten()
            .any(|hook| hook.needs_list(&pipeline.names))
            || on_items
                .into_iter()
                .flatten()
                .any(Expression::mentions_response);
        // `count_rows` would run on each slice, and may give the count of them all.
        if needs_list || self.count_rows.is_some() {
            return None;
        }
        match format {
            "json" => Some(pipeline.names),
            "xml" if pipeline.names.len() > 1 => Some(pipeline.into_xml_names()),
            "csv" | "ndjson" if pipeline.names.is_empty() => Some(Vec::new()),
            _ => None,
        }
    }

    fn check_response(&self, page: &Page) -> Result<Verdict> {
        if let Some(hook) = &self.retry_when {
            let retry = self
                .evaluator()
                .run_on_any_status(hook, page)
                .context("retry_when")?;
            if is_truthy(&retry) {
                return Ok(Verdict::Retry(retry_delay(&retry)));
            }
        }
        if let Some(hook) = &self.reset_when {
            let reset = self
                .evaluator()
                .run_on_any_status(hook, page)
                .context("reset_when")?;
            if is_truthy(&reset) {
                return Ok(Verdict::Reset);
            }
        }
        if !page.success {
            return Ok(Verdict::Accept);
        }
        let failure = self
            .run_optional(&self.fail_when, page)
            .context("fail_when")?;
        Ok(match failure {
            Val::Null | Val::Bool(false) => Verdict::Accept,
            Val::Bool(true) => Verdict::Fail(format!("the body is {}", excerpt(page.text()?))),
            reason => Verdict::Fail(excerpt(&json::to_plain_text(&reason)?)),
        })
    }

    fn until(&self, page: &Page) -> Result<Progress> {
        let output = self.run_optional(&self.until, page)?;
        if is_truthy(&output) {
            Ok(Progress::Done)
        } else {
            Ok(Progress::Pending)
        }
    }

    fn split(&self, page: &Page) -> Result<Vec<Json>> {
        Ok(serde_json::from_str(
            &self.__split_to_text(page)?.finish().text,
        )?)
    }

    fn __split_to_text(&self, page: &Page) -> Result<Array> {
        let hook = required(&self.split)?;
        let output = split::run(hook, page, self.evaluator())?;
        if rows::max_count(&output.rows) == 0
            && self.fail_when.is_none()
            && let Some(text) = body::json_text(page)
        {
            envelope::ensure_no_error(hook, &envelope::read(text))?;
        }
        self.split_rows.get_or_init(|| output.rows);
        Ok(output.items)
    }

    fn key(&self, item: &Text, page: &Page) -> Result<Json> {
        self.answer_for_one(ItemHook::Key, item, page)
    }

    fn watermark(&self, item: &Text, page: &Page) -> Result<Json> {
        self.answer_for_one(ItemHook::Watermark, item, page)
    }

    fn compare(&self, item: &Text, page: &Page) -> Result<Json> {
        self.answer_for_one(ItemHook::Compare, item, page)
    }

    fn deleted_when(&self, item: &Text, page: &Page) -> Result<bool> {
        let output = self.answer_for_one(ItemHook::DeletedWhen, item, page)?;
        Ok(is_truthy(&json::read(output.get())?))
    }

    fn __answer_from_text(
        &self,
        hook: ItemHook,
        items: &ArrayText,
        page: &Page,
    ) -> Option<Answers> {
        let mut answers = Answers::default();
        for item in items.elements() {
            answers.push_with(|out| self.append_answer(hook, item, page, out));
        }
        Some(answers)
    }

    fn response_watermark(&self, page: &Page) -> Result<Json> {
        json::write(&self.run_optional(&self.response_watermark, page)?)
    }

    fn count_rows(&self, page: &Page) -> Result<Rows> {
        let split_rows = self.split_rows.get();
        let Some(hook) = &self.count_rows else {
            return split_rows.cloned().context("`split` has not been asked");
        };
        let output = self.evaluator().run_on_body(hook, page, None)?;
        let split_count = split_rows.map(rows::max_count);
        let count = rows::parse_count(&output, split_count)?;
        if let Some(split) = &self.split
            && matches!(output, Val::Num(_) | Val::TStr(_))
        {
            rows::ensure_not_total(split, count, split_count)?;
        }
        Ok(Rows::Exactly(count))
    }

    fn next_page(&self, page: &Page, count: u64) -> Result<Next> {
        let hook = match &self.next_cursor {
            Some(hook) => hook,
            None => required(&self.next_url)?,
        };
        // A hook like `$page + 1` leaves it to the server to end the poll, with no content.
        let can_decide = hook.analysis().has_condition || hook.reads_status_or_headers();
        if body::is_empty(page) && !can_decide {
            return Ok(Next::End);
        }
        match self.evaluator().run_on_body(hook, page, Some(count))? {
            Val::Null | Val::Bool(false) => self.end_paging(hook, page),
            Val::TStr(text) if text.is_empty() => self.end_paging(hook, page),
            cursor if self.next_cursor.is_some() => Next::cursor(Some(json::write(&cursor)?)),
            url @ Val::TStr(_) => Ok(Next::Url(json::to_plain_text(&url)?)),
            other => bail!("{} is not a URL", excerpt(&other.to_string())),
        }
    }
}

impl Jq {
    fn evaluator(&self) -> &Evaluator {
        self.evaluator.set_split(self.split.as_ref());
        &self.evaluator
    }

    /// Appends the output of a hook for one item to `out`.
    fn append_answer(
        &self,
        hook: ItemHook,
        item: &str,
        page: &Page,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let expression = match hook {
            ItemHook::Key => &self.key,
            ItemHook::Watermark => &self.watermark,
            ItemHook::Compare => &self.compare,
            ItemHook::DeletedWhen => &self.deleted_when,
        };
        self.evaluator
            .run_on_item(required(expression)?, item, page, out)
    }

    fn answer_for_one(&self, hook: ItemHook, item: &Text, page: &Page) -> Result<Json> {
        let mut text = Vec::new();
        self.append_answer(hook, item.get(), page, &mut text)?;
        Ok(RawValue::from_string(String::from_utf8(text)?)?)
    }

    /// Runs a hook on the body, or returns `null` if the source does not have that hook.
    fn run_optional(&self, hook: &Option<Expression>, page: &Page) -> Result<Val> {
        match hook {
            Some(hook) => self.evaluator().run_on_body(hook, page, None),
            None => Ok(Val::Null),
        }
    }

    /// Ends the poll, or fails if the paging `hook` seems to have the wrong path.
    fn end_paging(&self, hook: &Expression, page: &Page) -> Result<Next> {
        if !page.has_paged && !hook.analysis().lookups.is_empty() {
            let body = match body::json_text(page) {
                Some(text) => envelope::read(text),
                None => self.evaluator().body_or_null(page)?,
            };
            next_page::ensure_not_missed(hook, page, &body)?;
        }
        Ok(Next::End)
    }
}

/// Returns a hook that the host calls only if the source has it.
fn required(hook: &Option<Expression>) -> Result<&Expression> {
    hook.as_ref().context("no expression")
}

/// Returns whether jq takes the value as true.
fn is_truthy(value: &Val) -> bool {
    !matches!(value, Val::Null | Val::Bool(false))
}

/// Reads the output of `retry_when` as seconds, which may be a string, as in a header. Any other
/// value asks for a retry with no delay of its own.
fn retry_delay(output: &Val) -> Duration {
    let text = json::to_plain_text(output).unwrap_or_default();
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).unwrap_or_default(),
        Err(_) => Duration::ZERO,
    }
}

/// Shortens a text, which may be a whole body, for a message. The cut falls between words.
fn excerpt(text: &str) -> String {
    const MAX_LENGTH: usize = 300;
    if text.len() <= MAX_LENGTH {
        return text.to_owned();
    }
    let start = &text[..text.floor_char_boundary(MAX_LENGTH)];
    let last_break = start.rfind([' ', '"', ',', '<', '>']).unwrap_or(0);
    format!("{}…", &start[..last_break])
}

#[cfg(test)]
mod fuzzing;
#[cfg(test)]
mod tests;
