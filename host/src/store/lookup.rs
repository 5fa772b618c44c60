//! All that is stored about one key of a source. It reads the source's keys and events through.

use anyhow::Result;
use serde::Serialize;

use super::Store;
use super::checksum::strip_crc;
use super::sources::SCOPES_OF_SOURCE;
use super::sql::values;
use crate::base::json::Json;
use crate::model::commit::SpooledPage;
use crate::model::event::Event;

const MOST_EVENTS: usize = 20;

#[derive(Default, Serialize)]
pub struct KeyLookup {
    events: Vec<StoredEvent>,
    /// It is on a page that a `reverse` poll has yet to turn round.
    is_spooled: bool,
}

#[derive(Serialize)]
struct StoredEvent {
    id: String,
    time: String,
    /// `queued`, `held` or `dead`; or `set_aside`, for an item without a key that has this value somewhere.
    place: String,
    #[serde(rename = "reader")]
    consumer: Option<String>,
    failures: u64,
    reason: Option<String>,
}

impl Store {
    /// Folds over the blocks of all of a source's key logs, in order. `visit` also learns whether a
    /// block is the first of its scope.
    pub async fn fold_key_blocks<T: Send + 'static>(
        &self,
        source: &str,
        mut state: T,
        visit: fn(&mut T, bool, &[u8]) -> Result<()>,
    ) -> Result<T> {
        let source = source.to_owned();
        self.transact(move |database| {
            let mut last_scope = None;
            let sql = format!(
                "SELECT scope, sealed FROM key_blocks WHERE {SCOPES_OF_SOURCE} ORDER BY scope, id"
            );
            database.each(&sql, values![source], |(scope, block): (String, _)| {
                let is_first = last_scope.as_ref() != Some(&scope);
                last_scope = Some(scope);
                visit(&mut state, is_first, &strip_crc(block)?)
            })?;
            Ok(state)
        })
        .await
    }

    pub async fn look_up(&self, source: &str, key: &str) -> Result<KeyLookup> {
        let (source, key) = (source.to_owned(), key.to_owned());
        self.transact(move |database| {
            let mut traces = KeyLookup::default();

            let sql = "SELECT CASE WHEN reader IS NULL THEN 'set_aside' ELSE 'dead' END, reader, 0, reason, sealed FROM dead_letters WHERE source = ?1
                UNION ALL SELECT 'queued', reader, failures, NULL, sealed FROM tasks WHERE source = ?1
                UNION ALL SELECT CASE WHEN reader IS NULL THEN 'held' ELSE 'queued' END, reader, 0, NULL, sealed
                    FROM batches LEFT JOIN queue ON batch = batches.id WHERE source = ?1";
            database.each(&format!("SELECT sealed FROM spool WHERE {SCOPES_OF_SOURCE}"), values![source], |sealed| {
    let page: SpooledPage = serde_json::from_slice(&strip_crc(sealed)?)?;
    traces.is_spooled |= page.items.iter().flat_map(|item| &item.labels).any(|labels| labels.key.as_ref() == Some(&key));
    Ok(())
})?;
let mark = Event::subject_mark(&key);
            database.each(sql, values![source], |(place, consumer, failures, reason, sealed): (String, Option<String>, _, Option<String>, _)| {
                let lines = String::from_utf8(strip_crc(sealed)?)?;
                let is_keyless = place == "set_aside";
                for line in lines.lines().filter(|line| line.contains(if is_keyless { &key } else { &mark })) {
                    let event = Event::parse(line.into())?;
                    let is_match = if is_keyless { mentions(event.data_text(), &key) } else { event.subject.as_ref() == Some(&key) };
                    if is_match && traces.events.len() < MOST_EVENTS {
                        let (place, consumer, reason) = (place.clone(), consumer.clone(), reason.clone());
                        traces.events.push(StoredEvent { id: event.id, time: event.time, place, consumer, failures, reason });
                    }
                }
                Ok(())
            })?;
            Ok(traces)
        })
        .await
    }
}

/// As a whole string or number.
fn mentions(json: &str, key: &str) -> bool {
    json.contains(Json::of(key).text())
        || json
            .split([':', ',', '[', ']', '}'])
            .any(|value| value == key)
}
