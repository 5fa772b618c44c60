//! Digests of the rows of a body, dropped or not, without the envelope around them. A list is taken
//! for that of the rows by its length.

use std::ops::Range;

use foldhash::HashMap;
use quick_xml::Reader;
use quick_xml::events::Event;

use super::{MAX_DEPTH, hash, hash_json};
use crate::base::json::cursor::{Cursor, PathStep};
use crate::model::page::RowCount;

/// What may be the rows of a JSON body.
#[derive(Default)]
pub(super) struct JsonLists<'a> {
    /// The outermost arrays, and the objects whose members look like rows.
    lists: Vec<Cursor<'a>>,
    /// Those of the lists that are as long as the page has rows.
    pub of_right_length: Vec<Cursor<'a>>,
    /// A digest of the member names of each object that has as many members as there are rows. If it
    /// does hold the rows, their names tell them apart, whatever their values are.
    pub names: u64,
}

impl<'a> JsonLists<'a> {
    /// Finds the lists of a page that has this many `rows`.
    pub fn find(root: Cursor<'a>, rows: RowCount) -> Self {
        let mut found = Self::default();
        found.search(root, rows, 0);
        found
    }

    fn search(&mut self, value: Cursor<'a>, rows: RowCount, depth: usize) {
        let may_be_rows = |count: usize| rows.allows(count as u64);
        if value.is_array() {
            self.add(value, may_be_rows(value.children().count()));
        }
        if !value.is_object() {
            return;
        }
        // Some APIs send their rows as the members of an object, perhaps beside a count.
        let (names, members): (Vec<_>, Vec<_>) = value.children().unzip();
        let objects = members.iter().filter(|member| member.is_object()).count();
        let numbered = names.iter().filter(|name| is_number(name)).count();
        if may_be_rows(members.len()) || (objects > 1 && may_be_rows(objects)) {
            self.names = names.iter().map(hash).fold(self.names, u64::wrapping_add);
        }
        let has_only_rows = objects == members.len() && may_be_rows(objects);
        if has_only_rows || (numbered > 0 && may_be_rows(numbered)) {
            self.add(value, true);
        } else if depth < MAX_DEPTH {
            for member in members {
                self.search(member, rows, depth + 1);
            }
        }
    }

    fn add(&mut self, list: Cursor<'a>, has_right_length: bool) {
        self.lists.push(list);
        if has_right_length {
            self.of_right_length.push(list);
        }
    }

    /// Returns a digest of all lists, if one of them may be that of the rows.
    pub fn digest(self) -> Option<u64> {
        if self.of_right_length.is_empty() {
            return None;
        }
        let hashes = self.lists.into_iter().map(hash_json);
        Some(hashes.fold(self.names, u64::wrapping_add))
    }
}

fn is_number(name: &PathStep) -> bool {
    matches!(name, PathStep::Member([b'"', digits @ .., b'"']) if digits.iter().all(u8::is_ascii_digit))
}

/// Returns a digest of the text from the first to the last element that may be one of the `rows`.
pub(super) fn digest_xml(text: &str, rows: RowCount) -> Option<u64> {
    // This has the number and the extent of the elements at each path, by the path's hash.
    let mut lists: HashMap<u64, (u64, Range<u64>)> = HashMap::default();
    let mut open_paths = Vec::new();
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    loop {
        let start = reader.buffer_position();
        match reader.read_event().ok()? {
            Event::Start(element) => {
                let path = hash((open_paths.last(), element.name().as_ref()));
                open_paths.push(path);
                lists.entry(path).or_insert((0, start..start)).0 += 1;
            }
            Event::End(_) => lists.get_mut(&open_paths.pop()?)?.1.end = reader.buffer_position(),
            Event::Eof => break,
            _ => {}
        }
    }
    let lists = lists.into_values().filter(|(count, _)| rows.allows(*count));
    let extent = lists
        .map(|(_, extent)| extent)
        .reduce(|one, other| one.start.min(other.start)..one.end.max(other.end))?;
    text.get(extent.start as usize..extent.end as usize)
        .map(hash)
}
