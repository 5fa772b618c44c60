//! Finds the field of a JSON body from which the items have their keys, and identifies the dropped
//! rows by the same field. The field of the watermarks is found likewise.

use std::borrow::Cow;
use std::iter;

use foldhash::{HashMap, HashSet};

use super::{MAX_DEPTH, hash, hash_json};
use crate::base::json::Json;
use crate::base::json::cursor::{Cursor, PathStep};
use crate::model::page::{Item, Page};

/// No more fields than this are tried for the keys, or for the watermarks.
const MAX_CANDIDATES: usize = 16;

type Path<'a> = Vec<PathStep<'a>>;

/// Returns a digest of the keys and watermarks of the dropped rows, or `None` if no field of the body
/// has the items' keys.
pub(super) fn digest(page: &Page, root: Cursor) -> Option<u64> {
    let keys = page.items.iter().filter_map(Item::key);
    let keys: Vec<_> = keys.map(Cow::from).collect();
    let mut candidates = digest_candidates(root, &keys, page.rows.least);
    let of_keys = if page.has_item_per_row() {
        candidates.take(MAX_CANDIDATES).flatten().next()?
    } else {
        // A field like `thread_id` may equal the key in the kept rows alone, so all that fit count.
        let fitting = candidates.by_ref().take(MAX_CANDIDATES).flatten();
        let sum = fitting.reduce(u64::wrapping_add)?;
        candidates.next().is_none().then_some(sum)?
    };
    if of_keys == 0 {
        return Some(0);
    }

    let labels = page.items.iter().flat_map(|item| &item.labels);
    let watermarks = labels.filter_map(|labels| labels.watermark.as_ref());
    let watermarks: Vec<_> = watermarks.map(Json::plain_text).collect();
    let candidates = digest_candidates(root, &watermarks, page.rows.least);
    let of_watermarks = candidates.take(MAX_CANDIDATES).flatten().next();
    Some(of_keys.wrapping_add(of_watermarks.unwrap_or(0)))
}

/// Returns whether the item's key is one of its values, as opposed to being put together by a hook.
pub(super) fn has_key_as_value(item: &Item) -> bool {
    let data = Cursor::new(item.data.text().as_bytes());
    item.key()
        .is_some_and(|key| data.has_plain_text(key) || find_paths(data, key).next().is_some())
}

/// Goes through the fields that have the first of the `kept` values. For each that has them all, and
/// is a field of so many `rows`, it returns a digest of its other values.
fn digest_candidates(
    root: Cursor,
    kept: &[Cow<str>],
    rows: u64,
) -> impl Iterator<Item = Option<u64>> {
    let paths = kept
        .iter()
        .take(1)
        .flat_map(move |first| find_paths(root, first));
    let paths = paths.filter(|path| path.contains(&PathStep::Each));
    paths.map(move |path| {
        let mut field = Field::default();
        for value in kept {
            *field.awaited.entry(value.as_bytes()).or_default() += 1;
        }
        field.read(root, &path, root);
        let fits = field.length >= rows && field.awaited.values().all(|count| *count == 0);
        fits.then_some(field.digest)
    })
}

/// Returns each path that leads to this `value` once, and reads no further than it is asked to.
fn find_paths<'a>(root: Cursor<'a>, value: &str) -> impl Iterator<Item = Path<'a>> {
    let mut found = HashSet::default();
    let mut path = Path::new();
    // Each container comes with the hash of its path, so that a long name is hashed only once.
    let mut containers = vec![(0, root.children())];
    iter::from_fn(move || {
        loop {
            let (parent_hash, children) = containers.last_mut()?;
            let Some((step, child)) = children.next() else {
                containers.pop();
                continue;
            };
            let path_hash = hash((*parent_hash, step));
            path.truncate(containers.len() - 1);
            path.push(step);
            if child.has_plain_text(value) && found.insert(path_hash) {
                return Some(path.clone());
            }
            if path.len() < MAX_DEPTH {
                containers.push((path_hash, child.children()));
            }
        }
    })
}

/// Follows the values at one path, such as `.data[].id`.
#[derive(Default)]
struct Field<'a> {
    /// How often each value of the items has still to come.
    awaited: HashMap<&'a [u8], u64>,
    /// How many values have come, or were missing.
    length: u64,
    /// The sum of the hashes of all values but those of the items.
    digest: u64,
}

impl Field<'_> {
    /// Reads the values at `path` below `cursor`. `row` is the closest array element around it, which
    /// counts whole if it has no such value.
    fn read(&mut self, cursor: Cursor, path: &[PathStep], row: Cursor) {
        let Some((step, rest)) = path.split_first() else {
            match cursor.plain_text() {
                Some(value) => self.add_value(&value),
                None => self.add(hash_json(row)),
            }
            return;
        };
        let mut children = cursor.children().filter(|(own, _)| own == step);
        match children.next() {
            None => self.add(hash_json(row)),
            Some((PathStep::Member(_), member)) => self.read(member, rest, row),
            Some((PathStep::Each, first)) => {
                self.read(first, rest, first);
                children.for_each(|(_, element)| self.read(element, rest, element));
            }
        }
    }

    fn add_value(&mut self, value: &[u8]) {
        match self.awaited.get_mut(value) {
            Some(count @ 1..) => {
                *count -= 1;
                self.add(0);
            }
            _ => self.add(hash(value)),
        }
    }

    fn add(&mut self, hash: u64) {
        self.length += 1;
        self.digest = self.digest.wrapping_add(hash);
    }
}
