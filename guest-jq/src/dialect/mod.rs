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
mod library;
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

use jaq_core::compile::Undefined;
use jaq_core::data::JustLut;
use jaq_core::load::parse::Def;
use jaq_core::load::{Arena, File, Loader};
use jaq_core::native::Fun;
use jaq_core::{Compiler, Ctx, Filter, ValX, Vars};
use jaq_json::Val;
use poller_sdk::{Error, Result, anyhow, bail};

use crate::{excerpt, json};
use library::Library;
pub use syntax::parse;
pub use tree::{Tree, binary, constant_name};
use value::Value;

/// Tells jaq that programs run on [`Value`]s and need no other data.
type Data = JustLut<Value>;

/// jaq compiles only text, so the rewritten tree goes in as a definition of this name.
const MAIN: &str = "_the_hook";

/// A compiled jq expression.
pub struct Program(Filter<Data>);

impl Program {
    /// Compiles a tree that may use the `variables`, whose names include the `$`.
    pub fn compile<'a>(tree: Tree<'a>, variables: impl Iterator<Item = &'a str>) -> Result<Self> {
        let own_natives = natives::own();
        let jaq_natives: Vec<_> = natives::from_jaq().collect();
        let signature = |(name, arguments, _): &Fun<Data>| (*name, arguments.len());
        let mut library = Library::new(
            own_natives.iter().map(signature),
            jaq_natives.iter().map(signature),
        );
        library.add(Def {
            name: MAIN,
            args: Vec::new(),
            body: tree,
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
            .with_funs(own_natives.into_iter().chain(jaq_natives))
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

#[cfg(test)]
mod tests;
