//! Reads the `headers` table of a connection or a login into [`Headers`].

use anyhow::Result;
use http::HeaderName;

use super::limits::MAX_HEADERS;
use super::value::ConfigValue;

/// The name of each configured header, with a value that is not yet compiled into a template.
pub type Headers<'a> = Vec<(HeaderName, ConfigValue<'a>)>;

/// Reads a `headers` table. It refuses a name that is invalid, repeated or set by poller itself.
pub fn read_headers<'a>(value: &ConfigValue<'a>) -> Result<Headers<'a>> {
    let mut headers = Headers::new();
    for (name, value) in value.table()?.entries() {
        value.check(
            headers.len() < MAX_HEADERS,
            format_args!("a table may have at most {MAX_HEADERS} headers"),
        )?;
        let name: HeaderName = name
            .parse()
            .map_err(|_| value.span.error("this is not a valid header name"))?;
        value.check(
            headers.iter().all(|(earlier, _)| *earlier != name),
            "this header is set twice",
        )?;
        value.check(
            !matches!(name.as_str(), "content-length" | "transfer-encoding"),
            "poller sets this header itself",
        )?;
        headers.push((name, value));
    }
    Ok(headers)
}
