//! Finds the stored events that have one key, as a [`KeyLookup`]. No index helps with that, so it
//! reads all of the source's events. This file also reads a source's [`HeldEvents`].

use anyhow::Result;
use serde::Serialize;

use super::Store;
use super::checksum::strip_crc;
use super::dead_letters::key_of;
use super::scopes::is_scope_of_source;
use super::spool;
use super::sql::{Database, Read, StoredId, impl_from_row, values};
use crate::base::json::Json;
use crate::model::digest::KeyDigest;
use crate::model::event::Event;
use crate::model::ids::{ConsumerId, Scope};

const MAX_EVENTS: usize = 20;

const SELECT_SPOOLED_PAGES: Read = Read(concat!(
    "SELECT sealed FROM spool WHERE ",
    is_scope_of_source!()
));
/// `?2` is the source as a consumer, whose events are those of its parent.
const SELECT_EVENTS: Read = Read(
    "SELECT CASE WHEN reader IS NULL THEN 'set_aside' ELSE 'dead' END,
         id, reader, lane, 0, reason, is_stale, sealed
     FROM dead_letters
     WHERE source = ?1 OR reader = ?2
     UNION ALL
     SELECT 'queued', NULL, reader, NULL, failures, error, 0, sealed
     FROM tasks
     WHERE source = ?1 OR reader = ?2
     UNION ALL
     SELECT CASE WHEN reader IS NULL THEN 'held' ELSE 'queued' END,
         NULL, reader, NULL, 0, NULL, 0, sealed
     FROM batches LEFT JOIN queue ON batch = batches.id
     WHERE source = ?1 OR reader = ?2",
);
/// An item that was retried after a hook failed on it has no key from then on, but keeps its id.
const SELECT_PAST_LETTERS: Read = Read(
    "SELECT event, read_at, CASE WHEN is_dropped = 1 THEN 'dropped' ELSE 'retried' END,
         CAST(NULL AS BIGINT), reader, CAST(0 AS BIGINT), reason, CAST(0 AS BIGINT), CAST(0 AS BIGINT)
     FROM past_letters
     WHERE (source = ?1 OR reader = ?2)
         AND (key = ?3
             OR event IN (SELECT event FROM past_letters WHERE key = ?3 AND is_dropped = 0))
     ORDER BY id DESC
     LIMIT ?4",
);
const COUNT_HELD: Read = Read(
    "SELECT CAST(coalesce(sum(events), 0) AS BIGINT)
     FROM held JOIN batches ON id = batch
     WHERE scope = ?1",
);
const SELECT_FIRST_HELD: Read = Read(
    "SELECT sealed FROM held JOIN batches ON id = batch WHERE scope = ?1 ORDER BY batch LIMIT ?2",
);

/// Where the events of one key are in the store.
#[derive(Default, Serialize)]
pub struct KeyLookup {
    events: Vec<StoredEvent>,
    /// Whether the key is on a page that a `reverse` poll has spooled and not yet emitted.
    is_spooled: bool,
}

impl KeyLookup {
    /// Returns whether the store has no trace of the key.
    pub fn is_empty(&self) -> bool {
        self.events.is_empty() && !self.is_spooled
    }
}

/// The events that a source holds back until its poll or wait ends.
pub struct HeldEvents {
    pub count: u64,
    /// The first few of them.
    pub first: Vec<Event>,
}

#[derive(Serialize)]
struct StoredEvent {
    id: String,
    time: String,
    /// This is `queued`, `held` or `dead`, or `set_aside` for an item that a hook failed on. It is
    /// `dropped` or `retried` for a dead letter that is gone.
    place: String,
    /// The id of the dead letter, if the event is one.
    letter: Option<i64>,
    #[serde(rename = "reader")]
    consumer: Option<String>,
    failures: u64,
    reason: Option<String>,
    /// Whether the item has no key, and only has the key's value somewhere in its data.
    is_keyless: bool,
    /// Whether it is a dead letter, and a newer event of the key has been delivered.
    is_stale: bool,
}
impl_from_row!(StoredEvent: id, time, place, letter, consumer, failures, reason, is_keyless, is_stale);

