//! The time zones that the dates of a feed name, and their offsets from UTC.

use chrono::TimeDelta;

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
/// Other zones whose names have one usual meaning. `IST`, for one, has three, and is left out.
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

/// Returns the offset of a zone by its `name` in upper case.
pub fn named_offset(name: &str) -> Option<TimeDelta> {
    let (_, minutes) = STANDARD_ZONES
        .iter()
        .chain(&OTHER_ZONES)
        .find(|(zone, _)| *zone == name)?;
    Some(TimeDelta::minutes(*minutes))
}

/// Returns whether RFC 822 defines a zone of this `name`, in any case.
pub fn is_standard(name: &str) -> bool {
    is_military(name)
        || STANDARD_ZONES
            .iter()
            .any(|(zone, _)| zone.eq_ignore_ascii_case(name))
}

/// Returns whether a zone's `name` is one letter. RFC 2822 says to take such a zone as UTC, because
/// their signs were once defined wrongly.
pub fn is_military(name: &str) -> bool {
    matches!(name.as_bytes(), [letter] if letter.is_ascii_alphabetic())
}

/// Parses an offset like `+0100`, `+01:00` or `+1`. The text must start with its sign.
pub fn parse_offset(text: &str) -> Option<TimeDelta> {
    let digits = text[1..].split_whitespace().next()?.replace(':', "");
    let number = i64::from(digits.parse::<u16>().ok()?);
    let has_minutes = digits.len() > 2;
    let hours = if has_minutes { number / 100 } else { number };
    let minutes = if has_minutes { number % 100 } else { 0 };
    if hours >= 24 || minutes >= 60 {
        return None;
    }
    let offset = TimeDelta::hours(hours) + TimeDelta::minutes(minutes);
    Some(if text.starts_with('-') {
        -offset
    } else {
        offset
    })
}
