//! jq's builtins for strings, arrays and objects, where jaq lacks them or gives another result.
//! Each function has the name of its filter, and takes the filter's input first.

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use jaq_core::ValT;
use jaq_json::Val;

use super::number;
use super::value::{
    Error, Result, Value, describe, elements_of, lookup, number_of, text_of, type_of, value_error,
};
use crate::json;

/// Returns the number of characters, elements or members, or the absolute value of a number.
pub fn length(input: Val) -> Result<Val> {
    Ok(match input {
        Val::Null => 0_usize.into(),
        Val::Num(number) if Val::Num(number.clone()) < 0_usize.into() => Val::Num(-number),
        Val::Num(_) => input,
        Val::TStr(_) | Val::BStr(_) => text_of(&input)?.chars().count().into(),
        Val::Arr(elements) => elements.len().into(),
        Val::Obj(members) => members.len().into(),
        Val::Bool(_) => return Err(value_error(&input, "has no length")),
    })
}

/// Returns whether an object has a member, or an array has an index.
pub fn has(input: &Val, key: &Val) -> Result<Val> {
    let is_present = match (input, key) {
        (Val::Null, _) => false,
        (Val::Obj(members), Val::TStr(_)) => members.contains_key(key),
        (Val::Arr(elements), Val::Num(_)) => {
            let index = number_of(key)?.trunc();
            (0.0..elements.len() as f64).contains(&index)
        }
        _ => {
            return Err(Error::str(format!(
                "Cannot check whether {} has a {} key",
                type_of(input),
                type_of(key)
            )));
        }
    };
    Ok(is_present.into())
}

/// Returns whether `part` is a substring or, at any depth, a subset of the input. Fails if the two
/// have different types.
pub fn contains(input: &Val, part: &Val) -> Result<Val> {
    // To jq, true and false are two types.
    let are_different_booleans = matches!(input, Val::Bool(_)) && input != part;
    if type_of(input) != type_of(part) || are_different_booleans {
        return Err(Error::str(format!(
            "{} and {} cannot have their containment checked",
            describe(input),
            describe(part)
        )));
    }
    Ok(is_contained(part, input).into())
}

fn is_contained(part: &Val, whole: &Val) -> bool {
    match (part, whole) {
        (Val::TStr(_), Val::TStr(_)) => match (text_of(part), text_of(whole)) {
            (Ok(part), Ok(whole)) => whole.contains(part),
            _ => false,
        },
        (Val::Arr(parts), Val::Arr(elements)) => parts
            .iter()
            .all(|part| elements.iter().any(|element| is_contained(part, element))),
        (Val::Obj(parts), Val::Obj(members)) => parts.iter().all(|(name, part)| {
            members
                .get(name)
                .is_some_and(|member| is_contained(part, member))
        }),
        _ => part == whole,
    }
}

/// Returns each index at which `part` occurs in the input. In a string, indexes count characters.
pub fn indices(input: &Val, part: &Val) -> Result<Val> {
    match (input, part) {
        (Val::TStr(_), Val::TStr(_)) => Ok(substring_indices(text_of(input)?, text_of(part)?)),
        (Val::Arr(_), Val::Arr(_)) => lookup(input, part),
        (Val::Arr(_), _) => lookup(input, &Val::from_iter([part.clone()])),
        _ => lookup(input, part),
    }
}

fn substring_indices(text: &str, part: &str) -> Val {
    let suffixes = text.char_indices().map(|(offset, _)| &text[offset..]);
    suffixes
        .enumerate()
        .filter(|(_, suffix)| !part.is_empty() && suffix.starts_with(part))
        .map(|(index, _)| Val::from(index))
        .collect()
}

/// Returns the index of `target` in a sorted array, or else -1 minus the index where it belongs.
pub fn bsearch(input: &Val, target: &Val) -> Result<Val> {
    let index = match elements_of(input)?.binary_search(target) {
        Ok(index) => index as isize,
        Err(insertion_index) => -1 - insertion_index as isize,
    };
    Ok(index.into())
}

/// Joins scalars into a string. A `null` counts as the empty string, as an element or a separator.
pub fn join(input: Val, separator: &Val) -> Result<Val> {
    let mut joined = String::new();
    for (index, element) in Value(input).values().enumerate() {
        if index > 0 && *separator != Val::Null {
            joined += text_of(separator)?;
        }
        match element?.0 {
            Val::Null => {}
            scalar @ (Val::Bool(_) | Val::Num(_)) => joined += &json::to_jq_text(&scalar),
            other => joined += text_of(&other)?,
        }
    }
    Ok(joined.into())
}

/// Returns the string with these code points. An invalid one becomes U+FFFD.
pub fn implode(input: &Val) -> Result<Val> {
    let mut text = String::new();
    for element in elements_of(input)? {
        let code_point = u32::try_from(number_of(element)? as i64).ok();
        let character = code_point.and_then(char::from_u32);
        text.push(character.unwrap_or(char::REPLACEMENT_CHARACTER));
    }
    Ok(text.into())
}

/// Parses a string as JSON, or as a number in any form that `tonumber` accepts.
pub fn fromjson(input: &Val) -> Result<Val> {
    let text = text_of(input)?;
    if let Some(number) = number::parse(text.trim_ascii()) {
        return Ok(Val::Num(number));
    }
    json::read(text).map_err(|error| value_error(input, &format!("is not JSON: {error}")))
}

/// Returns a number as it is, and parses a string that holds one number and nothing else.
pub fn tonumber(input: Val) -> Result<Val> {
    if matches!(input, Val::Num(_)) {
        return Ok(input);
    }
    match text_of(&input).ok().and_then(number::parse) {
        Some(number) => Ok(Val::Num(number)),
        None => Err(value_error(&input, "cannot be parsed as a number")),
    }
}

/// Decodes Base64 for `@base64d`. Padding is optional, and all that follows it is ignored.
pub fn decode_base64(input: &Val) -> Result<Val> {
    let lenient = GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::RequireNone);
    let unpadded = text_of(input)?.split('=').next().unwrap_or_default();
    let bytes = GeneralPurpose::new(&base64::alphabet::STANDARD, lenient)
        .decode(unpadded)
        .map_err(|_| value_error(input, "is not valid base64 data"))?;
    // jq would replace the bytes that are not UTF-8, and so make different values equal.
    let text =
        String::from_utf8(bytes).map_err(|_| value_error(input, "does not decode to UTF-8"))?;
    Ok(text.into())
}
