//! [`Statuses`] is a set of HTTP statuses, as the config writes one.

use std::ops::RangeInclusive;

use http::StatusCode;

/// The statuses that a source accepts, like `200..299,301`.
#[derive(Debug, Clone)]
pub struct Statuses(Vec<RangeInclusive<u16>>);

impl Statuses {
    pub fn parse(text: &str) -> Option<Self> {
        let ranges = text.split(',').map(|part| {
            let (from, to) = part
                .split_once("..")
                .or(part.split_once('-'))
                .unwrap_or((part, part));
            let status = |text: &str| {
                text.trim()
                    .parse()
                    .ok()
                    .filter(|status| (100..600).contains(status))
            };
            Some(status(from)?..=status(to)?).filter(|range| !range.is_empty())
        });
        ranges.collect::<Option<_>>().map(Self)
    }

    /// Whether the status is listed by itself, and not only as a part of a range.
    pub fn names(&self, status: StatusCode) -> bool {
        self.0.contains(&(status.as_u16()..=status.as_u16()))
    }

    pub fn contains(&self, status: StatusCode) -> bool {
        self.0.iter().any(|range| range.contains(&status.as_u16()))
    }
}

impl Default for Statuses {
    fn default() -> Self {
        Self(vec![200..=299])
    }
}
