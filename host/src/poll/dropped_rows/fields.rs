//! Finds the field of a JSON body from which the items have their keys, and identifies the dropped
//! rows by the same field. The field of the watermarks is found likewise. A page without items goes by
//! the fields of an earlier page.

use std::borrow::Cow;
use std::iter;

use foldhash::HashSet;

use super::field_values::Match;
use super::lists::JsonLists;
use super::{DroppedRows, MAX_DEPTH, hash};
use crate::base::json::Json;
use crate::base::json::cursor::{Cursor, PathStep};
use crate::model::page::{Item, Page, RowCount};
use crate::model::recheck::RowFields;

/// No more fields than this are tried for the keys, or for the watermarks.
const MAX_CANDIDATES: usize = 16;
/// The path to the ids of a list's elements.
const EACH_ID: [PathStep; 2] = [PathStep::Each, PathStep::Member(b"\"id\"")];

type Path<'a> = Vec<PathStep<'a>>;

/// The JSON body of one page.
#[derive(Clone, Copy)]
pub(super) struct Body<'a> {
    pub root: Cursor<'a>,
    /// The hash of the empty path, from which that of each other path is derived.
    pub root_hash: u64,
    pub rows: RowCount,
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
        let mut digest = 0;
        if has_other_keys {
            digest = sum_of(key_fields.iter().chain(&watermark));
        }
        if !page.has_item_per_row() {
            digest = digest.wrapping_add(self.digest_other_lists(&key_fields)?);
        }
        Some(DroppedRows {
            digest,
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
            Match::read(self, path_hash, &path, &[])
        };
        let key_fields: Vec<_> = known.keys.iter().map(read_field).collect::<Option<_>>()?;
        let watermark = match &known.watermark {
            Some(field) => Some(read_field(field)?),
            None => None,
        };
        if !tell_rows_apart(&key_fields) {
            return None;
        }
        let digest = sum_of(key_fields.iter().chain(&watermark));
        Some(DroppedRows {
            digest: digest.wrapping_add(self.digest_other_lists(&key_fields)?),
            row_fields: None,
        })
    }

    /// The keys may be in another list than the rows, such as JSON:API's `included`. This returns `None`
    /// if they surely are, and otherwise a digest of whatever else may be the rows.
    fn digest_other_lists(self, key_fields: &[Match]) -> Option<u64> {
        if !key_fields.iter().any(|field| field.may_be_in_rows) {
            return None;
        }
        let lists = JsonLists::find(self.root, self.rows);
        let has_keys = |list: Cursor| {
            key_fields
                .iter()
                .any(|field| field.list == Some(list.place()))
        };
        let others = lists
            .of_right_length
            .into_iter()
            .filter(|list| list.is_array() && !has_keys(*list));
        // Such a list is more often a sideload, which may have signed links, so its ids are enough.
        let ids = others.filter_map(|root| Match::read(Self { root, ..self }, 0, &EACH_ID, &[]));
        Some(
            ids.map(|ids| ids.digest)
                .fold(lists.names, u64::wrapping_add),
        )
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
        paths.map(move |(path_hash, path)| Match::read(self, path_hash, &path, kept))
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
fn tell_rows_apart(key_fields: &[Match]) -> bool {
    key_fields.iter().any(|field| !field.has_repeats)
}

/// Returns whether the item's key is one of its values, as opposed to being put together by a hook.
pub(super) fn has_key_as_value(item: &Item) -> bool {
    let data = Cursor::new(item.data.text().as_bytes());
    item.key().is_some_and(|key| {
        let mut paths = find_paths(data, 0, |_, value| value.has_plain_text(key));
        data.has_plain_text(key) || paths.next().is_some()
    })
}
