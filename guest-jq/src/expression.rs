//! Compiles and runs one jq expression.

use std::cell::OnceCell;

use jaq_json::{Num, Val};
use poller_sdk::{Json, Page, Result, bail};
use serde::Deserialize;

use crate::dialect::Program;
use crate::json;
use crate::outline::Outline;
use crate::path::Path;

/// In the order of [`Variables::new`]. `$count` follows them.
const VARIABLES: [&str; 12] = [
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

pub struct Variables([Val; VARIABLES.len()]);

impl Variables {
    pub fn new(page: &Page, body: Val) -> Result<Self> {
        let number = |number: u64| Val::Num(Num::from_integral(number));
        let value =
            |json: Option<Json>| json.map_or(Ok(Val::Null), |json| json::read_valid(json.get()));
        Ok(Self([
            number(page.status.into()),
            object(&page.headers),
            object(&page.links),
            body,
            value(page.watermark()?)?,
            value(page.cursor()?)?,
            number(page.number),
            page.now.clone().into(),
            number(page.total),
            value(page.item()?)?,
            value(page.outputs()?)?,
            object(&[]),
        ]))
    }
}

pub fn object(pairs: &[(String, String)]) -> Val {
    let pair = |(name, value): &(String, String)| (name.clone().into(), value.clone().into());
    Val::obj(pairs.iter().map(pair).collect())
}

#[derive(Deserialize)]
#[serde(transparent)]
pub struct Expression {
    text: String,
    #[serde(skip)]
    path: OnceCell<Option<Path>>,
    #[serde(skip)]
    outline: OnceCell<Outline>,
    #[serde(skip)]
    compiled: OnceCell<Program>,
}

impl Expression {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn path(&self) -> Option<&Path> {
        self.path.get_or_init(|| Path::parse(&self.text)).as_ref()
    }

    pub fn outline(&self) -> &Outline {
        self.outline.get_or_init(|| Outline::of(&self.text))
    }

    pub fn reads_status_or_headers(&self) -> bool {
        ["$status", "$headers", "$links"].iter().any(|name| self.text.contains(name))
    }

    pub fn check(&self, sees_count: bool) -> Result<()> {
        if self.path().is_some() { Ok(()) } else { self.compiled(sees_count).map(drop) }
    }

    pub fn run(
        &self,
        input: Val,
        variables: &Variables,
        count: Option<u64>,
    ) -> Result<impl Iterator<Item = Result<Val>>> {
        let program = self.compiled(count.is_some())?;
        let count = count.map(|count| Val::Num(Num::from_integral(count)));
        Ok(program.run(input, variables.0.iter().cloned().chain(count)))
    }

    /// The only output, or `null` for none. Picking one of several would be a guess.
    pub fn run_for_one(
        &self,
        input: Val,
        variables: &Variables,
        count: Option<u64>,
    ) -> Result<Val> {
        let mut outputs = self.run(input, variables, count)?;
        let first = outputs.next().transpose()?.unwrap_or_default();
        if outputs.next().transpose()?.is_some() {
            bail!("several outputs where one is needed; use `first(…)`, `any(…)` or `[…]`");
        }
        Ok(first)
    }

    fn compiled(&self, sees_count: bool) -> Result<&Program> {
        if let Some(program) = self.compiled.get() {
            return Ok(program);
        }
        let variables = VARIABLES.into_iter().chain(sees_count.then_some("$count"));
        let program = Program::compile(&self.text, variables)?;
        Ok(self.compiled.get_or_init(|| program))
    }
}
