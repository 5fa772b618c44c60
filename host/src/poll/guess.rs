//! Guesses how the pages after the next one will be requested, by counting on from a page number or
//! an offset. A wrong guess costs a request and nothing else, since the poll takes an early
//! response only for the very request that it would have sent.

use crate::base::json::Json;
use crate::model::page::NextPage;

/// Returns what follows `next`, if it counts pages or rows. `current` has led to the page whose hook
/// gave `next`, and that page has this many `rows`.
pub(super) fn page_after(
    current: Option<&NextPage>,
    next: &NextPage,
    rows: u64,
) -> Option<NextPage> {
    let text = match (current, next) {
        (Some(current), next) => count_on(text_of(current), text_of(next), rows)?,
        (None, NextPage::Cursor(cursor)) => count_on_from_first(cursor, rows)?,
        // One link does not show which of its numbers counts.
        (None, NextPage::Url(_)) => return None,
    };
    match next {
        NextPage::Url(_) => text.parse().ok().map(NextPage::Url),
        NextPage::Cursor(_) => Json::parse(text).ok().map(NextPage::Cursor),
    }
}

fn text_of(page: &NextPage) -> &str {
    match page {
        NextPage::Url(url) => url.as_str(),
        NextPage::Cursor(cursor) => cursor.text(),
    }
}

/// Returns the text of the cursor that follows the very first one.
fn count_on_from_first(cursor: &Json, rows: u64) -> Option<String> {
    // The request then has to go by `page`.
    if cursor.text() == "true" {
        return Some(cursor.to_string());
    }
    let number: u64 = cursor.plain_text().parse().ok()?;
    // Pages and rows may be counted from 0 or from 1.
    let step = match number {
        1 | 2 => 1,
        _ if number == rows || number == rows + 1 => rows,
        _ => return None,
    };
    Some(
        cursor
            .text()
            .replace(&number.to_string(), &(number + step).to_string()),
    )
}

/// Returns the text after `next`, if that differs from `current` only in numbers that have grown by
/// one or by `rows`.
fn count_on(current: &str, next: &str, rows: u64) -> Option<String> {
    let mut earlier_parts = parts(current);
    let mut text = String::new();
    for part in parts(next) {
        let earlier = earlier_parts.next()?;
        if part == earlier {
            text += part;
            continue;
        }
        let number: u64 = part.parse().ok()?;
        let step = number.checked_sub(earlier.parse().ok()?)?;
        if step != 1 && step != rows {
            return None;
        }
        text += &format!("{:01$}", number.checked_add(step)?, part.len());
    }
    earlier_parts.next().is_none().then_some(text)
}

/// Splits a text into its numbers and what is between them.
fn parts(text: &str) -> impl Iterator<Item = &str> {
    let chunks = text
        .as_bytes()
        .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    chunks.map(|chunk| str::from_utf8(chunk).expect("a digit is a whole character"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_counts_pages_or_rows_is_counted_on() {
        let page = |text: &str| match text.parse() {
            Ok(url) => NextPage::Url(url),
            Err(_) => NextPage::Cursor(Json::parse(text).unwrap()),
        };
        for (current, next, expected) in [
            ("", "2", "3"),
            ("", r#""50""#, r#""100""#),
            ("", "51", "101"),
            ("", "0", ""),
            ("", "true", "true"),
            ("", "7310", ""),
            ("", r#""aZ""#, ""),
            (
                r#"{"at":50,"n":2}"#,
                r#"{"at":100,"n":3}"#,
                r#"{"at":150,"n":4}"#,
            ),
            ("7310", "7417", ""),
            ("3", "2", ""),
            (r#""a1""#, r#""b2""#, ""),
            ("", "https://a.example/?page=2", ""),
            (
                "https://a.example/v2/09.json?size=50",
                "https://a.example/v2/10.json?size=50",
                "https://a.example/v2/11.json?size=50",
            ),
        ] {
            let current = (!current.is_empty()).then(|| page(current));
            let guess = page_after(current.as_ref(), &page(next), 50);
            assert_eq!(guess.as_ref().map_or("", text_of), expected, "{next}");
        }
    }
}
