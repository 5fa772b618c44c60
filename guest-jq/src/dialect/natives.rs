//! Registers the filters that are written in Rust, which jaq calls native.
//!
//! [`own`] binds the functions of `builtins`, `paths`, `regex` and `time` to their names in jq, and
//! [`from_jaq`] supplies the rest. A name with `_` in front is called by `library.jq` or by the
//! trees that `rewrite` makes.

use jaq_core::box_iter::box_once;
use jaq_core::native::{self, Fun, bome, v};
use jaq_core::{Bind, Ctx, Cv, Native, RunPtr, ValX};
use jaq_json::Val;

use super::regex::{self, Search};
use super::value::{Result, Value, elements_of, type_of};
use super::{Data, builtins, paths, time};
use crate::json;

/// The names under which `library.jq` calls those of jaq's native filters that it wraps.
const WRAPPED_NAMES: [&str; 19] = [
    "_atan2",
    "_copysign",
    "_fdim",
    "_fma",
    "_fmax",
    "_fmin",
    "_fmod",
    "_hypot",
    "_jn",
    "_ldexp",
    "_limit",
    "_nextafter",
    "_pow",
    "_range",
    "_remainder",
    "_reverse",
    "_scalbln",
    "_skip",
    "_yn",
];

/// Returns jaq's native filters. Those that `library.jq` wraps get a name with `_` in front.
pub fn from_jaq() -> impl Iterator<Item = Fun<Data>> {
    jaq_core::funs()
        .chain(jaq_std::funs())
        .map(|(name, arguments, run)| {
            let wrapped_name = WRAPPED_NAMES
                .into_iter()
                .find(|wrapped| wrapped[1..] == *name);
            (wrapped_name.unwrap_or(name), arguments, run)
        })
}

/// Declares a filter with one output. It is written like a closure over the input and the values of
/// the arguments, whose body returns a `Result<Val>`.
macro_rules! function {
    ($name:literal, |$input:pat_param $(, $argument:ident)*| $body:expr) => {{
        const ARITY: usize = <[&str]>::len(&[$(stringify!($argument)),*]);
        fn compute($input: Val, [$($argument),*]: [Val; ARITY]) -> Result<Val> {
            $body
        }
        let run: RunPtr<Data> = |(mut context, Value(input))| {
            let output = compute(input, pop_arguments(&mut context));
            bome(output.map(Value))
        };
        native::run::<Data>(($name, v(ARITY), run))
    }};
}

/// Returns the values of a call's arguments in the order in which they are written.
fn pop_arguments<const ARITY: usize>(context: &mut Ctx<Data>) -> [Val; ARITY] {
    let mut arguments = std::array::from_fn(|_| context.pop_var().0);
    arguments.reverse();
    arguments
}

/// Returns this crate's native filters, which replace any of jaq's with the same signature.
pub fn own() -> Vec<Fun<Data>> {
    let mut filters = value_filters();
    filters.extend(path_filters());
    filters.extend(regex_filters());
    filters.extend(time_filters());
    filters.extend(log_filters());
    filters
}

fn value_filters() -> Vec<Fun<Data>> {
    vec![
        function!("null", |_| Ok(Val::Null)),
        function!("true", |_| Ok(true.into())),
        function!("false", |_| Ok(false.into())),
        function!("nan", |_| Ok(f64::NAN.into())),
        function!("infinite", |_| Ok(f64::INFINITY.into())),
        function!("type", |input| Ok(Val::utf8_str(type_of(&input)))),
        function!("length", |input| builtins::length(input)),
        function!("has", |input, key| builtins::has(&input, &key)),
        function!("contains", |input, part| builtins::contains(&input, &part)),
        function!("indices", |input, part| builtins::indices(&input, &part)),
        function!("bsearch", |input, target| builtins::bsearch(
            &input, &target
        )),
        function!("join", |input, separator| builtins::join(input, &separator)),
        function!("implode", |input| builtins::implode(&input)),
        function!("tojson", |input| Ok(json::to_jq_text(&input).into())),
        function!("fromjson", |input| builtins::fromjson(&input)),
        function!("tonumber", |input| builtins::tonumber(input)),
        function!("decode_base64", |input| builtins::decode_base64(&input)),
    ]
}

fn path_filters() -> Vec<Fun<Data>> {
    const FILTER: Bind = Bind::Fun(());
    const VALUE: Bind = Bind::Var(());
    vec![
        (
            "_modify",
            [FILTER, FILTER].into(),
            Native::new(|call| box_once(modify(call))),
        ),
        (
            "_assign",
            [FILTER, VALUE].into(),
            Native::new(|call| box_once(assign(call))),
        ),
        getpath(),
        function!("_setpath", |mut input, path, value| {
            paths::set(&mut input, elements_of(&path)?, value)?;
            Ok(input)
        }),
        function!("delpaths", |mut input, list| {
            let to_delete = elements_of(&list)?.iter().map(elements_of);
            paths::delete(&mut input, to_delete.collect::<Result<_>>()?)?;
            Ok(input)
        }),
    ]
}

