//! An [`EventLine`] is one stored event, read in place. Its attributes are as the line has them.

use std::borrow::Cow;

use anyhow::{Context, Result};
use memchr::memchr2;

use super::DATA_PREFIX;

/// The parts of one line, which borrow from it unless they have an escape.
#[derive(Default)]
pub struct EventLine<'a> {
    pub id: Cow<'a, str>,
    pub source: Cow<'a, str>,
    /// The attribute `type`.
    pub kind: Cow<'a, str>,
    pub time: Cow<'a, str>,
    pub subject: Option<Cow<'a, str>>,
    pub change: Option<Cow<'a, str>>,
    pub parent: Option<Cow<'a, str>>,
    /// The JSON text of the event's data.
    pub data: &'a str,
}

impl<'a> EventLine<'a> {
    /// Reads a line without its line break. poller has written it, so it has no spaces, each
    /// attribute is a string, and the data comes last and need not be looked at.
    pub fn parse(line: &'a str) -> Result<Self> {
        Self::try_parse(line).context("a stored event is damaged")
    }

    fn try_parse(line: &'a str) -> Option<Self> {
        let mut event = Self::default();
        let mut rest = line.strip_suffix('}')?;
        while !rest.starts_with(DATA_PREFIX) {
            let (name, after_name) = split_string(rest.strip_prefix(['{', ','])?)?;
            let (value, after_value) = split_string(after_name.strip_prefix(':')?)?;
            match &*name {
                "id" => event.id = value,
                "source" => event.source = value,
                "type" => event.kind = value,
                "time" => event.time = value,
                "subject" => event.subject = Some(value),
                "change" => event.change = Some(value),
                "parent" => event.parent = Some(value),
                _ => {}
            }
            rest = after_value;
        }
        event.data = &rest[DATA_PREFIX.len()..];
        Some(event)
    }

    /// Returns the name and the value of each attribute, for a binding that sends them apart from
    /// the data.
    pub fn attributes(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let attributes = [
            ("specversion", Some("1.0")),
            ("id", Some(&*self.id)),
            ("source", Some(&*self.source)),
            ("type", Some(&*self.kind)),
            ("time", Some(&*self.time)),
            ("subject", self.subject.as_deref()),
            ("change", self.change.as_deref()),
            ("parent", self.parent.as_deref()),
        ];
        attributes
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
    }
}

/// Returns the JSON string that the text starts with, and the text after it.
fn split_string(text: &str) -> Option<(Cow<'_, str>, &str)> {
    let inside = text.strip_prefix('"')?;
    let end = memchr2(b'"', b'\\', inside.as_bytes())?;
    if let Some(rest) = inside[end..].strip_prefix('"') {
        return Some((inside[..end].into(), rest));
    }
    let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
    let string = strings.next()?.ok()?;
    Some((string.into(), &text[strings.byte_offset()..]))
}

#[test]
fn an_attribute_may_look_like_the_rest_of_the_line() {
    let line =
        r#"{"specversion":"1.0","id":"1","subject":"\",\"data\":é\\","data":{"subject":"x"}}"#;
    let event = EventLine::parse(line).unwrap();
    assert_eq!(event.subject.as_deref(), Some(r#"","data":é\"#));
    assert_eq!(event.data, r#"{"subject":"x"}"#);
    assert!(EventLine::parse(r#"{"id":"1"}"#).is_err());
}
