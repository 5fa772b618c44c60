//! Parses the body of a page into a jq value, by the reader for its format and the source's
//! [`Options`].

use jaq_json::Val;
use poller_sdk::{Page, Result, anyhow, bail};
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

/// Returns the body as a jq value. The error for an invalid body quotes its start.
pub fn parse(page: &Page, options: &Options) -> Result<Val> {
    let text = page.text()?;
    let (format_name, parsed) = match page.format.as_str() {
        "json" => ("JSON", json::read(text)),
        "xml" => ("XML", xml::read(text)),
        "ndjson" => ("NDJSON", read_ndjson(text)),
        "feed" => {
            let timezone = options.timezone.as_deref();
            (
                "RSS, Atom or JSON Feed",
                feed::read(text, &page.url, timezone),
            )
        }
        "csv" => {
            let dialect = options.csv.clone().unwrap_or_default();
            ("CSV", csv::read(text, page, &dialect))
        }
        "text" => return Ok(text.to_owned().into()),
        other => bail!("jq hooks cannot read the format {other}"),
    };
    parsed.map_err(|error| {
        let content_type = page.header("content-type").unwrap_or("no Content-Type");
        let start = excerpt(text.trim_start());
        anyhow!(
            "the body is not valid {format_name} ({error}); it came with {content_type} and \
             reads: {start}"
        )
    })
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
fn read_ndjson(text: &str) -> Result<Val> {
    text.split(['\n', RECORD_SEPARATOR])
        .enumerate()
        .filter(|(_, line)| !line.trim().is_empty())
        .map(|(index, line)| {
            json::read(line).map_err(|error| anyhow!("in line {}: {error}", index + 1))
        })
        .collect()
}
