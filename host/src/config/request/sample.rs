//! Renders a [`RequestTemplate`] while the config is read, which finds most mistakes in templates
//! before any request is sent.

use anyhow::{Error, Result};

use crate::base::json::Json;
use crate::base::secrets::Secrets;
use crate::base::time::TimeSettings;
use crate::config::table::ConfigTable;
use crate::model::request::{Request, RequestTemplate, TemplateContext};

/// Checks the templates, and returns the first request as `first_context` renders it. A request
/// that needs an item has no such context, so only its fixed part is returned, if it has one.
/// Either shows which origin is the request's own.
pub fn sample_request(
    request: &RequestTemplate,
    secrets: &Secrets,
    table: &ConfigTable,
    first_context: Option<&TemplateContext>,
) -> Result<Option<Request>> {
    // The outermost message of a rendering error names the failed part, such as `query`.
    let locate = |error: Error| {
        let span = table.span_of(&error.to_string());
        span.error(secrets.redact(&format!("{error:#}")))
    };
    let sample = match first_context {
        Some(context) => request.render(context).map(Some),
        None => request.fixed_part(),
    };
    let sample = sample.map_err(locate)?;

    // Later requests take other branches, where a filter may be misspelt.
    if let Err(error) = request.render(&later_context())
        && is_permanent(&error)
    {
        return Err(locate(error));
    }
    Ok(sample)
}

/// Returns a made-up context for a second page, where the watermark, cursor and item are all 1.
fn later_context() -> TemplateContext {
    let one = Json::of(&1);
    let page = 2;
    TemplateContext::new(Some(&one), Some(&one), page, "", TimeSettings::default())
        .with_item([&one; 5])
}

/// Returns whether a rendering error is the template's fault, and not that of the made-up values.
fn is_permanent(error: &Error) -> bool {
    let reason = error.root_cause().to_string();
    reason.starts_with("unknown ") || reason.starts_with("past the limit")
}
