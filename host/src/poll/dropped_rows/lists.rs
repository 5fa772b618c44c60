//! Digests of the rows of a body, dropped or not, without the envelope around them. A list is taken
//! for that of the rows by its length.

use std::ops::Range;

use foldhash::HashMap;
use quick_xml::Reader;
use quick_xml::events::Event;

use super::{MAX_DEPTH, Path, hash, hash_json};
use crate::base::json::cursor::Cursor;
use crate::model::page::RowCount;

/// The outermost lists of a JSON body, among which are its rows.
pub(super) struct JsonLists<'a> {
    rows: RowCount,
    lists: Vec<List<'a>>,
    /// A digest of the member names of each object that has as many members as there are rows. If it
    /// does hold the rows, their names tell them apart, whatever their values are.
    names: u64,
}

struct List<'a> {
    path: Path<'a>,
    value: Cursor<'a>,
    may_be_rows: bool,
}

impl<'a> JsonLists<'a> {
    /// Finds the lists of a page that has this many `rows`.
    pub fn find(root: Cursor<'a>, rows: RowCount) -> Self {
        let mut found = Self {
            rows,
            lists: Vec::new(),
            names: 0,
        };
        found.search(root, Path::new());
        found
    }

    fn search(&mut self, value: Cursor<'a>, path: Path<'a>) {
        if value.is_array() {
            let may_be_rows = self.rows.allows(value.children().count() as u64);
            self.lists.push(List {
                path,
                value,
                may_be_rows,
            });
            return;
        }
        if !value.is_object() {
            return;
        }
        let (names, members): (Vec<_>, Vec<_>) = value.children().unzip();
        if self.rows.allows(names.len() as u64) {
            self.names = names.iter().map(hash).fold(self.names, u64::wrapping_add);
        }
        if are_rows(&members, self.rows) {
            self.lists.push(List {
                path,
                value,
                may_be_rows: true,
            });
        } else if path.len() < MAX_DEPTH {
            for (name, member) in names.into_iter().zip(members) {
                self.search(member, [&path[..], &[name]].concat());
            }
        }
    }

    /// Returns a digest of all lists, if one of them may be that of the rows.
    pub fn digest_all(&self) -> Option<u64> {
        let has_rows = self.lists.iter().any(|list| list.may_be_rows);
        has_rows.then(|| self.digest(|_| true))
    }

    /// Returns a digest of each list that may be that of the rows, and holds none of these `fields`.
    pub fn digest_beside(&self, fields: &[&Path]) -> u64 {
        let holds_field = |list: &List| fields.iter().any(|field| field.starts_with(&list.path));
        self.digest(|list| list.may_be_rows && !holds_field(list))
    }

    fn digest(&self, counts: impl Fn(&List) -> bool) -> u64 {
        let lists = self.lists.iter().filter(|list| counts(list));
        let hashes = lists.map(|list| hash_json(list.value));
        hashes.fold(self.names, u64::wrapping_add)
    }
}

/// Returns whether the `members` of an object look like the rows, as some APIs send them. There may
/// be a few plain values among them, such as a count.
fn are_rows(members: &[Cursor], rows: RowCount) -> bool {
    let objects = members.iter().filter(|member| member.is_object()).count();
    let is_mostly_objects = 2 * objects > members.len() || members.is_empty();
    let has_arrays = members.iter().any(|member| member.is_array());
    rows.allows(objects as u64) && is_mostly_objects && !has_arrays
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
