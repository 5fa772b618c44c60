//! A [`TimeScale`] is the set of times that a source's windows can start and end at: those which
//! can be written in the format of its `initial_watermark`.

use std::time::Duration;

use chrono::{SubsecRound, TimeDelta};
use chrono_tz::Tz;

use super::window::WindowBounds;
use crate::base::json::Json;
use crate::base::time::{Stretch, TimeSettings, Timestamp};

/// The next time of a scale is found by trying these steps, in seconds. The longer ones get across
/// the hour that daylight saving adds.
const STEPS: [i64; 6] = [1, 60, 3600, 2 * 3600, 24 * 3600, 25 * 3600];

/// What fits into one window is not cut at a border that comes this soon after its start, so that the
/// default `lookback` costs no request of its own. That holds for windows of at least an hour.
const MAX_OVERHANG: TimeDelta = TimeDelta::seconds(90);
const MIN_CROSSING_LENGTH: Duration = Duration::from_secs(3600);

/// The times that can be written like an example, such as whole seconds or days.
#[derive(Clone)]
pub struct TimeScale {
    example: Json,
    times: TimeSettings,
    /// The time that the example stands for.
    pub origin: Timestamp,
}

impl TimeScale {
    /// Returns the scale of an `example`, or `None` if that is no time.
    pub fn of(example: Json, times: TimeSettings) -> Option<Self> {
        let text = example.plain_text();
        let origin = times.read(&times.format_like(&text, times.read(&text)?)?)?;
        Some(Self {
            example,
            times,
            origin,
        })
    }

    /// Returns the time, rounded down, in the format of the example.
    pub fn write(&self, time: Timestamp) -> Json {
        let text = self.times.format_like(&self.example.plain_text(), time);
        let text = text.expect("it has worked for the origin");
        match self.example.string() {
            Some(_) => Json::of(&text),
            None => Json::from_own_text(&text),
        }
    }

    /// Returns the bounds of a window as templates and hooks see them.
    pub fn write_bounds(&self, stretch: Stretch) -> WindowBounds {
        WindowBounds {
            start: self.write(stretch.start),
            end: self.write(stretch.end),
        }
    }

    /// Returns the latest time of the scale that is not after `time`.
    pub fn floor(&self, time: Timestamp) -> Timestamp {
        let written = self.write(time);
        self.times.read(&written.plain_text()).unwrap_or(time)
    }

    /// Returns the first time of the scale that is in a later second than `time`.
    pub fn next_after(&self, time: Timestamp) -> Timestamp {
        let second = time.trunc_subsecs(0);
        let candidates = STEPS.map(|step| second + TimeDelta::seconds(step));
        let mut floors = candidates.into_iter().map(|later| self.floor(later));
        floors.find(|later| *later > time).unwrap_or(candidates[0])
    }

    /// Returns the last border at or before `time`. The borders are whole windows of this `length`
    /// away from the origin, so a time that is read again is cut at the same places.
    pub fn border_before(&self, time: Timestamp, length: Duration) -> Timestamp {
        self.border(time, length, 0)
            .map_or(time, |border| border.min(time))
    }

    /// Returns the border that is this many `steps` after the last one at or before `time`.
    fn border(&self, time: Timestamp, length: Duration, steps: i64) -> Option<Timestamp> {
        let on_the_wall = |time| self.in_utc().read(&self.write(time).plain_text());
        let elapsed = on_the_wall(time)? - on_the_wall(self.origin)?;
        let seconds = i64::try_from(length.as_secs()).ok()?;
        let windows = elapsed
            .num_milliseconds()
            .div_euclid(seconds.checked_mul(1000)?);
        let border = self.add(self.origin, (windows + steps).checked_mul(seconds)?)?;
        Some(self.floor(border))
    }

