//! Finds the field of a JSON body from which the items have their keys, and identifies the dropped
//! rows by the same field. The field of the watermarks is found likewise. A page without items goes by
//! the fields of an earlier page.

use std::borrow::Cow;
use std::iter;

use foldhash::{HashMap, HashSet};

use super::{DroppedRows, MAX_DEPTH, hash, hash_json};
use crate::base::json::Json;
use crate::base::json::cursor::{Cursor, PathStep};
use crate::model::page::{Item, Page};
use crate::model::recheck::RowFields;

/// No more fields than this are tried for the keys, or for the watermarks.
const MAX_CANDIDATES: usize = 16;

type Path<'a> = Vec<PathStep<'a>>;

/// The JSON body of one page.
#[derive(Clone, Copy)]
pub(super) struct Body<'a> {
    pub root: Cursor<'a>,
    /// The hash of the empty path, from which that of each other path is derived.
    pub root_hash: u64,
    /// The least number of rows that it has.
    pub rows: u64,
}

/// A field that has all the values of the items.
struct Match {
    path_hash: u64,
    /// A digest of its other values.
    digest: u64,
    /// Whether one of those is also that of another row.
    has_repeats: bool,
}

impl<'a> Body<'a> {
    /// Identifies the dropped rows by their keys and watermarks. It returns `None` if there may be
    /// such rows, and no field has the keys of the page's items, or the keys do not tell the rows apart.
    pub fn find_by_items(self, page: &Page, known: &RowFields) -> Option<DroppedRows> {
        let keys = page.items.iter().filter_map(Item::key);
        let keys: Vec<_> = keys.map(Cow::from).collect();
        let mut candidates = self.match_candidates(&keys);
        let mut matches = candidates.by_ref().take(MAX_CANDIDATES).flatten();
        let has_dropped_none = || DroppedRows::without_fields(page, 0);
        let Some(first) = matches.next() else {
            return page.has_item_per_row().then(has_dropped_none);
        };
        let is_unfiltered = page.has_item_per_row() && first.digest == 0;
        // Most pages drop nothing, and need no search for fields that are known already.
        if is_unfiltered && known.keys.contains(&first.path_hash) {
            return Some(DroppedRows::default());
        }

        // A field like `thread_id` may equal the key in the kept rows alone, so all that match count.
        let key_fields: Vec<_> = iter::once(first).chain(matches).collect();
        let has_other_keys = !is_unfiltered && sum_of(&key_fields) != 0;
        if candidates.next().is_some() || !tell_rows_apart(&key_fields) {
            return (page.has_item_per_row() && !has_other_keys).then(has_dropped_none);
        }
        let watermark = self.match_watermarks(page);
        let digest = sum_of(key_fields.iter().chain(&watermark));
        Some(DroppedRows {
            digest: if has_other_keys { digest } else { 0 },
            row_fields: Some(RowFields {
                keys: key_fields.iter().map(|field| field.path_hash).collect(),
                watermark: watermark.map(|field| field.path_hash),
            }),
        })
    }

    /// Identifies all rows by the `known` fields, if the body has each and the keys tell the rows apart.
    pub fn find_by_fields(self, known: &RowFields) -> Option<DroppedRows> {
        let read_field = |wanted: &u64| {
            let (path_hash, path) =
                find_paths(self.root, self.root_hash, |hash, _| hash == *wanted).next()?;
            self.match_field(path_hash, &path, &[])
        };
        let key_fields: Vec<_> = known.keys.iter().map(read_field).collect::<Option<_>>()?;
        let watermark = match &known.watermark {
            Some(field) => Some(read_field(field)?),
            None => None,
        };
        tell_rows_apart(&key_fields).then(|| DroppedRows {
            digest: sum_of(key_fields.iter().chain(&watermark)),
            row_fields: None,
        })
    }

    fn match_watermarks(self, page: &Page) -> Option<Match> {
        let labels = page.items.iter().flat_map(|item| &item.labels);
        let watermarks = labels.filter_map(|labels| labels.watermark.as_ref());
        let watermarks: Vec<_> = watermarks.map(Json::plain_text).collect();
        let candidates = self.match_candidates(&watermarks);
        candidates.take(MAX_CANDIDATES).flatten().next()
    }

    /// Goes through the fields that have the first of the `kept` values, and says of each whether it
    /// has them all.
    fn match_candidates(self, kept: &[Cow<str>]) -> impl Iterator<Item = Option<Match>> {
        let paths_to = move |first| {
            find_paths(self.root, self.root_hash, move |_, value| {
                value.has_plain_text(first)
            })
        };
        let paths = kept.iter().take(1).map(AsRef::as_ref).flat_map(paths_to);
        let paths = paths.filter(|(_, path)| path.contains(&PathStep::Each));
        paths.map(move |(path_hash, path)| self.match_field(path_hash, &path, kept))
    }

    /// Reads the field at `path`. It matches if it has all `kept` values, and a value for each row.
    fn match_field(self, path_hash: u64, path: &[PathStep], kept: &[Cow<str>]) -> Option<Match> {
        let mut field = Field::default();
        for value in kept {
            *field.awaited.entry(value.as_bytes()).or_default() += 1;
        }
        field.read(self.root, path);
        let fits = field.length >= self.rows && field.awaited.values().all(|count| *count == 0);
        fits.then_some(Match {
            path_hash,
            digest: field.digest,
            has_repeats: field.has_repeats,
        })
    }
}

/// Returns each path to a wanted value once, after its hash. It reads no further than it is asked to.
fn find_paths<'a>(
    root: Cursor<'a>,
    root_hash: u64,
    is_wanted: impl Fn(u64, Cursor) -> bool,
) -> impl Iterator<Item = (u64, Path<'a>)> {
    let mut found = HashSet::default();
    let mut path = Path::new();
    // Each container comes with the hash of its path, so that a long name is hashed only once.
    let mut containers = vec![(root_hash, root.children())];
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
            if is_wanted(path_hash, child) && found.insert(path_hash) {
                return Some((path_hash, path.clone()));
            }
            if path.len() < MAX_DEPTH {
                containers.push((path_hash, child.children()));
            }
        }
    })
}

fn sum_of<'a>(fields: impl IntoIterator<Item = &'a Match>) -> u64 {
    let digests = fields.into_iter().map(|field| field.digest);
    digests.fold(0, u64::wrapping_add)
}

/// A key has to be unique only among the kept rows, as an article is among those of one warehouse.
/// Any of the fields may be the real one, and the others may match by chance, so none may repeat.
fn tell_rows_apart(key_fields: &[Match]) -> bool {
    !key_fields.is_empty() && key_fields.iter().all(|field| !field.has_repeats)
}

/// Returns whether the item's key is one of its values, as opposed to being put together by a hook.
pub(super) fn has_key_as_value(item: &Item) -> bool {
    let data = Cursor::new(item.data.text().as_bytes());
    item.key().is_some_and(|key| {
        let mut paths = find_paths(data, 0, |_, value| value.has_plain_text(key));
        data.has_plain_text(key) || paths.next().is_some()
    })
}

/// Follows the values at one path, such as `.data[].id`.
#[derive(Default)]
struct Field<'a> {
    /// How often each value of the items has still to come.
    awaited: HashMap<&'a [u8], u64>,
    /// How many values have come, or were missing.
    length: u64,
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
        let mut has_values = false;
        for element in iter::once(first).chain(children) {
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
