//! Items as CloudEvents.

pub mod attributes;

use anyhow::{Context, Result};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::commit::EventLines;
use super::ids::{ConsumerId, Scope};
use super::request::TemplateContext;
use super::state::Bookmark;
use crate::base::json::Json;
use crate::base::time::{Timestamp, format_time};
use attributes::{key_in, name_in, source_of, subject_of};

/// Its quotes would be escaped inside a string, so the first one in a line is the attribute.
const DATA: &str = r#","data":"#;

/// Keys as a name in the store, whose indexes take only so much.
fn shortened(keys: Json) -> String {
    if keys.text().len() <= 200 {
        keys.to_string()
    } else {
        hex::encode(Sha256::digest(keys.text()))
    }
}

/// The attributes that a page's events share.
pub struct Envelope {
    before_id: String,
    after_id: String,
}

impl Envelope {
    pub fn new(source: &str, is_split: bool, poll_id: &str, time: Timestamp) -> Self {
        let kind = if is_split {
            "poller.item"
        } else {
            "poller.response"
        };
        Self {
            before_id: format!(r#"{{"specversion":"1.0","id":"{poll_id}-"#),
            after_id: format!(
                r#"","source":{},"type":"{kind}","time":"{}""#,
                Json::of(&source_of(source)),
                format_time(time)
            ),
        }
    }

    /// Appends the poll's next event.
    pub fn write(
        &self,
        lines: &mut EventLines,
        bookmark: &mut Bookmark,
        subject: Option<&str>,
        data: &Json,
    ) {
        bookmark.events += 1;
        lines.count += 1;
        let text = &mut lines.text;
        text.extend_from_slice(self.before_id.as_bytes());
        append_json(text, &bookmark.events);
        text.extend_from_slice(self.after_id.as_bytes());
        // CloudEvents does not allow an empty subject.
        if let Some(subject) = subject.filter(|subject| !subject.is_empty()) {
            text.extend_from_slice(br#","subject":"#);
            append_json(text, &subject_of(subject));
        }
        [DATA, data.text(), "}\n"]
            .iter()
            .for_each(|part| text.extend_from_slice(part.as_bytes()));
    }
}

fn append_json(text: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(text, value).expect("a Vec takes any number or string");
}

/// A stored event, with its attributes read.
#[derive(Clone, Deserialize)]
pub struct Event {
    pub id: String,
    /// The source's name, as the config spells it.
    pub source: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub time: String,
    /// The key, as the hook gave it.
    pub subject: Option<String>,
    /// The whole event, without its line break.
    #[serde(skip)]
    pub line: String,
}

impl Event {
    pub fn parse(line: Vec<u8>) -> Result<Self> {
        let mut line = String::from_utf8(line)?;
        line.truncate(line.trim_end().len());
        // Only the start is read, since `data` comes last and may be large.
        let attributes: Self = serde_json::from_str(&format!(
            "{}}}",
            line.split_once(DATA).context("an event has no data")?.0
        ))?;
        let (source, subject) = (name_in(&attributes.source), attributes.subject.map(key_in));
        Ok(Self {
            line,
            source,
            subject,
            ..attributes
        })
    }

    pub fn parse_all(lines: &[u8]) -> Result<Vec<Self>> {
        str::from_utf8(lines)?
            .split_terminator('\n')
            .map(|line| Self::parse(line.into()))
            .collect()
    }

    pub fn data(&self) -> Json {
        Json::stored(self.data_text().into())
    }

    pub fn data_text(&self) -> &str {
        self.line
            .split_once(DATA)
            .and_then(|(_, rest)| rest.strip_suffix('}'))
            .unwrap_or("null")
    }

    /// Events of one lane go one at a time. In a chain, equal keys under different parents are different things.
    pub fn ordering_key(&self, consumer: &ConsumerId, context: &EventContext) -> Option<String> {
        let lineage = if consumer.is_chain() {
            &context.lineage[..]
        } else {
            &[]
        };
        Some(shortened(Json::of(&(
            &self.source,
            lineage,
            self.subject.as_ref()?,
        ))))
    }

    /// What the line of an event with this subject contains.
    pub fn subject_mark(subject: &str) -> String {
        format!(r#","subject":{}{DATA}"#, Json::of(&subject_of(subject)))
    }

    /// An event that comes of delivering this one to `sink`.
    pub fn follow_up(
        &self,
        sink: &ConsumerId,
        kind: &str,
        time: Timestamp,
        data: &Json,
    ) -> EventLines {
        let id = Json::of(&format!("{}-{sink}-{:x}", self.id, fastrand::u32(..)));
        let subject = self
            .subject
            .as_ref()
            .map(|subject| format!(r#","subject":{}"#, Json::of(&subject_of(subject))))
            .unwrap_or_default();
        let (source, time) = (Json::of(&source_of(&self.source)), format_time(time));
        let line = format!(
            r#"{{"specversion":"1.0","id":{id},"source":{source},"type":"{kind}","time":"{time}"{subject}{DATA}{data}}}"#
        );
        EventLines {
            text: (line + "\n").into(),
            count: 1,
        }
    }
}

/// What templates and chains know about an event, besides the event itself. This is stored.
#[derive(Default, Clone, Serialize, Deserialize)]
#[serde(default)]
pub struct EventContext {
    /// Of the response that it came in, if a reader has a use for them.
    pub headers: IndexMap<String, String>,
    /// The data of each ancestor's event, by source.
    pub outputs: IndexMap<String, Json>,
    /// The keys of those events.
    pub lineage: Vec<String>,
}

impl EventContext {
    pub fn parse(stored: Option<&str>) -> Result<Self> {
        Ok(stored
            .map(serde_json::from_str)
            .transpose()?
            .unwrap_or_default())
    }
}

/// The event that a request is about: a chain's parent event, or one that a sink delivers.
#[derive(Clone, Serialize, Deserialize)]
pub struct Parent {
    pub item: Json,
    pub key: Option<String>,
    /// With this event among its `outputs` and `lineage`.
    pub context: EventContext,
}

impl Parent {
    pub fn of(event: &Event, context: &EventContext) -> Self {
        let (item, mut context) = (event.data(), context.clone());
        context.outputs.insert(event.source.clone(), item.clone());
        context.lineage.extend(event.subject.clone());
        Self {
            item,
            key: event.subject.clone(),
            context,
        }
    }

    /// Returns where a run of `source` keeps its watermark and keys. Without a parent key, they last
    /// for that run only.
    pub fn scope(&self, source: &str, event_id: &str) -> Scope {
        let parent = match self.key {
            Some(_) => shortened(Json::of(&self.context.lineage)),
            None => event_id.into(),
        };
        Scope {
            source: source.into(),
            parent: Some(parent),
        }
    }

    pub fn add_to(&self, context: TemplateContext) -> TemplateContext {
        let (key, outputs, headers) = (
            Json::of(&self.key),
            Json::of(&self.context.outputs),
            Json::of(&self.context.headers),
        );
        context.with_item([&self.item, &key, &outputs, &headers])
    }
}