fn regex_filters() -> Vec<Fun<Data>> {
    vec![
        function!("test", |input, argument| {
            let (pattern, flags) = regex::pattern_and_flags(argument)?;
            Search::new(&input, &pattern, &flags)?.test()
        }),
        function!("_test", |input, pattern, flags| {
            Search::new(&input, &pattern, &flags)?.test()
        }),
        function!("_matches", |input, pattern, flags| {
            Search::new(&input, &pattern, &flags)?.matches()
        }),
        function!("_gaps_and_groups", |input, pattern, flags| {
            Search::new(&input, &pattern, &flags)?.gaps_and_groups()
        }),
        function!("_splice", |replacements, gaps| {
            regex::splice(elements_of(&gaps)?, elements_of(&replacements)?)
        }),
    ]
}

fn time_filters() -> Vec<Fun<Data>> {
    vec![
        function!("gmtime", |input| time::gmtime(&input)),
        function!("mktime", |input| time::mktime(&input)),
        function!("strftime", |input, format| time::strftime(&input, &format)),
        function!("strptime", |input, format| time::strptime(&input, &format)),
    ]
}

/// Returns the two filters on which jaq builds `debug` and `stderr`. jaq's own write to a logger,
/// which a module lacks.
fn log_filters() -> Vec<Fun<Data>> {
    let print: RunPtr<Data> = |(_, value)| {
        eprintln!("{value}");
        Box::new(std::iter::empty())
    };
    vec![
        ("debug_empty", v(0), Native::<Data>::new(print)),
        ("stderr_empty", v(0), Native::<Data>::new(print)),
    ]
}

/// Returns `getpath`. It can stand on the left of an assignment, so it also reports its path.
fn getpath() -> Fun<Data> {
    let (name, arguments, run) = function!("getpath", |input, path| {
        paths::get(&input, elements_of(&path)?)
    });
    let with_paths = run.with_paths(|(mut context, (Value(input), input_path))| {
        let Value(path) = context.pop_var();
        let output = elements_of(&path).and_then(|steps| {
            let value = Value(paths::get(&input, steps)?);
            let output_path = input_path.extend(steps.iter().cloned().map(Value));
            Ok((value, output_path))
        });
        box_once(output.map_err(Into::into))
    });
    (name, arguments, with_paths)
}

/// Pops an argument that is a filter, and returns the paths that it selects in the `input`.
fn pop_paths<'a>(context: &mut Ctx<'a, Data>, input: &Val) -> ValX<'a, Vec<Vec<Val>>, Value> {
    let (filter, filter_context) = context.pop_fun();
    let root = (Value(input.clone()), Default::default());
    let mut selected = Vec::new();
    for output in filter.paths((filter_context, root)) {
        let (_, reversed_path) = output?;
        let mut path: Vec<_> = reversed_path.iter().map(|step| step.0.clone()).collect();
        path.reverse();
        selected.push(path);
    }
    Ok(selected)
}

/// Runs `paths = value`.
fn assign<'a>((mut context, Value(mut input)): Cv<'a, Data>) -> ValX<'a, Value> {
    let Value(value) = context.pop_var();
    for path in pop_paths(&mut context, &input)? {
        paths::set(&mut input, &path, value.clone())?;
    }
    Ok(Value(input))
}

/// Runs `paths |= update`. A path for which the update has no output is deleted at the end.
fn modify<'a>((mut context, Value(mut input)): Cv<'a, Data>) -> ValX<'a, Value> {
    let (update, update_context) = context.pop_fun();
    let selected = pop_paths(&mut context, &input)?;
    let has_one_path = selected.len() == 1;
    let mut to_delete = Vec::new();
    for path in selected {
        // A value that is taken out can grow without a copy, which `reduce` needs. But a later path
        // may lead into one that is to be deleted, as those of `..` do.
        let old = if has_one_path {
            paths::take(&mut input, &path)?
        } else {
            paths::get(&input, &path)?
        };
        let first_output = update.run((update_context.clone(), Value(old))).next();
        match first_output.transpose()? {
            Some(Value(new)) => paths::set(&mut input, &path, new)?,
            None => to_delete.push(path),
        }
    }
    paths::delete(&mut input, to_delete.iter().map(Vec::as_slice).collect())?;
    Ok(Value(input))
}
