//! The filters that are written in Rust.

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use jaq_core::box_iter::box_once;
use jaq_core::native::{self, Fun, bome, v};
use jaq_core::{Bind, Cv, Native, RunPtr, ValT, ValX};
use jaq_json::Val;

use super::regex::{self, Search};
use super::value::{
    Error, Result, Value, describe, elements_of, lookup, number_of, text_of, type_of,
};
use super::{Data, number, paths, time};
use crate::json;

/// The names under which `library.jq` calls those of jaq's functions that it wraps.
const WRAPPED: [&str; 19] = [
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

/// Returns jaq's functions. Those that `library.jq` wraps get a name with `_` in front.
pub fn of_jaq() -> impl Iterator<Item = Fun<Data>> {
    jaq_core::funs().chain(jaq_std::funs()).map(|(name, arguments, run)| {
        let wrapped = WRAPPED.into_iter().find(|wrapped| wrapped[1..] == *name);
        (wrapped.unwrap_or(name), arguments, run)
    })
}

/// Declares a filter with one output, from a closure over its input and its arguments' values.
macro_rules! function {
    ($name:literal, |$input:pat_param $(, $argument:ident)*| $body:expr) => {{
        let run: RunPtr<Data> = |call| {
            let ($input, [$($argument),*]) = values_of(call);
            #[allow(clippy::redundant_closure_call)] // The closure is the scope of `?`.
            let output: Result<Val> = (|| $body)();
            bome(output.map(Value))
        };
        native::run::<Data>(($name, v([$(stringify!($argument),)* ""].len() - 1), run))
    }};
}

fn values_of<const COUNT: usize>((mut context, input): Cv<Data>) -> (Val, [Val; COUNT]) {
    let mut arguments = std::array::from_fn(|_| context.pop_var().0);
    arguments.reverse();
    (input.0, arguments)
}

pub fn own() -> Vec<Fun<Data>> {
    let (filter, value) = (Bind::Fun(()), Bind::Var(()));
    // jaq's `debug` and `stderr` rest on these two. Its own go to a logger, which a module lacks.
    let print: RunPtr<Data> = |(_, value)| {
        eprintln!("{value}");
        Box::new(std::iter::empty())
    };
    vec![
        ("debug_empty", v(0), Native::<Data>::new(print)),
        ("stderr_empty", v(0), Native::<Data>::new(print)),
        (
            "_modify",
            [filter.clone(), filter.clone()].into(),
            Native::new(|call| box_once(modify(call))),
        ),
        ("_assign", [filter, value].into(), Native::new(|call| box_once(assign(call)))),
        getpath(),
        function!("_setpath", |mut input, path, new| {
            paths::set(&mut input, elements_of(&path)?, new).map(|()| input)
        }),
        function!("delpaths", |mut input, all| {
            let all = elements_of(&all)?.iter().map(elements_of).collect::<Result<_>>()?;
            paths::delete(&mut input, all).map(|()| input)
        }),
        function!("null", |_| Ok(Val::Null)),
        function!("true", |_| Ok(true.into())),
        function!("false", |_| Ok(false.into())),
        function!("nan", |_| Ok(f64::NAN.into())),
        function!("infinite", |_| Ok(f64::INFINITY.into())),
        function!("type", |input| Ok(Val::utf8_str(type_of(&input)))),
        function!("length", |input| length(input)),
        function!("has", |input, key| has(&input, &key).map(Val::from)),
        function!("contains", |input, part| contains(&input, &part)),
        function!("indices", |input, part| indices(&input, &part)),
        function!("bsearch", |input, target| {
            let found = elements_of(&input)?.binary_search(&target);
            Ok(found.map_or_else(|at| -1 - at as isize, |at| at as isize).into())
        }),
        function!("join", |input, separator| join(input, separator)),
        function!("implode", |input| {
            let character = |code| {
                let code = u32::try_from(number_of(code)? as i64).ok();
                Ok(code.and_then(char::from_u32).unwrap_or(char::REPLACEMENT_CHARACTER))
            };
            elements_of(&input)?.iter().map(character).collect::<Result<String>>().map(Val::from)
        }),
        function!("tojson", |input| Ok(json::to_jq_text(&input).into())),
        function!("fromjson", |input| {
            let text = text_of(&input)?;
            let number = number::parse(text.trim_ascii()).map(Val::Num);
            number
                .map_or_else(|| json::read(text), Ok)
                .map_err(|error| Error::str(format!("{} is not JSON: {error}", describe(&input))))
        }),
        function!("tonumber", |input| match input {
            Val::Num(_) => Ok(input),
            _ => text_of(&input).ok().and_then(number::parse).map(Val::Num).ok_or_else(|| {
                Error::str(format!("{} cannot be parsed as a number", describe(&input)))
            }),
        }),
        function!("decode_base64", |input| decode_base64(&input)),
        function!("_test", |input, pattern, flags| {
            Search::new(&input, &pattern, &flags)?.is_match().map(Val::from)
        }),
        function!("_matches", |input, pattern, flags| Search::new(&input, &pattern, &flags)?
            .matches()),
        function!("_cut", |input, pattern, flags| Search::new(&input, &pattern, &flags)?.cut()),
        function!("_splice", |replacements, gaps| regex::splice(
            elements_of(&gaps)?,
            elements_of(&replacements)?
        )),
        function!("test", |input, both| {
            let (pattern, flags) = match both {
                Val::Arr(_) => (lookup(&both, &0_usize.into())?, lookup(&both, &1_usize.into())?),
                pattern => (pattern, Val::Null),
            };
            Search::new(&input, &pattern, &flags)?.is_match().map(Val::from)
        }),
        function!("gmtime", |input| time::gmtime(&input)),
        function!("mktime", |input| time::mktime(&input)),
        function!("strftime", |input, format| time::strftime(&input, &format)),
        function!("strptime", |input, format| time::strptime(&input, &format)),
    ]
}

/// `getpath` can also stand on the left of an assignment, so it must tell its own path.
fn getpath() -> Fun<Data> {
    let (name, arguments, run) =
        function!("getpath", |input, path| paths::get(&input, elements_of(&path)?));
    let with_paths = run.with_paths(|(mut context, (input, before))| {
        let path = context.pop_var().0;
        let found = elements_of(&path).and_then(|steps| {
            let value = Value(paths::get(&input.0, steps)?);
            Ok((value, before.extend(steps.iter().cloned().map(Value))))
        });
        box_once(found.map_err(Into::into))
    });
    (name, arguments, with_paths)
}

/// Returns the paths of the next argument, which is a filter, in the `input`.
fn paths_in<'a>(
    context: &mut jaq_core::Ctx<'a, Data>,
    input: &Val,
) -> ValX<'a, Vec<Vec<Val>>, Value> {
    let (filter, context) = context.pop_fun();
    let found = filter.paths((context, (Value(input.clone()), Default::default())));
    found
        .map(|found| {
            let mut path: Vec<_> = found?.1.iter().map(|step| step.0.clone()).collect();
            path.reverse();
            Ok(path)
        })
        .collect()
}

