//! The part of the oracle that judges a source with `window`. Its requests do not show the
//! watermark, so this is told of the stored one after every commit.

use std::ops::Range;

use super::scenario::Scenario;
use super::shop::Row;

/// The source's `initial_watermark`, which is a minute before a run starts.
pub const ORIGIN: i64 = 1_800_000_000 - 60;

/// What the API has answered of each stretch of time, and how far the watermark has come.
#[derive(Default)]
pub struct Windows {
    /// The windows whose last page the API has sent in a sound answer.
    answered: Vec<Range<i64>>,
    watermark: Option<i64>,
}

impl Windows {
    /// Fails if a request asks for a `window` that the config does not allow.
    pub fn judge_request(window: &Range<i64>, scenario: &Scenario) -> Result<(), String> {
        let length = Some(window.end - window.start);
        if window.is_empty() || window.start < ORIGIN || length > scenario.window {
            return Err(format!("a request asks for the window {window:?}"));
        }
        Ok(())
    }

    /// Notes that the API has sent the last page of a window.
    pub fn note_answered(&mut self, window: Range<i64>) {
        self.answered.push(window);
    }

    /// Fails if the stored `watermark` has gone back, or has passed the server's time `now`, an
    /// unread window, or one of the `unread_rows` that a later reading will not bring.
    pub fn judge_watermark<'a>(
        &mut self,
        watermark: i64,
        now: i64,
        mut unread_rows: impl Iterator<Item = &'a Row>,
        scenario: &Scenario,
    ) -> Result<(), String> {
        let old = self.watermark.replace(watermark).unwrap_or(ORIGIN);
        if watermark < old || watermark > now {
            return Err(format!(
                "the watermark went from {old} to {watermark} at {now}"
            ));
        }
        let is_unread = |time: &i64| !self.answered.iter().any(|window| window.contains(time));
        if let Some(time) = (old..watermark).find(is_unread) {
            return Err(format!("the watermark has passed the unread time {time}"));
        }
        match unread_rows.find(|row| row.updated < watermark - scenario.window_lookback()) {
            Some(row) => Err(format!("the watermark has passed the unread {row:?}")),
            None => Ok(()),
        }
    }
}
