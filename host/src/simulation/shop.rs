//! The data behind the simulated API: a [`Shop`] whose [`Row`]s are added, edited and deleted.

use serde::{Deserialize, Serialize};

use super::scenario::Scenario;
use super::windows::ORIGIN;
use super::world::{Fault, World};

/// One version of one item. Times are whole seconds, so ties are common.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Row {
    pub id: usize,
    pub version: u32,
    pub updated: i64,
    /// Whether this is the tombstone of a deleted item.
    pub is_gone: bool,
}

impl Row {
    /// Returns whether the source's `split` keeps this row.
    pub fn passes_filter(&self, scenario: &Scenario) -> bool {
        !scenario.has_filter || self.id % 3 != 1
    }

    /// Returns whether a mirror of the source has this row.
    pub fn is_listed(&self, scenario: &Scenario) -> bool {
        self.passes_filter(scenario) && !self.is_gone
    }
}

pub struct Shop {
    pub rows: Vec<Row>,
    /// How many rows it has ever had.
    pub ids: usize,
}

impl Shop {
    /// Returns a shop with a few rows from the last seconds, or with a history for windows.
    pub fn new(now: i64, scenario: &Scenario) -> Self {
        let (max_age, max_rows) = match scenario.window {
            Some(_) => (now - ORIGIN, 30),
            None => (5, 12),
        };
        let row = |id| Row {
            id,
            version: 1,
            updated: now - fastrand::i64(1..=max_age),
            is_gone: false,
        };
        let ids = fastrand::usize(..max_rows);
        Self {
            rows: (0..ids).map(row).collect(),
            ids,
        }
    }
}

impl World {
    /// Adds, edits or deletes a row.
    pub fn change_a_row(&mut self) {
        let now = self.now().timestamp() - self.scenario.skew;
        let has_rows = !self.shop.rows.is_empty();
        if has_rows && self.scenario.deletes_rows && fastrand::u8(..3) == 0 {
            self.delete_a_row(now);
            return;
        }
        let row = if has_rows && fastrand::bool() {
            self.edit_a_row(now)
        } else {
            self.add_a_row(now)
        };
        self.tell(format_args!("the API has {row:?}"));
    }

    fn delete_a_row(&mut self, now: i64) {
        let capture = self.scenario.capture;
        let index = fastrand::usize(..self.shop.rows.len());
        let row = self.shop.rows[index];
        if capture.has_tombstones && !row.is_gone {
            self.shop.rows[index] = Row {
                version: row.version + 1,
                updated: now,
                is_gone: true,
                ..row
            };
        } else if capture.deletes || !capture.has_tombstones {
            self.shop.rows.remove(index);
        }
        self.note(Fault::Deletion);
        self.tell(format_args!("the API deletes {row:?}"));
    }

    fn edit_a_row(&mut self, now: i64) -> Row {
        let index = fastrand::usize(..self.shop.rows.len());
        let row = &mut self.shop.rows[index];
        if !row.is_gone {
            row.version += 1;
            row.updated = now;
        }
        *row
    }

    fn add_a_row(&mut self, now: i64) -> Row {
        let lateness = fastrand::i64(0..=self.scenario.lookback);
        if lateness > 0 {
            self.note(Fault::LateArrival);
        }
        let row = Row {
            id: self.shop.ids,
            version: 1,
            updated: now - lateness,
            is_gone: false,
        };
        self.shop.ids += 1;
        self.shop.rows.push(row);
        row
    }
}