    /// Returns the window that covers the start of `stretch`. It is at most `length` long, and ends
    /// with the stretch or at a border, as far as the scale allows.
    pub fn first_window(&self, stretch: Stretch, length: Duration) -> Stretch {
        let start = self.floor(stretch.start);
        let seconds = length.as_secs().try_into().unwrap_or(i64::MAX);
        let mut longest = self.add(start, seconds).unwrap_or(stretch.end);
        let may_cross_border = length >= MIN_CROSSING_LENGTH && stretch.end <= longest;
        if let Some(border) = self.border(start, length, 1)
            && border > stretch.start
            && !(may_cross_border && border - start <= MAX_OVERHANG)
        {
            longest = longest.min(border);
        }
        let mut end = self.floor(longest.min(stretch.end));
        if end <= stretch.start && stretch.end < longest {
            // The scale has no time for the end, so the window goes past that.
            let last_second = stretch.end - TimeDelta::seconds(1);
            end = self
                .next_after(last_second.max(stretch.start))
                .min(self.floor(longest));
        }
        if end <= stretch.start {
            end = self.next_after(stretch.start);
        }
        Stretch::new(start, end)
    }

    /// Returns a time of the scale plus `seconds`. An API that takes local times measures a window by
    /// those, so daylight saving does not count.
    fn add(&self, time: Timestamp, seconds: i64) -> Option<Timestamp> {
        let later = self
            .in_utc()
            .shift(&self.write(time).plain_text(), seconds)?;
        self.times.read(&later)
    }

    fn in_utc(&self) -> TimeSettings {
        TimeSettings {
            zone: Tz::UTC,
            ..self.times
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the ends of the first three windows from `initial` on, in Berlin.
    fn ends(initial: &str, length: &str) -> String {
        let times = TimeSettings {
            zone: chrono_tz::Europe::Berlin,
            per_second: Some(1000),
        };
        let scale = TimeScale::of(Json::parse(initial).unwrap(), times).unwrap();
        assert_eq!(scale.write(scale.origin).text(), initial);
        let length = humantime::parse_duration(length).unwrap();
        let mut start = scale.origin;
        let ends = [(); 3].map(|()| {
            let window = scale.first_window(Stretch::from(start), length);
            assert_eq!(window.start, start);
            start = window.end;
            scale.write(start).plain_text().into_owned()
        });
        ends.join(" | ")
    }

    #[test]
    fn windows_are_written_like_the_initial_watermark() {
        for (initial, length, expected) in [
            ("1000500", "1s", "1001500 | 1002500 | 1003500"),
            (r#""1000""#, "1m", "61000 | 121000 | 181000"),
            (
                r#""2026-03-01T08:00:00.250000+05:30""#,
                "1h",
                "2026-03-01T09:00:00.250000+05:30 | 2026-03-01T10:00:00.250000+05:30 | \
                 2026-03-01T11:00:00.250000+05:30",
            ),
            (
                r#""Sun, 01 Mar 2026 08:00:00 GMT""#,
                "1d",
                "Mon, 02 Mar 2026 08:00:00 GMT | Tue, 03 Mar 2026 08:00:00 GMT | \
                 Wed, 04 Mar 2026 08:00:00 GMT",
            ),
        ] {
            assert_eq!(ends(initial, length), expected);
        }
    }

    #[test]
    fn a_stretch_that_ends_in_the_repeated_hour_takes_few_windows() {
        let times = TimeSettings {
            zone: chrono_tz::Europe::Berlin,
            per_second: None,
        };
        let scale = TimeScale::of(Json::of("2026-01-01 12:00:00"), times).unwrap();
        let [start, end] =
            ["00:50", "01:50"].map(|time| format!("2026-10-25T{time}:00Z").parse().unwrap());
        let window = scale.first_window(Stretch::new(start, end), Duration::from_secs(86_400));
        assert!(window.start == start && window.end >= end, "{window:?}");
    }

    #[test]
    fn daylight_saving_makes_no_window_longer_and_none_empty() {
        for (initial, length, expected) in [
            (
                r#""2026-03-28""#,
                "1d",
                "2026-03-29 | 2026-03-30 | 2026-03-31",
            ),
            (
                r#""2026-10-24""#,
                "1d",
                "2026-10-25 | 2026-10-26 | 2026-10-27",
            ),
            (
                r#""2026-03-28 12:00""#,
                "1d",
                "2026-03-29 12:00 | 2026-03-30 12:00 | 2026-03-31 12:00",
            ),
            (
                r#""2026-10-25 02:00""#,
                "30m",
                "2026-10-25 02:30 | 2026-10-25 03:00 | 2026-10-25 03:30",
            ),
        ] {
            assert_eq!(ends(initial, length), expected);
        }
    }
}
