//! Tests of [`Cron`]: each gives an expression and the runs or the error that it leads to.

use std::iter;

use chrono::{Datelike, NaiveDateTime, TimeZone};
use chrono_tz::Tz;

use super::Cron;
use crate::base::time::Timestamp;

/// Checks the first runs after `from`. All are local times, the runs with their offset and without
/// the year.
#[track_caller]
fn check(expression: &str, zone: &str, from: &str, expected: &[&str]) {
    let zone: Tz = zone.parse().unwrap();
    let cron = Cron::parse(expression, zone).unwrap();
    let from = NaiveDateTime::parse_from_str(from, "%F %R").unwrap();
    let from = zone.from_local_datetime(&from).earliest().unwrap().to_utc();
    let runs: Vec<_> = iter::successors(cron.next_after(from), |&run| cron.next_after(run))
        .take(expected.len())
        .map(|run| {
            run.with_timezone(&zone)
                .format("%a %m-%d %T%:::z")
                .to_string()
        })
        .collect();
    assert_eq!(runs, expected);
}

/// Checks the days on which a job for midnight UTC first runs after 1 January 2026.
#[track_caller]
fn check_days(expression: &str, expected: &[&str]) {
    let runs: Vec<_> = expected
        .iter()
        .map(|day| format!("{day} 00:00:00+00"))
        .collect();
    check(
        expression,
        "UTC",
        "2026-01-01 00:00",
        &runs.iter().map(String::as_str).collect::<Vec<_>>(),
    );
}

#[test]
fn sunday_is_0_or_7_in_unix_and_1_in_quartz() {
    for sunday in [
        "0 0 * * 0",
        "0 0 * * 7",
        "0 0 * * sun",
        "0 0 0 ? * 1",
        "0 0 0 ? * SUN *",
        "@weekly",
    ] {
        check_days(sunday, &["Sun 01-04", "Sun 01-11"]);
    }
    for weekend in [
        "0 0 * * 5-7",
        "0 0 * * 0,5,6",
        "0 0 * * fri-sun",
        "0 0 0 ? * 6-1",
    ] {
        check_days(
            weekend,
            &["Fri 01-02", "Sat 01-03", "Sun 01-04", "Fri 01-09"],
        );
    }
    check_days("0 0 * * */3", &["Sat 01-03", "Sun 01-04", "Wed 01-07"]);
    check_days(
        "0 0 * * 0-7",
        &["Fri 01-02", "Sat 01-03", "Sun 01-04", "Mon 01-05"],
    );
}

#[test]
fn a_step_needs_no_start() {
    check(
        "0 /15 * * * ?",
        "UTC",
        "2026-01-01 00:40",
        &["Thu 01-01 00:45:00+00", "Thu 01-01 01:00:00+00"],
    );
    check_days("0 0 0 /10 * ?", &["Sun 01-11", "Wed 01-21"]);
}

#[test]
fn unix_runs_on_either_day_when_both_are_given() {
    check_days("0 0 6 * 5", &["Fri 01-02", "Tue 01-06", "Fri 01-09"]);
    check_days("0 0 */2 * 5", &["Fri 01-09", "Fri 01-23"]);
}

#[test]
fn last_days() {
    check_days("0 0 0 L * ?", &["Sat 01-31", "Sat 02-28", "Tue 03-31"]);
    check_days("0 0 0 L-2 * ?", &["Thu 01-29", "Thu 02-26"]);
    check_days("0 0 0 LW * ?", &["Fri 01-30", "Fri 02-27", "Tue 03-31"]);
    check_days("0 0 0 ? * 6L", &["Fri 01-30", "Fri 02-27", "Fri 03-27"]);
    check_days("0 0 0 ? * L", &["Sat 01-03", "Sat 01-10"]);
    check_days("0 0 * * 5L", &["Fri 01-30"]);
}

#[test]
fn the_nearest_weekday_stays_in_its_month() {
    check_days("0 0 0 15W 2,8 ?", &["Mon 02-16", "Fri 08-14"]);
    check_days("0 0 0 1W 8 ?", &["Mon 08-03"]);
    check_days("0 0 0 31W 4,5 ?", &["Fri 05-29"]);
}

#[test]
fn nth_weekdays() {
    check_days("0 0 0 ? * 6#3", &["Fri 01-16", "Fri 02-20"]);
    check_days("0 0 0 ? * MON#5", &["Mon 03-30", "Mon 06-29"]);
}

#[test]
fn steps_and_ranges_over_midnight() {
    check(
        "10/25 * * * * ?",
        "UTC",
        "2026-01-01 00:00",
        &[
            "Thu 01-01 00:00:10+00",
            "Thu 01-01 00:00:35+00",
            "Thu 01-01 00:01:10+00",
        ],
    );
    check(
        "*/60 23-0 * * *",
        "UTC",
        "2026-01-01 12:00",
        &[
            "Thu 01-01 23:00:00+00",
            "Fri 01-02 00:00:00+00",
            "Fri 01-02 23:00:00+00",
        ],
    );
}

#[test]
fn a_daily_job_runs_once_on_both_daylight_saving_days() {
    let berlin = |from, runs| check("30 2 * * *", "Europe/Berlin", from, runs);
    berlin(
        "2026-03-28 12:00",
        &["Sun 03-29 03:00:00+02", "Mon 03-30 02:30:00+02"],
    );
    berlin(
        "2026-10-24 12:00",
        &["Sun 10-25 02:30:00+02", "Mon 10-26 02:30:00+01"],
    );
    berlin("2026-10-25 02:45", &["Mon 10-26 02:30:00+01"]);
}

#[test]
fn an_hourly_job_keeps_its_pace_on_both() {
    let berlin = |from, runs| check("15,45 * * * *", "Europe/Berlin", from, runs);
    berlin(
        "2026-03-29 01:30",
        &["Sun 03-29 01:45:00+01", "Sun 03-29 03:15:00+02"],
    );
    berlin(
        "2026-10-25 02:00",
        &[
            "Sun 10-25 02:15:00+02",
            "Sun 10-25 02:45:00+02",
            "Sun 10-25 02:15:00+01",
            "Sun 10-25 02:45:00+01",
            "Sun 10-25 03:15:00+01",
        ],
    );
}

#[test]
fn a_year_ends_the_schedule() {
    let cron = Cron::parse("0 0 0 1 1 ? 2027", Tz::UTC).unwrap();
    let only = cron.next_after(Timestamp::UNIX_EPOCH).unwrap();
    assert_eq!((only.year(), cron.next_after(only)), (2027, None));
}

#[test]
fn mistakes_are_named() {
    for (expression, cause) in [
        ("61 * * * *", "`61` is not a valid minute"),
        ("* * * *", "found 4"),
        ("0 0 * * 8", "`8` is not a valid day of the week"),
        ("0 0 0 ? * 0", "`0` is not a valid day of the week"),
        ("0 0 0 ? * 2#6", "`2#6`"),
        ("0 0 0 1 * MON", "write `?`"),
        ("0 0 30 2 *", "no such day"),
        ("*/0 * * * *", "`*/0`"),
        ("1,,2 * * * *", "not a valid minute"),
    ] {
        let error = Cron::parse(expression, Tz::UTC).unwrap_err().to_string();
        assert!(error.contains(cause), "{expression}: {error}");
    }
}
