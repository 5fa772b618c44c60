//! Validates the text that hooks return, and turns it into items, keys, watermarks and next pages.

use anyhow::{Context, Result, ensure};
use url::Url;

use super::sandbox::wit::paging;
use crate::base::json::Json;
use crate::base::secrets::Redactor;
use crate::model::page::NextPage;
use crate::model::request::follow;

/// Keys, watermarks and cursors are stored and sent on, so they cannot be whole documents.
const MAX_ANSWER_LENGTH: usize = 64 * 1024;

/// Parses one of the items that `split` gave.
pub(super) fn parse_item(text: String) -> Result<Json> {
    let data = Json::parse(text)?;
    ensure!(!data.is_null(), "it is null");
    Ok(data)
}

/// Parses an item's key. A key that is not a string becomes its canonical JSON.
pub(super) fn parse_key(text: String) -> Result<Option<String>> {
    let key = parse_json(text)?;
    ensure!(!key.is_null(), "the key is null");
    let key = match key.into_string() {
        Ok(string) => string,
        Err(other) => String::from_utf8(other.canonical())?,
    };
    Ok(Some(key))
}

/// Parses an item's watermark. Returns `None` if the item has none.
pub(super) fn parse_watermark(text: String) -> Result<Option<Json>> {
    let watermark = parse_json(text)?;
    let is_object_or_true = watermark.text().starts_with(['{', 't']);
    ensure!(
        !is_object_or_true,
        "a watermark is a number, a string or a list of those, not {watermark}"
    );
    if means_none(&watermark) || watermark.text() == "[]" {
        return Ok(None);
    }
    Ok(Some(watermark))
}

/// Parses a cursor or a response's watermark, and puts back the credentials that were redacted in
/// it. Returns `None` if the API gave none.
pub(super) fn parse_position(text: String, redactor: &Redactor) -> Result<Option<Json>> {
    let position = parse_json(redactor.restore_in_json(text))?;
    if means_none(&position) {
        return Ok(None);
    }
    Ok(Some(position))
}

/// Parses the paging hook's answer for the page at `page_url`. Returns `None` for the last page.
pub(super) fn parse_next_page(
    answer: Option<paging::Next>,
    page_url: &Url,
    redactor: &Redactor,
) -> Result<Option<NextPage>> {
    match answer {
        Some(paging::Next::Url(link)) if !link.is_empty() => {
            ensure!(
                link.len() <= MAX_ANSWER_LENGTH,
                "the URL is longer than {MAX_ANSWER_LENGTH} bytes"
            );
            let restored = redactor.restore(link.clone());
            let url = follow(page_url, &restored).with_context(|| format!("{link:?}"))?;
            Ok(Some(NextPage::Url(url)))
        }
        Some(paging::Next::Cursor(text)) => {
            let cursor = parse_position(text, redactor)?;
            Ok(cursor.map(NextPage::Cursor))
        }
        _ => Ok(None),
    }
}

fn parse_json(text: String) -> Result<Json> {
    ensure!(
        text.len() <= MAX_ANSWER_LENGTH,
        "the answer is longer than {MAX_ANSWER_LENGTH} bytes"
    );
    Json::parse(text).context("the answer is not JSON")
}

/// Returns whether a cursor or a watermark is one of the ways in which APIs write "none".
fn means_none(answer: &Json) -> bool {
    matches!(answer.text(), "null" | "false" | "\"\"")
}
