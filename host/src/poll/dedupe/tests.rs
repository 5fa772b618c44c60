//! Tests that a [`DedupeIndex`] forgets keys on time, and that its log stays short and complete.

use std::time::Duration;

use super::{DedupeIndex, Rule, Verdict};
use crate::model::digest::{ContentDigest, KeyDigest, KeyNamespace};

const DAY: Duration = Duration::from_secs(24 * 3600);

fn observe(dedupe_index: &mut DedupeIndex, key: u32) -> Verdict {
    let key = KeyDigest::new(KeyNamespace::Key, &key.to_le_bytes());
    let observation = dedupe_index.observe(key, ContentDigest::NONE, Rule::Changes, 0);
    observation.verdict
}

/// Adds the index's changes to the `stored` blocks, and rebuilds the index from those.
fn save_and_reload(dedupe_index: &mut DedupeIndex, stored: &mut Vec<Vec<u8>>) {
    let log = dedupe_index.take_log();
    if log.replaces_all {
        stored.clear();
    }
    stored.extend(log.blocks);
    *dedupe_index = DedupeIndex::default();
    for block in stored {
        dedupe_index.replay(block, None).unwrap();
    }
}

#[test]
fn a_key_is_forgotten_once_it_has_not_been_returned_for_long_enough() {
    let mut dedupe_index = DedupeIndex::default();
    assert_eq!(
        [1, 2, 3].map(|key| observe(&mut dedupe_index, key)),
        [Verdict::New; 3]
    );
    dedupe_index.finish_poll(Duration::ZERO, 2 * DAY);
    observe(&mut dedupe_index, 1);
    dedupe_index.finish_poll(2 * DAY, 2 * DAY);
    assert_eq!(observe(&mut dedupe_index, 2), Verdict::Repeat);
    dedupe_index.finish_poll(DAY, 2 * DAY);
    assert_eq!(
        [1, 2, 3].map(|key| observe(&mut dedupe_index, key)),
        [Verdict::Repeat, Verdict::Repeat, Verdict::New]
    );
}

#[test]
fn the_log_stays_in_proportion_to_the_keys_and_loses_none() {
    let mut dedupe_index = DedupeIndex::default();
    let mut stored = Vec::new();
    for poll in 0..200 {
        let new = (poll * 10..poll * 10 + 100)
            .filter(|key| observe(&mut dedupe_index, *key) == Verdict::New)
            .count();
        assert_eq!(new, if poll == 0 { 100 } else { 10 });
        dedupe_index.finish_poll(DAY, 5 * DAY);
        save_and_reload(&mut dedupe_index, &mut stored);
        assert!(stored.concat().len() < 40_000);
    }
    assert!(dedupe_index.remembered.iter().count() < 400);
}

#[test]
fn the_log_stays_short_with_dedupe_off_and_while_polls_keep_failing() {
    for (namespace, finishes) in [
        (KeyNamespace::ContentInPoll, true),
        (KeyNamespace::Key, false),
    ] {
        let mut dedupe_index = DedupeIndex::default();
        let mut stored = Vec::new();
        for poll in 0..100 {
            dedupe_index.begin_poll(false);
            for key in 0..200_u32 {
                let key = KeyDigest::new(namespace, &key.to_le_bytes());
                let observation = dedupe_index.observe(key, ContentDigest::NONE, Rule::Copies, 0);
                assert_eq!(observation.verdict == Verdict::New, finishes || poll == 0);
            }
            if finishes {
                dedupe_index.finish_poll(DAY, DAY);
            }
            save_and_reload(&mut dedupe_index, &mut stored);
            assert!(stored.concat().len() < 50_000);
        }
    }
}
