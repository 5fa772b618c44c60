//! Runs jq hooks. The host hands over a source's expressions as this module's settings.

mod body;
mod csv;
mod expression;
mod feed;
mod json;
mod path;
mod xml;

use std::cell::{Cell, OnceCell};
use std::time::Duration;

use jaq_json::Val;
use poller_sdk::{Context, Error, Json, Logic, Next, Page, Progress, Result, Text, Verdict, bail};
use serde::Deserialize;

use expression::{Expression, Variables};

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
    response_watermark: Option<Expression>,
    next_url: Option<Expression>,
    next_cursor: Option<Expression>,
    #[serde(skip)]
    parsed: OnceCell<Parsed>,
    /// Whether a plain path has read the whole body as JSON.
    #[serde(skip)]
    is_valid: Cell<bool>,
}

/// The page as jq values, made once for all hooks.
struct Parsed {
    body: Result<Val, String>,
    is_empty: bool,
    variables: Variables,
}

#[poller_sdk::module]
impl Logic for Jq {
    type Item = Text;

    fn check_settings(&self) -> Result<()> {
        let counting = [&self.next_url, &self.next_cursor];
        let others = [
            &self.retry_when,
            &self.reset_when,
            &self.fail_when,
            &self.until,
            &self.split,
            &self.key,
            &self.watermark,
            &self.response_watermark,
        ];
        counting.into_iter().flatten().try_for_each(|hook| hook.check(true))?;
        others.into_iter().flatten().try_for_each(|hook| hook.check(false))
    }

    fn check_response(&self, page: &Page) -> Result<Verdict> {
        match self.ask_on_any_status(&self.retry_when, page).context("retry_when")? {
            Val::Null | Val::Bool(false) => {}
            Val::Bool(true) => return Ok(Verdict::Retry(Duration::ZERO)),
            seconds => return Ok(Verdict::Retry(delay(&seconds))),
        }
        if is_true(&self.ask_on_any_status(&self.reset_when, page).context("reset_when")?) {
            return Ok(Verdict::Reset);
        }
        if !page.success {
            return Ok(Verdict::Accept);
        }
        Ok(match self.ask(&self.fail_when, page, None).context("fail_when")? {
            Val::Null | Val::Bool(false) => Verdict::Accept,
            Val::Bool(true) => Verdict::Fail(format!("the body is {}", excerpt(page.text()?))),
            reason => Verdict::Fail(excerpt(&json::to_plain_text(&reason)?)),
        })
    }

    fn until(&self, page: &Page) -> Result<Progress> {
        let is_done = is_true(&self.ask(&self.until, page, None)?);
        Ok(if is_done { Progress::Done } else { Progress::Pending })
    }

    fn split(&self, page: &Page) -> Result<Vec<Json>> {
        let split = self.split.as_ref().context("no expression")?;
        if let Some(items) = split.path().and_then(|path| path.items(json_text(page)?)) {
            self.is_valid.set(true);
            return Ok(items);
        }
        let parsed = self.parsed(page)?;
        let body = parsed.body.clone().map_err(Error::msg)?;
        let explain = |error| body::explain_missing_path(split.text(), &body, error);
        let mut items = Vec::new();
        for output in split.run(body.clone(), &parsed.variables, None)? {
            match output.map_err(explain)? {
                Val::Null => {
                    bail!(explain(Error::msg(format!("item {} is null", items.len() + 1))))
                }
                item => items.push(json::write(&item)?),
            }
        }
        Ok(items)
    }

    fn key(&self, item: &Text, page: &Page) -> Result<Json> {
        self.ask_of_item(&self.key, item, page)
    }

    fn watermark(&self, item: &Text, page: &Page) -> Result<Json> {
        self.ask_of_item(&self.watermark, item, page)
    }

    fn response_watermark(&self, page: &Page) -> Result<Json> {
        json::write(&self.ask(&self.response_watermark, page, None)?)
    }

