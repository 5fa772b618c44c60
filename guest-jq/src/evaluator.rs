//! Runs hooks on a page, and parses no more of the page than they need.
//!
//! The [`Evaluator`] answers a [`PlainPath`] from the body's text. For any other [`Expression`] it
//! parses the body once, and keeps the result and the [`Variables`] for the page's other hooks.

use std::cell::{Cell, OnceCell};

use jaq_json::Val;
use poller_sdk::{Error, Json, Page, Result, Text};
use serde::Deserialize;

use crate::expression::{Expression, Variables};
use crate::plain_path::{PlainPath, is_identifier};
use crate::{body, json};

/// Runs the hooks of one page. It is deserialised from the source's [`body::Options`].
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub struct Evaluator {
    options: body::Options,
    #[serde(skip)]
    parsed: OnceCell<ParsedPage>,
    /// Whether a plain path has read the whole body, which proves that it is valid JSON.
    #[serde(skip)]
    is_valid_json: Cell<bool>,
    /// The variables for hooks that do not read the body, so that it need not be parsed for them.
    #[serde(skip)]
    variables_without_body: OnceCell<Variables>,
}

/// A page as jq values.
struct ParsedPage {
    /// The body, or the reason why it does not parse.
    body: Result<Val, String>,
    variables: Variables,
}

impl Evaluator {
    /// Returns the output of a hook on the body, or `null` if it has none. Only a paging hook is
    /// given a `count`.
    pub fn run_on_body(&self, hook: &Expression, page: &Page, count: Option<u64>) -> Result<Val> {
        if let Some(path) = hook.plain_path()
            && let Some(value) = self.value_at(path, page)
        {
            return json::read(value.get());
        }
        if let Some(relation) = link_relation(hook) {
            let link = page.links.iter().find(|(name, _)| name == relation);
            return Ok(link.map_or(Val::Null, |(_, url)| url.clone().into()));
        }
        // On an empty body `.ok | not` would be true, though nothing said so.
        if body::is_empty(page) && hook.analysis().reads_body && !hook.reads_status_or_headers() {
            return Ok(Val::Null);
        }
        let (body, variables) = self.input_for(hook, page)?;
        hook.run_single(body, variables, count)
    }

    /// Returns the output of a hook that also runs on error responses. These are rarely in the
    /// API's own format, yet `$status == 410` must work on them. So a body that does not parse is
    /// `null`, and so is the output of a hook that fails on such a body or on an error response.
    pub fn run_on_any_status(&self, hook: &Expression, page: &Page) -> Result<Val> {
        let parsed = self.parsed(page)?;
        match hook.run_single(self.body_or_null(page)?, &parsed.variables, None) {
            Err(_) if !page.success || parsed.body.is_err() => Ok(Val::Null),
            output => output,
        }
    }

    /// Returns the output of a hook on one item, or `null` if it has none.
    pub fn run_on_item(&self, hook: &Expression, item: &Text, page: &Page) -> Result<Json> {
        if let Some(path) = hook.plain_path()
            && let Some(value) = path.value_in_valid(item.get())
        {
            return Ok(value);
        }
        let variables = if hook.text().contains("$response") {
            &self.parsed(page)?.variables
        } else {
            self.variables_without_body(page)?
        };
        let input = json::read_valid(item.get())?;
        json::write(&hook.run_single(input, variables, None)?)
    }

    /// Returns the items of a `split` hook straight from the body's text. Returns `None` if the
    /// hook is not a plain path, or if the body needs the full evaluation.
    pub fn plain_items(&self, split: &Expression, page: &Page) -> Option<Vec<Json>> {
        let items = split.plain_path()?.items(body::json_text(page)?)?;
        self.is_valid_json.set(true);
        Some(items)
    }

    /// Returns the input and the variables for a hook. The input is the body, or `null` for a hook
    /// that does not read it.
    pub fn input_for(&self, hook: &Expression, page: &Page) -> Result<(Val, &Variables)> {
        if !hook.analysis().reads_body {
            return Ok((Val::Null, self.variables_without_body(page)?));
        }
        let parsed = self.parsed(page)?;
        let body = parsed.body.clone().map_err(Error::msg)?;
        Ok((body, &parsed.variables))
    }

    /// Returns the parsed body, or `null` if it does not parse.
    pub fn body_or_null(&self, page: &Page) -> Result<Val> {
        Ok(self.parsed(page)?.body.clone().unwrap_or_default())
    }

    fn value_at(&self, path: &PlainPath, page: &Page) -> Option<Json> {
        let text = body::json_text(page)?;
        if self.is_valid_json.get() {
            path.value_in_valid(text)
        } else {
            path.value(text)
        }
    }

    fn variables_without_body(&self, page: &Page) -> Result<&Variables> {
        if let Some(variables) = self.variables_without_body.get() {
            return Ok(variables);
        }
        let variables = Variables::new(page, Val::Null)?;
        Ok(self.variables_without_body.get_or_init(|| variables))
    }

    fn parsed(&self, page: &Page) -> Result<&ParsedPage> {
        if let Some(parsed) = self.parsed.get() {
            return Ok(parsed);
        }
        let body = if body::is_empty(page) {
            Ok(Val::Null)
        } else {
            body::parse(page, &self.options).map_err(|error| format!("{error:#}"))
        };
        let variables = Variables::new(page, body.clone().unwrap_or_default())?;
        Ok(self.parsed.get_or_init(|| ParsedPage { body, variables }))
    }
}

/// Returns `next` for a hook that is only `$links.next`, which is answered without jaq.
fn link_relation(hook: &Expression) -> Option<&str> {
    let name = hook.text().trim().strip_prefix("$links.")?;
    is_identifier(name).then_some(name)
}
