//! [`Statuses`] is a set of HTTP statuses, as the config writes one.

use std::ops::RangeInclusive;

use http::StatusCode;

const VALID_STATUSES: RangeInclusive<u16> = 100..=599;

/// A set of statuses, like `200..299,301`. The default is all of 2xx.
#[derive(Debug, Clone)]
pub struct Statuses(Vec<RangeInclusive<u16>>);

impl Statuses {
    /// Parses a list of statuses and ranges. Returns `None` if any of them is invalid.
    pub fn parse(text: &str) -> Option<Self> {
        let ranges: Option<_> = text.split(',').map(parse_range).collect();
        ranges.map(Self)
    }

    /// Returns whether the status is listed by itself, and not only as a part of a range.
    pub fn names(&self, status: StatusCode) -> bool {
        self.0.contains(&(status.as_u16()..=status.as_u16()))
    }

    /// Returns whether the status is listed, by itself or as a part of a range.
    pub fn contains(&self, status: StatusCode) -> bool {
        self.0.iter().any(|range| range.contains(&status.as_u16()))
    }
}

impl Default for Statuses {
    fn default() -> Self {
        Self(vec![200..=299])
    }
}

/// Parses `200`, `200..299` or `200-299`. A range includes both of its ends.
fn parse_range(text: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = text
        .split_once("..")
        .or(text.split_once('-'))
        .unwrap_or((text, text));
    let range = parse_status(first)?..=parse_status(last)?;
    if range.is_empty() { None } else { Some(range) }
}

fn parse_status(text: &str) -> Option<u16> {
    let status = text.trim().parse().ok();
    status.filter(|status| VALID_STATUSES.contains(status))
}