    fn next_page(&self, page: &Page, count: u64) -> Result<Next> {
        if self.next_cursor.is_some() {
            let cursor = self.ask(&self.next_cursor, page, Some(count))?;
            return Next::cursor(Some(json::write(&cursor)?));
        }
        match self.ask(&self.next_url, page, Some(count))? {
            Val::Null | Val::Bool(false) => Ok(Next::End),
            url @ Val::TStr(_) => Ok(Next::Url(json::to_plain_text(&url)?)),
            other => bail!("{} is not a URL", excerpt(&other.to_string())),
        }
    }
}

impl Jq {
    fn parsed(&self, page: &Page) -> Result<&Parsed> {
        if let Some(parsed) = self.parsed.get() {
            return Ok(parsed);
        }
        let is_empty = page.text().is_ok_and(|text| text.trim_ascii().is_empty());
        let body = if is_empty { Ok(Val::Null) } else { body::parse(page) };
        let body = body.map_err(|error| format!("{error:#}"));
        let variables = Variables::new(page, body.clone().unwrap_or_default())?;
        Ok(self.parsed.get_or_init(|| Parsed { body, is_empty, variables }))
    }

    /// What a hook makes of the body: `null` if there is no such hook, or it gives no output.
    fn ask(&self, hook: &Option<Expression>, page: &Page, count: Option<u64>) -> Result<Val> {
        let Some(hook) = hook else {
            return Ok(Val::Null);
        };
        let follow =
            if self.is_valid.get() { path::Path::value_in_valid } else { path::Path::value };
        if let Some(value) = hook.path().and_then(|path| follow(path, json_text(page)?)) {
            return json::read(value.get());
        }
        if let Some(relation) =
            hook.text().trim().strip_prefix("$links.").filter(|name| path::is_identifier(name))
        {
            let link = page.links.iter().find(|(name, _)| name == relation);
            return Ok(link.map_or(Val::Null, |(_, url)| url.clone().into()));
        }
        let parsed = self.parsed(page)?;
        // On an empty body `.ok | not` would be true, though nothing said so.
        if parsed.is_empty && !hook.reads_status_or_headers() {
            return Ok(Val::Null);
        }
        hook.run_for_one(parsed.body.clone().map_err(Error::msg)?, &parsed.variables, count)
    }

    /// Error pages are rarely in the API's own format, yet `$status == 410` must work on them.
    fn ask_on_any_status(&self, hook: &Option<Expression>, page: &Page) -> Result<Val> {
        let Some(hook) = hook else {
            return Ok(Val::Null);
        };
        let parsed = self.parsed(page)?;
        match hook.run_for_one(parsed.body.clone().unwrap_or_default(), &parsed.variables, None) {
            Err(_) if !page.success || parsed.body.is_err() => Ok(Val::Null),
            answer => answer,
        }
    }

    fn ask_of_item(&self, hook: &Option<Expression>, item: &Text, page: &Page) -> Result<Json> {
        let hook = hook.as_ref().context("no expression")?;
        if let Some(value) = hook.path().and_then(|path| path.value_in_valid(item.get())) {
            return Ok(value);
        }
        let variables = &self.parsed(page)?.variables;
        json::write(&hook.run_for_one(json::read_valid(item.get())?, variables, None)?)
    }
}

fn json_text(page: &Page) -> Option<&str> {
    page.text().ok().filter(|_| page.format == "json")
}

fn is_true(value: &Val) -> bool {
    !matches!(value, Val::Null | Val::Bool(false))
}

/// Seconds, also in a string as headers give them. Any other true value asks for a plain retry.
fn delay(seconds: &Val) -> Duration {
    let seconds = json::to_plain_text(seconds).ok().and_then(|text| text.parse().ok());
    seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).unwrap_or_default()
}

/// The start of a text that may be a whole body. It ends between words.
fn excerpt(text: &str) -> String {
    const LIMIT: usize = 300;
    if text.len() <= LIMIT {
        return text.to_owned();
    }
    let start = &text[..text.floor_char_boundary(LIMIT)];
    format!("{}…", &start[..start.rfind([' ', '"', ',', '<', '>']).unwrap_or(0)])
}

#[cfg(test)]
mod fuzzing;
#[cfg(test)]
mod tests;
