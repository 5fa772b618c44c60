//! Sending dead letters again, for the command line and the web page.

use std::collections::HashMap;

use anyhow::Result;
use serde::Serialize;

use crate::store::{DeadLetter, Selection, Store};

/// Walks the letters that there are now. Beside a running poller, one that dies again must not be
/// picked again.
pub struct Letters<'a> {
    store: &'a Store,
    selection: &'a Selection,
    after: i64,
    last: i64,
}

impl<'a> Letters<'a> {
    pub async fn of(store: &'a Store, selection: &'a Selection) -> Result<Self> {
        Ok(Self { store, selection, after: 0, last: store.last_dead_letter().await? })
    }

    pub async fn next_few(&mut self) -> Result<Option<Vec<DeadLetter>>> {
        let mut letters = self.store.dead_letters(self.selection, self.after, 500).await?;
        letters.retain(|letter| letter.id <= self.last);
        let Some(newest) = letters.last() else { return Ok(None) };
        self.after = newest.id;
        Ok(Some(letters))
    }
}

#[derive(Default, Serialize)]
pub struct Retried {
    pub queued: usize,
    /// Kept, since a newer event with their key has gone ahead.
    pub stale: usize,
    /// Kept, since their sink or source is no longer in the config.
    pub orphans: usize,
}

/// `readers_of` gives a source's readers, and `has_reader` says whether one is in the config.
pub async fn retry(
    store: &Store,
    selection: &Selection,
    force: bool,
    readers_of: impl Fn(&str) -> Option<Vec<String>>,
    has_reader: impl Fn(&str) -> bool,
) -> Result<Retried> {
    let (mut all, mut retried) = (Letters::of(store, selection).await?, Retried::default());
    while let Some(letters) = all.next_few().await? {
        let (mut ids, mut readers) = (Vec::new(), HashMap::new());
        for DeadLetter { id, source, target, is_stale, .. } in letters {
            let its_readers = if target.is_none() { readers_of(&source) } else { None };
            if !target.map_or(its_readers.is_some(), |target| has_reader(&target)) {
                retried.orphans += 1;
            } else if is_stale && !force {
                retried.stale += 1;
            } else {
                ids.push(id);
                readers.extend(its_readers.map(|its_readers| (source, its_readers)));
            }
        }
        retried.queued += ids.len();
        store.revive(ids, readers).await?;
    }
    Ok(retried)
}
