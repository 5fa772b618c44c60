//! Tells how an API pages from the numbers in its requests.
//!
//! An offset or a page number counts rows, so it points at another row once an earlier one is gone.
//! A cursor names a row, and does not shift. Comparing requests finds such a number wherever it is:
//! in a template or a link, in the path, a header or the body.

use crate::model::page::Item;
use crate::model::request::Request;

/// No API serves pages of more rows, so a greater number is an id or a time.
const MAX_PAGE_SIZE: u64 = 100_000;
/// An API may serve fewer rows than it is asked for, but not fewer than this.
const LEAST_PAGE_LIMIT: u64 = 10;
const SIZE_ENDINGS: [&str; 10] = [
    "limit", "size", "perpage", "count", "results", "top", "first", "take", "rows", "max",
];
const POSITION_WORDS: [&str; 5] = ["offset", "skip", "page", "index", "position"];
/// A name like `skipCount` is an offset, though it ends like a size.
const OFFSET_WORDS: [&str; 4] = ["offset", "skip", "start", "first"];
const KEY_WORDS: [&str; 4] = ["after", "before", "since", "id"];

/// A number in a request, with the word before it in lower case and without punctuation.
#[derive(PartialEq)]
struct Number {
    name: String,
    value: u64,
}

impl Number {
    fn is_page_size(&self) -> bool {
        SIZE_ENDINGS
            .iter()
            .any(|ending| self.name.ends_with(ending))
    }

    fn is_named(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.name.contains(word))
    }
}

/// Whether the `second` request asks for its page by position. The `first` has given this many
/// `rows`, and these `items`.
pub fn is_by_position(first: &Request, second: &Request, rows: u64, items: &[Item]) -> bool {
    let before = numbers(first);
    numbers(second)
        .iter()
        .filter(|number| !before.contains(number))
        .any(|number| {
            let counts_rows_or_pages = [1, 2, rows, rows.saturating_add(1)].contains(&number.value);
            // A link may spell out a page size that the first request has left to the server.
            let is_page_size = number.is_page_size()
                && !number.is_named(&OFFSET_WORDS)
                && before.iter().all(|earlier| earlier.name != number.name);
            if is_page_size || number.value > MAX_PAGE_SIZE.max(rows.saturating_add(1)) {
                false
            } else if number.is_named(&KEY_WORDS) && !number.is_named(&POSITION_WORDS) {
                counts_rows_or_pages && !names_an_item(number.value, items)
            } else {
                counts_rows_or_pages
                    || number.is_named(&POSITION_WORDS)
                    || !names_an_item(number.value, items)
            }
        })
}

/// Whether a page of this many `rows` has room for more, so that a new row would change its body.
/// `full_page` is the size of the last page that had a next one.
pub fn has_room(request: &Request, rows: u64, full_page: Option<u64>) -> bool {
    let sizes = numbers(request).into_iter().filter(Number::is_page_size);
    let size = match (sizes.map(|number| number.value).min(), full_page) {
        (Some(asked), served) => asked.min(served.unwrap_or(LEAST_PAGE_LIMIT)),
        (None, served) => served.unwrap_or(0),
    };
    rows < size.max(1)
}

fn names_an_item(value: u64, items: &[Item]) -> bool {
    let value = value.to_string();
    items.iter().flat_map(|item| &item.labels).any(|labels| {
        labels.key.as_ref() == Some(&value)
            || labels
                .watermark
                .as_ref()
                .is_some_and(|watermark| watermark.plain_text() == value)
    })
}

fn numbers(request: &Request) -> Vec<Number> {
    let url = &request.url[url::Position::BeforePath..];
    let mut texts = vec![url.replace('+', " ")];
    for (name, value) in &request.headers {
        texts.push(format!(
            "{name} {}",
            String::from_utf8_lossy(value.as_bytes())
        ));
    }
    texts.extend(
        request
            .body
            .iter()
            .map(|body| String::from_utf8_lossy(&body.bytes).into_owned()),
    );

    let mut numbers = Vec::new();
    for text in &texts {
        let text = percent_encoding::percent_decode_str(text).decode_utf8_lossy();
        // A time, a UUID and base64 stay in one piece, so that their digits are no number.
        let is_in_word = |c: char| c.is_alphanumeric() || "-_.:+".contains(c);
        let mut name = String::new();
        for word in text.split(|c| !is_in_word(c)).flat_map(name_and_value) {
            match number_in(word) {
                Some(value) => numbers.push(Number {
                    name: name.clone(),
                    value,
                }),
                None if word.is_empty() => {}
                None => name = word.to_lowercase().replace(['-', '_', '.'], ""),
            }
        }
    }
    numbers
}

