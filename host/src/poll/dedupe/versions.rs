//! [`Versions`] are the contents that one poll had for one key. A [`VersionsRef`] borrows them from
//! a table.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::model::digest::ContentDigest;

/// The number of items that had each content.
pub(super) type Copies = HashMap<ContentDigest, u64>;

/// What one poll had for one key. The log stores the fields by their position.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Versions<C = Copies> {
    /// The content of the key's last item.
    pub last: ContentDigest,
    /// The counts of all contents, or `None` in the usual case of one copy of `last`.
    pub copies: Option<C>,
}

/// [`Versions`] whose counts are borrowed.
pub(super) type VersionsRef<'a> = Versions<&'a Copies>;

impl VersionsRef<'_> {
    /// Returns how many items had this content.
    pub fn count(&self, content: ContentDigest) -> u64 {
        match self.copies {
            Some(copies) => copies.get(&content).copied().unwrap_or(0),
            None => u64::from(content == self.last),
        }
    }

    /// Returns a copy that owns its counts.
    pub fn to_owned(&self) -> Versions {
        Versions {
            last: self.last,
            copies: self.copies.cloned(),
        }
    }
}

impl Versions {
    /// Returns the versions of a key that has had a single item.
    pub fn one(content: ContentDigest) -> Self {
        Self {
            last: content,
            copies: None,
        }
    }

    /// Returns a view that borrows the counts.
    pub fn as_ref(&self) -> VersionsRef<'_> {
        Versions {
            last: self.last,
            copies: self.copies.as_ref(),
        }
    }

    /// Adds an item, which becomes the last.
    pub fn push(&mut self, content: ContentDigest) {
        *self.copies_mut().entry(content).or_default() += 1;
        self.last = content;
    }

    /// Keeps the greater count of each content. `last` stays as it is.
    pub fn merge(&mut self, other: VersionsRef) {
        let is_same_single_item =
            self.copies.is_none() && other.copies.is_none() && self.last == other.last;
        if is_same_single_item {
            return;
        }
        let mut other = other.to_owned();
        for (content, other_count) in other.copies_mut().drain() {
            let count = self.copies_mut().entry(content).or_default();
            *count = other_count.max(*count);
        }
    }

    /// Returns the counts, which it first spells out if there is only one item.
    fn copies_mut(&mut self) -> &mut Copies {
        self.copies.get_or_insert_with(|| [(self.last, 1)].into())
    }
}