/// Runs `paths = value`.
fn assign<'a>((mut context, Value(mut input)): Cv<'a, Data>) -> ValX<'a, Value> {
    let value = context.pop_var().0;
    for path in paths_in(&mut context, &input)? {
        paths::set(&mut input, &path, value.clone())?;
    }
    Ok(Value(input))
}

/// Runs `paths |= update`. A path for which the update has no output is deleted at the end.
fn modify<'a>((mut context, Value(mut input)): Cv<'a, Data>) -> ValX<'a, Value> {
    let (update, update_context) = context.pop_fun();
    let mut doomed = Vec::new();
    let all = paths_in(&mut context, &input)?;
    let has_one_path = all.len() == 1;
    for path in all {
        // A value that is taken out can grow without a copy, which `reduce` needs. But a later path
        // may lead into one that is to be deleted, as those of `..` do.
        let old = if has_one_path {
            paths::take_out(&mut input, &path)?
        } else {
            paths::get(&input, &path)?
        };
        let output = update.run((update_context.clone(), Value(old))).next().transpose()?;
        match output {
            Some(new) => paths::set(&mut input, &path, new.0)?,
            None => doomed.push(path),
        }
    }
    paths::delete(&mut input, doomed.iter().map(Vec::as_slice).collect())?;
    Ok(Value(input))
}

