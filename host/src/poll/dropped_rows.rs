//! A digest of the rows that `split` has dropped from a page.
//!
//! Two readings of a page can have the same items though the list has shifted, because one dropped
//! row has taken the place of another. Only the body shows that. But a body may also have a request
//! id or signed links, which differ in every response. So [`digest`] looks for the field from which
//! the items have their keys, and identifies the dropped rows by the same field. If there is none,
//! it takes the body's lists whole.

use std::borrow::Cow;
use std::hash::{BuildHasher, Hash};
use std::iter;

use foldhash::quality::FixedState;
use memchr::memmem;

use crate::base::json::Json;
use crate::base::json::cursor::{Cursor, PathStep};
use crate::model::page::{Item, Page, RowCount};
use crate::model::response::BodyFormat;

/// Lists and fields are looked for down to this depth, since each level reads its part again.
const MAX_DEPTH: usize = 8;
/// No more fields than this are tried for the keys, or for the watermarks.
const MAX_CANDIDATES: usize = 4;

/// Returns a digest of the rows in `body` that `page` has no item for, or 0 if there are none. The
/// digests of a page's slices may be added up.
pub fn digest(page: &Page, body: &[u8], format: BodyFormat) -> u64 {
    let has_item_per_row = page.rows == RowCount::exactly(page.items.len() as u64);
    let json: Cow<[u8]> = match format {
        BodyFormat::Json => body
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(body)
            .into(),
        BodyFormat::Ndjson => [b"[", body, b"]"].concat().into(),
        _ if has_item_per_row => return 0,
        _ => return hash(body),
    };
    let root = Cursor::new(&json);
    if has_item_per_row && !has_keys_in_inner_lists(page, &json) {
        return 0;
    }
    match digest_by_fields(page, root) {
        Some(digest) => digest,
        None if has_item_per_row => 0,
        None => digest_lists(root, page.rows).unwrap_or_else(|| hash(body)),
    }
}

/// Returns whether the items come from a list within each row. A row with two of them may then make
/// up for one with none.
fn has_keys_in_inner_lists(page: &Page, json: &[u8]) -> bool {
    let Some(key) = page.items.iter().find_map(Item::key) else {
        return false;
    };
    let depth = |path: &Path| path.iter().filter(|step| **step == PathStep::Each).count();
    // Walking the whole body is slow, and a key that a hook has put together is nowhere in it.
    memmem::find(json, key.as_bytes()).is_some()
        && find_paths(Cursor::new(json), key)
            .next()
            .is_some_and(|path| depth(&path) > 1)
}

/// Returns a digest of the keys and watermarks of the dropped rows, if the keys are in a field.
fn digest_by_fields(page: &Page, root: Cursor) -> Option<u64> {
    let keys: Vec<_> = page
        .items
        .iter()
        .filter_map(Item::key)
        .map(Cow::from)
        .collect();
    let of_keys = digest_field(root, &keys, page.rows)?;
    let labels = page
        .items
        .iter()
        .filter_map(|item| item.labels.as_ref().ok());
    let watermarks = labels.filter_map(|labels| labels.watermark.as_ref());
    let watermarks: Vec<_> = watermarks.map(Json::plain_text).collect();
    let of_watermarks = digest_field(root, &watermarks, page.rows);
    Some(of_keys.wrapping_add(of_watermarks.unwrap_or(0)))
}

/// Finds a field of the rows that has the `kept` values, and returns a digest of its other values.
fn digest_field(root: Cursor, kept: &[Cow<str>], rows: RowCount) -> Option<u64> {
    let mut paths = find_paths(root, kept.first()?).take(MAX_CANDIDATES);
    paths.find_map(|path| {
        let mut field = Field {
            kept,
            length: 0,
            digest: 0,
        };
        field.read(root, &path, root);
        (field.kept.is_empty() && field.length >= rows.least).then_some(field.digest)
    })
}

type Path<'a> = Vec<PathStep<'a>>;

/// Returns each path that leads through an array to this `value`, and reads no further than it must.
fn find_paths<'a>(root: Cursor<'a>, value: &str) -> impl Iterator<Item = Path<'a>> {
    let mut found = Vec::new();
    let mut path = Path::new();
    let mut containers = vec![root.children()];
    iter::from_fn(move || {
        loop {
            let Some((step, child)) = containers.last_mut()?.next() else {
                containers.pop();
                continue;
            };
            path.truncate(containers.len() - 1);
            path.push(step);
            let is_match = child.plain_text().as_deref() == Some(value.as_bytes());
            if is_match && path.contains(&PathStep::Each) && !found.contains(&path) {
                found.push(path.clone());
                return Some(path.clone());
            }
            if path.len() < MAX_DEPTH {
                containers.push(child.children());
            }
        }
    })
}

/// Follows the values at one path, such as `.data[].id`.
struct Field<'a> {
    /// The values of the items that have not come yet, in their order.
    kept: &'a [Cow<'a, str>],
    /// How many values have come, or were missing.
    length: u64,
    /// The sum of the hashes of all values but the kept ones.
    digest: u64,
}

impl Field<'_> {
    /// Reads the values at `path` below `cursor`. `row` is the closest array element around it, which
    /// counts whole if it has no such value.
    fn read(&mut self, cursor: Cursor, path: &[PathStep], row: Cursor) {
        let Some((step, rest)) = path.split_first() else {
            match (cursor.plain_text(), self.kept) {
                (Some(text), [next, later @ ..]) if *text == *next.as_bytes() => {
                    self.kept = later;
                    self.add(0);
                }
                (Some(text), _) => self.add(hash(text)),
                (None, _) => self.add(hash_value(row)),
            }
            return;
        };
        let mut children = cursor.children().filter(|(own, _)| own == step);
        match children.next() {
            None => self.add(hash_value(row)),
            Some((PathStep::Member(_), member)) => self.read(member, rest, row),
            Some((PathStep::Each, first)) => {
                self.read(first, rest, first);
                children.for_each(|(_, element)| self.read(element, rest, element));
            }
        }
    }

    fn add(&mut self, hash: u64) {
        self.length += 1;
        self.digest = self.digest.wrapping_add(hash);
    }
}