/// Takes `offset:20` apart, and leaves a time like `08:20:00` whole.
fn name_and_value(word: &str) -> [&str; 2] {
    match word.trim_matches(':').split_once(':') {
        Some((name, value)) if !name.contains(|c: char| c.is_ascii_digit()) => [name, value],
        _ => [word.trim_matches(':'), ""],
    }
}

/// Reads `20`, the range `20-39`, and a file like `page-20.json`.
fn number_in(word: &str) -> Option<u64> {
    let word = word
        .trim_start_matches("page")
        .trim_start_matches(['-', '_']);
    let (digits, rest) = word.split_at(
        word.find(|c: char| !c.is_ascii_digit())
            .unwrap_or(word.len()),
    );
    let is_range = rest
        .strip_prefix('-')
        .is_some_and(|end| end.bytes().all(|byte| byte.is_ascii_digit()));
    let is_file = rest
        .strip_prefix('.')
        .is_some_and(|extension| extension.starts_with(char::is_alphabetic));
    (rest.is_empty() || is_range || is_file).then(|| digits.parse().ok())?
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::json::Json;
    use crate::model::page::Labels;

    /// A target, or a target and a body with a space between.
    fn request(text: &str) -> Request {
        let (target, body) = text.split_once(' ').unwrap_or((text, ""));
        Request::form(
            format!("https://a.example:8443{target}").parse().unwrap(),
            body.into(),
        )
    }

    #[test]
    fn offsets_and_numbers_are_told_from_cursors() {
        let item = |id: u64| Item {
            data: Json::of(&id),
            content: Json::of(&id).fingerprint(),
            labels: Ok(Labels {
                key: Some(id.to_string()),
                watermark: None,
            }),
        };
        for (first, second, expected) in [
            ("/v2/x?page=1", "/v2/x?page=2", true),
            ("/x", "/x?%24skip=3", true),
            ("/x", "/x?p=1", true),
            ("/x", "/x?cursor=3", true),
            ("/x", "/x?startAt=50", true),
            ("/x", "/x?offset=57", true),
            ("/x", "/x?after=4", true),
            ("/x/page-1.json", "/x/page-2.json", true),
            (
                r#"/x {"from":0,"size":3}"#,
                r#"/x {"from":3,"size":3}"#,
                true,
            ),
            ("/x items=0-2", "/x items=3-5", true),
            ("/x?v=2", "/x?v=2&cursor=c3", false),
            ("/x", "/x?cursor=YXJyYXk6Mw%3D%3D&per_page=3", false),
            ("/x", "/x?cursor=57", false),
            ("/x", "/x?since_id=3", false),
            ("/x", "/x?max_id=56", false),
            ("/x", "/x?cursor=1767225600", false),
            ("/x", "/x?from=2026-03-01T00%3A02%3A03Z", false),
        ] {
            let items = [2, 3, 57].map(item);
            assert_eq!(
                is_by_position(&request(first), &request(second), 3, &items),
                expected,
                "{second}"
            );
        }
    }

    #[test]
    fn a_page_has_room_only_below_a_size_that_is_known() {
        for (target, rows, full_page, expected) in [
            ("/x", 0, None, true),
            ("/x", 1, None, false),
            ("/x", 29, Some(30), true),
            ("/x", 30, Some(30), false),
            ("/x?per_page=100", 9, None, true),
            ("/x?per_page=100", 50, None, false),
            ("/x?per_page=5", 5, Some(30), false),
        ] {
            assert_eq!(
                has_room(&request(target), rows, full_page),
                expected,
                "{target} {rows}"
            );
        }
    }
}
