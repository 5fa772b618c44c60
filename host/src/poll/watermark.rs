//! The order of item watermarks. A [`Watermark`] pairs the API's JSON with the [`Value`] that it is
//! compared by: a time, a number, text or a list of those. The JSON itself is never changed.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::time::Duration;

use chrono::{DateTime, TimeDelta};

use super::decimal::Decimal;
use crate::base::json::Json;
use crate::base::time::{TimeSettings, Timestamp, between};
use crate::model::page::Item;

/// No tick (the second, minute or day that a time is rounded to) is as long as this.
const MAX_TICK: TimeDelta = TimeDelta::days(2);

/// A watermark that has been read so that it can be compared.
pub struct Watermark<'a> {
    /// The watermark as the hook returned it.
    pub json: &'a Json,
    value: Value,
    times: TimeSettings,
}

/// What a watermark is compared as.
enum Value {
    Text(String),
    /// A number and its text, which counts if the number is really a hex id or a Unix time.
    Number(Decimal, String),
    Time(Timestamp),
    List(Vec<Value>),
}

impl<'a> Watermark<'a> {
    /// Reads `json` as a watermark, with the source's time zone and unit in `times`.
    pub fn read(json: &'a Json, times: TimeSettings) -> Self {
        Self {
            json,
            value: Value::of(json, times),
            times,
        }
    }

    /// Reads the item's watermark, if the hooks have given it one.
    pub(super) fn of_item(item: &'a Item, times: TimeSettings) -> Option<Self> {
        let json = item.labels.as_ref().ok()?.watermark.as_ref()?;
        Some(Self::read(json, times))
    }

    /// Returns whether this watermark is greater than `other`.
    pub fn exceeds(&self, other: &Watermark) -> bool {
        self.value.compare(&other.value).is_gt()
    }

    /// Returns whether the two are values of one kind, whose order means something.
    pub(super) fn is_same_kind(&self, other: &Watermark) -> bool {
        self.value.compare_same_kind(&other.value).is_some()
    }

    /// Returns whether the watermark compares as text, but looks like a time in a format that
    /// poller does not read, such as `12/31/2025` or `10:00 CET`.
    pub(super) fn looks_like_unknown_time(&self) -> bool {
        let Value::Text(text) = &self.value else {
            return false;
        };
        let is_separator_between_digits = |bytes: &[u8]| {
            bytes[0].is_ascii_digit() && b"/:.".contains(&bytes[1]) && bytes[2].is_ascii_digit()
        };
        text.as_bytes().windows(3).any(is_separator_between_digits)
    }

    /// Returns whether the watermark compares as text.
    pub fn is_text(&self) -> bool {
        matches!(self.value, Value::Text(_))
    }

    /// Returns the watermark's time, if it is a time or a list that starts with one.
    pub fn time(&self) -> Option<Timestamp> {
        let first = match &self.value {
            Value::List(elements) => elements.first()?,
            value => value,
        };
        match first {
            Value::Time(time) => Some(*time),
            Value::Number(_, text) => self.times.read(text),
            Value::Text(_) | Value::List(_) => None,
        }
    }

    /// Returns whether an item that is written at `moment` or later can still get this watermark's
    /// time, or an earlier one.
    pub(super) fn is_tick_open_at(&self, moment: Timestamp) -> bool {
        let Some(time) = self.time() else {
            return false;
        };
        // Most items are older than any tick, which saves working theirs out.
        if moment - time > MAX_TICK {
            return false;
        }
        let elements = self.json.elements();
        let first = elements
            .as_ref()
            .and_then(|elements| elements.first())
            .unwrap_or(self.json);
        let end_of_tick = self.times.end_of_tick(&first.plain_text(), time);
        end_of_tick.is_none_or(|end| end > moment)
    }

    /// Returns how long ago the watermark's time is, if it has one.
    pub fn lag(&self, now: Timestamp) -> Option<Duration> {
        Some(between(self.time()?, now))
    }

    /// Returns the watermark with its time set back by whole seconds, in the same format as before.
    /// It returns `None` if the watermark has no time.
    pub fn set_back(&self, seconds: i64) -> Option<Json> {
        let Some(mut elements) = self.json.elements() else {
            return self.set_scalar_back(self.json, seconds);
        };
        let first = elements.first_mut()?;
        *first = self.set_scalar_back(first, seconds)?;
        Some(Json::of(&elements))
    }

    fn set_scalar_back(&self, time: &Json, seconds: i64) -> Option<Json> {
        let text = self.times.shift(&time.plain_text(), -seconds)?;
        if time.string().is_some() {
            Some(Json::of(&text))
        } else {
            Json::parse(text).ok()
        }
    }
}

impl Value {
    fn of(json: &Json, times: TimeSettings) -> Self {
        if let Some(elements) = json.elements() {
            let values = elements.iter().map(|element| Self::of(element, times));
            return Self::List(values.collect());
        }
        let text = if json.is_null() {
            Cow::Borrowed("")
        } else {
            json.plain_text()
        };
        // The usual case comes first.
        if let Ok(time) = DateTime::parse_from_rfc3339(&text) {
            return Self::Time(time.to_utc());
        }
        // In a string, `12e3` is a hex id.
        let may_be_number = json.string().is_none() || !text.contains(['e', 'E']);
        if may_be_number && let Some(number) = Decimal::parse(&text) {
            return Self::Number(number, text.into_owned());
        }
        match times.read(&text) {
            Some(time) => Self::Time(time),
            None => Self::Text(text.into_owned()),
        }
    }

    fn compare(&self, other: &Self) -> Ordering {
        self.compare_same_kind(other)
            .unwrap_or(self.kind_rank().cmp(&other.kind_rank()))
    }

