//! Cuts a large body into slices, so that the hooks can read it a part at a time.
//!
//! A slice is the body with only some of its list's records: all that comes before the list, those
//! records, and all that comes after the list. So it is a small document of the same format, and a
//! module reads it as it reads any page.
//!
//! [`Hooks::plan_reading`] goes through the body once, and returns a [`Reading`]. There is one file
//! for each format, which only finds where each record starts and ends, and tells a [`Layout`]. It
//! is for the hooks to parse and validate the records.

mod csv;
mod json;
mod layout;
mod lines;
#[cfg(test)]
mod tests;
mod window;
mod xml;

use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use bytesize::ByteSize;
use encoding_rs::{DecoderResult, Encoding, UTF_8};

use super::{Hooks, MAX_REASON_LENGTH};
use crate::base::text::excerpt;
use crate::model::hook::{HookInput, StatusMeaning};
use crate::model::response::{BodyFormat, Response, UTF8_BOM};
use crate::model::slice::SliceLimits;
use crate::model::source::{CsvDialect, SourceSpec};
use layout::Layout;
use window::Window;

/// The formats that can be cut into slices.
pub(super) const SLICEABLE_FORMATS: [BodyFormat; 4] = [
    BodyFormat::Json,
    BodyFormat::Ndjson,
    BodyFormat::Csv,
    BodyFormat::Xml,
];
const TRANSCODING_CHUNK_BYTES: usize = 256 << 10;

/// For each format that the hooks can read in slices, the names that lead to the list.
pub(super) type ListPaths = Vec<(BodyFormat, Vec<String>)>;

/// How the hooks are to read a response.
pub enum Reading {
    Whole,
    InSlices(Box<SlicedBody>),
}

/// A body, and the places at which it is cut.
pub struct SlicedBody {
    input: HookInput,
    layout: Layout,
}

/// Why a body has not been cut into slices.
#[derive(Debug)]
enum Uncut {
    /// The body has no list that can be cut.
    Unsuitable(String),
    /// The body is malformed, or its file has failed.
    Unreadable(String),
}

impl From<io::Error> for Uncut {
    fn from(error: io::Error) -> Self {
        Self::Unreadable(describe_disk_error(error))
    }
}

/// Returns the message for a body whose file cannot be read or written.
pub fn describe_disk_error(error: io::Error) -> String {
    format!("the body's temporary file has failed: {error}")
}

impl Hooks {
    /// Decides how to read the response, or returns why it cannot be read. This blocks for as long
    /// as it takes to go through the body.
    pub fn plan_reading(&self, input: &HookInput, source: &SourceSpec) -> Result<Reading, String> {
        let max_body = source.fetch.http.max_body;
        let fits_in_memory = input.response.body_length() <= max_body.as_u64();
        let max_whole_slices = source.hooks.slice_limits.max_whole_slices;
        match self.cut(input, source) {
            Ok(body) if body.count() <= max_whole_slices && fits_in_memory => Ok(Reading::Whole),
            Ok(body) => Ok(Reading::InSlices(Box::new(body))),
            // The hooks may know a malformed body for a reason to retry.
            Err(_) if fits_in_memory => Ok(Reading::Whole),
            Err(Uncut::Unsuitable(reason)) => Err(format!(
                "the body cannot be read record by record: {reason}\nTo be read whole, it is larger \
                 than `max_body` ({max_body})."
            )),
            Err(Uncut::Unreadable(reason)) => {
                let mut redactor = input.response.credentials_redactor(&self.secrets);
                Err(excerpt(&redactor.redact(&reason), MAX_REASON_LENGTH))
            }
        }
    }

    fn cut(&self, input: &HookInput, source: &SourceSpec) -> Result<SlicedBody, Uncut> {
        if input.status != StatusMeaning::Success {
            return Err(Uncut::Unsuitable("its status is no success".into()));
        }
        let format = input.response.format(self.format);
        let Some((_, path)) = self.list_paths.iter().find(|(known, _)| *known == format) else {
            let reason = format!("the hooks need the whole of a body in {}", format.name());
            return Err(Uncut::Unsuitable(reason));
        };
        let input = HookInput {
            response: with_ascii_syntax(&input.response, self.charset)?,
            ..input.clone()
        };
        let cutter = Cutter {
            format,
            encoding: input.response.charset_or_utf8(self.charset),
            csv: source.hooks.csv.as_deref(),
            limits: source.hooks.slice_limits,
            max_record: source.fetch.http.max_body,
        };
        let response = &input.response;
        let layout = cutter.cut(path, response.body_length(), || response.body_reader())?;
        Ok(SlicedBody { input, layout })
    }
}

