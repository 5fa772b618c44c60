//! A digest of a page's rows as the API has sent them, for a page whose items are not its rows.
//!
//! Two readings of such a page can have the same items though the list has shifted, because one row
//! that `split` drops has taken the place of another. Only the body shows that. But a body may also
//! have a request id or signed links, which differ in every response. So [`digest`] reads a JSON body
//! as [`Column`]s, and takes as few of them as it safely can.

use std::borrow::Cow;
use std::hash::{BuildHasher, Hash};

use foldhash::HashMap;
use foldhash::quality::FixedState;

use crate::base::json::scan;
use crate::model::page::{Item, Page, RowCount};
use crate::model::response::BodyFormat;

/// Returns the digest of the rows in `body`, or 0 if `page` has one item for each of them. The digests
/// of a page's slices may be added up.
pub fn digest(page: &Page, body: &[u8], format: BodyFormat) -> u64 {
    if page.rows == RowCount::exactly(page.items.len() as u64) {
        return 0;
    }
    match format {
        BodyFormat::Json | BodyFormat::Ndjson => Table::read(page, body).digest(),
        _ => hash(body),
    }
}

/// The values that a body has at one path, such as `.data[].id`.
#[derive(Default)]
struct Column {
    /// The sum of the values' hashes, which does not depend on the order of members.
    digest: u64,
    length: u64,
    is_in_array: bool,
    /// How many of the items' keys are among the values, in the same order.
    keys: usize,
    /// How many of the items' watermarks are.
    watermarks: usize,
}

/// An array or an object that the reader is inside of.
#[derive(Clone, Copy, Default)]
struct Container {
    /// The hash of the member names that lead to it.
    path: u64,
    /// Whether it is an array, or lies inside one.
    is_in_array: bool,
    commas: u64,
}

/// The columns of a JSON body.
struct Table<'a> {
    rows: RowCount,
    keys: Vec<&'a str>,
    watermarks: Vec<Cow<'a, str>>,
    /// The columns, by the hash of their path.
    columns: HashMap<u64, Column>,
    /// Whether an array has as many elements as the page has rows.
    has_array_of_rows: bool,
}

impl<'a> Table<'a> {
    fn read(page: &'a Page, body: &[u8]) -> Self {
        let watermark = |item: &'a Item| item.labels.as_ref().ok()?.watermark.as_ref();
        let watermarks = page.items.iter().filter_map(watermark);
        let mut table = Self {
            rows: page.rows,
            keys: page.items.iter().filter_map(Item::key).collect(),
            watermarks: watermarks.map(|json| json.plain_text()).collect(),
            columns: HashMap::default(),
            has_array_of_rows: false,
        };
        table.read_values(body);
        table
    }

    fn read_values(&mut self, body: &[u8]) {
        let mut parents = Vec::new();
        let mut container = Container::default();
        let mut path = container.path;
        let mut at = scan::skip_white_space(body, 0);
        while let Some(&byte) = body.get(at) {
            let mut end = at + 1;
            match byte {
                b'[' | b'{' => {
                    parents.push(container);
                    container = Container {
                        path,
                        is_in_array: container.is_in_array || byte == b'[',
                        commas: 0,
                    };
                }
                b']' | b'}' => {
                    let length = container.commas + 1;
                    self.has_array_of_rows |= byte == b']' && length == self.rows.least;
                    container = parents.pop().unwrap_or_default();
                    path = container.path;
                }
                b',' => container.commas += 1,
                b':' => {}
                _ => {
                    end = end.max(scan::end_of_value(body, at));
                    let token = &body[at..end];
                    if body.get(scan::skip_white_space(body, end)) == Some(&b':') {
                        path = hash((container.path, token));
                    } else if token != b"null" {
                        self.add_value(path, token, container.is_in_array);
                    }
                }
            }
            at = scan::skip_white_space(body, end);
        }
    }

    fn add_value(&mut self, path: u64, token: &[u8], is_in_array: bool) {
        let text = match token {
            [b'"', content @ .., b'"'] => content,
            _ => token,
        };
        let column = self.columns.entry(path).or_default();
        column.digest = column.digest.wrapping_add(hash((path, token)));
        column.length += 1;
        column.is_in_array |= is_in_array;
        let next_key = self.keys.get(column.keys);
        column.keys += usize::from(next_key.is_some_and(|key| key.as_bytes() == text));
        let next_watermark = self.watermarks.get(column.watermarks);
        column.watermarks += usize::from(next_watermark.is_some_and(|w| w.as_bytes() == text));
    }

