//! The [`Oracle`] judges a run from outside: by what the API was asked and gave, and what the sinks
//! got.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::Deserialize;

use super::mirror;
use super::scenario::{Scenario, Since};
use super::shop::Row;
use super::windows::Windows;
use crate::model::event::Change;
use crate::model::source::DedupeMode;

#[derive(Default)]
pub struct Oracle {
    /// Every row that the API has sent in a sound answer.
    read: BTreeSet<Row>,
    /// The pages of the reading in progress, each as it was last read.
    pages: BTreeMap<u64, Vec<Row>>,
    /// If the reading in progress has started again from its first page, the rows of the reading
    /// before that are sure to be stored. Its last page may be the very reason for the new start.
    abandoned: Option<BTreeSet<Row>>,
    /// Rows of such a new start that may never have been stored, and that no later page has had.
    unstored: BTreeSet<Row>,
    /// The rows of polls that are known to have finished, since the watermark has moved.
    promised: BTreeSet<Row>,
    /// The rows that the manual counts as new items again; see [`Oracle::note_page`].
    counted_again: BTreeSet<Row>,
    /// The rows that a `reverse` poll has read after an earlier version, in the same reading.
    second_versions: BTreeSet<Row>,
    /// If pages are read out of order, this has the page on which a request from each time has
    /// last had each row.
    places: BTreeMap<(i64, Row), u64>,
    pub windows: Windows,
    /// The earliest time that the last request asked for.
    first: i64,
    /// Whether the reading in progress is a resync, which says nothing of the stored watermark.
    is_resync: bool,
    /// The events that the HTTP receiver has got, in order.
    received: Vec<Event>,
    /// The first promise that a request has broken.
    broken: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Event {
    id: String,
    pub source: String,
    pub subject: Option<String>,
    pub change: Option<Change>,
    pub parent: Option<String>,
    data: Data,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(untagged)]
enum Data {
    Row(Row),
    Deletion { key: String },
}

impl Event {
    /// Returns the event's row, unless it is for a key that listings have lacked.
    pub fn row(&self) -> Option<Row> {
        match self.data {
            Data::Row(row) => Some(row),
            Data::Deletion { .. } => None,
        }
    }
}

/// What the store holds once all is delivered.
pub struct Leftovers {
    /// The rows of the tables that hold events and pages, and the bytes that are counted for them.
    pub waiting: i64,
    /// The bytes of the largest log of keys.
    pub key_log: usize,
    /// How many parent keys the child keeps state for.
    pub child_scopes: usize,
    /// How many parent keys it revisits.
    pub revisits: usize,
}

macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(format!($($message)*));
        }
    };
}

impl Oracle {
    /// Notes a request for those of the `rows` whose time is `asked` for.
    pub fn note_request(
        &mut self,
        asked: &Range<i64>,
        is_first_page: bool,
        rows: &[Row],
        scenario: &Scenario,
    ) {
        if scenario.window.is_some() {
            return self.note_result(Windows::judge_request(asked, scenario));
        }
        let first = asked.start;
        let is_lost = |row: &&Row| row.updated < first && is_unread(row, &self.read, scenario);
        if let Some(row) = rows.iter().find(is_lost) {
            self.broken
                .get_or_insert(format!("the watermark has passed the unread {row:?}"));
        }
        let may_resync = scenario.capture.has_resync || scenario.capture.revisits;
        let was_resync = self.is_resync;
        self.is_resync = may_resync && first == 0;
        if self.is_resync {
            return;
        }
        if first < self.first || (first > self.first && !is_first_page) {
            let turn = format!(
                "the watermark went from {} to {first} out of turn",
                self.first
            );
            self.broken.get_or_insert(turn);
        }
        // A page that was fetched on a guess may never have been taken.
        if first > self.first && !was_resync && !scenario.reads_out_of_order() {
            let rows = std::mem::take(&mut self.pages).into_values().flatten();
            self.promised
                .extend(rows.filter(|row| !self.unstored.contains(row)));
        }
        self.first = first;
    }

    /// Notes the stored watermark of a source with windows. `now` is the server's time.
    pub fn note_stored_watermark(
        &mut self,
        watermark: i64,
        now: i64,
        rows: &[Row],
        scenario: &Scenario,
    ) {
        let unread = rows
            .iter()
            .filter(|row| is_unread(row, &self.read, scenario));
        let result = self
            .windows
            .judge_watermark(watermark, now, unread, scenario);
        self.note_result(result);
    }

