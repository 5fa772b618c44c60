//! The template filters for times: `shift` and `date`.

use std::fmt::Write;

use minijinja::value::Object;
use minijinja::{Environment, Error, ErrorKind, State, Value};

use super::value;
use crate::base::json::Json;
use crate::base::time::TimeSettings;

/// The context's name for the source's [`TimeSettings`]. No template can spell it.
pub const TIMES: &str = "source times";

impl Object for TimeSettings {}

pub fn add_to(jinja: &mut Environment) {
    jinja.add_filter("shift", shift);
    jinja.add_filter("date", date);
}

fn shift(state: &State, time: &Value, by: &str) -> Result<Value, Error> {
    let length = humantime::parse_duration(by.trim_start_matches(['-', '+']))
        .ok()
        .filter(|length| length.subsec_nanos() == 0);
    let seconds = length.and_then(|length| i64::try_from(length.as_secs()).ok());
    let seconds = seconds.ok_or_else(|| {
        refuse(format!(
            "unknown shift {by:?}; expected whole seconds or more, like \"-1d\""
        ))
    })?;
    let Some(text) = value::to_text(time) else {
        return Ok(Value::UNDEFINED);
    };
    let shifted = times(state)
        .shift(
            &text,
            if by.starts_with('-') {
                -seconds
            } else {
                seconds
            },
        )
        .ok_or_else(|| no_time(&text))?;
    Ok(match Json::parse(&*shifted) {
        Ok(number) if time.as_str().is_none() => value::from_json(&number),
        _ => shifted.into(),
    })
}

fn date(state: &State, time: &Value, format: &str, zone: Option<&str>) -> Result<Value, Error> {
    let times = times(state);
    let zone = zone.map_or(Ok(times.zone), |name| {
        name.parse()
            .map_err(|_| refuse(format!("unknown time zone {name:?}")))
    })?;
    let items = chrono::format::StrftimeItems::new(format)
        .parse()
        .map_err(|_| refuse(format!("unknown date format {format:?}")))?;
    let Some(text) = value::to_text(time) else {
        return Ok(Value::UNDEFINED);
    };
    let time = times
        .read(&text)
        .ok_or_else(|| no_time(&text))?
        .with_timezone(&zone);
    let mut spelt = String::new();
    write!(spelt, "{}", time.format_with_items(items.iter()))?;
    Ok(spelt.into())
}

fn times(state: &State) -> TimeSettings {
    state
        .lookup(TIMES)
        .and_then(|times| times.downcast_object_ref().copied())
        .unwrap_or_default()
}

fn no_time(text: &str) -> Error {
    refuse(format!(
        "{text:?} is not a time (a number is one only with `watermark_unit`)"
    ))
}

fn refuse(why: String) -> Error {
    Error::new(ErrorKind::InvalidOperation, why)
}
