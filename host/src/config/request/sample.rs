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
    let sample = first_request(request, secrets, table, first_context)?;
    // Later requests take other branches, where a filter may be misspelt.
    if let Err(error) = request.render(&later_context())
        && is_permanent(&error)
    {
        return Err(locate(error, secrets, table));
    }
    Ok(sample)
}

/// Returns what [`sample_request`] does, and checks nothing else.
pub fn first_request(
    request: &RequestTemplate,
    secrets: &Secrets,
    table: &ConfigTable,
    first_context: Option<&TemplateContext>,
) -> Result<Option<Request>> {
    let sample = match first_context {
        Some(context) => request.render(context).map(Some),
        None => request.fixed_part(),
    };
    sample.map_err(|error| locate(error, secrets, table))
}

/// Adds the line to a rendering error, whose outermost message names the failed part, like `query`.
fn locate(error: Error, secrets: &Secrets, table: &ConfigTable) -> Error {
    let span = table.span_of(&error.to_string());
    span.error(secrets.redact(&format!("{error:#}")))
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
