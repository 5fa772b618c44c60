//! The order of item watermarks. Only the order is worked out here; the text is never changed.

use std::cmp::Ordering;

use crate::base::json::Json;
use crate::base::time::{TimeSettings, Timestamp, between};

pub struct Watermark<'a> {
    pub json: &'a Json,
    meaning: Meaning,
    times: TimeSettings,
}

enum Meaning {
    Text(String),
    Number(Decimal, String),
    Time(Timestamp),
    List(Vec<Meaning>),
}

impl<'a> Watermark<'a> {
    pub fn read(json: &'a Json, times: TimeSettings) -> Self {
        Self {
            json,
            meaning: Meaning::of(json, times),
            times,
        }
    }

    pub fn exceeds(&self, other: &Watermark) -> bool {
        self.meaning.compare(&other.meaning).is_gt()
    }

    /// Whether the two are values of one kind, whose order means something.
    pub fn is_like(&self, other: &Watermark) -> bool {
        self.meaning.compare_alike(&other.meaning).is_some()
    }

    /// Like `12/31/2025` or `10:00 CET`.
    pub fn looks_like_unknown_time(&self) -> bool {
        let is_between_digits = |three: &[u8]| {
            three[0].is_ascii_digit() && b"/:.".contains(&three[1]) && three[2].is_ascii_digit()
        };
        matches!(&self.meaning, Meaning::Text(text) if text.as_bytes().windows(3).any(is_between_digits))
    }

    pub fn is_text(&self) -> bool {
        matches!(self.meaning, Meaning::Text(_))
    }

    /// If it is a time, or a list that starts with one.
    pub fn time(&self) -> Option<Timestamp> {
        let first = if let Meaning::List(parts) = &self.meaning {
            parts.first()?
        } else {
            &self.meaning
        };
        match first {
            Meaning::Time(time) => Some(*time),
            Meaning::Number(_, text) => self.times.read(text),
            _ => None,
        }
    }

    /// Whether an item that is written at `moment` or later can still get this time, or an earlier one.
    pub fn is_open_at(&self, moment: Timestamp) -> bool {
        let Some(time) = self.time() else {
            return false;
        };
        // No tick is as long as this, and most items are older.
        if moment - time > chrono::TimeDelta::days(2) {
            return false;
        }
        let parts = self.json.elements();
        let first = parts
            .as_ref()
            .and_then(|parts| parts.first())
            .unwrap_or(self.json);
        self.times
            .end_of_tick(&first.plain_text(), time)
            .is_none_or(|end| end > moment)
    }

    /// How long ago its time is.
    pub fn lag(&self, now: Timestamp) -> Option<std::time::Duration> {
        Some(between(self.time()?, now))
    }

    /// The same with its time set back by whole seconds, and spelt as before.
    pub fn set_back(&self, seconds: i64) -> Option<Json> {
        let mut parts = self.json.elements();
        let first = parts
            .as_ref()
            .map_or(Some(self.json), |parts| parts.first())?;
        let text = self.times.shift(&first.plain_text(), -seconds)?;
        let shifted = if first.string().is_some() {
            Json::of(&text)
        } else {
            Json::parse(text).ok()?
        };
        let Some(parts) = &mut parts else {
            return Some(shifted);
        };
        parts[0] = shifted;
        Some(Json::of(parts))
    }
}

impl Meaning {
    fn of(json: &Json, times: TimeSettings) -> Self {
        if let Some(parts) = json.elements() {
            return Self::List(parts.iter().map(|part| Self::of(part, times)).collect());
        }
        let text = if json.is_null() {
            "".into()
        } else {
            json.plain_text()
        };
        // The usual case first.
        if let Ok(time) = chrono::DateTime::parse_from_rfc3339(&text) {
            return Self::Time(time.to_utc());
        }
        // In a string, `12e3` is a hex id.
        let may_be_number = json.string().is_none() || !text.contains(['e', 'E']);
        match may_be_number.then(|| Decimal::parse(&text)).flatten() {
            Some(number) => Self::Number(number, text.into_owned()),
            None => times
                .read(&text)
                .map_or_else(|| Self::Text(text.into_owned()), Self::Time),
        }
    }

    /// Among unlike values, an item's "n/a" must not outrank a real time or number.
    fn compare(&self, other: &Self) -> Ordering {
        let rank = |meaning: &Self| match meaning {
            Self::Text(_) => 0,
            Self::Number(..) => 1,
            Self::Time(_) => 2,
            Self::List(_) => 3,
        };
        self.compare_alike(other)
            .unwrap_or(rank(self).cmp(&rank(other)))
    }

