//! Items as CloudEvents.

use super::Lines;
use super::state::Bookmark;
use crate::Timestamp;
use crate::json::Json;
use crate::logic::spell_time;

/// The attributes that a page's events share.
pub struct Envelope {
    before_id: String,
    after_id: String,
}

impl Envelope {
    pub fn new(source: &str, is_split: bool, poll_id: &str, time: Timestamp) -> Self {
        let kind = if is_split { "poller.item" } else { "poller.response" };
        Self {
            before_id: format!(r#"{{"specversion":"1.0","id":"{poll_id}-"#),
            after_id: format!(
                r#"","source":{},"type":"{kind}","time":"{}""#,
                Json::of(source),
                spell_time(time)
            ),
        }
    }

    /// Appends the poll's next event.
    pub fn write(
        &self,
        lines: &mut Lines,
        bookmark: &mut Bookmark,
        subject: Option<&str>,
        data: &Json,
    ) {
        bookmark.events += 1;
        lines.count += 1;
        let mut append = |parts: &[&str]| {
            parts.iter().for_each(|part| lines.text.extend_from_slice(part.as_bytes()))
        };
        append(&[&self.before_id, &bookmark.events.to_string(), &self.after_id]);
        // CloudEvents does not allow an empty subject.
        if let Some(subject) = subject.filter(|subject| !subject.is_empty()) {
            append(&[r#","subject":"#, Json::of(subject).text()]);
        }
        append(&[r#","data":"#, data.text(), "}\n"]);
    }
}
