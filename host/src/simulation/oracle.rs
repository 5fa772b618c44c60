//! Judges a run from outside: by what the API was asked and gave, and what the sinks got.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::api::Row;
use super::scenario::Scenario;
use crate::config::Dedupe;

#[derive(Default)]
pub struct Oracle {
    read: BTreeSet<Row>,
    /// Of the poll in progress, each as it was last read.
    pages: BTreeMap<u64, Vec<Row>>,
    /// The rows of polls that are known to have finished, since the watermark has moved.
    promised: BTreeSet<Row>,
    /// See [`Oracle::note_offset`].
    forgiven: BTreeSet<Row>,
    since: i64,
    received: Vec<Event>,
    broken: Option<String>,
}

#[derive(Debug, Deserialize)]
struct Event {
    id: String,
    subject: Option<String>,
    data: Row,
}

macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(format!($($message)*));
        }
    };
}

impl Oracle {
    pub fn note_request(
        &mut self,
        since: i64,
        is_first_page: bool,
        rows: &[Row],
        scenario: &Scenario,
    ) {
        let is_read = |row: &Row| {
            self.read.contains(row)
                || (scenario.dedupe == Dedupe::Key
                    && self.read.iter().any(|read| read.id == row.id))
        };
        if let Some(row) = rows
            .iter()
            .find(|row| row.updated < since && !is_read(row) && !self.forgiven.contains(row))
        {
            self.broken.get_or_insert(format!("the watermark has passed the unread {row:?}"));
        }
        if since < self.since || (since > self.since && !is_first_page) {
            self.broken.get_or_insert(format!(
                "the watermark went from {} to {since} out of turn",
                self.since
            ));
        }
        if std::mem::replace(&mut self.since, since) < since {
            self.promised.extend(std::mem::take(&mut self.pages).into_values().flatten());
        }
    }

    /// An edited row that comes again is the only sign that rows have shifted under an offset. If
    /// another edit shifts that row past the offset too, the manual promises none that were `passed`.
    pub fn note_offset(&mut self, page: u64, passed: &[Row]) {
        let had = || self.pages.range(..page).flat_map(|(_, rows)| rows);
        let skipped = Vec::from_iter(passed.iter().filter(|row| had().all(|had| had != *row)));
        if skipped.iter().any(|row| had().any(|had| had.id == row.id)) {
            self.forgiven.extend(skipped);
        }
    }

    pub fn note_page(&mut self, number: u64, rows: &[Row]) {
        self.read.extend(rows);
        self.pages.split_off(&number);
        self.pages.insert(number, rows.into());
    }

    pub fn note_received(&mut self, line: &str) {
        self.received.push(serde_json::from_str(line).unwrap());
    }

    pub fn missing(&self, file: &str, rows: &[Row], scenario: &Scenario) -> Option<String> {
        let written: Vec<Event> = file.lines().flat_map(serde_json::from_str).collect();
        [("the file", &written), ("the receiver", &self.received)].into_iter().find_map(
            |(sink, events)| {
                let stands_for = |got: &Row, row: &Row| {
                    got == row || (scenario.keeps_first_version() && got.id == row.id)
                };
                let row = rows
                    .iter()
                    .filter(|row| !self.forgiven.contains(row))
                    .chain(&self.promised)
                    .find(|row| !events.iter().any(|event| stands_for(&event.data, row)))?;
                Some(format!("{sink} never got {row:?}"))
            },
        )
    }

    pub fn verdict(&self, file: &str, rows: &[Row], scenario: &Scenario) -> Result<(), String> {
        self.broken.clone().or_else(|| self.missing(file, rows, scenario)).map_or(Ok(()), Err)?;
        let written = file.lines().map(|line| {
            serde_json::from_str(line).map_err(|_| format!("the file has the torn line {line}"))
        });
        let written: Vec<Event> = written.collect::<Result<_, _>>()?;

        let mut ids = BTreeSet::new();
        for event in &written {
            require!(ids.insert(&event.id), "the file has {event:?} twice");
        }
        let (mut row_of_id, mut id_of_item) = (BTreeMap::new(), BTreeMap::new());
        for event @ Event { id, subject, data } in written.iter().chain(&self.received) {
            let is_genuine = self.read.contains(data)
                && *subject == scenario.has_keys.then(|| data.id.to_string());
            require!(is_genuine, "{event:?} is invented");
            require!(*row_of_id.entry(id).or_insert(data) == data, "two items have the id {id}");
            let item = (data.id, if scenario.keeps_first_version() { 0 } else { data.version });
            let is_repeat = *id_of_item.entry(item).or_insert(id) != id;
            require!(!is_repeat || scenario.may_repeat(), "{data:?} came under two ids");
        }
        for (sink, events) in [("the file", &written), ("the receiver", &self.received)] {
            let mut newest = BTreeMap::new();
            for Event { data, .. } in events.iter().filter(|_| scenario.has_keys) {
                let before = newest.insert(data.id, data.version).unwrap_or(0);
                require!(before <= data.version, "{sink} got {data:?} after version {before}");
            }
        }
        Ok(())
    }
}

impl Scenario {
    fn keeps_first_version(&self) -> bool {
        self.dedupe == Dedupe::Key && self.has_keys
    }

    fn may_repeat(&self) -> bool {
        self.dedupe == Dedupe::Off
    }
}
