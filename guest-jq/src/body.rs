//! The body as a jq value.

use jaq_json::Val;
use poller_sdk::{Error, Page, Result, anyhow, bail};
use serde::Deserialize;

use crate::{csv, excerpt, feed, json, xml};

/// What the config says about reading a source's bodies.
#[derive(Default, Deserialize)]
pub struct Options {
    csv: Option<csv::Dialect>,
    timezone: Option<String>,
}

pub fn parse(page: &Page, options: &Options) -> Result<Val> {
    let text = page.text()?;
    let (name, parsed) = match page.format.as_str() {
        "json" => ("JSON", json::read(text)),
        "xml" => ("XML", xml::read(text)),
        "ndjson" => ("NDJSON", lines(text)),
        "feed" => {
            ("RSS, Atom or JSON Feed", feed::read(text, &page.url, options.timezone.as_deref()))
        }
        // Almost any text is CSV of one column.
        "csv" if is_a_document(page, text, options) => {
            ("CSV", Err(anyhow!("it is markup or JSON, or a message")))
        }
        "csv" => (
            "CSV",
            csv::read(text, &options.csv.clone().unwrap_or_default(), is_declared_tsv(page)),
        ),
        "text" => return Ok(text.to_owned().into()),
        other => bail!("jq hooks cannot read the format {other}"),
    };
    parsed.map_err(|error| {
        let content_type = page.header("content-type").unwrap_or("no Content-Type");
        let start = excerpt(text.trim_start());
        anyhow!(
            "the body is not valid {name} ({error}); it came with {content_type} and reads: {start}"
        )
    })
}

fn lines(text: &str) -> Result<Val> {
    // Also as RFC 7464 has them, each after a record separator.
    let lines =
        text.split(['\n', '\u{1e}']).enumerate().filter(|(_, line)| !line.trim().is_empty());
    lines
        .map(|(index, line)| {
            json::read(line).map_err(|error| anyhow!("in line {}: {error}", index + 1))
        })
        .collect()
}

fn is_declared_tsv(page: &Page) -> bool {
    let kind = page.header("content-type").unwrap_or_default().to_lowercase();
    let path = page.url.split(['?', '#']).next().unwrap_or_default().trim_end_matches(".gz");
    kind.contains("tab-separated")
        || kind.contains("/tsv")
        || (path.ends_with(".tsv") && !kind.contains("csv"))
}

fn is_a_document(page: &Page, text: &str, options: &Options) -> bool {
    let is_declared_csv = page.header("content-type").is_some_and(|kind| kind.contains("csv"));
    let stated = options.csv.as_ref().and_then(|dialect| dialect.delimiter).map(char::from);
    let start = text.trim();
    let has_columns = options.csv.as_ref().is_some_and(|dialect| dialect.columns.is_some());
    let is_message = !has_columns
        && !start.contains(['\n', '\r'])
        && (start.contains(": ") || !start.contains([',', ';', '\t', '|', stated.unwrap_or(',')]));
    ["<!", "<?", "<html", "{\""].iter().any(|opening| start.starts_with(opening))
        || (!is_declared_csv && (start.starts_with(['<', '{']) || is_message))
}

/// If `split` starts with a plain path that the body lacks, says so in place of jq's `error`.
pub fn explain_missing_path(split: &str, body: &Val, error: Error) -> Error {
    let is_in_path = |c: char| c.is_alphanumeric() || matches!(c, '_' | '.');
    let path = split.trim_start().split(|c| !is_in_path(c)).next().unwrap_or_default();
    let (mut place, mut value) = ("the body".to_owned(), body);
    for name in path.strip_prefix('.').unwrap_or_default().split_terminator('.') {
        let Val::Obj(members) = value else { break };
        value = match members.get(&Val::from(name.to_owned())) {
            Some(Val::Null) => return anyhow!("`{name}` is null in {place}. {ADVICE}"),
            Some(member) => member,
            None if members.is_empty() => {
                return anyhow!("found no `{name}`; {place} is empty. {ADVICE}");
            }
            None => {
                let names = members.keys().take(12).flat_map(json::to_plain_text);
                let names = names.map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ");
                return anyhow!("found no `{name}`; {place} has {}. {ADVICE}", excerpt(&names));
            }
        };
        place = format!("`{name}`");
    }
    error
}

const ADVICE: &str = "Write `[]?` for `[]` if the list may be missing";
