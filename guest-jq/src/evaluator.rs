//! Runs hooks on a page, and parses no more of the page than they need.
//!
//! If `split` reads one list record by record, the [`Evaluator`] finds the [`Outline`] of the body,
//! and a hook that does not need that list gets only the rest. Any other hook gets the whole body,
//! which is parsed once. On an item, a hook gets only the members that it can read.

use std::cell::OnceCell;

use jaq_json::Val;
use poller_sdk::{Error, Page, Result};
use serde::Deserialize;

use crate::expression::{Expression, Variables};
use crate::outline::Outline;
use crate::pipeline::Pipeline;
use crate::plain_path::is_identifier;
use crate::template::Record;
use crate::{body, json};

/// Runs the hooks of one page. It is deserialised from the source's [`body::Options`].
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub struct Evaluator {
    options: body::Options,
    /// The names that lead to the list of `split`, if that is a [`Pipeline`].
    #[serde(skip)]
    list_names: OnceCell<Option<Vec<String>>>,
    /// What [`body::convert`] has returned.
    #[serde(skip)]
    converted: OnceCell<Result<Option<String>, String>>,
    #[serde(skip)]
    outline: OnceCell<Option<Outline>>,
    #[serde(skip)]
    parsed: OnceCell<ParsedPage>,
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
    /// Tells the evaluator the source's `split`. Only the first call counts.
    pub fn set_split(&self, split: Option<&Expression>) {
        self.list_names
            .get_or_init(|| Some(Pipeline::parse(split?.text())?.names));
    }

    /// Returns the output of a hook on the body, or `null` if it has none. Only a paging hook is
    /// given a `count`.
    pub fn run_on_body(&self, hook: &Expression, page: &Page, count: Option<u64>) -> Result<Val> {
        if let Some(path) = hook.plain_path()
            && let Some(value) = self
                .envelope_for(hook, page)
                .or(body::json_text(page))
                .and_then(|text| path.validate_and_find(text))
        {
            return json::read(value);
        }
        if let Some(relation) = link_relation(hook) {
            let link = page.links.iter().find(|(name, _)| name == relation);
            return Ok(link.map_or(Val::Null, |(_, url)| url.clone().into()));
        }
        // On an empty body `.ok | not` would be true, though nothing said so.
        if body::is_empty(page) && hook.analysis().reads_body && !hook.reads_status_or_headers() {
            return Ok(Val::Null);
        }
        let (body, variables) = match self.envelope_input(hook, page)? {
            Some(input) => input,
            None => self.input_for(hook, page)?,
        };
        hook.run_single(body, variables, count)
    }

    /// Returns the output of a hook that also runs on error responses. These are rarely in the
    /// API's own format, yet `$status == 410` must work on them. So a body that does not parse is
    /// `null`, and so is the output of a hook that fails on such a body or on an error response.
    pub fn run_on_any_status(&self, hook: &Expression, page: &Page) -> Result<Val> {
        let (output, is_valid) = match self.envelope_input(hook, page)? {
            Some((envelope, variables)) => (hook.run_single(envelope, variables, None), true),
            None => {
                let parsed = self.parsed(page)?;
                let output = hook.run_single(self.body_or_null(page)?, &parsed.variables, None);
                (output, parsed.body.is_ok())
            }
        };
        match output {
            Err(_) if !page.success || !is_valid => Ok(Val::Null),
            output => output,
        }
    }

    /// Appends the output of a hook on one item to `out`, or `null` if it has none.
    pub fn run_on_item(
        &self,
        hook: &Expression,
        item: &str,
        page: &Page,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if let Some(value) = hook.plain_path().and_then(|path| path.find(item)) {
            out.extend_from_slice(value.as_bytes());
            return Ok(());
        }
        if let Some(template) = hook.template()
            && let Some(record) = Record::default().read(item)
            && template.append(record, out).is_some()
        {
            return Ok(());
        }
        let variables = if hook.mentions_response() {
            &self.parsed(page)?.variables
        } else {
            self.variables_without_body(page)?
        };
        let input = hook.needs().project(item)?;
        json::append(&hook.run_single(input, variables, None)?, out)
    }

    /// Returns the body as JSON text and its outline, if `split` has a list there.
    pub fn outline<'a>(&'a self, page: &'a Page) -> Option<(&'a str, &'a Outline)> {
        let names = self.list_names.get()?.as_ref()?;
        let text = match body::json_text(page) {
            Some(text) => text,
            None if body::is_empty(page) => return None,
            None => self.converted(page).ok()??,
        };
        let outline = self.outline.get_or_init(|| Outline::of(text, names));
        Some((text, outline.as_ref()?))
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

    /// Returns the variables of the page, with `null` as `$response`.
    pub fn variables_without_body(&self, page: &Page) -> Result<&Variables> {
        if let Some(variables) = self.variables_without_body.get() {
            return Ok(variables);
        }
        let variables = Variables::new(page, Val::Null)?;
        Ok(self.variables_without_body.get_or_init(|| variables))
    }

    /// Returns the body as JSON text with its list emptied, if the hook cannot tell the difference.
    fn envelope_for<'a>(&'a self, hook: &Expression, page: &'a Page) -> Option<&'a str> {
        if hook.needs_list(self.list_names.get()?.as_ref()?) {
            return None;
        }
        let (_, outline) = self.outline(page)?;
        Some(&outline.envelope)
    }

    /// Returns what [`Self::input_for`] does, if the hook can do with the envelope.
    fn envelope_input(&self, hook: &Expression, page: &Page) -> Result<Option<(Val, &Variables)>> {
        let Some(envelope) = self.envelope_for(hook, page) else {
            return Ok(None);
        };
        let input = hook.needs().project(envelope)?;
        Ok(Some((input, self.variables_without_body(page)?)))
    }

    fn converted(&self, page: &Page) -> Result<Option<&str>, String> {
        let convert = || body::convert(page, &self.options).map_err(|error| format!("{error:#}"));
        match self.converted.get_or_init(convert) {
            Ok(text) => Ok(text.as_deref()),
            Err(reason) => Err(reason.clone()),
        }
    }

    fn parsed(&self, page: &Page) -> Result<&ParsedPage> {
        if let Some(parsed) = self.parsed.get() {
            return Ok(parsed);
        }
        let body = self.parse_body(page);
        let variables = Variables::new(page, body.clone().unwrap_or_default())?;
        Ok(self.parsed.get_or_init(|| ParsedPage { body, variables }))
    }

    fn parse_body(&self, page: &Page) -> Result<Val, String> {
        if body::is_empty(page) {
            return Ok(Val::Null);
        }
        let body = match self.converted(page)? {
            Some(text) => json::read_valid(text),
            None => body::parse(page, &self.options),
        };
        body.map_err(|error| format!("{error:#}"))
    }
}

/// Returns `next` for a hook that is only `$links.next`, which is answered without jaq.
fn link_relation(hook: &Expression) -> Option<&str> {
    let name = hook.text().trim().strip_prefix("$links.")?;
    is_identifier(name).then_some(name)
}
