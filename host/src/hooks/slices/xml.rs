//! Finds the elements at a path of an XML body.

use std::io::Read;
use std::ops::Range;

use quick_xml::Reader;
use quick_xml::events::Event;

use super::Uncut;
use super::layout::Layout;
use super::window::Window;

/// Adds each element that the names in `path` lead to, from the root on, to the `layout`.
pub fn find_records(
    window: &mut Window,
    path: &[String],
    layout: &mut Layout,
) -> Result<(), Uncut> {
    let too_large = window.record_too_large();
    let max_record = window.max_record().as_u64();
    let first_offset = window.offset();
    // The parser keeps a whole text or tag in memory, so it gets only a record's worth at a time.
    let mut reader = Reader::from_reader(window.take(max_record));
    let mut search = Search::new(path, layout);
    let mut buffer = Vec::new();
    loop {
        let start = first_offset + reader.buffer_position();
        let event = reader.read_event_into(&mut buffer);
        let bytes = start..first_offset + reader.buffer_position();
        if reader.get_ref().limit() == 0 {
            return Err(too_large);
        }
        let records_before = search.layout.records();
        match event.map_err(|error| syntax_error(&format!("{error}, at byte {start}")))? {
            Event::Start(tag) => search.open(tag.name().as_ref(), bytes.start)?,
            Event::End(_) => search.close(bytes),
            Event::Empty(tag) => {
                search.open(tag.name().as_ref(), bytes.start)?;
                search.close(bytes);
            }
            Event::Text(text) if text.trim_ascii().is_empty() => {}
            Event::Comment(_) => {}
            Event::Eof if search.depth > 0 => return Err(syntax_error("it ends too early")),
            Event::Eof => return Ok(()),
            _ => search.note_other_content(),
        }
        if search.layout.records() > records_before {
            reader.get_mut().set_limit(max_record);
        }
        buffer.clear();
    }
}

fn syntax_error(fault: &str) -> Uncut {
    Uncut::Unreadable(format!("the body is not valid XML ({fault})"))
}

/// Follows the tags of a document along a path.
struct Search<'a> {
    path: &'a [String],
    layout: &'a mut Layout,
    /// How many elements are open.
    depth: usize,
    /// How many of those are on the path.
    matched: usize,
    /// The offset of the record that is open, or that was last.
    record_start: u64,
    /// Whether something else than a record has come since the first one.
    has_list_ended: bool,
}

impl<'a> Search<'a> {
    fn new(path: &'a [String], layout: &'a mut Layout) -> Self {
        Self {
            path,
            layout,
            depth: 0,
            matched: 0,
            record_start: 0,
            has_list_ended: false,
        }
    }

    fn open(&mut self, name: &str, offset: u64) -> Result<(), Uncut> {
        let wanted = self.path.get(self.depth);
        let is_on_path = self.matched == self.depth && wanted.is_some_and(|wanted| wanted == name);
        self.depth += 1;
        if !is_on_path || self.depth < self.path.len() {
            self.note_other_content();
        }
        if !is_on_path {
            return Ok(());
        }
        self.matched += 1;
        if self.has_list_ended {
            let reason = "its records do not all stand side by side".into();
            return Err(Uncut::Unsuitable(reason));
        }
        self.record_start = offset;
        Ok(())
    }

    /// Notes the end tag that stands in these `bytes`.
    fn close(&mut self, bytes: Range<u64>) {
        if self.is_in_record() && self.depth == self.path.len() {
            self.layout.add_record(self.record_start..bytes.end);
        }
        self.note_other_content();
        self.depth = self.depth.saturating_sub(1);
        self.matched = self.matched.min(self.depth);
    }

    /// Ends the list, unless the content is a part of a record or comes before the first.
    fn note_other_content(&mut self) {
        self.has_list_ended |= !self.is_in_record() && self.layout.records() > 0;
    }

    fn is_in_record(&self) -> bool {
        self.matched == self.path.len()
    }
}
