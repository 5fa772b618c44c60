//! A [`RecordFormat`] turns an event into a [`Record`], in the binding's binary mode: the event's
//! data is the value, and its attributes are headers.

use anyhow::{Context, Result};
use rdkafka::message::{Header, OwnedHeaders};

use crate::base::json::Json;
use crate::config::{ConfigValue, TemplateCompiler};
use crate::model::event::{Change, Event};
use crate::model::request::{EncodeContext, Template, TemplateContext};

/// The template `key` sees these variables.
const KEY_VARIABLES: [&str; 5] = ["item", "key", "change", "source", "parent"];
const ATTRIBUTE_PREFIX: &str = "ce_";
/// A record has a header for each attribute, and one for the type of its value.
const MAX_HEADERS: usize = 9;

/// How a sink's records are made.
pub struct RecordFormat {
    key: Option<Template>,
    /// Whether `key` uses the event's data, which is parsed only then.
    key_uses_item: bool,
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
            key_uses_item: false,
            has_tombstones,
        };
        if let Some(value) = key {
            let template =
                TemplateCompiler::new(&KEY_VARIABLES).text(value, EncodeContext::Plain)?;
            format.key_uses_item = template.mentions("item");
            value.check(
                !has_tombstones || !(format.key_uses_item || template.mentions("change")),
                "a tombstone needs the key of the record that it deletes, so with `tombstones` the \
                 key cannot use `item` or `change`",
            )?;
            format.key = Some(template);
        }
        Ok(format)
    }

    /// Returns the record for an event. It fails if the template `key` gives it no key.
    pub fn record<'a>(&self, event: &'a Event) -> Result<Record<'a>> {
        let key = self.key_of(event)?;
        let mut headers = OwnedHeaders::new_with_capacity(MAX_HEADERS);
        let mut header_name = String::from(ATTRIBUTE_PREFIX);
        for (name, value) in event.attributes() {
            header_name.replace_range(ATTRIBUTE_PREFIX.len().., name);
            headers = with_header(headers, &header_name, &value);
        }
        let is_tombstone = self.has_tombstones && event.change == Some(Change::Deleted);
        let value = if is_tombstone {
            None
        } else {
            headers = with_header(headers, "content-type", "application/json");
            Some(event.data_text())
        };
        Ok(Record {
            key,
            value,
            headers,
        })
    }

    fn key_of(&self, event: &Event) -> Result<Option<String>> {
        let Some(template) = &self.key else {
            // Events without a subject are not versions of one thing, so compaction must not take
            // them for that.
            let key = |subject| Json::of(&(&event.source, &event.parent, subject)).to_string();
            return Ok(event.subject.as_ref().map(key));
        };
        let mut variables = vec![
            ("key", Json::of(&event.subject)),
            ("change", Json::of(&event.change)),
            ("source", Json::of(&event.source)),
            ("parent", Json::of(&event.parent)),
        ];
        if self.key_uses_item {
            variables.push(("item", event.data()));
        }
        let context = TemplateContext::empty().with_variables(variables);
        let key = template
            .render(&context)
            .context("the template `key` fails for it")?;
        let key = key.context("the template `key` gives it no value; add `| default(…)`")?;
        Ok(Some(key))
    }
}

fn with_header(headers: OwnedHeaders, key: &str, value: &str) -> OwnedHeaders {
    let value = Some(value);
    headers.insert(Header { key, value })
}
