//! Finds the stored events that have one key, as a [`KeyLookup`]. No index helps with that, so it
//! reads all of the source's events.

use anyhow::Result;
use serde::Serialize;

use super::Store;
use super::checksum::strip_crc;
use super::scopes::is_scope_of_source;
use super::spool;
use super::sql::{Database, Read, impl_from_row, values};
use crate::base::json::Json;
use crate::model::event::Event;

const MAX_EVENTS: usize = 20;

const SELECT_SPOOLED_PAGES: Read = Read(concat!(
    "SELECT sealed FROM spool WHERE ",
    is_scope_of_source!()
));
const SELECT_EVENTS: Read = Read(
    "SELECT CASE WHEN reader IS NULL THEN 'set_aside' ELSE 'dead' END, reader, 0, reason, sealed
     FROM dead_letters
     WHERE source = ?1
     UNION ALL
     SELECT 'queued', reader, failures, NULL, sealed
     FROM tasks
     WHERE source = ?1
     UNION ALL
     SELECT CASE WHEN reader IS NULL THEN 'held' ELSE 'queued' END, reader, 0, NULL, sealed
     FROM batches LEFT JOIN queue ON batch = batches.id
     WHERE source = ?1",
);

/// Where the events of one key are in the store.
#[derive(Default, Serialize)]
pub struct KeyLookup {
    events: Vec<StoredEvent>,
    /// Whether the key is on a page that a `reverse` poll has spooled and not yet emitted.
    is_spooled: bool,
}

#[derive(Serialize)]
struct StoredEvent {
    id: String,
    time: String,
    /// This is `queued`, `held` or `dead`. It is `set_aside` for an item that a hook failed on,
    /// which has no key, but has the key's value somewhere in its data.
    place: String,
    #[serde(rename = "reader")]
    consumer: Option<String>,
    failures: u64,
    reason: Option<String>,
}

/// A row of [`SELECT_EVENTS`]: a dead letter, a task or a batch.
struct EventsRow {
    place: String,
    consumer: Option<String>,
    failures: u64,
    reason: Option<String>,
    blob: Vec<u8>,
}
impl_from_row!(EventsRow: place, consumer, failures, reason, blob);

impl Store {
    /// Returns the first few of a source's stored events that have `key`.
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
}

fn is_spooled(database: &dyn Database, source: &str, key: &str) -> Result<bool> {
    let mut is_found = false;
    database.each(SELECT_SPOOLED_PAGES, values![source], |blob| {
        let page = spool::parse_page(blob)?;
        let mut labels = page.items.iter().flat_map(|item| &item.labels);
        is_found |= labels.any(|labels| labels.key.as_deref() == Some(key));
        Ok(())
    })?;
    Ok(is_found)
}

fn find_events(database: &dyn Database, source: &str, key: &str) -> Result<Vec<StoredEvent>> {
    let subject_search_text = Event::subject_search_text(key);
    let mut events = Vec::new();
    database.each(SELECT_EVENTS, values![source], |row: EventsRow| {
        let lines = String::from_utf8(strip_crc(row.blob)?)?;
        let is_keyless = row.place == "set_aside";
        // Searching the text first spares parsing most lines.
        let needle = if is_keyless {
            key
        } else {
            &subject_search_text
        };
        for line in lines.lines().filter(|line| line.contains(needle)) {
            let event = Event::parse(line.into())?;
            let is_match = if is_keyless {
                mentions(event.data_text(), key)
            } else {
                event.subject.as_deref() == Some(key)
            };
            if is_match && events.len() < MAX_EVENTS {
                events.push(StoredEvent {
                    id: event.id,
                    time: event.time,
                    place: row.place.clone(),
                    consumer: row.consumer.clone(),
                    failures: row.failures,
                    reason: row.reason.clone(),
                });
            }
        }
        Ok(())
    })?;
    Ok(events)
}

/// Returns whether `json` has `key` as a whole string or number.
fn mentions(json: &str, key: &str) -> bool {
    let mut bare_values = json.split([':', ',', '[', ']', '}']);
    json.contains(Json::of(key).text()) || bare_values.any(|value| value == key)
}
