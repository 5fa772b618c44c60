//! One hook's jq expression.
//!
//! An [`Expression`] holds the text, and on first use derives a [`PlainPath`], an [`Analysis`] or a
//! compiled [`Program`] from it. It runs with the [`Variables`] of a page.

use std::cell::OnceCell;

use jaq_json::{Num, Val};
use poller_sdk::{Json, Page, Result, bail};
use serde::Deserialize;

use crate::analysis::Analysis;
use crate::dialect::Program;
use crate::json;
use crate::plain_path::PlainPath;

/// The variables that every hook sees, in the order of their values in [`Variables::new`].
const VARIABLE_NAMES: [&str; 12] = [
    "$status",
    "$headers",
    "$links",
    "$response",
    "$watermark",
    "$cursor",
    "$page",
    "$now",
    "$total",
    "$item",
    "$outputs",
    "$ENV",
];

/// Says which variables a hook sees.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// The hook sees the [`Variables`] of the page.
    Common,
    /// The hook is `next_url` or `next_cursor`, and also sees `$count`.
    Paging,
}

/// The values of the variables that every hook sees on one page.
pub struct Variables([Val; VARIABLE_NAMES.len()]);

impl Variables {
    /// Returns the variables of a page, with `body` as `$response`.
    pub fn new(page: &Page, body: Val) -> Result<Self> {
        Ok(Self([
            integer(page.status.into()),
            json::object_of_strings(&page.headers),
            json::object_of_strings(&page.links),
            body,
            value_or_null(page.watermark()?)?,
            value_or_null(page.cursor()?)?,
            integer(page.number),
            page.now.clone().into(),
            integer(page.total),
            value_or_null(page.item()?)?,
            value_or_null(page.outputs()?)?,
            json::object_of_strings(&[]),
        ]))
    }
}

fn integer(number: u64) -> Val {
    Val::Num(Num::from_integral(number))
}

fn value_or_null(json: Option<Json>) -> Result<Val> {
    match json {
        Some(json) => json::read_valid(json.get()),
        None => Ok(Val::Null),
    }
}

/// A jq expression, which is deserialised from its text.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Expression {
    text: String,
    #[serde(skip)]
    plain_path: OnceCell<Option<PlainPath>>,
    #[serde(skip)]
    analysis: OnceCell<Analysis>,
    #[serde(skip)]
    program: OnceCell<Program>,
}

impl Expression {
    /// Returns the expression as the user wrote it.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Returns the expression as a plain path, if it is one.
    pub fn plain_path(&self) -> Option<&PlainPath> {
        self.plain_path
            .get_or_init(|| PlainPath::parse(&self.text))
            .as_ref()
    }

    /// Returns what the syntax tree shows of how the expression uses a page.
    pub fn analysis(&self) -> &Analysis {
        self.analysis.get_or_init(|| Analysis::of(&self.text))
    }

    /// Returns whether the text mentions a variable for the response's status or headers.
    pub fn reads_status_or_headers(&self) -> bool {
        ["$status", "$headers", "$links"]
            .iter()
            .any(|name| self.text.contains(name))
    }

    /// Fails if the expression does not compile.
    pub fn check(&self, scope: Scope) -> Result<()> {
        if self.plain_path().is_none() {
            self.program(scope)?;
        }
        Ok(())
    }

    /// Returns all outputs for an `input`. Only a paging hook is given a `count`, as `$count`.
    pub fn run(
        &self,
        input: Val,
        variables: &Variables,
        count: Option<u64>,
    ) -> Result<impl Iterator<Item = Result<Val>>> {
        let scope = if count.is_some() {
            Scope::Paging
        } else {
            Scope::Common
        };
        let values = variables.0.iter().cloned().chain(count.map(integer));
        Ok(self.program(scope)?.run(input, values))
    }

    /// Returns the only output, or `null` if there is none. Several outputs are an error, because
    /// picking one of them would be a guess.
    pub fn run_single(&self, input: Val, variables: &Variables, count: Option<u64>) -> Result<Val> {
        let mut outputs = self.run(input, variables, count)?;
        let first = outputs.next().transpose()?;
        let second = outputs.next().transpose()?;
        if second.is_some() {
            bail!("several outputs where one is needed; use `first(…)`, `any(…)` or `[…]`");
        }
        Ok(first.unwrap_or_default())
    }

    fn program(&self, scope: Scope) -> Result<&Program> {
        if let Some(program) = self.program.get() {
            return Ok(program);
        }
        let count = (scope == Scope::Paging).then_some("$count");
        let program = Program::compile(&self.text, VARIABLE_NAMES.into_iter().chain(count))?;
        Ok(self.program.get_or_init(|| program))
    }
}
