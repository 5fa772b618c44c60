//! Renders and encodes a list of names with a [`Template`] each, which is what a query and a form
//! both are.

use anyhow::{Context, Result};

use super::{Template, TemplateContext};
use crate::base::text::percent_encode;

/// Renders each parameter, and leaves out those that have no value.
pub(super) fn render<'a>(
    parameters: &'a [(String, Template)],
    context: &TemplateContext,
) -> Result<Vec<(&'a str, String)>> {
    let mut rendered = Vec::new();
    for (name, template) in parameters {
        if let Some(value) = template.render(context).with_context(|| name.clone())? {
            rendered.push((name.as_str(), value));
        }
    }
    Ok(rendered)
}

/// Percent-encodes rendered parameters and joins them, as in `a=1&b=2`.
pub(super) fn encode(parameters: &[(&str, String)]) -> String {
    let pairs: Vec<_> = parameters
        .iter()
        .map(|(name, value)| format!("{}={}", percent_encode(name), percent_encode(value)))
        .collect();
    pairs.join("&")
}

/// Yields the template of each parameter's value.
pub(super) fn templates<Name>(parameters: &[(Name, Template)]) -> impl Iterator<Item = &Template> {
    parameters.iter().map(|(_, value)| value)
}
