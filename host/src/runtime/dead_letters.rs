//! Sending dead letters again, for the command line and the web page.

use std::collections::HashMap;

use anyhow::Result;
use serde::Serialize;

use crate::model::ids::ConsumerId;
use crate::store::{DeadLetter, DeadLetterFilter, Store};

/// Walks the letters that there are now. Beside a running poller, one that dies again must not be
/// picked again.
pub struct Letters<'a> {
    store: &'a Store,
    selection: &'a DeadLetterFilter,
    after: i64,
    last: i64,
}

impl<'a> Letters<'a> {
    pub async fn of(store: &'a Store, selection: &'a DeadLetterFilter) -> Result<Self> {
        Ok(Self {
            store,
            selection,
            after: 0,
            last: store.last_dead_letter().await?,
        })
    }

    pub async fn next_few(&mut self) -> Result<Option<Vec<DeadLetter>>> {
        let mut letters = self
            .store
            .dead_letters(self.selection, self.after, 500)
            .await?;
        letters.retain(|letter| letter.id <= self.last);
        let Some(newest) = letters.last() else {
            return Ok(None);
        };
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

/// `consumers_of` gives a source's readers, and `has_consumer` says whether one is in the config.
pub async fn retry(
    store: &Store,
    selection: &DeadLetterFilter,
    force: bool,
    consumers_of: impl Fn(&str) -> Option<Vec<ConsumerId>>,
    has_consumer: impl Fn(&ConsumerId) -> bool,
) -> Result<Retried> {
    let (mut all, mut retried) = (Letters::of(store, selection).await?, Retried::default());
    while let Some(letters) = all.next_few().await? {
        let (mut ids, mut consumers) = (Vec::new(), HashMap::new());
        for DeadLetter {
            id,
            source,
            target,
            is_stale,
            ..
        } in letters
        {
            let its_readers = if target.is_none() {
                consumers_of(&source)
            } else {
                None
            };
            if !target.map_or(its_readers.is_some(), |target| has_consumer(&target)) {
                retried.orphans += 1;
            } else if is_stale && !force {
                retried.stale += 1;
            } else {
                ids.push(id);
                consumers.extend(its_readers.map(|its_readers| (source, its_readers)));
            }
        }
        retried.queued += ids.len();
        store.requeue(ids, consumers).await?;
    }
    Ok(retried)
}
