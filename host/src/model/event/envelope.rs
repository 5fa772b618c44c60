//! An [`Envelope`] writes the items of one page as CloudEvents, straight into [`EventLines`].

use serde::Serialize;

use super::attributes::{encode_parent, encode_source, encode_subject};
use super::{Change, DATA_PREFIX, SUBJECT_PREFIX};
use crate::base::json::Json;
use crate::base::time::{Timestamp, format_time};
use crate::model::commit::EventLines;
use crate::model::state::Bookmark;

/// The attributes that a page's events share. They are formatted once, as the text on either side
/// of the number that ends each event's id.
pub struct Envelope {
    before_number: String,
    after_number: String,
    /// This replaces `after_number` in a deletion, whose type is another.
    after_number_of_deletion: String,
}

impl Envelope {
    /// Returns the envelope for one page. `is_split` says whether its events are items, or whether
    /// one event stands for the whole response. `lineage` has the keys of their ancestors.
    pub fn new(
        source: &str,
        is_split: bool,
        lineage: &[String],
        poll_id: &str,
        time: Timestamp,
    ) -> Self {
        let kind = if is_split {
            "poller.item"
        } else {
            "poller.response"
        };
        let source = Json::of(&encode_source(source));
        let time = format_time(time);
        let parent = match encode_parent(lineage) {
            Some(parent) => format!(r#","parent":{}"#, Json::of(&parent)),
            None => String::new(),
        };
        let after_number =
            |kind| format!(r#"","source":{source},"type":"{kind}","time":"{time}"{parent}"#);
        Self {
            before_number: format!(r#"{{"specversion":"1.0","id":"{poll_id}-"#),
            after_number: after_number(kind),
            after_number_of_deletion: after_number("poller.deleted"),
        }
    }

    /// Appends the poll's next event to `lines`, and counts it in the bookmark.
    pub fn write(
        &self,
        lines: &mut EventLines,
        bookmark: &mut Bookmark,
        change: Option<Change>,
        subject: Option<&str>,
        data: &Json,
    ) {
        bookmark.events += 1;
        lines.count += 1;
        let text = &mut lines.text;
        text.extend_from_slice(self.before_number.as_bytes());
        append_json(text, &bookmark.events);
        let after_number = match change {
            Some(Change::Deleted) => &self.after_number_of_deletion,
            _ => &self.after_number,
        };
        text.extend_from_slice(after_number.as_bytes());
        if let Some(change) = change {
            text.extend_from_slice(br#","change":""#);
            text.extend_from_slice(change.name().as_bytes());
            text.push(b'"');
        }
        // CloudEvents does not allow an empty subject.
        if let Some(subject) = subject
            && !subject.is_empty()
        {
            text.extend_from_slice(SUBJECT_PREFIX.as_bytes());
            append_json(text, &encode_subject(subject));
        }
        text.extend_from_slice(DATA_PREFIX.as_bytes());
        text.extend_from_slice(data.text().as_bytes());
        text.extend_from_slice(b"}\n");
    }
}

fn append_json(text: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(text, value).expect("a Vec takes any number or string");
}
