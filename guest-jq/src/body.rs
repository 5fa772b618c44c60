//! Reads the body of a page, by the reader for its format and the source's [`Options`]. The formats
//! that can hold many records become JSON text first, which the hooks read as they read any JSON.

use jaq_json::Val;
use poller_sdk::__array::Array;
use poller_sdk::{Error, Page, Result, anyhow, bail};
use serde::Deserialize;

use crate::{csv, excerpt, feed, json, xml};

/// RFC 7464 puts this character before each JSON text of a sequence.
const RECORD_SEPARATOR: char = '\u{1e}';

/// The settings of a source that say how to parse its bodies.
#[derive(Default, Deserialize)]
pub struct Options {
    csv: Option<csv::Dialect>,
    /// The time zone of a feed's dates that name none.
    timezone: Option<String>,
}

/// Returns the body as JSON text if its format is NDJSON, CSV or XML.
pub fn convert(page: &Page, options: &Options) -> Result<Option<String>> {
    let text = page.text()?;
    let (format_name, converted) = match page.format.as_str() {
        "xml" => ("XML", xml::to_json(text)),
        "ndjson" => ("NDJSON", join_lines(text)),
        "csv" => {
            let dialect = options.csv.clone().unwrap_or_default();
            ("CSV", csv::to_json(text, page, &dialect))
        }
        _ => return Ok(None),
    };
    let json = converted.map_err(|error| explain(&error, format_name, page))?;
    Ok(Some(String::from_utf8(json)?))
}

/// Returns the body as a jq value, if its format is not one that [`convert`] knows.
pub fn parse(page: &Page, options: &Options) -> Result<Val> {
    let text = page.text()?;
    match page.format.as_str() {
        "json" => json::read(text).map_err(|error| explain(&error, "JSON", page)),
        "feed" => feed::read(text, &page.url, options.timezone.as_deref())
            .map_err(|error| explain(&error, "RSS, Atom or JSON Feed", page)),
        "text" => Ok(text.to_owned().into()),
        other => bail!("jq hooks cannot read the format {other}"),
    }
}

/// Returns the error for an invalid body, which quotes its start.
fn explain(error: &Error, format_name: &str, page: &Page) -> Error {
    let content_type = page.header("content-type").unwrap_or("no Content-Type");
    let start = excerpt(page.text().unwrap_or_default().trim_start());
    anyhow!(
        "the body is not valid {format_name} ({error}); it came with {content_type} and reads: \
         {start}"
    )
}

/// Returns the text of the body if its format is JSON. The text has not been validated.
pub fn json_text(page: &Page) -> Option<&str> {
    if page.format == "json" {
        page.text().ok()
    } else {
        None
    }
}

/// Returns whether the body holds nothing but whitespace.
pub fn is_empty(page: &Page) -> bool {
    page.text().is_ok_and(|text| text.trim_ascii().is_empty())
}

/// Returns an array of the JSON texts that stand one to a line, or each after a record separator.
fn join_lines(text: &str) -> Result<Vec<u8>> {
    let mut array = Array::default();
    array.reserve(text.len() + 2);
    let lines = text
        .split('\n')
        .flat_map(|line| line.split(RECORD_SEPARATOR));
    for (index, line) in lines.enumerate() {
        if !line.trim().is_empty() {
            json::validate(line).map_err(|error| anyhow!("in line {}: {error}", index + 1))?;
            array.push_text(line);
        }
    }
    Ok(array.finish().text.into())
}
