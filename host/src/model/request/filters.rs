//! The template filters for numbers and times. [`int`] and [`float`] are the way to compute with an
//! [`ExactNumber`]. [`shift`] and [`date`] read times by the source's [`TimeSettings`].

use std::fmt::Write;

use chrono::format::StrftimeItems;
use minijinja::value::{Kwargs, Object};
use minijinja::{Error, ErrorKind, State, Value, filters as builtin};

use super::value::{self, ExactNumber};
use crate::base::json::Json;
use crate::base::time::TimeSettings;

/// The context holds the source's [`TimeSettings`] under this name. No template can refer to it,
/// since it has a space.
pub(super) const TIME_SETTINGS_VARIABLE: &str = "source times";

impl Object for TimeSettings {}

/// Applies minijinja's own `int`, also to an [`ExactNumber`].
pub(super) fn int(
    state: &State,
    value: Value,
    default: Option<Value>,
    options: Kwargs,
) -> Result<Value, Error> {
    builtin::int(state, &exact_number_as_text(value), default, None, options)
}

/// Applies minijinja's own `float`, also to an [`ExactNumber`].
pub(super) fn float(
    state: &State,
    value: Value,
    default: Option<Value>,
    options: Kwargs,
) -> Result<Value, Error> {
    builtin::float(state, &exact_number_as_text(value), default, options)
}

fn exact_number_as_text(value: Value) -> Value {
    match value.downcast_object_ref() {
        Some(ExactNumber(text)) => text.as_str().into(),
        None => value,
    }
}

/// Moves a time by a duration such as `-1d`, and keeps its format. A missing time gives undefined.
pub(super) fn shift(state: &State, time: &Value, by: &str) -> Result<Value, Error> {
    let Some(seconds) = parse_signed_seconds(by) else {
        return Err(invalid_operation(format!(
            "unknown shift {by:?}; expected whole seconds or more, like \"-1d\""
        )));
    };
    let Some(text) = value::to_text(time) else {
        return Ok(Value::UNDEFINED);
    };
    let shifted = time_settings(state)
        .shift(&text, seconds)
        .ok_or_else(|| not_a_time(&text))?;
    let was_number = time.as_str().is_none();
    if was_number && let Ok(number) = Json::parse(shifted.as_str()) {
        return Ok(value::from_json(&number));
    }
    Ok(shifted.into())
}

/// Parses a duration that may have a sign. One with a fraction of a second gives `None`.
fn parse_signed_seconds(text: &str) -> Option<i64> {
    let duration = humantime::parse_duration(text.trim_start_matches(['-', '+'])).ok()?;
    if duration.subsec_nanos() != 0 {
        return None;
    }
    let seconds = i64::try_from(duration.as_secs()).ok()?;
    let sign = if text.starts_with('-') { -1 } else { 1 };
    Some(sign * seconds)
}

/// Formats a time by a strftime format, in the given zone or else in the source's. A missing time
/// gives undefined.
pub(super) fn date(
    state: &State,
    time: &Value,
    format: &str,
    zone: Option<&str>,
) -> Result<Value, Error> {
    let settings = time_settings(state);
    let zone = match zone {
        Some(name) => name
            .parse()
            .map_err(|_| invalid_operation(format!("unknown time zone {name:?}")))?,
        None => settings.zone,
    };
    let format_items = StrftimeItems::new(format)
        .parse()
        .map_err(|_| invalid_operation(format!("unknown date format {format:?}")))?;
    let Some(text) = value::to_text(time) else {
        return Ok(Value::UNDEFINED);
    };
    let time = settings.read(&text).ok_or_else(|| not_a_time(&text))?;
    let local = time.with_timezone(&zone);
    // `to_string` would panic on a format that chrono can only parse.
    let mut formatted = String::new();
    write!(
        formatted,
        "{}",
        local.format_with_items(format_items.iter())
    )?;
    Ok(formatted.into())
}

fn time_settings(state: &State) -> TimeSettings {
    state
        .lookup(TIME_SETTINGS_VARIABLE)
        .and_then(|settings| settings.downcast_object_ref().copied())
        .unwrap_or_default()
}

fn not_a_time(text: &str) -> Error {
    invalid_operation(format!(
        "{text:?} is not a time (a number is one only with `watermark_unit`)"
    ))
}

fn invalid_operation(reason: String) -> Error {
    Error::new(ErrorKind::InvalidOperation, reason)
}
