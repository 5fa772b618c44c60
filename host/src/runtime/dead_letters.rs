//! Sends dead letters again, for the command line and the web page.
//!
//! [`DeadLetterPages`] pages through the letters that a filter selects. [`retry`] puts them back in
//! the outbox, and counts what became of them in [`RetryCounts`].

use std::collections::HashMap;

use anyhow::Result;
use serde::Serialize;

use crate::model::ids::ConsumerId;
use crate::store::{DeadLetter, DeadLetterFilter, Store};

/// How many letters are read from the store at a time.
const PAGE_SIZE: usize = 500;

/// Pages through the dead letters that exist when it is made. Beside a running poller, a letter
/// that dies again must not be picked again.
pub struct DeadLetterPages<'a> {
    store: &'a Store,
    ids: Vec<i64>,
    /// How many of the `ids` have been read.
    done: usize,
}

impl<'a> DeadLetterPages<'a> {
    /// Starts before the oldest letter of the `selection`.
    pub async fn of(store: &'a Store, selection: &DeadLetterFilter) -> Result<Self> {
        Ok(Self {
            store,
            ids: store.dead_letter_ids(selection).await?,
            done: 0,
        })
    }

    /// Returns the next page of letters, oldest first, or `None` after the last.
    pub async fn next_page(&mut self) -> Result<Option<Vec<DeadLetter>>> {
        let Some(ids) = self.ids[self.done..].chunks(PAGE_SIZE).next() else {
            return Ok(None);
        };
        self.done += ids.len();
        Ok(Some(self.store.dead_letters(ids).await?))
    }
}

/// What a retry has done with the selected letters.
#[derive(Default, Serialize)]
pub struct RetryCounts {
    /// How many are back in the outbox.
    pub queued: usize,
    /// How many were kept, since a newer event with their key has gone ahead.
    pub stale: usize,
    /// How many were kept, since their sink or source is no longer in the config.
    pub orphans: usize,
}

/// Puts the letters of the `pages` back in the outbox, and with `force` also the stale ones.
/// `consumers_of` returns a source's consumers, and `has_consumer` whether one is in the config.
pub async fn retry(
    store: &Store,
    mut pages: DeadLetterPages<'_>,
    force: bool,
    consumers_of: impl Fn(&str) -> Option<Vec<ConsumerId>>,
    has_consumer: impl Fn(&ConsumerId) -> bool,
) -> Result<RetryCounts> {
    let mut retried = RetryCounts::default();
    while let Some(letters) = pages.next_page().await? {
        let mut ids = Vec::new();
        let mut consumers = HashMap::new();
        for letter in letters {
            // An item that a hook failed on has no target, and goes to all consumers of its source.
            let source_consumers = match letter.target {
                Some(_) => None,
                None => consumers_of(&letter.source),
            };
            let has_destination = match &letter.target {
                Some(target) => has_consumer(target),
                None => source_consumers.is_some(),
            };
            if !has_destination {
                retried.orphans += 1;
            } else if letter.is_stale && !force {
                retried.stale += 1;
            } else {
                ids.push(letter.id);
                if let Some(source_consumers) = source_consumers {
                    consumers.insert(letter.source, source_consumers);
                }
            }
        }
        retried.queued += ids.len();
        store.requeue(ids, consumers).await?;
    }
    Ok(retried)
}
