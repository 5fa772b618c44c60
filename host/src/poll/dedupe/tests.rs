use super::*;

const DAY: Duration = Duration::from_secs(24 * 3600);

fn sight(seen: &mut Seen, key: u32) -> Verdict {
    seen.sight(Key::new(Space::Key, &key.to_le_bytes()), Content::NONE, Rule::Changes, 0).verdict
}

#[test]
fn a_key_is_forgotten_once_it_has_not_been_returned_for_long_enough() {
    let mut seen = Seen::default();
    assert_eq!([1, 2, 3].map(|key| sight(&mut seen, key)), [Verdict::New; 3]);
    seen.finish_poll(Duration::ZERO, 2 * DAY);
    sight(&mut seen, 1);
    seen.finish_poll(2 * DAY, 2 * DAY);
    assert_eq!(sight(&mut seen, 2), Verdict::Repeat);
    seen.finish_poll(DAY, 2 * DAY);
    assert_eq!(
        [1, 2, 3].map(|key| sight(&mut seen, key)),
        [Verdict::Repeat, Verdict::Repeat, Verdict::New]
    );
}

#[test]
fn the_log_stays_in_proportion_to_the_keys_and_loses_none() {
    let (mut seen, mut stored) = (Seen::default(), Vec::new());
    for poll in 0..200 {
        let new = (poll * 10..poll * 10 + 100)
            .filter(|key| sight(&mut seen, *key) == Verdict::New)
            .count();
        assert_eq!(new, if poll == 0 { 100 } else { 10 });
        seen.finish_poll(DAY, 5 * DAY);
        let log = seen.take_log();
        stored.retain(|_| !log.replaces_all);
        stored.extend(log.blocks);
        assert!(stored.concat().len() < 40_000);
        seen = Seen::default();
        stored.iter().for_each(|block| seen.replay(block, None).unwrap());
    }
    assert!(seen.remembered.iter().count() < 400);
}

#[test]
fn the_log_stays_short_with_dedupe_off_and_while_polls_keep_failing() {
    for (space, finishes) in [(Space::ContentInPoll, true), (Space::Key, false)] {
        let (mut seen, mut stored) = (Seen::default(), Vec::new());
        for poll in 0..100 {
            seen.begin_poll(false);
            for key in 0..200_u32 {
                let key = Key::new(space, &key.to_le_bytes());
                let verdict = seen.sight(key, Content::NONE, Rule::Copies, 0).verdict;
                assert_eq!(verdict == Verdict::New, finishes || poll == 0);
            }
            if finishes {
                seen.finish_poll(DAY, DAY);
            }
            let log = seen.take_log();
            stored.retain(|_| !log.replaces_all);
            stored.extend(log.blocks);
            assert!(stored.concat().len() < 50_000);
            seen = Seen::default();
            stored.iter().for_each(|block| seen.replay(block, None).unwrap());
        }
    }
}
