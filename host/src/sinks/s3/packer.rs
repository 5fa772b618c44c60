//! A [`Packer`] compresses the events of one closed object. That is nearly always one [`Part`], but
//! a new one begins at midnight, and wherever a single stored batch exceeds `max_size`.

use std::io::Write;

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use memchr::memchr_iter;

use crate::model::event::Event;

/// Compression is most of the sink's work, so this is one of the fastest levels.
const COMPRESSION: Compression = Compression::new(2);
/// The length of `2026-03-01`, with which an event's time starts.
const DATE_LENGTH: usize = 10;

/// What becomes one object in the bucket.
pub struct Part {
    /// Its place among the parts, from 0.
    pub number: usize,
    /// The date of all its events, in UTC.
    pub date: String,
    pub gzip: Vec<u8>,
}

/// Cuts lines into parts. Where it cuts depends only on the lines and on `max_size`.
pub struct Packer {
    max_size: u64,
    finished_parts: usize,
    open: Option<OpenPart>,
}

struct OpenPart {
    date: String,
    /// The length of its lines, with those that the encoder has yet to get.
    bytes: u64,
    encoder: GzEncoder<Vec<u8>>,
}

impl Packer {
    /// Returns a packer whose parts have at most `max_size` bytes of lines, or else a single line.
    pub fn new(max_size: u64) -> Self {
        Self {
            max_size,
            finished_parts: 0,
            open: None,
        }
    }

    /// Adds whole lines, and returns the parts that they have finished.
    pub fn add(&mut self, lines: &[u8]) -> Result<Vec<Part>> {
        let mut parts = Vec::new();
        // The encoder is much faster with many lines at once, so it gets all from here on together.
        let mut unwritten = 0;
        let mut start = 0;
        for line_break in memchr_iter(b'\n', lines) {
            let line = &lines[start..=line_break];
            let size = line.len() as u64;
            let date = Event::time_of_first(line).and_then(|time| time.get(..DATE_LENGTH));
            let date = date.context("an event has no time")?;
            match &mut self.open {
                Some(part) if part.date == date && part.bytes + size <= self.max_size => {
                    part.bytes += size;
                }
                _ => {
                    self.compress(&lines[unwritten..start])?;
                    unwritten = start;
                    parts.extend(self.finish_part()?);
                    // A buffer that grew step by step would leave its earlier sizes with the allocator.
                    // Of this one, only the pages that are written take memory.
                    let buffer = Vec::with_capacity(self.max_size as usize);
                    self.open = Some(OpenPart {
                        date: date.into(),
                        bytes: size,
                        encoder: GzEncoder::new(buffer, COMPRESSION),
                    });
                }
            }
            start = line_break + 1;
        }
        self.compress(&lines[unwritten..])?;
        Ok(parts)
    }

    /// Returns the part that is still open, if there is one.
    pub fn finish_part(&mut self) -> Result<Option<Part>> {
        let Some(part) = self.open.take() else {
            return Ok(None);
        };
        let number = self.finished_parts;
        self.finished_parts += 1;
        Ok(Some(Part {
            number,
            date: part.date,
            gzip: part.encoder.finish()?,
        }))
    }

    fn compress(&mut self, lines: &[u8]) -> Result<()> {
        if let Some(part) = &mut self.open {
            part.encoder.write_all(lines)?;
        }
        Ok(())
    }
}

#[test]
fn a_part_ends_at_midnight_and_at_max_size() {
    use std::io::read_to_string;

    let line = |day, data| {
        format!("{{\"id\":\"1\",\"time\":\"2026-03-0{day}T00:00:00Z\",\"data\":\"{data}\"}}\n")
    };
    let large = "x".repeat(500);
    let lines = [
        line(1, "a"),
        line(2, "b"),
        line(2, "c"),
        line(2, "d"),
        line(2, &large),
        line(2, "e"),
    ];
    let mut packer = Packer::new(2 * lines[0].len() as u64);
    let mut parts = packer.add(lines[..2].concat().as_bytes()).unwrap();
    parts.extend(packer.add(lines[2..].concat().as_bytes()).unwrap());
    parts.extend(packer.finish_part().unwrap());

    let unpack =
        |part: &Part| read_to_string(flate2::read::GzDecoder::new(&part.gzip[..])).unwrap();
    let found: Vec<_> = parts
        .iter()
        .map(|part| (part.number, part.date.as_str(), unpack(part)))
        .collect();
    assert_eq!(
        found,
        [
            (0, "2026-03-01", lines[0].clone()),
            (1, "2026-03-02", lines[1..3].concat()),
            (2, "2026-03-02", lines[3].clone()),
            (3, "2026-03-02", lines[4].clone()),
            (4, "2026-03-02", lines[5].clone()),
        ]
    );
}
