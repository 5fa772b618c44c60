//! Events, which are stored and delivered as CloudEvents, with one JSON object on each line.
//!
//! An [`Envelope`] writes the lines for a page's items, and an [`Event`] is one line read back, as
//! is an [`EventLine`] without a copy. An [`EventContext`] is stored beside it, and a [`Parent`]
//! offers both to templates.

pub mod attributes;
mod context;
mod envelope;
mod line;

use std::sync::LazyLock;

use anyhow::Result;
use memchr::memchr;
use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use context::{EventContext, Parent};
pub use envelope::Envelope;
pub use line::EventLine;

use super::commit::EventLines;
use super::ids::ConsumerId;
use crate::base::json::Json;
use crate::base::time::{Timestamp, format_time};
use attributes::{decode_source, decode_subject, encode_source, encode_subject};

/// The text before an event's data, which is its last member. Inside a string these quotes would be
/// escaped, so the first match in a line is the right one.
const DATA_PREFIX: &str = r#","data":"#;
/// The text before an event's time.
const TIME_PREFIX: &str = r#","time":""#;
/// The text before an event's subject.
const SUBJECT_PREFIX: &str = r#","subject":"#;
/// The store's indexes take only so much, so longer keys are replaced by their digest.
const MAX_INDEX_KEY_BYTES: usize = 200;

/// The value of an event's attribute `change`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Created,
    Updated,
    Deleted,
}

impl Change {
    fn from_name(name: &str) -> Option<Self> {
        let all = [Self::Created, Self::Updated, Self::Deleted];
        all.into_iter().find(|change| change.name() == name)
    }

    /// Returns the word that events have.
    pub fn name(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Updated => "updated",
            Self::Deleted => "deleted",
        }
    }
}

/// A stored event, with its attributes parsed.
#[derive(Clone)]
pub struct Event {
    pub id: String,
    /// The source's name, as the config writes it.
    pub source: String,
    /// The attribute `type`, like `poller.item`.
    pub kind: String,
    pub time: String,
    /// This is present if the source knows its items by their keys.
    pub change: Option<Change>,
    /// The keys of the event's ancestors in a chain, as the attribute has them.
    pub parent: Option<String>,
    /// The item's key, as the hook gave it.
    pub subject: Option<String>,
    /// The whole event, without its line break.
    pub line: String,
}

impl Event {
    /// Parses the attributes of one stored line, and leaves its data as text.
    pub fn parse(line: Vec<u8>) -> Result<Self> {
        let mut line = String::from_utf8(line)?;
        line.truncate(line.trim_end().len());
        let parts = EventLine::parse(&line)?;
        Ok(Self {
            id: parts.id.into(),
            source: decode_source(&parts.source),
            kind: parts.kind.into(),
            time: parts.time.into(),
            change: parts.change.as_deref().and_then(Change::from_name),
            parent: parts.parent.map(Into::into),
            subject: parts.subject.map(|subject| decode_subject(subject.into())),
            line,
        })
    }

    /// Parses each line of a batch.
    pub fn parse_all(lines: &[u8]) -> Result<Vec<Self>> {
        str::from_utf8(lines)?
            .split_terminator('\n')
            .map(|line| Self::parse(line.into()))
            .collect()
    }

    /// Returns the attribute `time` of the first event in these lines, without parsing the rest.
    pub fn time_of_first(lines: &[u8]) -> Option<&str> {
        static FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(TIME_PREFIX));
        let rest = &lines[FINDER.find(lines)? + TIME_PREFIX.len()..];
        str::from_utf8(&rest[..memchr(b'"', rest)?]).ok()
    }

    /// Returns a copy of the event's data.
    pub fn data(&self) -> Json {
        Json::stored(self.data_text().into())
    }

    /// Returns the JSON text of the event's data.
    pub fn data_text(&self) -> &str {
        self.line
            .split_once(DATA_PREFIX)
            .and_then(|(_, rest)| rest.strip_suffix('}'))
            .unwrap_or("null")
    }

    /// Returns the event's ordering key for a consumer, or `None` if it has no subject. Events with
    /// the same ordering key are delivered one at a time.
    pub fn ordering_key(&self, consumer: &ConsumerId, context: &EventContext) -> Option<String> {
        let subject = self.subject.as_ref()?;
        // In a chain, equal keys under different parents are different things.
        let lineage = if consumer.is_chain() {
            context.lineage.as_slice()
        } else {
            &[]
        };
        Some(index_key(&Json::of(&(&self.source, lineage, subject))))
    }

    /// Returns a text that the line of every event with this subject contains, to search for.
    pub fn subject_search_text(subject: &str) -> String {
        format_subject_member(subject) + DATA_PREFIX
    }

    /// Returns a new event of type `kind`, such as a reply or a dead letter, that results from
    /// delivering this one to `sink`. It has the same source and subject.
    pub fn follow_up(
        &self,
        sink: &ConsumerId,
        kind: &str,
        time: Timestamp,
        data: &Json,
    ) -> EventLines {
        let id = Json::of(&format!("{}-{sink}-{:x}", self.id, fastrand::u32(..)));
        let source = Json::of(&encode_source(&self.source));
        let time = format_time(time);
        let subject = match &self.subject {
            Some(subject) => format_subject_member(subject),
            None => String::new(),
        };
        let line = format!(
            "{{\"specversion\":\"1.0\",\"id\":{id},\"source\":{source},\"type\":\"{kind}\",\
             \"time\":\"{time}\"{subject}{DATA_PREFIX}{data}}}\n"
        );
        EventLines {
            text: line.into(),
            count: 1,
        }
    }
}

/// Returns the member `subject` of an event's line, with the comma before it.
fn format_subject_member(key: &str) -> String {
    format!("{SUBJECT_PREFIX}{}", Json::of(&encode_subject(key)))
}

/// Returns a list of keys as a text that is short enough for the store to index.
fn index_key(keys: &Json) -> String {
    if keys.text().len() <= MAX_INDEX_KEY_BYTES {
        keys.to_string()
    } else {
        hex::encode(Sha256::digest(keys.text()))
    }
}
