//! Runs jq hooks. The host hands over a source's expressions as this module's settings.

mod body;
mod csv;
mod dialect;
mod envelope;
mod expression;
mod feed;
mod json;
mod outline;
mod path;
mod place;
mod rows;
mod xml;

use std::cell::{Cell, OnceCell};
use std::time::Duration;

use jaq_json::Val;
use poller_sdk::{
    Context, Error, Json, Logic, Next, Page, Progress, Result, Rows, Text, Verdict, bail,
};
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
    count_rows: Option<Expression>,
    next_url: Option<Expression>,
    next_cursor: Option<Expression>,
    #[serde(default)]
    body: body::Options,
    #[serde(skip)]
    parsed: OnceCell<Parsed>,
    /// Whether a plain path has read the whole body as JSON.
    #[serde(skip)]
    is_valid: Cell<bool>,
    /// For the hooks that do not read the body, which need not be parsed for them.
    #[serde(skip)]
    variables_without_body: OnceCell<Variables>,
    /// The rows of the list that `split` has walked through.
    #[serde(skip)]
    rows: OnceCell<Rows>,
}

/// The page as jq values, made once for all hooks.
struct Parsed {
    body: Result<Val, String>,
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
            &self.count_rows,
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
        let (items, rows) = match split.path().and_then(|path| path.items(json_text(page)?)) {
            Some(items) => {
                self.is_valid.set(true);
                let rows = Rows::Exactly(items.len() as u64);
                (items, rows)
            }
            None => self.split_parsed(split, page)?,
        };
        if rows::most(&rows) == 0
            && self.fail_when.is_none()
            && let Some(text) = json_text(page)
        {
            envelope::refuse_error(split, &envelope::read(text))?;
        }
        self.rows.get_or_init(|| rows);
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

    fn count_rows(&self, page: &Page) -> Result<Rows> {
        if self.count_rows.is_none() {
            return self.rows.get().cloned().context("`split` has not been asked");
        }
        let (answer, found) =
            (self.ask(&self.count_rows, page, None)?, self.rows.get().map(rows::most));
        let count = rows::interpret(&answer, found)?;
        if let (Some(split), Val::Num(_) | Val::TStr(_)) = (&self.split, &answer) {
            rows::refuse_total(split, count, found)?;
        }
        Ok(Rows::Exactly(count))
    }

    fn next_page(&self, page: &Page, count: u64) -> Result<Next> {
        let choice = if self.next_cursor.is_some() { &self.next_cursor } else { &self.next_url };
        let hook = choice.as_ref().context("no expression")?;
        // A hook like `$page + 1` leaves it to the server to end the poll, with no content.
        if is_empty(page) && !hook.outline().has_condition && !hook.reads_status_or_headers() {
            return Ok(Next::End);
        }
        match self.ask(choice, page, Some(count))? {
            Val::Null | Val::Bool(false) => self.end(hook, page),
            Val::TStr(text) if text.is_empty() => self.end(hook, page),
            cursor if self.next_cursor.is_some() => Next::cursor(Some(json::write(&cursor)?)),
            url @ Val::TStr(_) => Ok(Next::Url(json::to_plain_text(&url)?)),
            other => bail!("{} is not a URL", excerpt(&other.to_string())),
        }
    }
}

impl Jq {
    fn split_parsed(&self, split: &Expression, page: &Page) -> Result<(Vec<Json>, Rows)> {
        let (body, variables) = self.input_of(split, page)?;
        let body = rows::with_lists(split, page, body)?;
        let explain = |error| body::explain_missing_path(split.text(), &body, error);
        let mut items = Vec::new();
        for output in split.run(body.clone(), variables, None)? {
            match output.map_err(explain)? {
                Val::Null => {
                    bail!(explain(Error::msg(format!("item {} is null", items.len() + 1))))
                }
                item => items.push(json::write(&item)?),
            }
        }
        let rows = rows::count(split, page, &body, items.len() as u64);
        Ok((items, rows))
    }

    /// Ends the poll, unless the paging `hook` seems to look in the wrong place.
    fn end(&self, hook: &Expression, page: &Page) -> Result<Next> {
        if !page.has_paged && !hook.outline().lookups.is_empty() {
            let body = match json_text(page) {
                Some(text) => envelope::read(text),
                None => self.parsed(page)?.body.clone().unwrap_or_default(),
            };
            envelope::refuse_missed_page(hook, page, &body)?;
        }
        Ok(Next::End)
    }

    /// Returns the body and the variables for a hook. One that does not read the body gets `null`.
    fn input_of(&self, hook: &Expression, page: &Page) -> Result<(Val, &Variables)> {
        if !hook.outline().reads_body {
            return Ok((Val::Null, self.variables_without_body(page)?));
        }
        let parsed = self.parsed(page)?;
        Ok((parsed.body.clone().map_err(Error::msg)?, &parsed.variables))
    }

    fn variables_without_body(&self, page: &Page) -> Result<&Variables> {
        if let Some(variables) = self.variables_without_body.get() {
            return Ok(variables);
        }
        let variables = Variables::new(page, Val::Null)?;
        Ok(self.variables_without_body.get_or_init(|| variables))
    }

    fn parsed(&self, page: &Page) -> Result<&Parsed> {
        if let Some(parsed) = self.parsed.get() {
            return Ok(parsed);
        }
        let body = if is_empty(page) { Ok(Val::Null) } else { body::parse(page, &self.body) };
        let body = body.map_err(|error| format!("{error:#}"));
        let variables = Variables::new(page, body.clone().unwrap_or_default())?;
        Ok(self.parsed.get_or_init(|| Parsed { body, variables }))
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
        // On an empty body `.ok | not` would be true, though nothing said so.
        if is_empty(page) && hook.outline().reads_body && !hook.reads_status_or_headers() {
            return Ok(Val::Null);
        }
        let (body, variables) = self.input_of(hook, page)?;
        hook.run_for_one(body, variables, count)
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
        let variables = if hook.text().contains("$response") {
            &self.parsed(page)?.variables
        } else {
            self.variables_without_body(page)?
        };
        json::write(&hook.run_for_one(json::read_valid(item.get())?, variables, None)?)
    }
}

fn json_text(page: &Page) -> Option<&str> {
    page.text().ok().filter(|_| page.format == "json")
}

fn is_empty(page: &Page) -> bool {
    page.text().is_ok_and(|text| text.trim_ascii().is_empty())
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
