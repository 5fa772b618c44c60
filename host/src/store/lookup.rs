//! All that is stored about one key of a source. It reads the source's keys and events through.

use anyhow::Result;
use serde::Serialize;

use super::Store;
use super::checksum::unseal;
use super::sources::SCOPES_OF_SOURCE;
use super::sql::values;
use crate::poll::{Event, Key, Recollection, Seen, Space, SpooledPage};

const MOST_EVENTS: usize = 20;

#[derive(Default, Serialize)]
pub struct Traces {
    /// What dedupe knows of it, if anything.
    remembered: Option<Recollection>,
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
    reader: Option<String>,
    failures: u64,
    reason: Option<String>,
}

impl Store {
    pub async fn look_up(&self, source: &str, key: &str) -> Result<Traces> {
        let (source, key) = (source.to_owned(), key.to_owned());
        self.transact(move |database| {
            let (mut traces, digest) = (Traces::default(), Key::new(Space::Key, key.as_bytes()));
            let (mut scope, mut seen) = (String::new(), Seen::default());
            let sql = format!("SELECT scope, sealed FROM key_blocks WHERE {SCOPES_OF_SOURCE} ORDER BY scope, id");
            database.each(&sql, values![source], |(its_scope, block): (String, _)| {
                if its_scope != scope {
                    traces.remembered = traces.remembered.or(std::mem::take(&mut seen).recollect(digest));
                    scope = its_scope;
                }
                seen.replay(&unseal(block)?, Some(digest))
            })?;
            traces.remembered = traces.remembered.or(seen.recollect(digest));

            let sql = "SELECT CASE WHEN reader IS NULL THEN 'set_aside' ELSE 'dead' END, reader, 0, reason, sealed FROM dead_letters WHERE source = ?1
                UNION ALL SELECT 'queued', reader, failures, NULL, sealed FROM tasks WHERE source = ?1
                UNION ALL SELECT CASE WHEN reader IS NULL THEN 'held' ELSE 'queued' END, reader, 0, NULL, sealed
                    FROM batches LEFT JOIN queue ON batch = batches.id WHERE source = ?1";
            database.each(&format!("SELECT sealed FROM spool WHERE {SCOPES_OF_SOURCE}"), values![source], |sealed| {
    let page: SpooledPage = serde_json::from_slice(&unseal(sealed)?)?;
    traces.is_spooled |= page.items.iter().flat_map(|item| &item.labels).any(|labels| labels.key.as_ref() == Some(&key));
    Ok(())
})?;
let mark = Event::subject_mark(&key);
            database.each(sql, values![source], |(place, reader, failures, reason, sealed): (String, Option<String>, _, Option<String>, _)| {
                let lines = String::from_utf8(unseal(sealed)?)?;
                let is_keyless = place == "set_aside";
                for line in lines.lines().filter(|line| line.contains(if is_keyless { &key } else { &mark })) {
                    let event = Event::parse(line.into())?;
                    let is_match = if is_keyless { mentions(event.data_text(), &key) } else { event.subject.as_ref() == Some(&key) };
                    if is_match && traces.events.len() < MOST_EVENTS {
                        let (place, reader, reason) = (place.clone(), reader.clone(), reason.clone());
                        traces.events.push(StoredEvent { id: event.id, time: event.time, place, reader, failures, reason });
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
    json.contains(crate::json::Json::of(key).text())
        || json.split([':', ',', '[', ']', '}']).any(|value| value == key)
}
