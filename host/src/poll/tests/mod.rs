//! Tests of whole polls: what they deliver, where they leave the watermark, and when the next one
//! is due. Each test drives a [`World`].

mod world;

use std::collections::{BTreeMap, HashMap};
use std::slice;
use std::time::Duration;

use chrono::TimeDelta;
use proptest::prelude::*;

use crate::base::json::Json;
use crate::base::testing::seeded_config;
use crate::base::time::between;
use crate::model::hook::{Hook, HookOutcome};
use crate::model::page::{Item, Labels, NextPage, Page};
use world::{Row, World};

/// Returns what the hooks find on the page of this `number`, counted from 1.
fn page(pages: &[Vec<Row>], number: usize, watermark: impl Fn(Row) -> Option<Json>) -> HookOutcome {
    let item = |row: &Row| {
        let labels = Labels {
            key: Some(row.0.to_string()),
            watermark: watermark(*row),
            ..Labels::default()
        };
        Item::new(Json::of(row), labels)
    };
    let next = (number < pages.len()).then(|| NextPage::Cursor(Json::of(&number)));
    HookOutcome::Page(Page {
        items: pages[number - 1].iter().map(item).collect(),
        next,
        ..Page::default()
    })
}

/// Returns the values of each key, in their order.
fn by_key(rows: impl IntoIterator<Item = Row>) -> BTreeMap<u8, Vec<u8>> {
    let mut values = BTreeMap::<_, Vec<_>>::new();
    for (key, value) in rows {
        values.entry(key).or_default().push(value);
    }
    values
}

/// Returns the values of one key that a whole poll delivers, by the manual's rule for `changes`.
fn changes(before: &[u8], now: &[u8]) -> Vec<u8> {
    let copies = |values: &[u8], value| values.iter().filter(|other| **other == value).count();
    let is_new = |&index: &usize| {
        copies(&now[..=index], now[index]) > copies(before, now[index])
            || (index + 1 == now.len() && now.last() != before.last())
    };
    (0..now.len())
        .filter(is_new)
        .map(|index| now[index])
        .collect()
}

fn pages() -> impl Strategy<Value = Vec<Vec<Row>>> {
    prop::collection::vec(prop::collection::vec((0..3_u8, 0..3_u8), 0..4), 1..5)
}

proptest! {
    #![proptest_config(seeded_config())]

    #[test]
    fn dedupe_follows_its_rule_whatever_the_pages_crashes_and_restarts(
        polls in prop::collection::vec((pages(), 1..6_usize, any::<bool>()), 1..6),
        dedupe in prop::sample::select(&["changes", "key", "off"][..]),
        atomic: bool,
        reverse: bool,
    ) {
        let settings = format!("dedupe = '{dedupe}'\natomic = {atomic}\nreverse = {reverse}");
        let mut world = World::new(&settings, &[Hook::Split, Hook::Key]);
        let mut before = HashMap::<u8, Vec<u8>>::new();
        for (pages, crash_at, loses_its_page) in polls {
            world.poll(|number| (number != crash_at).then(|| page(&pages, number, |_| None)));
            let mut delivered = world.take_delivered();
            if crash_at <= pages.len() {
                prop_assert!(!atomic || delivered.is_empty());
                if loses_its_page {
                    world.loaded.state.bookmark = None;
                }
                world.poll(|number| Some(page(&pages, number, |_| None)));
                delivered.extend(world.take_delivered());
            }

            let mut expected = by_key(pages.concat());
            for (key, values) in &mut expected {
                if reverse {
                    values.reverse();
                }
                let mut collapsed = values.clone();
                collapsed.dedup();
                let previous = before.insert(*key, collapsed.clone());
                match dedupe {
                    "changes" => *values = changes(&previous.unwrap_or_default(), &collapsed),
                    "key" => values.truncate(previous.is_none().into()),
                    _ => {}
                }
            }
            expected.retain(|_, values| !values.is_empty());
            prop_assert_eq!(by_key(delivered), expected);
        }
    }

    #[test]
    fn the_watermark_is_the_greatest_so_far_and_moves_only_with_the_last_page(
        polls in prop::collection::vec(pages(), 1..4),
    ) {
        let mut world = World::new("", &[Hook::Split, Hook::Watermark]);
        let mark = |(tens, ones): Row| tens * 10 + ones;
        let watermark = |row: Row| Some(Json::of(&mark(row)));
        let mut greatest = None;
        for pages in polls {
            for last in 1..=pages.len() {
                prop_assert_eq!(&world.loaded.state.watermark, &greatest.as_ref().map(Json::of));
                world.poll(|number| (number <= last).then(|| page(&pages, number, watermark)));
            }
            greatest = greatest.max(pages.concat().into_iter().map(mark).max());
        }
        prop_assert_eq!(world.loaded.state.watermark, greatest.as_ref().map(Json::of));
    }
}

