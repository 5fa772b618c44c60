//! A [`RecordFormat`] turns an event into a [`Record`], in the binding's binary mode: the event's
//! data is the value, and its attributes are headers.

use anyhow::{Context, Result};
use rdkafka::message::{Header, OwnedHeaders};

use crate::base::json::Json;
use crate::config::{ConfigValue, TemplateCompiler};
use crate::model::event::{Change, Event, EventLine};
use crate::model::request::{EncodeContext, Template, TemplateContext};

/// The template `key` sees these variables.
const KEY_VARIABLES: [(&str, ValueOf); 5] = [
    ("item", Event::data),
    ("key", |event| Json::of(&event.subject)),
    ("change", |event| Json::of(&event.change)),
    ("source", |event| Json::of(&event.source)),
    ("parent", |event| Json::of(&event.parent)),
];
const ATTRIBUTE_PREFIX: &str = "ce_";
/// A record has a header for each attribute, and one for the type of its value.
const MAX_HEADERS: usize = 9;

type ValueOf = fn(&Event) -> Json;

/// How a sink's records are made.
pub struct RecordFormat {
    key: Option<Template>,
    /// The variables that `key` uses. Only those get a value, since that is work for each event.
    key_variables: Vec<(&'static str, ValueOf)>,
    has_tombstones: bool,
}

/// One event as Kafka gets it.
pub struct Record<'a> {
    pub key: Option<String>,
    /// This is `None` in a tombstone.
    pub value: Option<&'a str>,
    pub headers: OwnedHeaders,
}

impl RecordFormat {
    /// Compiles the template `key`, if the sink has one.
    pub fn read(key: Option<&ConfigValue>, has_tombstones: bool) -> Result<Self> {
        let mut format = Self {
            key: None,
            key_variables: Vec::new(),
            has_tombstones,
        };
        if let Some(value) = key {
            let template = TemplateCompiler::new(&KEY_VARIABLES.map(|(name, _)| name))
                .text(value, EncodeContext::Plain)?;
            format.key_variables = KEY_VARIABLES.into();
            format
                .key_variables
                .retain(|(name, _)| template.mentions(name));
            value.check(
                !has_tombstones || !(template.mentions("item") || template.mentions("change")),
                "a tombstone needs the key of the record that it deletes, so with `tombstones` the \
                 key cannot use `item` or `change`",
            )?;
            format.key = Some(template);
        }
        Ok(format)
    }

    /// Returns the record for an event's line. It fails if the template `key` gives it no key.
    pub fn record<'a>(&self, line: &'a str) -> Result<Record<'a>> {
        let event = EventLine::parse(line)?;
        let key = match &self.key {
            Some(template) => Some(self.render_key(template, &Event::parse(line.into())?)?),
            None => default_key(&event),
        };
        let mut headers = OwnedHeaders::new_with_capacity(MAX_HEADERS);
        let mut header_name = String::from(ATTRIBUTE_PREFIX);
        for (name, value) in event.attributes() {
            header_name.replace_range(ATTRIBUTE_PREFIX.len().., name);
            headers = with_header(headers, &header_name, value);
        }
        let is_tombstone =
            self.has_tombstones && event.change.as_deref() == Some(Change::Deleted.name());
        let value = if is_tombstone {
            None
        } else {
            headers = with_header(headers, "content-type", "application/json");
            Some(event.data)
        };
        Ok(Record {
            key,
            value,
            headers,
        })
    }

    fn render_key(&self, template: &Template, event: &Event) -> Result<String> {
        let variables = self
            .key_variables
            .iter()
            .map(|(name, value_of)| (*name, value_of(event)));
        let context = TemplateContext::empty().with_variables(variables);
        let key = template
            .render(&context)
            .context("the template `key` fails for it")?;
        key.context("the template `key` gives it no value; add `| default(…)`")
    }
}

/// Returns no key for an event without a subject. Such events are not versions of one thing, and
/// compaction must not take them for that.
fn default_key(event: &EventLine) -> Option<String> {
    let parts = (&event.source, &event.parent, event.subject.as_ref()?);
    Some(serde_json::to_string(&parts).expect("strings are JSON"))
}

fn with_header(headers: OwnedHeaders, key: &str, value: &str) -> OwnedHeaders {
    let value = Some(value);
    headers.insert(Header { key, value })
}