/// A row of [`SELECT_EVENTS`]: a dead letter, a task or a batch.
struct EventsRow {
    place: String,
    letter: Option<i64>,
    consumer: Option<String>,
    ordering_key: Option<String>,
    failures: u64,
    reason: Option<String>,
    is_stale: bool,
    blob: Vec<u8>,
}
impl_from_row!(EventsRow: place, letter, consumer, ordering_key, failures, reason, is_stale, blob);

impl Store {
    /// Returns the first few of a source's stored events that have `key`. For a chain, these include
    /// the events of its parent that it has yet to run for.
    pub async fn look_up(&self, source: &str, key: &str) -> Result<KeyLookup> {
        let source = source.to_owned();
        let key = key.to_owned();
        self.transact(move |database| {
            let is_spooled = is_spooled(database, &source, &key)?;
            let events = find_events(database, &source, &key)?;
            Ok(KeyLookup { events, is_spooled })
        })
        .await
    }

    /// Returns how many events a scope holds back, and up to `limit` of them.
    pub async fn held_events(&self, scope: &Scope, limit: usize) -> Result<HeldEvents> {
        let scope = StoredId::of(scope);
        self.transact(move |database| {
            let mut first = Vec::new();
            database.each(SELECT_FIRST_HELD, values![scope, limit], |blob| {
                let lines = String::from_utf8(strip_crc(blob)?)?;
                for line in lines.lines().take(limit - first.len()) {
                    first.push(Event::parse(line.into())?);
                }
                Ok(())
            })?;
            let count = database.one(COUNT_HELD, values![scope])?;
            Ok(HeldEvents { count, first })
        })
        .await
    }
}

fn is_spooled(database: &dyn Database, source: &str, key: &str) -> Result<bool> {
    let mut is_found = false;
    database.each(SELECT_SPOOLED_PAGES, values![source], |blob| {
        let page = spool::parse_page(blob)?;
        is_found |= page.items.iter().any(|item| item.key() == Some(key));
        Ok(())
    })?;
    Ok(is_found)
}

fn find_events(database: &dyn Database, source: &str, key: &str) -> Result<Vec<StoredEvent>> {
    let subject_search_text = Event::subject_search_text(key);
    let chain = StoredId::of(&ConsumerId::Chain(source.into()));
    let digest = KeyDigest::of_key(key).to_bytes();
    let past: Vec<StoredEvent> = database.all(
        SELECT_PAST_LETTERS,
        values![source, chain, digest, MAX_EVENTS],
    )?;
    let retried = past.iter().filter(|letter| letter.place == "retried");
    let retried_ids: Vec<_> = retried.map(|letter| letter.id.as_str()).collect();
    let mut events = Vec::new();
    database.each(SELECT_EVENTS, values![source, chain], |row: EventsRow| {
        let lines = String::from_utf8(strip_crc(row.blob)?)?;
        let is_set_aside = row.place == "set_aside";
        // Searching the text first spares parsing most lines.
        let may_match = |line: &&str| {
            is_set_aside
                || line.contains(&subject_search_text)
                || retried_ids.iter().any(|id| line.contains(id))
        };
        for line in lines.lines().filter(may_match) {
            let event = Event::parse(line.into())?;
            let own_key = key_of(&event, row.ordering_key.as_deref());
            let is_match = match &own_key {
                Some(own_key) => own_key == key,
                // The `key` hook has failed on the item, so any of its values may be meant.
                None if is_set_aside => mentions(event.data_text(), key),
                None => retried_ids.contains(&event.id.as_str()),
            };
            if is_match && events.len() < MAX_EVENTS {
                events.push(StoredEvent {
                    id: event.id,
                    time: event.time,
                    place: row.place.clone(),
                    letter: row.letter,
                    consumer: row.consumer.clone(),
                    failures: row.failures,
                    reason: row.reason.clone(),
                    is_keyless: is_set_aside && own_key.is_none(),
                    is_stale: row.is_stale,
                });
            }
        }
        Ok(())
    })?;
    events.extend(past);
    Ok(events)
}

/// Returns whether `json` has `key` as a whole string or number.
fn mentions(json: &str, key: &str) -> bool {
    let mut bare_values = json.split([':', ',', '[', ']', '}']);
    json.contains(Json::of(key).text()) || bare_values.any(|value| value == key)
}