/// Returns a digest of the body without its envelope, if one of its lists may be that of the `rows`.
fn digest_lists(root: Cursor, rows: RowCount) -> Option<u64> {
    let may_be_rows = |list: Cursor| {
        let length = list.children().count() as u64;
        (rows.least..=rows.most).contains(&length)
    };
    let mut lists = Vec::new();
    let mut values = vec![(root, 0)];
    while let Some((value, depth)) = values.pop() {
        let members = || value.children().map(|(_, member)| member);
        // Some APIs send their rows as the members of an object.
        let has_rows = || members().all(Cursor::is_object) && may_be_rows(value);
        if value.is_array() || (value.is_object() && has_rows()) {
            lists.push(value);
        } else if depth < MAX_DEPTH {
            values.extend(members().map(|member| (member, depth + 1)));
        }
    }
    let has_rows = lists.iter().copied().any(may_be_rows);
    has_rows.then(|| lists.into_iter().map(hash_value).fold(0, u64::wrapping_add))
}

/// Returns a hash that does not depend on the order of members, which some APIs shuffle.
fn hash_value(value: Cursor) -> u64 {
    let text = value.text();
    match Json::parse(String::from_utf8_lossy(text)) {
        Ok(json) => hash(json.fingerprint().0),
        Err(_) => hash(text),
    }
}

/// Another release may hash differently. A poll that it resumes then only takes its pages for changed.
fn hash(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::page::Labels;

    /// Returns the digest of a page of two rows, from which `split` has made items with these keys.
    fn digest_of(keys: &[&str], body: &str, format: BodyFormat) -> u64 {
        let item = |key: &&str| {
            let labels = Labels {
                key: Some(key.to_string()),
                watermark: Some(Json::of(&5)),
                ..Labels::default()
            };
            Item::new(Json::of(&0), labels)
        };
        let page = Page {
            items: keys.iter().map(item).collect(),
            rows: RowCount::exactly(2),
            ..Page::default()
        };
        digest(&page, body.as_bytes(), format)
    }

    /// Returns whether the digest depends on the digit at each `?` of the body.
    fn notices(keys: &[&str], body: &str, format: BodyFormat) -> bool {
        let [one, other] =
            ["1", "2"].map(|digit| digest_of(keys, &body.replace('?', digit), format));
        one != other
    }

    #[test]
    fn another_dropped_row_is_noticed() {
        let plain = r#"{"rows": [{"id": "a", "at": 5}, {"id": "x?", "at": 4}]}"#;
        for (keys, body) in [
            (&["a"][..], plain),
            (&["made from a"], plain),
            (&[], plain),
            (&["a"], r#"[{"id": "a", "at": 5}, {"id": "x", "at": 4?}]"#),
            (&["a"], r#"[{"id": "a"}, {"id": null, "name": ?}]"#),
            (&["a"], r#"{"a": {"tags": ["a"]}, "x?": {"tags": [1, 2]}}"#),
            (
                &["a", "b"],
                r#"[{"lines": ["a", "b"]}, {"id": ?, "lines": []}]"#,
            ),
            (
                &["a", "b", "c"],
                r#"[{"lines": ["a", "b", "c"]}, {"id": ?}]"#,
            ),
            (&["a"], "]}\"x?"),
        ] {
            assert!(notices(keys, body, BodyFormat::Json), "{keys:?} {body}");
        }
        let lines = "{\"id\": \"a\", \"tags\": [1, 2]}\n{\"id\": \"x?\"}\n";
        assert!(notices(&["a"], lines, BodyFormat::Ndjson));
        assert!(notices(&[], lines, BodyFormat::Ndjson));
        assert!(notices(&["a"], "id\na\nx?\n", BodyFormat::Csv));
    }

    #[test]
    fn what_differs_in_every_response_is_left_out() {
        let links = r#"[{"id": "a/", "at": 5, "link": ?}, {"id": "x", "at": 4, "link": ?}]"#;
        let envelope = r#"{"took": ?, "rows": [{"id": "a"}, {"id": "x"}], "request": {"id": ?}}"#;
        for (keys, body) in [
            (&["a/"][..], links),
            (&["a/"], &links.replace('/', "\\/")),
            (&["a/"], &format!("\u{feff}{links}")),
            (&["made from a", "and from x"], links),
            (&["a"], envelope),
            (&[], envelope),
            (
                &["1"],
                r#"[{"n": 1, "of": {"id": 1}, "link": "a?"}, {"n": 1, "of": {"id": 3}}]"#,
            ),
            (
                &["a", "b", "c"],
                r#"[{"link": ?, "lines": ["a", "b"]}, {"lines": ["c"]}]"#,
            ),
        ] {
            assert!(!notices(keys, body, BodyFormat::Json), "{keys:?} {body}");
        }
    }

    #[test]
    fn white_space_and_the_order_of_members_do_not_count() {
        let [one, other] = [
            r#"[{"id":"a","tags":[1,2],"at":5},{"id":"x"}]"#,
            r#" [ { "at" : 5 , "id" : "a", "tags": [ 1, 2 ] }, {"id": "x"} ] "#,
        ]
        .map(|body| digest_of(&[], body, BodyFormat::Json));
        assert_eq!(one, other);
    }
}
