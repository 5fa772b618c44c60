//! Makes jaq behave as jq 1.8 does, because users test an expression in jq and paste it in.
//!
//! jaq parses and runs a [`Program`]. Where its language differs from jq's, `syntax` rewrites the
//! tree, [`Value`] indexes and computes in jq's way, and `library.jq` and `functions` take the place
//! of jaq's filters of the same name.

mod functions;
pub mod number;
mod paths;
mod regex;
mod syntax;
mod time;
mod value;

use std::collections::{HashMap, HashSet};

use jaq_core::data::JustLut;
use jaq_core::load::parse::Def;
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Filter, Vars};
use jaq_json::Val;
use poller_sdk::{Error, Result, anyhow};

use crate::{excerpt, json};
pub use syntax::{Tree, parse};
use value::Value;

type Data = JustLut<Value>;
/// A filter's name and the number of its arguments.
type Signature<'a> = (&'a str, usize);

/// jaq compiles only text, so the rewritten tree goes in as a definition of this name.
const MAIN: &str = "_the_hook";

pub struct Program(Filter<Data>);

impl Program {
    pub fn compile<'a>(text: &'a str, variables: impl Iterator<Item = &'a str>) -> Result<Self> {
        let own_functions = functions::own();
        let mut library = Library::without(own_functions.iter().map(|f| (f.0, f.1.len())));
        library.add(Def { name: MAIN, args: Vec::new(), body: parse(text)? });
        let arena = Arena::default();
        let modules = Loader::new(library.used)
            .load(&arena, File { code: MAIN, path: () })
            .unwrap_or_else(|_| unreachable!("a name is a program"));
        let filter = Compiler::default()
            .with_funs(own_functions.into_iter().chain(functions::of_jaq()))
            .with_global_vars(variables)
            .compile(modules)
            .map_err(|errors| match errors[0].1[0] {
                ("$count", _) => anyhow!("only `next_url` and `next_cursor` see `$count`"),
                (name, ref kind) => anyhow!("undefined {} `{name}`", kind.as_str()),
            })?;
        Ok(Self(filter))
    }

    /// The `variables` are in the order of their names in [`Program::compile`].
    pub fn run(
        &self,
        input: Val,
        variables: impl Iterator<Item = Val>,
    ) -> impl Iterator<Item = Result<Val>> {
        let context = Ctx::<Data>::new(&self.0.lut, Vars::new(variables.map(Value)));
        self.0.id.run((context, Value(input))).map(|output| match output {
            Ok(value) => Ok(value.0),
            Err(exception) => match exception.get_err() {
                Ok(error) => Err(Error::msg(excerpt(&json::to_plain_text(&error.into_val().0)?))),
                Err(_) => Err(anyhow!("the expression halted")),
            },
        })
    }
}

/// The filters that are written in jq. A program is compiled for each page, so it gets only those
/// that it calls.
struct Library<'a> {
    unused: HashMap<Signature<'a>, Def<&'a str>>,
    /// Each comes after those that it calls.
    used: Vec<Def<&'a str>>,
}

impl<'a> Library<'a> {
    /// Leaves out the definitions that are `replaced` by functions in Rust.
    fn without(replaced: impl Iterator<Item = Signature<'a>>) -> Self {
        let own = load::parse(include_str!("library.jq"), |parser| parser.defs());
        let all = jaq_core::defs()
            .chain(jaq_std::defs())
            .chain(jaq_json::defs())
            .chain(own.expect("library.jq parses"));
        let mut unused: HashMap<Signature, Def<&str>> =
            all.map(|definition| ((definition.name, definition.args.len()), definition)).collect();
        for signature in replaced {
            unused.remove(&signature);
        }
        Self { unused, used: Vec::new() }
    }

    fn add(&mut self, mut definition: Def<&'a str>) {
        syntax::rewrite(&mut definition.body);
        let parameters: HashSet<_> = definition.args.iter().map(|name| (*name, 0)).collect();
        for call in syntax::calls(&mut definition.body) {
            if !parameters.contains(&call)
                && let Some(called) = self.unused.remove(&call)
            {
                self.add(called);
            }
        }
        self.used.push(definition);
    }
}

#[cfg(test)]
mod tests;
