//! An [`Envelope`] writes the items of one page as CloudEvents, straight into [`EventLines`].

use serde::Serialize;

use super::attributes::{encode_source, encode_subject};
use super::{DATA_PREFIX, SUBJECT_PREFIX};
use crate::base::json::Json;
use crate::base::time::{Timestamp, format_time};
use crate::model::commit::EventLines;
use crate::model::state::Bookmark;

/// The attributes that a page's events share. They are formatted once, as the text on either side
/// of the number that ends each event's id.
pub struct Envelope {
    before_number: String,
    after_number: String,
}

impl Envelope {
    /// Returns the envelope for one page. `is_split` says whether its events are items, or whether
    /// one event stands for the whole response.
    pub fn new(source: &str, is_split: bool, poll_id: &str, time: Timestamp) -> Self {
        let kind = if is_split {
            "poller.item"
        } else {
            "poller.response"
        };
        let source = Json::of(&encode_source(source));
        let time = format_time(time);
        Self {
            before_number: format!(r#"{{"specversion":"1.0","id":"{poll_id}-"#),
            after_number: format!(r#"","source":{source},"type":"{kind}","time":"{time}""#),
        }
    }

    /// Appends the poll's next event to `lines`, and counts it in the bookmark.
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
        text.extend_from_slice(self.before_number.as_bytes());
        append_json(text, &bookmark.events);
        text.extend_from_slice(self.after_number.as_bytes());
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
