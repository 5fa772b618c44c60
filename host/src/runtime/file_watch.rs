//! Waits until one of the config's files changes, for `--watch`.
//!
//! It looks at each [`FileStamp`] again and again. Unlike the kernel's notifications, that follows
//! swapped symbolic links, and works on network file systems and in containers' mounts.

use std::time::Duration;

use tokio::time::sleep;

use crate::base::blocking;
use crate::base::file_stamp::FileStamp;

const CHECK_INTERVAL: Duration = Duration::from_millis(200);
/// A change counts once the file has been left alone for this long, so that none is read half
/// written.
const SETTLE_TIME: Duration = Duration::from_millis(100);
/// A directory that never comes to rest is waited for this many times.
const MAX_SETTLE_CHECKS: usize = 20;
/// Each check looks at this many of the first stamps, and at as many of the others in turn.
const STAMPS_PER_CHECK: usize = 1000;

/// Returns once any of the files has changed. Those that matter most come first.
pub async fn wait_for_change(mut stamps: Vec<FileStamp>) {
    let first_count = stamps.len().min(STAMPS_PER_CHECK);
    let (first, others) = stamps.split_at_mut(first_count);
    let mut turns: Vec<_> = others.chunks_mut(STAMPS_PER_CHECK).collect();
    for check in 0usize.. {
        sleep(CHECK_INTERVAL).await;
        let turn = match check.checked_rem(turns.len()) {
            Some(index) => &mut *turns[index],
            None => &mut [],
        };
        let mut has_changed = || blocking::in_place(|| renew_all(first) | renew_all(turn));
        if !has_changed() {
            continue;
        }
        for _ in 0..MAX_SETTLE_CHECKS {
            sleep(SETTLE_TIME).await;
            if !has_changed() {
                break;
            }
        }
        return;
    }
}

fn renew_all(stamps: &mut [FileStamp]) -> bool {
    stamps
        .iter_mut()
        .fold(false, |any, stamp| stamp.renew() | any)
}
