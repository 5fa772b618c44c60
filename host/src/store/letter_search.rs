//! Finds the ids of the dead letters that a [`DeadLetterFilter`] selects, and reads each as a
//! [`DeadLetter`].

use anyhow::Result;
use serde::Serialize;

use super::Store;
use super::checksum::strip_crc;
use super::dead_letters::key_of;
use super::sql::{Database, Read, StoredId, Value, impl_from_row, values};
use crate::base::json::Json;
use crate::model::event::Event;
use crate::model::ids::ConsumerId;
use crate::model::page::key_spellings;

/// Expands to the end of a statement that goes through the letters of a filter, oldest first.
macro_rules! from_selected_letters {
    () => {
        " FROM dead_letters
         WHERE (?1 = 1 OR id IN LIST(?2) OR source IN LIST(?3) OR reader IN LIST(?4))
             AND (?5 = '' OR reader = ?5)
         ORDER BY id"
    };
}

const SELECT_IDS: Read = Read(concat!("SELECT id", from_selected_letters!()));
const SELECT_TEXTS: Read = Read(concat!(
    "SELECT id, lane, reason, sealed",
    from_selected_letters!()
));
/// A letter is also stale if a later event with its ordering key is still a task.
const SELECT_LETTERS: Read = Read(
    "SELECT id, time, source, reader, lane, reason, reply, sealed,
         is_stale = 1 OR EXISTS (
             SELECT 1 FROM tasks
             WHERE tasks.reader = dead.reader
                 AND tasks.lane = dead.lane
                 AND coalesce(tasks.position, tasks.id) > dead.position)
     FROM dead_letters AS dead
     WHERE id IN LIST(?1)
     ORDER BY id",
);

/// Selects the letters that have one of these ids or sources, or all letters if both are empty.
/// The other fields narrow that down.
#[derive(Default, Clone)]
pub struct DeadLetterFilter {
    pub ids: Vec<i64>,
    /// A source with `for_each` also matches its failed runs, whose events are its parent's.
    pub sources: Vec<String>,
    /// Unless this is empty, it names the sink that the events were for.
    pub sink: String,
    /// This selects the letters with this key, and after them those that have the text in their key,
    /// data or reason, in any case.
    pub search: String,
}

/// A dead letter as the commands and the admin API show it.
#[derive(Serialize)]
pub struct DeadLetter {
    pub id: i64,
    /// The event became a dead letter at this time.
    pub time: String,
    /// The event comes from this source.
    pub source: String,
    /// The event was for this sink or chain. An item that a hook failed on has none.
    pub target: Option<ConsumerId>,
    /// The item's key, if it has one.
    pub key: Option<String>,
    pub reason: String,
    /// The endpoint's reply to the last try, if there was one.
    pub reply: Option<Json>,
    /// Whether sending it now would put it after a newer event with its ordering key.
    pub is_stale: bool,
    pub event: Json,
}

/// A row of [`SELECT_TEXTS`].
struct TextRow {
    id: i64,
    ordering_key: Option<String>,
    reason: String,
    blob: Vec<u8>,
}
impl_from_row!(TextRow: id, ordering_key, reason, blob);

/// A row of [`SELECT_LETTERS`].
struct LetterRow {
    id: i64,
    time: String,
    source: String,
    consumer: Option<ConsumerId>,
    ordering_key: Option<String>,
    reason: String,
    reply: Option<String>,
    blob: Vec<u8>,
    is_stale: bool,
}
impl_from_row!(LetterRow: id, time, source, consumer, ordering_key, reason, reply, blob, is_stale);

impl LetterRow {
    fn into_letter(self) -> Result<DeadLetter> {
        let event = Event::parse(strip_crc(self.blob)?)?;
        Ok(DeadLetter {
            id: self.id,
            time: self.time,
            source: self.source,
            target: self.consumer,
            key: key_of(&event, self.ordering_key.as_deref()),
            reason: self.reason,
            reply: self.reply.map(Json::stored),
            is_stale: self.is_stale,
            event: Json::stored(event.line),
        })
    }
}

impl Store {
    /// Returns the ids of the letters that match `filter`, oldest first unless it has a search.
    pub async fn dead_letter_ids(&self, filter: &DeadLetterFilter) -> Result<Vec<i64>> {
        let DeadLetterFilter {
            ids,
            sources,
            sink,
            search,
        } = filter.clone();
        let matches_all = ids.is_empty() && sources.is_empty();
        let chains: Vec<_> = sources.iter().cloned().map(ConsumerId::Chain).collect();
        let chains = StoredId::list(&chains);
        self.transact(move |database| {
            let selection = values![matches_all, ids, sources, chains, sink];
            if search.is_empty() {
                database.all(SELECT_IDS, selection)
            } else {
                search_texts(database, selection, &search)
            }
        })
        .await
    }

    /// Returns the letters with these ids that still exist, oldest first.
    pub async fn dead_letters(&self, ids: &[i64]) -> Result<Vec<DeadLetter>> {
        let ids = ids.to_vec();
        self.transact(move |database| {
            let rows: Vec<LetterRow> = database.all(SELECT_LETTERS, values![ids])?;
            rows.into_iter().map(LetterRow::into_letter).collect()
        })
        .await
    }
}

/// Returns the ids of those letters of the `selection` that [`DeadLetterFilter::search`] describes.
fn search_texts(database: &dyn Database, selection: &[Value], search: &str) -> Result<Vec<i64>> {
    let keys = key_spellings(search);
    let lowercase = search.trim().to_lowercase();
    let mut with_key = Vec::new();
    let mut with_text = Vec::new();
    database.each(SELECT_TEXTS, selection, |row: TextRow| {
        let event = Event::parse(strip_crc(row.blob)?)?;
        let key = key_of(&event, row.ordering_key.as_deref());
        let texts = [key.as_deref().unwrap_or(""), &row.reason, event.data_text()];
        let has_text = |text: &str| text.to_lowercase().contains(&lowercase);
        if key.as_ref().is_some_and(|key| keys.contains(key)) {
            with_key.push(row.id);
        } else if texts.into_iter().any(has_text) {
            with_text.push(row.id);
        }
        Ok(())
    })?;
    with_key.extend(with_text);
    Ok(with_key)
}
