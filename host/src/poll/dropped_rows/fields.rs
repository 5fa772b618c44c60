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

/// A JSON body, which has at least so many `rows`.
#[derive(Clone, Copy)]
pub(super) struct Body<'a> {
    pub root: Cursor<'a>,
    /// The hash of the empty path, from which that of each other path is derived.
    pub root_hash: u64,
    pub rows: u64,
}

/// A field that has all the values of the items.
#[derive(Clone, Copy)]
struct Match {
    path_hash: u64,
    /// A digest of its other values.
    digest: u64,
}

impl<'a> Body<'a> {
    /// Identifies the dropped rows by their keys and watermarks. It returns `None` if no field has the
    /// keys of the page's items.
    pub fn find_by_items(self, page: &Page, known: &RowFields) -> Option<DroppedRows> {
        let keys = page.items.iter().filter_map(Item::key);
        let keys: Vec<_> = keys.map(Cow::from).collect();
        let mut candidates = self.match_candidates(&keys);
        let mut matches = candidates.by_ref().take(MAX_CANDIDATES).flatten();
        let first = matches.next()?;
        let has_no_dropped_rows = page.has_item_per_row() && first.digest == 0;
        if has_no_dropped_rows && known.contains(&first.path_hash) {
            return Some(DroppedRows {
                digest: 0,
                row_fields: Some(known.clone()),
            });
        }

        // A field like `thread_id` may equal the key in the kept rows alone, so all that match count.
        let mut matches: Vec<_> = iter::once(first).chain(matches).collect();
        if candidates.next().is_some() {
            return page
                .has_item_per_row()
                .then(|| super::without_fields(page, first.digest));
        }
        let sum = |matches: &[Match]| {
            let digests = matches.iter().map(|field| field.digest);
            digests.fold(0, u64::wrapping_add)
        };
        let has_no_dropped_rows = has_no_dropped_rows || sum(&matches) == 0;
        matches.extend(self.match_watermarks(page));
        Some(DroppedRows {
            digest: if has_no_dropped_rows {
                0
            } else {
                sum(&matches)
            },
            row_fields: Some(matches.iter().map(|field| field.path_hash).collect()),
        })
    }

    /// Returns a digest of all values of these `fields`, if the rows have each of them.
    pub fn digest_fields(self, fields: &RowFields) -> Option<u64> {
        let digest_field = |wanted: &u64| {
            let (_, path) = self.find_paths(|hash, _| hash == *wanted).next()?;
            self.digest_other_values(&path, &[])
        };
        let digests: Option<Vec<_>> = fields.iter().map(digest_field).collect();
        digests?.into_iter().reduce(u64::wrapping_add)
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
        let paths_to = move |first| self.find_paths(move |_, value| value.has_plain_text(first));
        let paths = kept.iter().take(1).map(AsRef::as_ref).flat_map(paths_to);
        let paths = paths.filter(|(_, path)| path.contains(&PathStep::Each));
        paths.map(move |(path_hash, path)| {
            let digest = self.digest_other_values(&path, kept)?;
            Some(Match { path_hash, digest })
        })
    }

    /// Returns a digest of the values at `path` besides the `kept` ones. It is `None` unless the field
    /// has all of those, and a value for each row.
    fn digest_other_values(self, path: &[PathStep], kept: &[Cow<str>]) -> Option<u64> {
        let mut field = Field::default();
        for value in kept {
            *field.awaited.entry(value.as_bytes()).or_default() += 1;
        }
        field.read(self.root, path, self.root);
        let fits = field.length >= self.rows && field.awaited.values().all(|count| *count == 0);
        fits.then_some(field.digest)
    }

    /// Returns each path to a wanted value once, after its hash. It reads no further than it is asked to.
    fn find_paths(
        self,
        is_wanted: impl Fn(u64, Cursor) -> bool,
    ) -> impl Iterator<Item = (u64, Path<'a>)> {
        let mut found = HashSet::default();
        let mut path = Path::new();
        // Each container comes with the hash of its path, so that a long name is hashed only once.
        let mut containers = vec![(self.root_hash, self.root.children())];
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
}

/// Returns whether the item's key is one of its values, as opposed to being put together by a hook.
pub(super) fn has_key_as_value(item: &Item) -> bool {
    let data = Body {
        root: Cursor::new(item.data.text().as_bytes()),
        root_hash: 0,
        rows: 1,
    };
    item.key().is_some_and(|key| {
        let mut paths = data.find_paths(|_, value| value.has_plain_text(key));
        data.root.has_plain_text(key) || paths.next().is_some()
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
