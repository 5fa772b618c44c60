use super::*;
use crate::model::digest::{ContentDigest, KeyDigest, KeyNamespace};

const DAY: Duration = Duration::from_secs(24 * 3600);

fn observe(dedupe_index: &mut DedupeIndex, key: u32) -> Verdict {
    dedupe_index
        .observe(
            KeyDigest::new(KeyNamespace::Key, &key.to_le_bytes()),
            ContentDigest::NONE,
            Rule::Changes,
            0,
        )
        .verdict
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
    let (mut dedupe_index, mut stored) = (DedupeIndex::default(), Vec::new());
    for poll in 0..200 {
        let new = (poll * 10..poll * 10 + 100)
            .filter(|key| observe(&mut dedupe_index, *key) == Verdict::New)
            .count();
        assert_eq!(new, if poll == 0 { 100 } else { 10 });
        dedupe_index.finish_poll(DAY, 5 * DAY);
        let log = dedupe_index.take_log();
        stored.retain(|_| !log.replaces_all);
        stored.extend(log.blocks);
        assert!(stored.concat().len() < 40_000);
        dedupe_index = DedupeIndex::default();
        stored
            .iter()
            .for_each(|block| dedupe_index.replay(block, None).unwrap());
    }
    assert!(dedupe_index.remembered.iter().count() < 400);
}

#[test]
fn the_log_stays_short_with_dedupe_off_and_while_polls_keep_failing() {
    for (space, finishes) in [
        (KeyNamespace::ContentInPoll, true),
        (KeyNamespace::Key, false),
    ] {
        let (mut dedupe_index, mut stored) = (DedupeIndex::default(), Vec::new());
        for poll in 0..100 {
            dedupe_index.begin_poll(false);
            for key in 0..200_u32 {
                let key = KeyDigest::new(space, &key.to_le_bytes());
                let verdict = dedupe_index
                    .observe(key, ContentDigest::NONE, Rule::Copies, 0)
                    .verdict;
                assert_eq!(verdict == Verdict::New, finishes || poll == 0);
            }
            if finishes {
                dedupe_index.finish_poll(DAY, DAY);
            }
            let log = dedupe_index.take_log();
            stored.retain(|_| !log.replaces_all);
            stored.extend(log.blocks);
            assert!(stored.concat().len() < 50_000);
            dedupe_index = DedupeIndex::default();
            stored
                .iter()
                .for_each(|block| dedupe_index.replay(block, None).unwrap());
        }
    }
}
