//! Reads the dates of a feed, which publishers spell in many ways, and writes them in UTC.

use std::cell::OnceCell;

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};
use jiff::tz::TimeZone;
use poller_sdk::Result;

const ISO_DATE: &str = "%Y-%m-%d";
/// The order of RFC 822, and the American one.
const MAIL_DATES: [&str; 2] = ["%d %B %Y", "%B %d %Y"];
/// None has the day and the month as two numbers before the year, since their order is unknown.
const OTHER_DATES: [&str; 4] = ["%Y/%m/%d", "%B %d, %Y", "%d-%B-%Y", "%d %B, %Y"];
const TIMES: [&str; 4] = ["%I:%M:%S %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];

/// The zones of RFC 822, with their offsets in minutes.
const STANDARD_ZONES: [(&str, i64); 12] = [
    ("Z", 0),
    ("UT", 0),
    ("UTC", 0),
    ("GMT", 0),
    ("EDT", -240),
    ("EST", -300),
    ("CDT", -300),
    ("CST", -360),
    ("MDT", -360),
    ("MST", -420),
    ("PDT", -420),
    ("PST", -480),
];
/// Other names that have one usual meaning. `IST`, for one, has three.
const OTHER_ZONES: [(&str, i64); 24] = [
    ("WET", 0),
    ("WEST", 60),
    ("BST", 60),
    ("CET", 60),
    ("MEZ", 60),
    ("CEST", 120),
    ("MESZ", 120),
    ("EET", 120),
    ("SAST", 120),
    ("EEST", 180),
    ("MSK", 180),
    ("HKT", 480),
    ("SGT", 480),
    ("AWST", 480),
    ("JST", 540),
    ("KST", 540),
    ("ACST", 570),
    ("AEST", 600),
    ("AEDT", 660),
    ("NZST", 720),
    ("NZDT", 780),
    ("AKDT", -480),
    ("AKST", -540),
    ("HST", -600),
];

pub struct Dates {
    /// The zone of a date that names none.
    zone: TimeZone,
    first_unread: OnceCell<String>,
}

/// A date as it is written.
struct Spelling<'a> {
    date_format: &'static str,
    /// Whether a weekday is in English and has its comma, and an ISO date has all of its zeros.
    has_standard_start: bool,
    local: NaiveDateTime,
    /// `None` for a date without a time.
    time_format: Option<&'static str>,
    /// All that follows the time.
    zone: &'a str,
}

impl Dates {
    pub fn new(zone: Option<&str>) -> Result<Self> {
        let zone = zone.map_or(Ok(TimeZone::UTC), TimeZone::get)?;
        Ok(Self { zone, first_unread: OnceCell::new() })
    }

    pub fn read(&self, text: &str) -> Option<String> {
        let time = Spelling::of(&mend(text)).and_then(|spelling| self.in_utc(&spelling));
        if time.is_none() && !text.trim().is_empty() {
            self.first_unread.get_or_init(|| text.trim().into());
        }
        time.map(format)
    }

    /// Reads only a date that is close to RFC 3339 or RFC 822, and so does not depend on the config.
    pub fn read_standard(text: &str) -> Option<String> {
        let mended = mend(text);
        let spelling = Spelling::of(&mended)?;
        let zone = spelling.zone.trim();
        let is_standard_zone =
            STANDARD_ZONES.iter().any(|(name, _)| name.eq_ignore_ascii_case(zone))
                || is_military(zone);
        let is_offset = zone.starts_with(['+', '-']) && zone.len() >= "+0100".len();
        let is_standard = match (spelling.date_format, spelling.time_format) {
            _ if !spelling.has_standard_start => false,
            (ISO_DATE, None) => true,
            (ISO_DATE, Some(time)) => {
                time == TIMES[2]
                    && zone == spelling.zone
                    && (is_offset || zone.eq_ignore_ascii_case("Z"))
            }
            (date, Some(time)) => {
                MAIL_DATES.contains(&date)
                    && !time.contains("%p")
                    && (is_offset || is_standard_zone)
            }
            (_, None) => false,
        };
        if is_standard { Self::new(None).ok()?.read(text) } else { None }
    }

    /// Says in the source's log that a date has become `null`.
    pub fn report_unread(&self) {
        if let Some(text) = self.first_unread.get() {
            eprintln!("the feed's date `{}` is not understood, and is null", crate::excerpt(text));
        }
    }

