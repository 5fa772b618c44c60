//! The keys about a source's watermark, read into a [`WatermarkSpec`].

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use chrono_tz::Tz;

use crate::base::time::{TimeSettings, clock};
use crate::config::shape::{ConfigKey, Shape};
use crate::config::table::ConfigTable;
use crate::config::value::ConfigValue;
use crate::model::initial_watermark::InitialWatermark;
use crate::model::request::{EncodeContext, Template, kept};
use crate::model::source::{WatermarkSpec, WindowSpec};

const DEFAULT_WINDOW_LOOKBACK: Duration = Duration::from_secs(60);

/// Each value of `watermark_unit`, with how many of that unit make a second.
const UNITS_PER_SECOND: [(&str, i64); 4] = [
    ("s", 1),
    ("ms", 1000),
    ("us", 1_000_000),
    ("ns", 1_000_000_000),
];

/// The keys that say where the watermark starts, and how it is sent.
pub const KEYS: &[ConfigKey] = &[
    ConfigKey(
        "initial_watermark",
        Shape::Any,
        "Where the first poll starts. It may be a template over now.",
    ),
    ConfigKey(
        "watermark_unit",
        Shape::Choice(&["s", "ms", "us", "ns"]),
        "The unit in which a numeric watermark is a Unix time.",
    ),
    ConfigKey(
        "lookback",
        Shape::Duration,
        "Sets the watermark back in requests (1m with window, else 0s).",
    ),
    ConfigKey(
        "window",
        Shape::Duration,
        "Asks for one stretch of time after another, each at most this long.",
    ),
];

/// Returns the spec, and how the source reads times.
pub fn read(table: &mut ConfigTable, zone: Tz) -> Result<(WatermarkSpec, TimeSettings)> {
    let per_second = table.read("watermark_unit", |value| value.one_of(&UNITS_PER_SECOND))?;
    let times = TimeSettings { zone, per_second };
    let initial = table.read("initial_watermark", |value| read_initial(value, times))?;
    let mut lookback = table.read("lookback", ConfigValue::duration)?;
    let window = table
        .read("window", read_window_length)?
        .map(|length| WindowSpec {
            length,
            lookback: lookback.take().unwrap_or(DEFAULT_WINDOW_LOOKBACK),
        });
    let spec = WatermarkSpec {
        initial,
        lookback,
        window,
    };
    Ok((spec, times))
}

fn read_window_length(value: &ConfigValue) -> Result<Duration> {
    let length = value.duration()?;
    let is_whole = !length.is_zero() && length.subsec_nanos() == 0;
    value.check(is_whole, "a window lasts whole seconds, one or more")?;
    Ok(length)
}

fn read_initial(value: &ConfigValue, times: TimeSettings) -> Result<InitialWatermark> {
    let Some(written) = value.node.as_str().filter(|text| text.contains("{{")) else {
        return value.json().map(InitialWatermark::Fixed);
    };
    let source = value.expanded()?.to_jinja(EncodeContext::Plain);
    compile_initial(source, written, times).map_err(|error| value.span.error(error))
}

/// Compiles the template of an initial watermark, and renders it once to find its mistakes.
fn compile_initial(source: String, written: &str, times: TimeSettings) -> Result<InitialWatermark> {
    let source = kept::keep_all(source, written)?;
    let template = Template::parse(source, EncodeContext::Plain, &["now"])?;
    let initial = InitialWatermark::Template(template);
    initial.value(Arc::default(), clock::now(), times)?;
    Ok(initial)
}