fn length(input: Val) -> Result<Val> {
    Ok(match input {
        Val::Null => 0_usize.into(),
        Val::Num(number) if Val::Num(number.clone()) < 0_usize.into() => Val::Num(-number),
        Val::Num(_) => input,
        Val::TStr(_) | Val::BStr(_) => text_of(&input)?.chars().count().into(),
        Val::Arr(elements) => elements.len().into(),
        Val::Obj(members) => members.len().into(),
        Val::Bool(_) => return Err(Error::str(format!("{} has no length", describe(&input)))),
    })
}

fn has(input: &Val, key: &Val) -> Result<bool> {
    match (input, key) {
        (Val::Null, _) => Ok(false),
        (Val::Obj(members), Val::TStr(_)) => Ok(members.contains_key(key)),
        (Val::Arr(elements), Val::Num(_)) => {
            Ok((0.0..elements.len() as f64).contains(&number_of(key)?.trunc()))
        }
        _ => Err(Error::str(format!(
            "Cannot check whether {} has a {} key",
            type_of(input),
            type_of(key)
        ))),
    }
}

fn contains(input: &Val, part: &Val) -> Result<Val> {
    fn is_within(part: &Val, whole: &Val) -> bool {
        match (part, whole) {
            (Val::TStr(_), Val::TStr(_)) => text_of(whole)
                .is_ok_and(|whole| text_of(part).is_ok_and(|part| whole.contains(part))),
            (Val::Arr(parts), Val::Arr(elements)) => {
                parts.iter().all(|part| elements.iter().any(|element| is_within(part, element)))
            }
            (Val::Obj(parts), Val::Obj(members)) => parts.iter().all(|(name, part)| {
                members.get(name).is_some_and(|member| is_within(part, member))
            }),
            _ => part == whole,
        }
    }
    // To jq, true and false are two kinds of value.
    if type_of(input) != type_of(part) || (matches!(input, Val::Bool(_)) && input != part) {
        let (input, part) = (describe(input), describe(part));
        return Err(Error::str(format!(
            "{input} and {part} cannot have their containment checked"
        )));
    }
    Ok(is_within(part, input).into())
}

fn indices(input: &Val, part: &Val) -> Result<Val> {
    match (input, part) {
        (Val::TStr(_), Val::TStr(_)) => {
            let (text, part) = (text_of(input)?, text_of(part)?);
            let places = text.char_indices().enumerate();
            let found =
                places.filter(|(_, (at, _))| !part.is_empty() && text[*at..].starts_with(part));
            Ok(found.map(|(index, _)| Val::from(index)).collect())
        }
        (Val::Arr(_), Val::Arr(_)) => lookup(input, part),
        (Val::Arr(_), _) => lookup(input, &Val::from_iter([part.clone()])),
        _ => lookup(input, part),
    }
}

fn join(input: Val, separator: Val) -> Result<Val> {
    let mut joined = String::new();
    for (index, element) in Value(input).values().enumerate() {
        if index > 0 && separator != Val::Null {
            joined += text_of(&separator)?;
        }
        match element?.0 {
            Val::Null => {}
            scalar @ (Val::Bool(_) | Val::Num(_)) => joined += &json::to_jq_text(&scalar),
            other => joined += text_of(&other)?,
        }
    }
    Ok(joined.into())
}

fn decode_base64(input: &Val) -> Result<Val> {
    let lenient = GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::RequireNone);
    let unpadded = text_of(input)?.split('=').next().unwrap_or_default();
    let bytes = GeneralPurpose::new(&base64::alphabet::STANDARD, lenient)
        .decode(unpadded)
        .map_err(|_| Error::str(format!("{} is not valid base64 data", describe(input))))?;
    // jq would replace the bytes that are no text, and so make different values equal.
    let text = String::from_utf8(bytes);
    text.map(Val::from)
        .map_err(|_| Error::str(format!("{} does not decode to UTF-8", describe(input))))
}