    /// Orders values of different kinds. An item's "n/a" must not outrank a real time or number.
    fn kind_rank(&self) -> u8 {
        match self {
            Self::Text(_) => 0,
            Self::Number(..) => 1,
            Self::Time(_) => 2,
            Self::List(_) => 3,
        }
    }

    /// Compares two values, or returns `None` if they are of different kinds.
    fn compare_same_kind(&self, other: &Self) -> Option<Ordering> {
        let order = match (self, other) {
            (Self::Number(own, _), Self::Number(other, _)) => own.compare(other),
            (Self::Time(own), Self::Time(other)) => own.cmp(other),
            (Self::List(own), Self::List(other)) => Self::compare_lists(own, other),
            (Self::Text(own), Self::Text(other)) => own.cmp(other),
            (Self::Text(own), Self::Number(_, other)) if are_hex_ids(own, other) => own.cmp(other),
            (Self::Number(_, own), Self::Text(other)) if are_hex_ids(other, own) => own.cmp(other),
            _ => return None,
        };
        Some(order)
    }

    fn compare_lists(own: &[Self], other: &[Self]) -> Ordering {
        let first_difference = own
            .iter()
            .zip(other)
            .map(|(own, other)| own.compare(other))
            .find(|order| order.is_ne());
        first_difference.unwrap_or(own.len().cmp(&other.len()))
    }
}

/// Returns whether `text` is a hex id, and `number` may be another that happens to be all digits.
fn are_hex_ids(text: &str, number: &str) -> bool {
    text.chars().all(|c| c.is_ascii_hexdigit() || c == '-') && text.len() == number.len()
}

#[cfg(test)]
mod tests {
    use chrono::FixedOffset;
    use chrono_tz::Tz;
    use proptest::prelude::*;

    use super::*;
    use crate::base::testing::seeded_config;

    fn order(a: &str, b: &str) -> Ordering {
        let times = TimeSettings {
            zone: Tz::Asia__Tokyo,
            per_second: None,
        };
        let value = |text| Value::of(&Json::parse(text).unwrap(), times);
        value(a).compare(&value(b))
    }

    /// Returns `thousandths / 1000` as JSON, in one of three formats.
    fn format_number(thousandths: i128, format: usize) -> String {
        let sign = if thousandths < 0 { "-" } else { "" };
        let size = thousandths.unsigned_abs();
        let plain = format!("{}.{:03}", size / 1000, size % 1000);
        let formats = [
            format!("{sign}{plain}"),
            format!("\"{sign}00{plain}00\""),
            format!("{thousandths}e-3"),
        ];
        formats[format].clone()
    }

    /// Returns a Unix time as JSON, in a zone `quarter_hours` east and in one of eight formats.
    fn format_time(seconds: i64, quarter_hours: i32, format: usize) -> String {
        let time = Timestamp::from_timestamp(seconds, 0).unwrap();
        let zoned = time.with_timezone(&FixedOffset::east_opt(quarter_hours * 900).unwrap());
        let formats = [
            zoned.to_rfc3339(),
            zoned.to_rfc2822(),
            zoned.format("%FT%T%.3f%z").to_string(),
            zoned.format("%F %T %z").to_string(),
            zoned.format("%a %b %d %T %z %Y").to_string(),
            time.format("%F %T UTC").to_string(),
            time.format("%Y%m%dT%H%M%SZ").to_string(),
            time.with_timezone(&Tz::Asia__Tokyo)
                .format("%F %T%.6f")
                .to_string(),
        ];
        format!("{:?}", formats[format])
    }

    proptest! {
        #![proptest_config(seeded_config())]

        #[test]
        fn numbers_compare_by_value_in_any_spelling(
            a in prop_oneof![-3000..3000_i128, any::<i128>()],
            step in -2..3_i128,
            scale in 0..30_u32,
            x in 0..3_usize,
            y in 0..3_usize,
        ) {
            let b = a.saturating_add(step * 10_i128.pow(scale));
            prop_assert_eq!(order(&format_number(a, x), &format_number(b, y)), a.cmp(&b));
        }

        #[test]
        fn times_compare_as_instants_in_any_spelling(
            a in 0..4_000_000_000_i64,
            step in prop_oneof![-1..2_i64, -90_000..90_000_i64],
            x in (-48..56, 0..8_usize),
            y in (-48..56, 0..8_usize),
        ) {
            let first = format_time(a, x.0, x.1);
            let second = format_time(a + step, y.0, y.1);
            prop_assert_eq!(order(&first, &second), 0.cmp(&step));
        }

        #[test]
        fn hex_ids_compare_as_text(a in "[0-9e]{4}", b in "[0-9a-f]{4}") {
            prop_assert_eq!(order(&format!("{a:?}"), &format!("{b:?}")), a.cmp(&b));
        }
    }

    #[test]
    fn ascending_pairs() {
        for (less, greater) in [
            ("9007199254740992", "9007199254740993"),
            ("0", r#""2026-01-01""#),
            (r#""n/a""#, "5"),
            (r#""none""#, r#""1234""#),
            (r#""n/a""#, r#""2026-01-01""#),
            (r#""2026-01-01""#, r#""2025-12-31T16:00:00Z""#),
            (
                r#""2026-01-01T00:00:00.1Z""#,
                r#""2026-01-01T00:00:00.11Z""#,
            ),
            (r#"["2026-01-01",9]"#, r#"["2026-01-01",10]"#),
        ] {
            assert_eq!(
                (order(less, greater), order(greater, less)),
                (Ordering::Less, Ordering::Greater),
                "{less} {greater}"
            );
        }
    }
}
