//! A [`Group`] gives the rows of one definition, and sums up its copies if it has any.

use std::collections::BTreeMap;

use super::summary::{Row, SourceSummary};
use crate::base::text::format_rough_seconds;
use crate::model::ids::definition_of;

/// The table has no more rows than this for the copies of one source.
const MAX_SHOWN_COPIES: usize = 20;

pub type NamedSummary<'a> = (&'a str, &'a SourceSummary);

/// The one source of a definition, or all its copies.
pub struct Group<'a> {
    sources: &'a [NamedSummary<'a>],
    /// Those that get a row and notes of their own.
    pub shown: Vec<NamedSummary<'a>>,
}

impl<'a> Group<'a> {
    pub fn new(sources: &'a [NamedSummary<'a>], lists_all: bool) -> Self {
        let mut shown = sources.to_vec();
        if !lists_all && sources.len() > MAX_SHOWN_COPIES {
            shown.retain(|(_, summary)| summary.stands_out());
            shown.sort_by_key(|(_, summary)| (summary.reason.is_none(), summary.health));
            shown.truncate(MAX_SHOWN_COPIES);
        }
        Self { sources, shown }
    }

    /// Returns the row of a source, or a row that sums up the copies and then some of theirs.
    pub fn rows(&self) -> Vec<Row> {
        let (name, first) = self.sources[0];
        if definition_of(name) == name {
            return vec![first.row(name)];
        }
        let mut rows = vec![self.total_row(definition_of(name))];
        rows.extend(
            self.shown
                .iter()
                .map(|(name, summary)| summary.row(&format!("  {name}"))),
        );
        let left_out = self.sources.len() - self.shown.len();
        if left_out > 0 {
            let mut row = Row::default();
            row[0] = format!("  {left_out} more (--all)");
            rows.push(row);
        }
        rows
    }

    /// Returns a row with the copies' statuses, their greatest lag, oldest success and sums.
    fn total_row(&self, definition: &str) -> Row {
        let summaries = || self.sources.iter().map(|(_, summary)| *summary);
        let mut statuses = BTreeMap::<_, usize>::new();
        for summary in summaries() {
            *statuses.entry(summary.status_word()).or_default() += 1;
        }
        let statuses: Vec<_> = statuses
            .iter()
            .map(|(word, number)| format!("{number} {word}"))
            .collect();
        let lag = summaries().filter_map(|summary| summary.lag_seconds).max();
        let success = summaries()
            .map(|summary| summary.last_success.as_deref())
            .min();
        [
            definition.into(),
            statuses.join(", "),
            "-".into(),
            lag.map_or("-".into(), format_rough_seconds),
            success.flatten().unwrap_or("-").into(),
            summaries()
                .map(|summary| summary.undelivered)
                .sum::<u64>()
                .to_string(),
            summaries()
                .map(|summary| summary.dead_letters)
                .sum::<u64>()
                .to_string(),
            String::new(),
        ]
    }
}
