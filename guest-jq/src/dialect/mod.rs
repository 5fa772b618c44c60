//! Makes jaq behave as jq 1.8 does, because users test an expression in jq and paste it in.
//!
//! jaq compiles and runs a [`Program`]. Its language differs from jq's, and each kind of difference
//! is removed in one place:
//!
//! - `syntax` parses with jq's precedence, and `rewrite` changes the tree to get jq's outputs.
//! - [`Value`] is indexed, computed with and printed by jq's rules.
//! - `library.jq` and `natives` replace jaq's filters of the same name.

mod arithmetic;
mod builtins;
mod natives;
pub mod number;
mod paths;
mod regex;
mod rewrite;
mod syntax;
mod time;
mod tree;
mod value;
mod value_traits;

use std::collections::{HashMap, HashSet};

use jaq_core::compile::Undefined;
use jaq_core::data::JustLut;
use jaq_core::load::parse::Def;
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Filter, ValX, Vars};
use jaq_json::Val;
use poller_sdk::{Error, Result, anyhow, bail};

use crate::{excerpt, json};
pub use syntax::parse;
use tree::Signature;
pub use tree::Tree;
use value::Value;

/// Tells jaq that programs run on [`Value`]s and need no other data.
type Data = JustLut<Value>;

/// jaq compiles only text, so the rewritten tree goes in as a definition of this name.
const MAIN: &str = "_the_hook";

/// A compiled jq expression.
pub struct Program(Filter<Data>);

impl Program {
    /// Compiles an expression that may use the `variables`, whose names include the `$`.
    pub fn compile<'a>(text: &'a str, variables: impl Iterator<Item = &'a str>) -> Result<Self> {
        let own_natives = natives::own();
        let replaced = own_natives
            .iter()
            .map(|(name, arguments, _)| (*name, arguments.len()));
        let mut library = Library::without(replaced);
        library.add(Def {
            name: MAIN,
            args: Vec::new(),
            body: parse(text)?,
        });
        let arena = Arena::default();
        let modules = Loader::new(library.used)
            .load(
                &arena,
                File {
                    code: MAIN,
                    path: (),
                },
            )
            .unwrap_or_else(|_| unreachable!("a name is a program"));
        let filter = Compiler::default()
            .with_funs(own_natives.into_iter().chain(natives::from_jaq()))
            .with_global_vars(variables)
            .compile(modules)
            .map_err(|files| {
                let (_, errors) = &files[0];
                let (name, kind) = &errors[0];
                undefined_error(name, kind)
            })?;
        Ok(Self(filter))
    }

    /// Returns the outputs for an `input`. The `variables` are in the order of their names in
    /// [`Program::compile`].
    pub fn run(
        &self,
        input: Val,
        variables: impl Iterator<Item = Val>,
    ) -> impl Iterator<Item = Result<Val>> {
        let context = Ctx::<Data>::new(&self.0.lut, Vars::new(variables.map(Value)));
        self.0.id.run((context, Value(input))).map(to_result)
    }
}

fn undefined_error(name: &str, kind: &Undefined) -> Error {
    match name {
        "$count" => anyhow!("only `next_url` and `next_cursor` see `$count`"),
        _ => anyhow!("undefined {} `{name}`", kind.as_str()),
    }
}

/// Converts one of jaq's outputs, which may be an error or a `halt`, to the hook's result.
fn to_result(output: ValX<Value>) -> Result<Val> {
    let exception = match output {
        Ok(Value(value)) => return Ok(value),
        Err(exception) => exception,
    };
    let Ok(error) = exception.get_err() else {
        bail!("the expression halted")
    };
    let message = json::to_plain_text(&error.into_val().0)?;
    Err(Error::msg(excerpt(&message)))
}

/// The filters that are written in jq. A program is compiled for each page, so it gets only those
/// that it calls.
struct Library<'a> {
    /// The definitions that nothing has called so far.
    unused: HashMap<Signature<'a>, Def<&'a str>>,
    /// The definitions that the program needs. Each comes after those that it calls.
    used: Vec<Def<&'a str>>,
}

impl<'a> Library<'a> {
    /// Loads all definitions but those that are `replaced` by functions in Rust. A definition in
    /// `library.jq` takes the place of jaq's with the same signature.
    fn without(replaced: impl Iterator<Item = Signature<'a>>) -> Self {
        let own = load::parse(include_str!("library.jq"), |parser| parser.defs());
        let definitions = jaq_core::defs()
            .chain(jaq_std::defs())
            .chain(jaq_json::defs())
            .chain(own.expect("library.jq parses"));
        let mut unused: HashMap<Signature, Def<&str>> = definitions
            .map(|definition| ((definition.name, definition.args.len()), definition))
            .collect();
        for signature in replaced {
            unused.remove(&signature);
        }
        Self {
            unused,
            used: Vec::new(),
        }
    }

    /// Rewrites a definition and adds it to the used ones, after all that it calls.
    fn add(&mut self, mut definition: Def<&'a str>) {
        rewrite::rewrite(&mut definition.body);
        let parameters: HashSet<_> = definition.args.iter().map(|name| (*name, 0)).collect();
        for call in tree::calls(&mut definition.body) {
            if parameters.contains(&call) {
                continue;
            }
            if let Some(called) = self.unused.remove(&call) {
                self.add(called);
            }
        }
        self.used.push(definition);
    }
}

#[cfg(test)]
mod tests;