    /// Returns a digest of the fields from which the keys and the watermarks come, if every row has
    /// the key's. Otherwise it is of all fields but those of the envelope around the list.
    fn digest(&self) -> u64 {
        let has_keys = |column: &Column| {
            column.keys == self.keys.len().max(1) && self.rows == RowCount::exactly(column.length)
        };
        let has_watermarks = |column: &Column| column.watermarks == self.watermarks.len().max(1);
        let is_in_list = |column: &&Column| column.is_in_array || !self.has_array_of_rows;
        let columns = self.columns.values().filter(is_in_list);
        let has_key_column = columns.clone().any(has_keys);
        columns
            .filter(|column| !has_key_column || has_keys(column) || has_watermarks(column))
            .fold(0, |sum, column| column.digest.wrapping_add(sum))
    }
}

/// Another release may hash differently. A poll that it resumes then only takes its pages for changed.
fn hash(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::json::Json;
    use crate::model::page::Labels;

    /// Returns the digest of a page of two rows, of which `split` has kept the one with this key.
    fn digest_of(key: Option<&str>, body: &str, format: BodyFormat) -> u64 {
        let labels = Labels {
            key: key.map(Into::into),
            watermark: Some(Json::of(&5)),
            ..Labels::default()
        };
        let page = Page {
            items: vec![Item::new(Json::of(&0), labels)],
            rows: RowCount::exactly(2),
            ..Page::default()
        };
        digest(&page, body.as_bytes(), format)
    }

    #[test]
    fn a_change_counts_if_it_may_be_of_a_dropped_row() {
        let plain = r#"{"rows": [{"id": "a", "at": 5}, {"id": "x?", "at": 4}]}"#;
        let date = r#"{"rows": [{"id": "a", "at": 5}, {"id": "x", "at": 4?}]}"#;
        let nested = r#"[{"node": {"id": "a"}, "cursor": ?}, {"node": {"id": "x"}}]"#;
        let links = r#"[{"id": "a", "at": 5, "link": ?}, {"id": "x", "at": 4, "link": ?}]"#;
        let envelope = r#"{"took": ?, "rows": [{"id": "a"}, {"id": "x"}], "request": {"id": ?}}"#;
        let no_id = r#"[{"id": "a"}, {"id": null, "name": ?}]"#;
        let by_name = r#"{"a": {"id": "a", "tags": [1]}, "x?": {"id": "x", "tags": [1]}}"#;
        let lines = "{\"id\": \"a\"}\n{\"id\": \"x?\"}\n";
        for (body, key, counts) in [
            (plain, Some("a"), true),
            (plain, Some("made from a"), true),
            (plain, None, true),
            (date, Some("a"), true),
            (nested, Some("a"), false),
            (links, Some("a"), false),
            (links, None, true),
            (envelope, Some("a"), false),
            (envelope, None, false),
            (no_id, Some("a"), true),
            (by_name, Some("a"), true),
            (lines, Some("a"), true),
        ] {
            let [one, other] =
                ["1", "2"].map(|digit| digest_of(key, &body.replace('?', digit), BodyFormat::Json));
            assert_eq!(one != other, counts, "{body} {key:?}");
        }
    }

    #[test]
    fn white_space_and_the_order_of_members_do_not_count() {
        let [one, other] = [
            r#"[{"id":"a","tags":[1,2],"at":5},{"id":"x"}]"#,
            r#" [ { "at" : 5 , "id" : "a", "tags": [ 1, 2 ] }, {"id": "x"} ] "#,
        ]
        .map(|body| digest_of(None, body, BodyFormat::Json));
        assert_eq!(one, other);
    }

    #[test]
    fn a_body_that_is_no_json_counts_whole() {
        for format in [BodyFormat::Csv, BodyFormat::Json] {
            let [one, other] =
                ["]}id,:\na\n\"x", "]}id,:\na\n\"y"].map(|body| digest_of(Some("a"), body, format));
            assert_ne!(one, other);
        }
    }
}
