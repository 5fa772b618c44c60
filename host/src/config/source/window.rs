//! Checks that the rest of a source with `window` fits that key.

use std::sync::Arc;

use anyhow::Result;

use crate::base::time::{Stretch, TimeSettings, after, clock};
use crate::config::table::ConfigTable;
use crate::model::hook::Hook;
use crate::model::request::{RequestTemplate, WINDOW_VARIABLE};
use crate::model::source::{HooksSpec, WatermarkSpec};
use crate::model::time_scale::TimeScale;
use crate::model::window::WindowBounds;

const WINDOW_PATHS: [&str; 3] = [WINDOW_VARIABLE, "window.start", "window.end"];

/// Returns the bounds of the source's very first window, if it has `window`. It fails unless
/// `initial_watermark` is a time in a format that can say where a window ends.
pub fn first_window(
    table: &mut ConfigTable,
    watermark: &WatermarkSpec,
    times: TimeSettings,
) -> Result<Option<WindowBounds>> {
    let (Some(window), Some(key)) = (watermark.window, table.get("window")) else {
        return Ok(None);
    };
    let (Some(initial), Some(value)) = (&watermark.initial, table.get("initial_watermark")) else {
        return Err(key.span.error(
            "windows need a time to start from; add `initial_watermark`, like \
             `initial_watermark = \"2026-01-01T00:00:00Z\"`",
        ));
    };
    let example = initial.value(Arc::default(), clock::now(), times)?;
    let Some(scale) = example.and_then(|example| TimeScale::of(example, times)) else {
        return Err(value.span.error(
            "with `window`, this has to be a time, like \"2026-01-01T00:00:00Z\" or \
             \"2026-01-01\"; a number is one only with `watermark_unit`",
        ));
    };
    let first = scale.first_window(Stretch::from(scale.origin), window.length);
    // A day may have 25 hours.
    let longest = after(first.start, window.length.mul_f64(25.0 / 24.0));
    key.check(
        first.end <= longest,
        "`initial_watermark` is written too coarsely for a window this short; give it a time of \
         day with seconds",
    )?;
    Ok(Some(scale.write_bounds(first)))
}

/// Fails if the source has a hook that `window` rules out, or its request does not use the window.
pub fn check(table: &ConfigTable, hooks: &HooksSpec, request: &RequestTemplate) -> Result<()> {
    for hook in [Hook::Watermark, Hook::ResponseWatermark] {
        if let Some(choice) = hooks.choice(hook) {
            let message = "with `window`, the windows move the watermark; remove this hook";
            return Err(choice.span.error(message));
        }
    }
    let span = table.span_of("window");
    let paths: Vec<_> = request.uses_of(WINDOW_VARIABLE).collect();
    if let Some(unknown) = paths
        .iter()
        .find(|path| !WINDOW_PATHS.contains(&path.as_str()))
    {
        return Err(span.error(format!(
            "the request uses `{unknown}`, but there are only `window.start` and `window.end`"
        )));
    }
    if paths.is_empty() {
        return Err(span.error(
            "the request uses neither `window.start` nor `window.end`, so every window would get \
             the same answer",
        ));
    }
    Ok(())
}
