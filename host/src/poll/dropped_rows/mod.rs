//! A digest of the rows that `split` has dropped from a page.
//!
//! Two readings of a page can have the same items though the list has shifted, because one dropped
//! row has taken the place of another. Only the body shows that. But a body may also have a request
//! id or signed links, which differ in every response. So [`digest`] takes as little of it as it
//! safely can: the [`fields`] that identify a row, or else the [`lists`], or else all.

mod fields;
mod lists;
#[cfg(test)]
mod tests;

use std::hash::{BuildHasher, Hash};

use encoding_rs::Encoding;
use foldhash::quality::FixedState;

use crate::base::json::Json;
use crate::base::json::cursor::Cursor;
use crate::model::page::Page;
use crate::model::response::{BodyFormat, Response};

/// JSON is searched down to this depth, since each level reads its part again.
const MAX_DEPTH: usize = 8;

/// Returns a digest that changes with the rows of the `response` that `page` has no item for. It is 0
/// if there seem to be none. The digests of a page's slices may be added up.
pub fn digest(
    page: &Page,
    response: &Response,
    format: BodyFormat,
    charset: Option<&'static Encoding>,
) -> u64 {
    // A row with two items can make up for one with none. Only the field of the keys shows that.
    let has_item_per_row = page.has_item_per_row();
    if has_item_per_row && !page.items.first().is_some_and(fields::has_key_as_value) {
        return 0;
    }
    let of_json = |text: &str| {
        let root = Cursor::new(text.as_bytes());
        match fields::digest(page, root) {
            None if !has_item_per_row => lists::digest_json(root, page.rows),
            digest => digest,
        }
    };
    let digest = match (format, response.text(charset)) {
        (BodyFormat::Json, Ok(text)) => of_json(&text),
        (BodyFormat::Ndjson, Ok(text)) => of_json(&format!("[{text}]")),
        (BodyFormat::Xml | BodyFormat::Feed, Ok(text)) if !has_item_per_row => {
            lists::digest_xml(&text, page.rows)
        }
        _ => None,
    };
    match digest {
        Some(digest) => digest,
        None if has_item_per_row => 0,
        None => hash(&response.body),
    }
}

/// Returns a hash that does not depend on the order of members, which some APIs shuffle.
fn hash_json(value: Cursor) -> u64 {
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
