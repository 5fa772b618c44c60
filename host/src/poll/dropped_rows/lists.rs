//! Digests of the rows of a body, dropped or not, without the envelope around them. A list is taken
//! for that of the rows by its length.

use std::ops::Range;

use foldhash::HashMap;
use quick_xml::Reader;
use quick_xml::events::Event;

use super::{MAX_DEPTH, hash, hash_json};
use crate::base::json::cursor::Cursor;
use crate::model::page::RowCount;

/// Returns a digest of the outermost lists, if one of them may be that of the `rows`.
pub(super) fn digest_json(root: Cursor, rows: RowCount) -> Option<u64> {
    let may_be_rows = |list: Cursor| rows.allows(list.children().count() as u64);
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
    has_rows.then(|| lists.into_iter().map(hash_json).fold(0, u64::wrapping_add))
}

/// Returns a digest of the member names of each object, outside of arrays, that has as many members as
/// the page has `rows`. It is 0 if there is none.
pub(super) fn digest_names(root: Cursor, rows: RowCount) -> u64 {
    let mut digest = 0;
    let mut values = vec![(root, 0)];
    while let Some((value, depth)) = values.pop() {
        if !value.is_object() || depth > MAX_DEPTH {
            continue;
        }
        let (names, members): (Vec<_>, Vec<_>) = value.children().unzip();
        if rows.allows(names.len() as u64) {
            digest = names.iter().map(hash).fold(digest, u64::wrapping_add);
        }
        values.extend(members.into_iter().map(|member| (member, depth + 1)));
    }
    digest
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