    fn note_result(&mut self, result: Result<(), String>) {
        self.broken = self.broken.take().or(result.err());
    }

    /// Notes a page that the API has sent.
    ///
    /// Without keys or without dedupe, identical items of one reading all count. With dedupe off,
    /// so does a row that is asked for although the watermark has reached it.
    pub fn note_page(&mut self, number: u64, since: i64, rows: &[Row], scenario: &Scenario) {
        let mut dropped = self.pages.split_off(&number);
        if number == 1 {
            let is_restart = dropped.pop_last().is_some();
            self.abandoned = is_restart.then(|| dropped.into_values().flatten().collect());
        }
        self.unstored.retain(|row| !rows.contains(row));
        let is_off = scenario.dedupe == DedupeMode::Off;
        for row in rows {
            let is_twin = if scenario.reads_out_of_order() {
                let last = self.places.insert((since, *row), number);
                last.is_some_and(|last| last != number)
            } else {
                self.pages.values().flatten().any(|earlier| earlier == row)
            };
            let is_passed = scenario.window.is_none()
                && (scenario.since == Since::Unused || row.updated <= since + scenario.lookback);
            if (is_twin && (is_off || !scenario.has_keys)) || (is_off && is_passed) {
                self.counted_again.insert(*row);
            }
            let is_older = |earlier: &Row| earlier.id == row.id && earlier.version < row.version;
            if scenario.reverse && self.pages.values().flatten().any(is_older) {
                self.second_versions.insert(*row);
            }
        }
        self.read.extend(rows);
        self.pages.insert(number, rows.into());
    }

    /// If the first commit of a new start is lost, poller goes on with the reading before. A page
    /// is read while the one before is stored, so that can be until the second page.
    pub fn note_lost_commit(&mut self) {
        if let Some(abandoned) = &self.abandoned
            && self.pages.len() <= 2
        {
            let rows = self.pages.values().flatten();
            self.unstored
                .extend(rows.filter(|row| !abandoned.contains(row)));
        }
    }

    pub fn note_received(&mut self, line: &str) {
        self.received.push(serde_json::from_str(line).unwrap());
    }

    /// Describes a row that a sink should have and lacks, if there is one.
    pub fn missing(&self, file: &str, rows: &[Row], scenario: &Scenario) -> Option<String> {
        let written: Vec<Event> = file.lines().flat_map(serde_json::from_str).collect();
        let sources = if scenario.has_child {
            &["s", "details"][..]
        } else {
            &["s"]
        };
        // A `reverse` poll leaves a key's second version to the next reading, which may find a
        // third.
        let is_overtaken = |row: &Row| self.second_versions.contains(row) && !rows.contains(row);
        let promised = self.promised.iter().filter(|row| !is_overtaken(row));
        for row in rows
            .iter()
            .chain(promised)
            .filter(|row| row.is_listed(scenario))
        {
            for (sink, events) in [("the file", &written), ("the receiver", &self.received)] {
                for source in sources {
                    let is_it = |event: &Event| {
                        event.source == *source
                            && event
                                .row()
                                .is_some_and(|got| scenario.stands_for(&got, row))
                    };
                    if !events.iter().any(is_it) {
                        return Some(format!("{sink} never got {row:?} from {source}"));
                    }
                }
            }
        }
        if !scenario.capture.finds_deletions() {
            return None;
        }
        let differences = |events| {
            sources
                .iter()
                .find_map(|source| mirror::find_difference(events, source, rows, scenario))
        };
        differences(&written).or_else(|| differences(&self.received))
    }

    /// Fails with the first promise about events that the run has broken.
    pub fn verdict(&self, file: &str, rows: &[Row], scenario: &Scenario) -> Result<(), String> {
        self.broken
            .clone()
            .or_else(|| self.missing(file, rows, scenario))
            .map_or(Ok(()), Err)?;
        let written = file.lines().map(|line| {
            serde_json::from_str(line).map_err(|_| format!("the file has the torn line {line}"))
        });
        let written: Vec<Event> = written.collect::<Result<_, _>>()?;

        let mut ids = BTreeSet::new();
        for event in &written {
            require!(ids.insert(&event.id), "the file has {event:?} twice");
        }
        mirror::judge_changes(&written, rows, scenario)?;
        self.judge_identities(&written, scenario)?;
        // With dedupe off, the manual says that windows deliver an older version after a newer one.
        if scenario.has_keys && (scenario.has_dedupe() || scenario.window.is_none()) {
            judge_order("the file", &written)?;
            judge_order("the receiver", &self.received)?;
        }
        Ok(())
    }

