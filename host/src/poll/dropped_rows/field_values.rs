//! Reads the values of one field of a JSON body, and sums up those that belong to no item.

use std::borrow::Cow;
use std::iter;

use foldhash::{HashMap, HashSet};

use super::fields::Body;
use super::{MAX_DEPTH, hash, hash_json};
use crate::base::json::cursor::{Cursor, PathStep};

/// A field that has all the values of the items.
pub(super) struct Match {
    pub path_hash: u64,
    /// A digest of its other values.
    pub digest: u64,
    /// Whether one of those is also that of another row.
    pub has_repeats: bool,
    /// Whether the arrays at some step of its path have as many elements as the page has rows.
    pub may_be_in_rows: bool,
    /// The [`Cursor::place`] of the outermost array on its path.
    pub list: Option<usize>,
}

impl Match {
    /// Reads the field at `path`. It matches if it has all `kept` values, and a value for each row.
    pub fn read(body: Body, path_hash: u64, path: &[PathStep], kept: &[Cow<str>]) -> Option<Self> {
        let mut field = Field::default();
        for value in kept {
            *field.awaited.entry(value.as_bytes()).or_default() += 1;
        }
        field.read(body.root, path);
        let fits =
            field.length >= body.rows.least && field.awaited.values().all(|count| *count == 0);
        let is_row_count = |count: &u64| *count > 0 && body.rows.allows(*count);
        fits.then_some(Self {
            may_be_in_rows: field.elements.iter().any(is_row_count),
            path_hash,
            list: field.list,
            digest: field.digest,
            has_repeats: field.has_repeats,
        })
    }
}

/// Follows the values at one path, such as `.data[].id`.
#[derive(Default)]
struct Field<'a> {
    /// How often each value of the items has still to come.
    awaited: HashMap<&'a [u8], u64>,
    /// How many values have come, or were missing.
    length: u64,
    /// How many array elements have come at each step of the path, by the number of steps after it.
    elements: [u64; MAX_DEPTH],
    /// The place of the first array that has come.
    list: Option<usize>,
    /// The sum of the hashes of all values but those of the items, and of the elements without any.
    digest: u64,
    /// The hashes of those values.
    others: HashSet<u64>,
    /// Whether one of them has come twice, or is also that of an item.
    has_repeats: bool,
}

impl Field<'_> {
    /// Reads the values at `path` below `cursor`, and returns whether there are any.
    fn read(&mut self, cursor: Cursor, path: &[PathStep]) -> bool {
        let Some((step, rest)) = path.split_first() else {
            self.length += 1;
            let Some(value) = cursor.plain_text() else {
                return false;
            };
            self.add_value(&value);
            return true;
        };
        let children = cursor.children().filter(|(own, _)| own == step);
        let mut children = children.map(|(_, child)| child);
        let Some(first) = children.next() else {
            self.length += 1;
            return false;
        };
        if *step != PathStep::Each {
            return self.read(first, rest);
        }
        self.list.get_or_insert(cursor.place());
        let mut has_values = false;
        for element in iter::once(first).chain(children) {
            self.elements[rest.len()] += 1;
            if self.read(element, rest) {
                has_values = true;
            } else {
                // Each array on the path may be that of the rows, and a row without the field counts whole.
                self.digest = self.digest.wrapping_add(hash_json(element));
            }
        }
        has_values
    }

    fn add_value(&mut self, value: &[u8]) {
        match self.awaited.get_mut(value) {
            Some(count @ 1..) => *count -= 1,
            awaited => {
                let hash = hash(value);
                self.has_repeats |= awaited.is_some() || !self.others.insert(hash);
                self.digest = self.digest.wrapping_add(hash);
            }
        }
    }
}
