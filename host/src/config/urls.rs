//! Reads the URLs that may have variables but no template, such as `base_url` or a database's URL.
//! Each variable is percent-encoded as its place in the URL requires.

use anyhow::Result;
use url::Url;

use super::request::compile_template;
use super::value::ConfigValue;
use crate::base::secrets::Secrets;
use crate::model::connection::BaseUrls;
use crate::model::request::{EncodeContext, TemplateContext};

/// Offline, this stands for a URL whose variables are not set.
pub const PLACEHOLDER_URL: &str = "https://unset.invalid/";
/// A `base_url` that starts like this names a DNS SRV record.
const SERVICE_PREFIX: &str = "srv+";

/// Reads `base_url`, which is one URL, a list of them, or the URL of a service.
pub fn read_base_urls(value: &ConfigValue) -> Result<BaseUrls> {
    if value.node.is_str() && value.text()?.starts_with(SERVICE_PREFIX) {
        let url = value.parse(
            "a URL like \"srv+https://_api._tcp.shop.example\"",
            |text| parse_http_url(text.strip_prefix(SERVICE_PREFIX)?),
        )?;
        return Ok(BaseUrls::Service { url: url.into() });
    }
    value.check(!value.list().is_empty(), "the list is empty")?;
    value.list_of(read_http_url).map(BaseUrls::List)
}

/// Reads an `http://` or `https://` URL.
pub fn read_http_url(value: &ConfigValue) -> Result<Url> {
    if value.has_placeholder() {
        return Ok(PLACEHOLDER_URL.parse()?);
    }
    if value.is_fixed_string()
        && let Some(url) = parse_http_url(&expand_url(value)?)
    {
        return Ok(url);
    }
    Err(value.expected("a URL that starts with http:// or https:// and has no template"))
}

/// Reads the URL of a database or a broker as text. It may hold a password, so no error quotes it.
pub fn read_server_url(value: &ConfigValue) -> Result<String> {
    value.check(value.is_fixed_string(), "expected a URL, with no template")?;
    expand_url(value)
}

/// Returns the URL with its variables encoded, and without the whitespace around it.
fn expand_url(value: &ConfigValue) -> Result<String> {
    let template = compile_template(value, EncodeContext::Url, &mut Secrets::default(), &[])?;
    let text = template.render(&TemplateContext::empty())?;
    Ok(text.unwrap_or_default().trim().into())
}

/// Parses a URL, if it starts with `http://` or `https://`.
pub fn parse_http_url(text: &str) -> Option<Url> {
    Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
}
