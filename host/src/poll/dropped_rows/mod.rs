//! A digest of the rows that `split` has dropped from a page.
//!
//! Two readings of a page can have the same items though the list has shifted, because one dropped
//! row has taken the place of another. Only the body shows that. But a body may also have a request
//! id or signed links, which differ in every response. So a [`Finder`] takes as little of it as it
//! safely can: the [`fields`] that identify a row, or else the [`lists`], or else all.

mod field_values;
mod fields;
mod lists;
#[cfg(test)]
mod tests;

use std::hash::{BuildHasher, Hash};

use encoding_rs::Encoding;
use foldhash::quality::FixedState;

use self::lists::JsonLists;
use super::rules::PollRules;
use crate::base::json::Json;
use crate::base::json::cursor::Cursor;
use crate::model::page::Page;
use crate::model::recheck::RowFields;
use crate::model::response::{BodyFormat, Response};

/// JSON is searched down to this depth, since each level reads its part again.
const MAX_DEPTH: usize = 8;

/// What a page, or one of its slices, shows of the rows that it has no item for.
#[derive(Default)]
pub struct DroppedRows {
    /// A digest that changes with those rows. It is 0 if there seem to be none.
    pub digest: u64,
    /// The fields that identify a row from now on, which may be none. `None` keeps the known ones.
    pub row_fields: Option<RowFields>,
}

impl DroppedRows {
    /// Returns the result for a page whose rows no field identifies. If it has items, that shows the
    /// known fields to be wrong.
    fn without_fields(page: &Page, digest: u64) -> Self {
        Self {
            digest,
            row_fields: (!page.items.is_empty()).then(RowFields::default),
        }
    }

    /// Adds what a later slice of the same page shows.
    pub(super) fn add(&mut self, later: Self) {
        self.digest = self.digest.wrapping_add(later.digest);
        self.row_fields = later.row_fields.or(self.row_fields.take());
    }
}

/// Finds the [`DroppedRows`] of one page.
#[derive(Clone, Default)]
pub struct Finder {
    format: Option<BodyFormat>,
    charset: Option<&'static Encoding>,
    /// This goes into the hash of each field, so that an edit of a hook makes the known ones unknown.
    hooks_hash: u64,
    known_fields: RowFields,
}

impl Finder {
    /// Returns a finder for the page that follows one with these `known_fields`.
    pub(super) fn new(rules: &PollRules, known_fields: RowFields) -> Self {
        Self {
            format: rules.source.hooks.format,
            charset: rules.source.hooks.charset,
            hooks_hash: hash(&rules.hooks_digest),
            known_fields,
        }
    }

    /// Returns what the `response` shows of the rows that `page` has no item for.
    pub fn find(&self, page: &Page, response: &Response) -> DroppedRows {
        // A row with two items can make up for one with none. Only the field of the keys shows that.
        if page.has_item_per_row() && !page.items.first().is_some_and(fields::has_key_as_value) {
            return DroppedRows::without_fields(page, 0);
        }
        self.find_in_rows(page, response)
            .unwrap_or_else(|| DroppedRows::without_fields(page, hash(&response.body)))
    }

    /// Returns `None` if the rows cannot be told from the rest of the body.
    fn find_in_rows(&self, page: &Page, response: &Response) -> Option<DroppedRows> {
        let text = || response.text(self.charset).ok();
        let digest = match response.format(self.format) {
            BodyFormat::Json => return self.find_in_json(page, &text()?),
            BodyFormat::Ndjson => return self.find_in_json(page, &format!("[{}]", text()?)),
            _ if page.has_item_per_row() => 0,
            BodyFormat::Xml | BodyFormat::Feed => lists::digest_xml(&text()?, page.rows)?,
            _ => return None,
        };
        Some(DroppedRows::without_fields(page, digest))
    }

    fn find_in_json(&self, page: &Page, text: &str) -> Option<DroppedRows> {
        let root = Cursor::new(text.as_bytes());
        let body = fields::Body {
            root,
            root_hash: self.hooks_hash,
            rows: page.rows,
        };
        let by_fields = if page.items.is_empty() {
            body.find_by_fields(&self.known_fields)
        } else {
            body.find_by_items(page, &self.known_fields)
        };
        by_fields.or_else(|| {
            let digest = JsonLists::find(root, page.rows).digest()?;
            Some(DroppedRows::without_fields(page, digest))
        })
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
