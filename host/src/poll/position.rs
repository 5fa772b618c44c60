//! Tells how an API paginates from the numbers in its requests.
//!
//! An offset or a page number counts rows, so it points at another row once an earlier one is gone.
//! A cursor names a row, and does not shift. Comparing the [`NamedNumber`]s of two requests finds a
//! position wherever it is: in a template or a link, in the path, a header or the body.

use percent_encoding::percent_decode_str;
use url::Position;

use crate::model::page::Item;
use crate::model::request::Request;

/// No API serves pages of more rows, so a greater number is an id or a time.
const MAX_PAGE_SIZE: u64 = 100_000;
/// An API may cap its pages at fewer rows than it is asked for, but not at fewer than this.
const MIN_PAGE_SIZE: u64 = 10;
/// The name of a page size ends in one of these.
const SIZE_SUFFIXES: [&str; 10] = [
    "limit", "size", "perpage", "count", "results", "top", "first", "take", "rows", "max",
];
/// A name that contains one of these suggests a position.
const POSITION_WORDS: [&str; 5] = ["offset", "skip", "page", "index", "position"];
/// A name that contains one of these is an offset even if it ends like a size, like `skipCount`.
const OFFSET_WORDS: [&str; 4] = ["offset", "skip", "start", "first"];
/// A name that contains one of these suggests a row's key.
const KEY_WORDS: [&str; 4] = ["after", "before", "since", "id"];

/// A number in a request.
#[derive(PartialEq)]
struct NamedNumber {
    /// The word before the number, in lower case and without punctuation.
    name: String,
    value: u64,
}

impl NamedNumber {
    fn is_named_like_page_size(&self) -> bool {
        SIZE_SUFFIXES
            .iter()
            .any(|suffix| self.name.ends_with(suffix))
    }

    fn name_contains_any(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.name.contains(word))
    }

    /// Returns whether this number of a second request is a position. The first request had
    /// `first_numbers`, and has given this many `rows` and these `items`.
    fn is_position(&self, first_numbers: &[Self], rows: u64, items: &[Item]) -> bool {
        // A link may spell out a page size that the first request has left to the server.
        let is_page_size = self.is_named_like_page_size()
            && !self.name_contains_any(&OFFSET_WORDS)
            && first_numbers.iter().all(|first| first.name != self.name);
        let next_row = rows.saturating_add(1);
        if is_page_size || self.value > MAX_PAGE_SIZE.max(next_row) {
            return false;
        }
        // Pages and rows may be counted from 0 or from 1.
        let counts_pages_or_rows = [1, 2, rows, next_row].contains(&self.value);
        let is_named_like_position = self.name_contains_any(&POSITION_WORDS);
        if self.name_contains_any(&KEY_WORDS) && !is_named_like_position {
            counts_pages_or_rows && !identifies_an_item(self.value, items)
        } else {
            counts_pages_or_rows || is_named_like_position || !identifies_an_item(self.value, items)
        }
    }
}

/// Returns whether the `second` request asks for its page by position. The `first` has given this
/// many `rows`, and these `items`.
pub(super) fn is_by_position(first: &Request, second: &Request, rows: u64, items: &[Item]) -> bool {
    let first_numbers = numbers_in_request(first);
    numbers_in_request(second)
        .iter()
        .filter(|number| !first_numbers.contains(number))
        .any(|number| number.is_position(&first_numbers, rows, items))
}

/// Returns whether a page of this many `rows` has room for more, so that a new row would change its
/// body. `full_page` is the size of the last page that had a next one.
pub(super) fn has_room(request: &Request, rows: u64, full_page: Option<u64>) -> bool {
    let requested_size = numbers_in_request(request)
        .into_iter()
        .filter(NamedNumber::is_named_like_page_size)
        .map(|number| number.value)
        .min();
    let page_size = match requested_size {
        Some(requested) => requested.min(full_page.unwrap_or(MIN_PAGE_SIZE)),
        None => full_page.unwrap_or(0),
    };
    // An empty page always has room.
    rows < page_size.max(1)
}

/// Returns whether `value` is the key or the watermark of one of the `items`.
fn identifies_an_item(value: u64, items: &[Item]) -> bool {
    let value = value.to_string();
    let mut all_labels = items.iter().filter_map(|item| item.labels.as_ref().ok());
    all_labels.any(|labels| {
        let watermark = labels.watermark.as_ref();
        labels.key.as_ref() == Some(&value)
            || watermark.is_some_and(|watermark| watermark.plain_text() == value)
    })
}

/// Returns the numbers in the request's path, query, headers and body.
fn numbers_in_request(request: &Request) -> Vec<NamedNumber> {
    let target = &request.url[Position::BeforePath..];
    let mut numbers = numbers_in_text(&target.replace('+', " "));
    for (name, value) in &request.headers {
        let value = String::from_utf8_lossy(value.as_bytes());
        numbers.extend(numbers_in_text(&format!("{name} {value}")));
    }
    if let Some(body) = &request.body {
        numbers.extend(numbers_in_text(&String::from_utf8_lossy(&body.bytes)));
    }
    numbers
}

/// Returns the numbers in `text`, which may be percent-encoded.
fn numbers_in_text(text: &str) -> Vec<NamedNumber> {
    let text = percent_decode_str(text).decode_utf8_lossy();
    // A time, a UUID and base64 stay in one piece, so that their digits are no number.
    let is_in_word = |c: char| c.is_alphanumeric() || "-_.:+".contains(c);
    let mut numbers = Vec::new();
    let mut name = String::new();
    for word in text.split(|c| !is_in_word(c)).flat_map(split_at_colon) {
        if let Some(value) = parse_number(word) {
            let name = name.clone();
            numbers.push(NamedNumber { name, value });
        } else if !word.is_empty() {
            name = word.to_lowercase().replace(['-', '_', '.'], "");
        }
    }
    numbers
}

/// Splits `offset:20` into its name and value. It leaves any other word whole, such as the time
/// `08:20:00`, and pairs it with an empty one.
fn split_at_colon(word: &str) -> [&str; 2] {
    let word = word.trim_matches(':');
    match word.split_once(':') {
        Some((name, value)) if !name.contains(|c: char| c.is_ascii_digit()) => [name, value],
        _ => [word, ""],
    }
}

/// Reads the 20 in `20`, in the range `20-39`, and in a file name like `page-20.json`.
fn parse_number(word: &str) -> Option<u64> {
    let word = word
        .trim_start_matches("page")
        .trim_start_matches(['-', '_']);
    let end_of_digits = word.find(|c: char| !c.is_ascii_digit());
    let (digits, rest) = word.split_at(end_of_digits.unwrap_or(word.len()));
    let is_range = rest
        .strip_prefix('-')
        .is_some_and(|end| end.bytes().all(|byte| byte.is_ascii_digit()));
    let is_file = rest
        .strip_prefix('.')
        .is_some_and(|extension| extension.starts_with(char::is_alphabetic));
    if rest.is_empty() || is_range || is_file {
        digits.parse().ok()
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::json::Json;
    use crate::model::page::Labels;

    /// Builds a request from a target, or from a target and a body with a space between.
    fn request(text: &str) -> Request {
        let (target, body) = text.split_once(' ').unwrap_or((text, ""));
        Request::form(
            format!("https://a.example:8443{target}").parse().unwrap(),
            body.into(),
        )
    }

    #[test]
    fn offsets_and_numbers_are_told_from_cursors() {
        let item = |id: u64| {
            let labels = Labels {
                key: Some(id.to_string()),
                ..Labels::default()
            };
            Item::new(Json::of(&id), labels)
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