    fn in_utc(&self, spelling: &Spelling) -> Option<NaiveDateTime> {
        let zone = spelling.zone.split('(').next()?.trim().to_uppercase();
        let named = STANDARD_ZONES.iter().chain(&OTHER_ZONES).find(|(name, _)| *name == zone);
        let offset = if let Some((_, minutes)) = named {
            TimeDelta::minutes(*minutes)
        } else if spelling.time_format.is_none() {
            zone.is_empty().then(TimeDelta::zero)?
        } else if is_military(&zone) {
            TimeDelta::zero()
        } else if let Some(at) = zone.find(['+', '-']) {
            let follows_utc = matches!(zone[..at].trim(), "" | "GMT" | "UTC" | "UT");
            follows_utc.then(|| parse_offset(&zone[at..]))??
        } else {
            let local = jiff::Timestamp::from_second(spelling.local.and_utc().timestamp()).ok()?;
            let zoned = self.zone.to_zoned(TimeZone::UTC.to_datetime(local)).ok()?;
            let is_our_zone = zone.is_empty() || zone == zoned.strftime("%Z").to_string();
            is_our_zone.then(|| TimeDelta::seconds(zoned.offset().seconds().into()))?
        };
        spelling.local.checked_sub_signed(offset)
    }
}

impl<'a> Spelling<'a> {
    fn of(text: &'a str) -> Option<Self> {
        let (weekday, text) = split_weekday(text);
        let (date_format, (date, rest)) =
            [ISO_DATE].into_iter().chain(MAIL_DATES).chain(OTHER_DATES).find_map(|format| {
                Some((format, NaiveDate::parse_and_remainder(text, format).ok()?))
            })?;
        let date = with_written_year(date, date_format, &text[..text.len() - rest.len()])?;
        let rest = rest.trim_start_matches([' ', ',', '-', 'T', 't']);
        let time = TIMES
            .into_iter()
            .find_map(|format| Some((format, NaiveTime::parse_and_remainder(rest, format).ok()?)));
        let (local_time, zone) = time.map_or((NaiveTime::MIN, rest), |(_, found)| found);
        let time_format = time.map(|(format, _)| format);
        let has_standard_start = match weekday {
            "" => date_format != ISO_DATE || text.starts_with(&date.to_string()),
            _ => weekday.contains(',') && is_english(weekday),
        };
        Some(Self {
            date_format,
            has_standard_start,
            local: date.and_time(local_time),
            time_format,
            zone,
        })
    }
}

/// Adds the century to a short year. Returns `None` if the year is only a part of a number, as the
/// 26 in `March 2026` would be.
fn with_written_year(date: NaiveDate, format: &str, text: &str) -> Option<NaiveDate> {
    let mut numbers = text.split(|c: char| !c.is_ascii_digit());
    let is_first = format.starts_with("%Y");
    let written = if is_first { numbers.next() } else { numbers.next_back() }?;
    match (written.len(), date.year()) {
        (_, year) if written.parse() != Ok(year) => None,
        (4, _) => Some(date),
        (2, year @ ..50) if !is_first => date.with_year(2000 + year),
        (2 | 3, year) if !is_first => date.with_year(1900 + year),
        _ => None,
    }
}

/// RFC 2822 says to take a zone of one letter as UTC, because their signs were once defined wrongly.
fn is_military(zone: &str) -> bool {
    matches!(zone.as_bytes(), [letter] if letter.is_ascii_alphabetic())
}

/// Some publishers count the hours from 1 to 24, or give September four letters.
fn mend(text: &str) -> String {
    text.trim().replace(" 24:", " 00:").replace("Sept ", "Sep ")
}

/// The weekday is left unread, because it is often wrong or in another language.
fn split_weekday(text: &str) -> (&str, &str) {
    let rest = text.trim_start_matches(char::is_alphabetic);
    if is_english(text) || rest.starts_with(',') {
        text.split_at(text.len() - rest.trim_start_matches([',', ' ']).len())
    } else {
        ("", text)
    }
}

fn is_english(weekday: &str) -> bool {
    weekday.get(..3).is_some_and(|start| start.parse::<chrono::Weekday>().is_ok())
}

/// Reads `+0100`, `+01:00` and `+1`.
fn parse_offset(text: &str) -> Option<TimeDelta> {
    let digits = text[1..].split_whitespace().next()?.replace(':', "");
    let number = i64::from(digits.parse::<u16>().ok()?);
    let (hours, minutes) =
        if digits.len() <= 2 { (number, 0) } else { (number / 100, number % 100) };
    let offset = (hours < 24 && minutes < 60).then(|| TimeDelta::minutes(hours * 60 + minutes))?;
    Some(if text.starts_with('-') { -offset } else { offset })
}

fn format(time: NaiveDateTime) -> String {
    DateTime::<chrono::Utc>::from_naive_utc_and_offset(time, chrono::Utc)
        .format("%FT%T%.fZ")
        .to_string()
}