/// What it takes to find the records of a body.
struct Cutter<'a> {
    format: BodyFormat,
    encoding: &'static Encoding,
    csv: Option<&'a CsvDialect>,
    limits: SliceLimits,
    max_record: ByteSize,
}

impl Cutter<'_> {
    /// Returns the slices of the list at `path`, in the body of this `length` that `open` reads.
    fn cut<'b>(
        &self,
        path: &[String],
        length: u64,
        open: impl Fn() -> Box<dyn Read + 'b>,
    ) -> Result<Layout, Uncut> {
        let result = self.cut_at(path, length, open());
        // If XML has its records in several groups, each group can be a record instead.
        let has_groups = self.format == BodyFormat::Xml && path.len() > 2;
        match result {
            Err(Uncut::Unsuitable(_)) if has_groups => {
                self.cut(&path[..path.len() - 1], length, open).or(result)
            }
            _ => result,
        }
    }

    fn cut_at(
        &self,
        path: &[String],
        length: u64,
        body: Box<dyn Read + '_>,
    ) -> Result<Layout, Uncut> {
        let mut layout = Layout::new(self.limits, length);
        let mut window = Window::new(body, self.max_record)?;
        match self.format {
            BodyFormat::Json => json::find_records(&mut window, path, &mut layout)?,
            BodyFormat::Xml => xml::find_records(&mut window, path, &mut layout)?,
            BodyFormat::Ndjson if path.is_empty() => lines::find_records(&mut window, &mut layout)?,
            BodyFormat::Csv if path.is_empty() => {
                csv::find_records(&mut window, self.encoding, self.csv, &mut layout)?;
            }
            _ => {}
        }
        if layout.records() == 0 {
            let path = path.join(".");
            return Err(Uncut::Unsuitable(format!("it has no list at `.{path}`")));
        }
        layout.finish()
    }
}

impl SlicedBody {
    /// Returns the number of slices, which is at least one.
    pub fn count(&self) -> usize {
        self.layout.count()
    }

    /// Returns the number of records in all slices.
    pub fn records(&self) -> u64 {
        self.layout.records()
    }

    /// Returns the size of a slice in bytes.
    pub fn size_of(&self, index: usize) -> u64 {
        let parts = self.layout.parts_of(index);
        parts.iter().map(|part| part.end - part.start).sum()
    }

    /// Returns the hooks' input with one slice as its body.
    pub fn load(&self, index: usize) -> io::Result<HookInput> {
        Ok(HookInput {
            response: self
                .input
                .response
                .with_parts(&self.layout.parts_of(index))?,
            ..self.input.clone()
        })
    }

    /// Adds the place of a slice to a hook's error, whose own numbers count within the slice.
    pub fn locate_error(&self, index: usize, error: &str) -> String {
        let records = self.layout.record_numbers_of(index);
        let (first, last) = (records.start(), records.end());
        format!(
            "in the slice with the records {first} to {last}: {error}\nAny line or item number, and any \
             excerpt, is that of the slice."
        )
    }
}

/// Returns the response with a body in which each byte below 128 is that character of ASCII. A body
/// in UTF-16 or Shift JIS is converted to UTF-8 for that.
fn with_ascii_syntax(
    response: &Response,
    configured: Option<&'static Encoding>,
) -> Result<Response, Uncut> {
    let (encoding, _) = response
        .charset(configured)
        .map_err(|error| Uncut::Unreadable(error.to_string()))?;
    if encoding == UTF_8 || encoding.is_single_byte() {
        return Ok(response.clone());
    }
    let Some(original) = &response.file else {
        return Err(Uncut::Unsuitable("it is small".into()));
    };
    let mut file = original.create_sibling()?;
    // The mark overrides the charset that the headers or the config name.
    file.append(UTF8_BOM)?;
    let mut reader = response.body_reader();
    let mut decoder = encoding.new_decoder_with_bom_removal();
    let mut chunk = vec![0; TRANSCODING_CHUNK_BYTES];
    loop {
        let length = reader.read(&mut chunk)?;
        let capacity = decoder.max_utf8_buffer_length_without_replacement(length);
        let mut text = String::with_capacity(capacity.expect("a chunk is small"));
        let is_last = length == 0;
        let (result, _) =
            decoder.decode_to_string_without_replacement(&chunk[..length], &mut text, is_last);
        if result != DecoderResult::InputEmpty {
            return Err(Uncut::Unreadable(Response::describe_bad_text(encoding)));
        }
        file.append(text.as_bytes())?;
        if is_last {
            return Ok(Response {
                body: Bytes::from_static(UTF8_BOM),
                file: Some(Arc::new(file)),
                ..response.clone()
            });
        }
    }
}