#[test]
fn a_row_that_is_edited_and_comes_again_holds_the_watermark_back() {
    let day = |(_, day): Row| {
        Some(Json::of(&if day == 99 {
            "2026-03-02".into()
        } else {
            format!("2026-02-{day:02}")
        }))
    };
    for (edited_key, expected) in [(9, Some(r#""2026-02-04""#)), (2, Some(r#""2026-02-02""#))] {
        let mut world = World::new("", &[Hook::Split, Hook::Key, Hook::Watermark]);
        let pages = [vec![(1, 1), (2, 2)], vec![(4, 4), (edited_key, 99)]];
        world.poll(|number| Some(page(&pages, number, day)));
        assert_eq!(
            world.loaded.state.watermark.as_ref().map(Json::text),
            expected
        );
    }
}

#[test]
fn a_wait_backs_off() {
    for (lines, expected) in [
        ("backoff = 'fixed'", &[10, 10, 10, 10, 10][..]),
        ("backoff = 'linear'", &[10, 20, 30, 40, 50]),
        (
            "backoff = 'exponential'\nmax_interval = '1m'",
            &[10, 20, 40, 60, 60],
        ),
        ("max_polls = 3", &[10, 10]),
        ("backoff = 'linear'\ndeadline = '45s'", &[10, 20, 15]),
    ] {
        let mut world = World::new(&format!("every = '10s'\n{lines}"), &[Hook::Until]);
        assert_eq!(
            world.intervals(5, || HookOutcome::Pending(None)),
            expected,
            "{lines}"
        );
    }
    let mut world = World::new("every = '10s'", &[Hook::Until]);
    assert_eq!(
        world.intervals(2, || HookOutcome::Pending(Some(Duration::from_secs(3)))),
        [3, 3]
    );
}

#[test]
fn back_to_back_polls_slow_down_while_they_fail() {
    let mut world = World::new("every = '0s'", &[]);
    assert_eq!(
        world.intervals(8, || HookOutcome::Broken("no".into())),
        [1, 2, 4, 8, 16, 32, 60, 60]
    );
    assert_eq!(
        world.intervals(2, || HookOutcome::Page(Page::default())),
        [0, 0]
    );
}

#[test]
fn after_a_restart_a_poll_is_at_most_every_away_and_missed_cron_runs_are_made_up_once() {
    let hours = TimeDelta::hours;
    for (schedule, stopped_for, expected) in [
        ("every = '2h'", 1, 1),
        ("every = '2h'", -50, 2),
        ("cron = '0 */2 * * *'", 1, 1),
        ("cron = '0 */2 * * *'", 48, 0),
    ] {
        let mut world = World::new(schedule, &[]);
        world.poll(|_| Some(HookOutcome::Page(Page::default())));
        world.now += hours(stopped_for);
        let due = world
            .rules
            .first_due(&world.loaded.state, world.now)
            .unwrap()
            .max(world.now);
        assert_eq!(due - world.now, hours(expected), "{schedule} {stopped_for}");
        world.now = due;
        assert_eq!(
            world.intervals(1, || HookOutcome::Page(Page::default())),
            [7200]
        );
    }
}

#[test]
fn a_value_that_goes_back_while_a_poll_is_unfinished_is_delivered() {
    let mut world = World::new("", &[Hook::Split, Hook::Key]);
    world.poll(|number| Some(page(&[vec![(0, 1)]], number, |_| None)));
    world.poll(|number| (number == 1).then(|| page(&[vec![(0, 2)], vec![]], number, |_| None)));
    world.loaded.state.bookmark = None;
    world.poll(|number| Some(page(&[vec![(0, 1)]], number, |_| None)));
    assert_eq!(world.take_delivered(), [(0, 1), (0, 2), (0, 1)]);
}

#[test]
fn a_restart_keeps_the_pause_that_the_server_asked_for() {
    let mut world = World::new("retry.times = 0", &[]);
    world.poll(|_| Some(HookOutcome::Retry(Duration::from_secs(600))));
    let due = world
        .rules
        .first_due(&world.loaded.state, world.now)
        .unwrap();
    assert_eq!(between(world.now, due).as_secs(), 600);
}

#[test]
fn a_long_stop_forgets_no_keys() {
    let mut world = World::new("", &[Hook::Split, Hook::Key]);
    for (rows, days) in [(vec![(1, 1)], 90), (vec![], 0), (vec![(1, 1)], 0)] {
        world.poll(|number| Some(page(slice::from_ref(&rows), number, |_| None)));
        world.now += TimeDelta::days(days);
    }
    assert_eq!(world.take_delivered(), [(1, 1)]);
}
