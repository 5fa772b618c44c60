//! A [`Layout`] is told where each record of a body is, and groups the records into slices.

use std::ops::{Range, RangeInclusive};

use bytesize::ByteSize;

use super::Uncut;
use crate::model::slice::SliceLimits;

/// Every slice repeats what stands around the list, so that may be no larger than this.
const MAX_ENVELOPE: ByteSize = ByteSize::mib(1);
/// An XML element that stands alone does not read as a list, so no slice has only one record.
const MIN_SLICE_RECORDS: u64 = 2;

/// Where the slices of one body are, as offsets in bytes.
pub struct Layout {
    limits: SliceLimits,
    body_length: u64,
    slices: Vec<Span>,
    /// How many records there are so far.
    records: u64,
}

/// The stretch of a body from the start of one slice's first record to the end of its last.
struct Span {
    bytes: Range<u64>,
    /// The number of its first record, counted from 1.
    first_record: u64,
}

impl Layout {
    /// Returns a layout that has no records yet.
    pub fn new(limits: SliceLimits, body_length: u64) -> Self {
        Self {
            limits,
            body_length,
            slices: Vec::new(),
            records: 0,
        }
    }

    /// Adds the next record. Only separators and blanks may stand between two records, since what
    /// stands between two slices is in neither.
    pub fn add_record(&mut self, bytes: Range<u64>) {
        if self.last_slice_has_room() {
            self.extend_last_slice(bytes.end);
        } else {
            self.slices.push(Span {
                bytes,
                first_record: self.records + 1,
            });
        }
        self.records += 1;
    }

    fn last_slice_has_room(&self) -> bool {
        let Some(last) = self.slices.last() else {
            return false;
        };
        let records = self.records_in_last_slice();
        let is_below_limits = last.bytes.end - last.bytes.start < self.limits.slice_bytes
            && records < self.limits.slice_records;
        is_below_limits || records < MIN_SLICE_RECORDS
    }

    fn records_in_last_slice(&self) -> u64 {
        let last = self.slices.last();
        last.map_or(0, |last| self.records + 1 - last.first_record)
    }

    fn extend_last_slice(&mut self, end: u64) {
        self.slices.last_mut().expect("there is a slice").bytes.end = end;
    }

    /// Returns the number of records so far.
    pub fn records(&self) -> u64 {
        self.records
    }

    /// Ends a list of at least one record, and fails unless the body can be read in these slices.
    pub fn finish(mut self) -> Result<Self, Uncut> {
        if self.count() > 1 && self.records_in_last_slice() < MIN_SLICE_RECORDS {
            let remainder = self.slices.pop().expect("there are several");
            self.extend_last_slice(remainder.bytes.end);
        }
        let [before, _, after] = self.parts_of(0);
        if before.end + (after.end - after.start) > MAX_ENVELOPE.as_u64() {
            let reason = format!("it has more than {MAX_ENVELOPE} outside its list");
            return Err(Uncut::Unsuitable(reason));
        }
        Ok(self)
    }

    /// Returns the number of slices.
    pub fn count(&self) -> usize {
        self.slices.len()
    }

    /// Returns the parts of the body that make up a slice: what is before the first record, the
    /// slice's own records, and what is after the last record.
    pub fn parts_of(&self, index: usize) -> [Range<u64>; 3] {
        let list_start = self.slices[0].bytes.start;
        let list_end = self.slices[self.count() - 1].bytes.end;
        let records = self.slices[index].bytes.clone();
        [0..list_start, records, list_end..self.body_length]
    }

    /// Returns the numbers of a slice's records, counted from 1.
    pub fn record_numbers_of(&self, index: usize) -> RangeInclusive<u64> {
        let last = match self.slices.get(index + 1) {
            Some(next) => next.first_record - 1,
            None => self.records,
        };
        self.slices[index].first_record..=last
    }
}
