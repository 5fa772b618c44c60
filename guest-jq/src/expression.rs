//! One hook's jq expression.
//!
//! An [`Expression`] holds the text, and on first use derives a [`PlainPath`], an [`Analysis`], its
//! [`Needs`] or a [`Compiled`] program from it. It runs with the [`Variables`] of a page.

use std::cell::OnceCell;

use jaq_json::{Num, Val};
use poller_sdk::{Json, Page, Result, bail};
use serde::Deserialize;

use crate::analysis::Analysis;
use crate::dialect::{self, Program, Tree};
use crate::json;
use crate::needs::Needs;
use crate::plain_path::PlainPath;
use crate::template::Template;

/// The variables that every hook sees, in the order of their values in [`Variables::new`].
const VARIABLE_NAMES: [&str; 13] = [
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
    "$window",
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
            value_or_null(page.window()?)?,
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

/// A program, and the variables that it is given. Each of those costs time in every run, so it gets
/// only the ones that its text mentions.
pub struct Compiled {
    program: Program,
    /// These are indexes into [`VARIABLE_NAMES`].
    variables: Vec<usize>,
}

impl Compiled {
    /// Compiles a `tree`, which is the expression `text` or a part of it.
    pub fn new(tree: Tree, text: &str, scope: Scope) -> Result<Self> {
        let is_mentioned = |index: &usize| text.contains(VARIABLE_NAMES[*index]);
        let variables: Vec<_> = (0..VARIABLE_NAMES.len()).filter(is_mentioned).collect();
        let count = (scope == Scope::Paging).then_some("$count");
        let names = variables.iter().map(|index| VARIABLE_NAMES[*index]);
        let program = Program::compile(tree, names.chain(count))?;
        Ok(Self { program, variables })
    }

    /// Returns all outputs for an `input`. Only a paging hook is given a `count`, as `$count`.
    pub fn run(
        &self,
        input: Val,
        variables: &Variables,
        count: Option<u64>,
    ) -> impl Iterator<Item = Result<Val>> {
        let values = self
            .variables
            .iter()
            .map(|index| variables.0[*index].clone());
        self.program.run(input, values.chain(count.map(integer)))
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
    mentions_response: OnceCell<bool>,
    #[serde(skip)]
    template: OnceCell<Option<Template>>,
    #[serde(skip)]
    needs: OnceCell<Needs>,
    #[serde(skip)]
    program: OnceCell<Compiled>,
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

    /// Returns the expression as a template, if it is one.
    pub fn template(&self) -> Option<&Template> {
        let parse = || Template::of(&dialect::parse(&self.text).ok()?);
        self.template.get_or_init(parse).as_ref()
    }

    /// Returns the parts of its input that the expression can read.
    pub fn needs(&self) -> &Needs {
        self.needs.get_or_init(|| match dialect::parse(&self.text) {
            Ok(tree) => Needs::of(&tree),
            Err(_) => Needs::Whole,
        })
    }

    /// Returns whether the text mentions `$response`.
    pub fn mentions_response(&self) -> bool {
        *self
            .mentions_response
            .get_or_init(|| self.text.contains("$response"))
    }

    /// Returns whether a hook on the body can read anything of the list under these `names`.
    pub fn needs_list(&self, names: &[String]) -> bool {
        self.mentions_response() || self.needs().includes(names)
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
        Ok(self.program(scope)?.run(input, variables, count))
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

    fn program(&self, scope: Scope) -> Result<&Compiled> {
        if let Some(program) = self.program.get() {
            return Ok(program);
        }
        let program = Compiled::new(dialect::parse(&self.text)?, &self.text, scope)?;
        Ok(self.program.get_or_init(|| program))
    }
}