    /// Checks that each event is a real row, and that rows and ids belong together one to one.
    fn judge_identities(&self, written: &[Event], scenario: &Scenario) -> Result<(), String> {
        let mut row_of_id = BTreeMap::new();
        let mut id_of_item = BTreeMap::new();
        for event in written.iter().chain(&self.received) {
            let Event {
                id,
                source,
                subject,
                data,
                ..
            } = event;
            require!(
                *row_of_id.entry(id).or_insert(data) == data,
                "two items have the id {id}"
            );
            let data = match data {
                Data::Row(row) => row,
                Data::Deletion { key } => {
                    require!(subject.as_ref() == Some(key), "{event:?} is invented");
                    continue;
                }
            };
            let is_genuine = self.read.contains(data)
                && data.passes_filter(scenario)
                && *subject == scenario.has_keys.then(|| data.id.to_string());
            require!(is_genuine, "{event:?} is invented");
            let version = if scenario.keeps_first_version() && !data.is_gone {
                0
            } else {
                data.version
            };
            let is_repeat = *id_of_item.entry((source, data.id, version)).or_insert(id) != id;
            require!(
                !is_repeat || self.counted_again.contains(data),
                "{event:?} came under two ids"
            );
        }
        Ok(())
    }

    /// Checks that the state is no larger than the rows need, however long polling has gone on.
    pub fn judge_state(
        &self,
        left: &Leftovers,
        rows: &[Row],
        scenario: &Scenario,
    ) -> Result<(), String> {
        require!(left.waiting == 0, "events or pages are left in the store");
        // An entry has about 25 bytes, or 50 if it names a window. A log is rewritten at twice its
        // keys and 1,000 more.
        let entry_bytes = if scenario.window.is_some() { 60 } else { 30 };
        let key_log = entry_bytes * (1000 + 8 * self.read.len());
        require!(
            left.key_log <= key_log,
            "a log of keys has grown to {} bytes",
            left.key_log
        );
        let parents: BTreeSet<_> = match scenario.forgets_soon() {
            _ if !scenario.has_keys => BTreeSet::new(),
            _ if scenario.capture.finds_deletions() => {
                let listed = rows.iter().filter(|row| row.is_listed(scenario));
                listed.map(|row| row.id).collect()
            }
            true => rows.iter().map(|row| row.id).collect(),
            false => self.read.iter().map(|row| row.id).collect(),
        };
        require!(
            left.child_scopes <= parents.len(),
            "the child keeps state for a parent that is gone"
        );
        require!(
            !scenario.capture.revisits || left.revisits == parents.len(),
            "{} of {} keys are revisited",
            left.revisits,
            parents.len()
        );
        Ok(())
    }
}

/// Returns whether the source needs a row, and has `read` no version that stands for it.
fn is_unread(row: &Row, read: &BTreeSet<Row>, scenario: &Scenario) -> bool {
    row.passes_filter(scenario) && !read.iter().any(|read| scenario.stands_for(read, row))
}

/// Checks that a sink has got the versions of each row in order.
fn judge_order(sink: &str, events: &[Event]) -> Result<(), String> {
    let mut newest = BTreeMap::new();
    for event in events {
        // No row comes back, so a deletion is its last version.
        let version = event.row().map_or(u32::MAX, |row| row.version);
        let before = newest
            .insert((&event.source, &event.subject), version)
            .unwrap_or(0);
        require!(
            before <= version,
            "{sink} got {event:?} after version {before}"
        );
    }
    Ok(())
}

impl Scenario {
    pub fn has_dedupe(&self) -> bool {
        self.dedupe != DedupeMode::Off
    }

    fn keeps_first_version(&self) -> bool {
        self.dedupe == DedupeMode::Key && self.has_keys
    }

    /// Returns whether a sink that `got` one version needs nothing more for this `row`.
    pub fn stands_for(&self, got: &Row, row: &Row) -> bool {
        got == row || (self.keeps_first_version() && got.id == row.id)
    }
}
