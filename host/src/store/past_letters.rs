//! Remembers the dead letters whose story a lookup could not tell once they are gone: those that an
//! operator has dropped, and the retried items whose key dedupe has never learnt.

use anyhow::Result;

use super::dead_letters::{RemovedLetter, key_of};
use super::sql::{Database, Write, values};
use crate::base::text::excerpt;
use crate::model::digest::KeyDigest;
use crate::model::event::Event;

const MAX_LETTERS: i64 = 100_000;
const MAX_REASON_LENGTH: usize = 200;

const INSERT: Write = Write(
    "INSERT INTO past_letters (source, reader, key, event, read_at, is_dropped, reason)
     VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
);
const TRIM: Write =
    Write("DELETE FROM past_letters WHERE id <= (SELECT max(id) FROM past_letters) - ?1");

/// Notes that a letter has been dropped.
pub(super) fn note_drop(database: &dyn Database, letter: &RemovedLetter) -> Result<()> {
    insert(database, letter, true)
}

/// Notes that a letter has been queued again, if it is an item that a hook failed on.
pub(super) fn note_retry(database: &dyn Database, letter: &RemovedLetter) -> Result<()> {
    match letter.consumer {
        None => insert(database, letter, false),
        Some(_) => Ok(()),
    }
}

/// Forgets the oldest letters, if there are too many.
pub fn trim(database: &dyn Database) -> Result<()> {
    database.execute(TRIM, values![MAX_LETTERS])
}

fn insert(database: &dyn Database, letter: &RemovedLetter, is_dropped: bool) -> Result<()> {
    let event = Event::parse(letter.line.clone())?;
    let key = match key_of(&event, letter.ordering_key.as_deref()) {
        Some(key) => KeyDigest::of_key(&key).to_bytes().to_vec(),
        // It may be an item that was retried without its key, which a lookup finds by its id.
        None if letter.consumer.is_some() => Vec::new(),
        None => return Ok(()),
    };
    let reason = excerpt(&letter.reason, MAX_REASON_LENGTH);
    let RemovedLetter {
        source, consumer, ..
    } = letter;
    database.execute(
        INSERT,
        values![
            source, consumer, key, event.id, event.time, is_dropped, reason
        ],
    )
}
