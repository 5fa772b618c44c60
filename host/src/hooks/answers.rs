//! Validates the text that hooks return, and turns it into items, keys, watermarks and next pages.

use anyhow::{Context, Error, Result, bail, ensure};
use bytesize::ByteSize;
use url::Url;

use super::sandbox::wit::item_arrays::Answers;
use super::sandbox::wit::paging;
use super::sandbox::{Labeling, Texts};
use crate::base::json::Json;
use crate::base::secrets::Redactor;
use crate::model::hook::NULL_KEY;
use crate::model::page::{NextPage, key_text};
use crate::model::request::follow;

/// Keys, watermarks and cursors are stored and sent on, so they cannot be whole documents.
const MAX_ANSWER_LENGTH: usize = 64 * 1024;

/// Each item counts this many bytes toward `max_reply` besides its text, since it takes that much
/// memory however short it is.
const ITEM_OVERHEAD: u64 = 32;

const NOT_JSON: &str = "the answer is not JSON";
const NO_WORDS: [&str; 9] = ["", "null", "none", "false", "f", "no", "n", "[]", "{}"];
const ZERO_DATES: [&str; 2] = ["0000-00-00", "0001-01-01"];

/// Parses the items that `split` gave, within the module's `max_reply`.
pub(super) fn parse_items(texts: Texts, max_reply: ByteSize) -> Result<Vec<Json>> {
    let mut items = Vec::new();
    let mut add = |parsed: Result<Json>| {
        let number = items.len() + 1;
        ensure!(
            number as u64 * ITEM_OVERHEAD <= max_reply.as_u64(),
            "the module's answer is past the reply limit (`max_reply` = {max_reply})"
        );
        match parsed {
            Ok(item) if !item.is_null() => items.push(item),
            Ok(_) => bail!("item {number} cannot be an event: it is null"),
            Err(error) => bail!("item {number} cannot be an event: {error}"),
        }
        Ok(())
    };
    match texts {
        Texts::Each(texts) => texts.into_iter().map(Json::parse).try_for_each(add)?,
        Texts::Array(array) => Json::parse_elements(str::from_utf8(&array)?, &mut add)?,
    }
    Ok(items)
}

/// Returns the answer of a hook for each of `count` items, or its reason to have none.
pub(super) fn parse_labeling(labeling: Labeling, count: usize) -> Result<Vec<Result<Json>>> {
    let mut answers = Vec::with_capacity(count);
    match labeling {
        Labeling::Each(results) => answers.extend(results.into_iter().map(|result| match result {
            Ok(text) => Json::parse(text).context(NOT_JSON),
            Err(reason) => Err(Error::msg(reason)),
        })),
        Labeling::Array(Answers { values, errors }) => {
            Json::parse_elements(str::from_utf8(&values)?, |value| {
                ensure!(answers.len() < count, "more answers than the {count} items");
                answers.push(value.context(NOT_JSON));
                Ok(())
            })?;
            for (index, reason) in errors {
                let answer = answers.get_mut(index as usize);
                *answer.context("an error is for no item")? = Err(Error::msg(reason));
            }
        }
    }
    ensure!(
        answers.len() == count,
        "{} answers for {count} items",
        answers.len()
    );
    Ok(answers)
}

/// Parses an item's key.
pub(super) fn parse_key(key: Json) -> Result<Option<String>> {
    check_length(key.text())?;
    ensure!(!key.is_null(), NULL_KEY);
    key_text(key).map(Some)
}

/// Parses an item's watermark. Returns `None` if the item has none.
pub(super) fn parse_watermark(watermark: Json) -> Result<Option<Json>> {
    check_length(watermark.text())?;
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

/// Parses the answer of `deleted_when`. A wrong deletion is costly, so the ways in which APIs and
/// CSV files write "no" and "never" count as false, though jq would take them as true.
pub(super) fn parse_deletion(answer: Json) -> Result<Option<()>> {
    let text = answer.plain_text().trim().to_lowercase();
    let is_no = NO_WORDS.contains(&text.as_str())
        || text.parse() == Ok(0.0)
        || ZERO_DATES.iter().any(|date| text.starts_with(date));
    Ok((!is_no).then_some(()))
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
    check_length(&text)?;
    Json::parse(text).context(NOT_JSON)
}

fn check_length(text: &str) -> Result<()> {
    ensure!(
        text.len() <= MAX_ANSWER_LENGTH,
        "the answer is longer than {MAX_ANSWER_LENGTH} bytes"
    );
    Ok(())
}

/// Returns whether a cursor or a watermark is one of the ways in which APIs write "none".
fn means_none(answer: &Json) -> bool {
    matches!(answer.text(), "null" | "false" | "\"\"")
}
