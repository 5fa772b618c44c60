//! Compiles and runs one jq expression.

use std::cell::OnceCell;

use jaq_core::data::JustLut;
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Filter, RunPtr, Vars, native};
use jaq_json::{Num, Val};
use poller_sdk::{Error, Json, Page, Result, anyhow, bail};
use serde::Deserialize;

use crate::outline::Outline;
use crate::path::Path;
use crate::{excerpt, json};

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
    compiled: OnceCell<Filter<JustLut<Val>>>,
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
        let filter = self.compiled(count.is_some())?;
        let count = count.map(|count| Val::Num(Num::from_integral(count)));
        let variables = Vars::new(variables.0.iter().cloned().chain(count));
        let outputs = filter.id.run((Ctx::<JustLut<Val>>::new(&filter.lut, variables), input));
        Ok(outputs.map(|output| {
            output.map_err(|exception| match exception.get_err() {
                Ok(error) => match json::to_plain_text(&error.into_val()) {
                    Ok(message) => Error::msg(shorten(&message)),
                    Err(error) => error,
                },
                Err(_) => anyhow!("the expression halted"),
            })
        }))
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

    fn compiled(&self, sees_count: bool) -> Result<&Filter<JustLut<Val>>> {
        if let Some(filter) = self.compiled.get() {
            return Ok(filter);
        }
        let extras = load::parse(include_str!("extras.jq"), |parser| parser.defs());
        let definitions = jaq_core::defs()
            .chain(jaq_std::defs())
            .chain(jaq_json::defs())
            .chain(extras.expect("extras.jq parses"));
        let arena = Arena::default();
        let modules = Loader::new(definitions)
            .load(&arena, File { code: self.text.as_str(), path: () })
            .map_err(|errors| syntax_error(&errors[0].1))?;
        let filter = Compiler::default()
            .with_funs(
                printing().chain(jaq_core::funs()).chain(jaq_std::funs()).chain(jaq_json::funs()),
            )
            .with_global_vars(VARIABLES.into_iter().chain(sees_count.then_some("$count")))
            .compile(modules)
            .map_err(|errors| match errors[0].1[0] {
                ("$count", _) => anyhow!("only `next_url` and `next_cursor` see `$count`"),
                (name, ref kind) => anyhow!("undefined {} `{name}`", kind.as_str()),
            })?;
        Ok(self.compiled.get_or_init(|| filter))
    }
}

/// What `debug` and `stderr` rest on. jaq's own go to a logger, and a module has only its output.
fn printing() -> impl Iterator<Item = native::Fun<JustLut<Val>>> {
    let print: RunPtr<JustLut<Val>> = |(_, value)| {
        eprintln!("{value}");
        Box::new(std::iter::empty())
    };
    ["debug_empty", "stderr_empty"]
        .into_iter()
        .map(move |name| native::run::<JustLut<Val>>((name, native::v(0), print)))
}

fn syntax_error(error: &load::Error<&str>) -> Error {
    let (expected, found) = match error {
        load::Error::Io(_) => return anyhow!("an expression cannot import files"),
        load::Error::Lex(errors) => (errors[0].0.as_str(), errors[0].1),
        load::Error::Parse(errors) => (errors[0].0.as_str(), errors[0].1),
    };
    match found {
        "" => anyhow!("expected {expected} at the end"),
        found => anyhow!("expected {expected} at `{}`", excerpt(found)),
    }
}

/// jq's messages quote the whole value in the middle and say what was wrong with it at the end.
fn shorten(message: &str) -> String {
    let start = excerpt(message);
    let end = &message[message.ceil_char_boundary(message.len().saturating_sub(60))..];
    match end.rfind(" with ").or(end.rfind(" as ")) {
        Some(at) if start != message => format!("{start}{}", &end[at..]),
        _ => start,
    }
}