    fn compare_alike(&self, other: &Self) -> Option<Ordering> {
        // Some hex ids happen to be all digits.
        let is_id = |text: &str| text.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
        Some(match (self, other) {
            (Self::Number(own, _), Self::Number(other, _)) => own.compare(other),
            (Self::Time(own), Self::Time(other)) => own.cmp(other),
            (Self::List(own), Self::List(other)) => {
                let difference = own
                    .iter()
                    .zip(other)
                    .map(|(own, other)| own.compare(other))
                    .find(|order| order.is_ne());
                difference.unwrap_or(own.len().cmp(&other.len()))
            }
            (Self::Text(own), Self::Text(other)) => own.cmp(other),
            (Self::Text(own), Self::Number(_, other)) if is_id(own) && own.len() == other.len() => {
                own.cmp(other)
            }
            (Self::Number(_, own), Self::Text(other))
                if is_id(other) && own.len() == other.len() =>
            {
                own.cmp(other)
            }
            _ => return None,
        })
    }
}

/// A number of any length: `sign` × 0.`digits` × 10^`exponent`.
struct Decimal {
    sign: Ordering,
    exponent: i64,
    digits: String,
}

impl Decimal {
    fn parse(text: &str) -> Option<Self> {
        let (sign, unsigned) = text
            .strip_prefix('-')
            .map_or((Ordering::Greater, text), |rest| (Ordering::Less, rest));
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        if whole.is_empty()
            || !whole
                .bytes()
                .chain(fraction.bytes())
                .all(|byte| byte.is_ascii_digit())
        {
            return None;
        }
        let all = [whole, fraction].concat();
        let significant = all.trim_start_matches('0');
        if significant.is_empty() {
            return Some(Self {
                sign: Ordering::Equal,
                exponent: 0,
                digits: String::new(),
            });
        }
        let exponent = exponent
            .parse::<i64>()
            .ok()?
            .checked_add(significant.len() as i64 - fraction.len() as i64)?;
        Some(Self {
            sign,
            exponent,
            digits: significant.trim_end_matches('0').into(),
        })
    }

    fn compare(&self, other: &Self) -> Ordering {
        let size = (self.exponent, &self.digits).cmp(&(other.exponent, &other.digits));
        self.sign.cmp(&other.sign).then(if self.sign.is_lt() {
            size.reverse()
        } else {
            size
        })
    }
}

#[cfg(test)]
mod tests {
    use chrono::FixedOffset;
    use chrono_tz::Tz;
    use proptest::prelude::*;

    use super::*;
    use crate::base::testing::seeded;

    fn order(a: &str, b: &str) -> Ordering {
        let meaning = |text| {
            Meaning::of(
                &Json::parse(text).unwrap(),
                TimeSettings {
                    zone: Tz::Asia__Tokyo,
                    per_second: None,
                },
            )
        };
        meaning(a).compare(&meaning(b))
    }

    /// `thousandths / 1000`, in one of its spellings.
    fn spell_number(thousandths: i128, spelling: usize) -> String {
        let (sign, size) = (
            if thousandths < 0 { "-" } else { "" },
            thousandths.unsigned_abs(),
        );
        let plain = format!("{}.{:03}", size / 1000, size % 1000);
        [
            format!("{sign}{plain}"),
            format!("\"{sign}00{plain}00\""),
            format!("{thousandths}e-3"),
        ][spelling]
            .clone()
    }

    fn format_time(seconds: i64, quarter_hours: i32, spelling: usize) -> String {
        let time = Timestamp::from_timestamp(seconds, 0).unwrap();
        let zoned = time.with_timezone(&FixedOffset::east_opt(quarter_hours * 900).unwrap());
        let spellings = [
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
        format!("{:?}", spellings[spelling])
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn numbers_compare_by_value_in_any_spelling(
            a in prop_oneof![-3000..3000_i128, any::<i128>()], step in -2..3_i128, scale in 0..30_u32, x in 0..3_usize, y in 0..3_usize,
        ) {
            let b = a.saturating_add(step * 10_i128.pow(scale));
            prop_assert_eq!(order(&spell_number(a, x), &spell_number(b, y)), a.cmp(&b));
        }

        #[test]
        fn times_compare_as_instants_in_any_spelling(
            a in 0..4_000_000_000_i64, step in prop_oneof![-1..2_i64, -90_000..90_000_i64],
            x in (-48..56, 0..8_usize), y in (-48..56, 0..8_usize),
        ) {
            prop_assert_eq!(order(&format_time(a, x.0, x.1), &format_time(a + step, y.0, y.1)), 0.cmp(&step));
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
