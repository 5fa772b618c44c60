//! The body as a jq value.

use jaq_json::Val;
use poller_sdk::{Error, Page, Result, anyhow, bail};

use crate::{excerpt, json, xml};

pub fn parse(page: &Page) -> Result<Val> {
    let text = page.text()?;
    let (name, parsed) = match page.format.as_str() {
        "json" => ("JSON", json::read(text)),
        "xml" => ("XML", xml::read(text)),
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
