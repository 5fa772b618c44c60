//! Holds a poll up while its source's undelivered events and dead letters fill `max_outbox`.
//!
//! The size of those in bytes is the backlog. [`Runner::wait_for_room`] reads it again whenever a
//! consumer makes progress. While it does not shrink, the wait goes through the [`Stage`]s.

use std::time::Duration;

use anyhow::{Result, bail};
use bytesize::ByteSize;
use tokio::time::{Instant, timeout};
use tracing::warn;

use super::Runner;
use crate::runtime::shared::Mode;

/// A backlog that has not shrunk for this long has stalled.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);
/// The backlog is read at least this often, since another node or process can shrink it too.
const BACKLOG_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// What one wait has done so far about a stalled backlog. The stages come in this order.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// The backlog has not stalled yet.
    Draining,
    /// The events for sinks that have left the config are counted, and no longer take up room.
    OrphansCounted,
    /// The log has said that the source is paused.
    Warned,
}

impl Runner {
    /// Returns the backlog at which the source pauses. Events for a sink that has left the config
    /// come on top of `max_outbox`, since they cannot be waited out and do not grow.
    pub(super) fn max_backlog(&self) -> u64 {
        let max_outbox = self.shared.max_outbox();
        max_outbox.saturating_add(self.control.lock().orphaned)
    }

    /// Waits until the backlog is below its limit, and returns it. With `--once`, this fails when
    /// the consumers have been stuck for all of `--drain`.
    pub(super) async fn wait_for_room(&self, mut backlog: u64) -> Result<u64> {
        let limit = ByteSize(self.shared.max_outbox());
        let mut shrank_at = Instant::now();
        let mut stage = Stage::Draining;
        while backlog >= self.max_backlog() {
            // This is made before the backlog is read, so that no progress in between is missed.
            let progress = self.shared.consumer_states.progress.notified();
            let previous = backlog;
            backlog = self.shared.store.backlog(self.name()).await?;
            if backlog < previous {
                shrank_at = Instant::now();
                continue;
            }

            // Counting orphans reads every event, so it is not done while the backlog moves.
            if stage == Stage::Draining && shrank_at.elapsed() >= STALL_TIMEOUT {
                stage = Stage::OrphansCounted;
                self.count_orphans().await?;
                continue;
            }
            if stage != Stage::Draining && self.should_give_up(shrank_at, backlog).await? {
                bail!(
                    "stopped, because its undelivered events and dead letters fill `max_outbox` \
                     ({limit})"
                );
            }
            if stage == Stage::OrphansCounted && shrank_at.elapsed() >= STALL_TIMEOUT {
                stage = Stage::Warned;
                warn!(
                    source = self.name(),
                    "paused while its undelivered events and dead letters fill `max_outbox` \
                     ({limit})"
                );
            }
            self.control.lock().is_outbox_full = true;
            let _ = timeout(BACKLOG_CHECK_INTERVAL, progress).await;
        }
        self.control.lock().is_outbox_full = false;
        Ok(backlog)
    }

    /// Updates how many bytes of the backlog are for sinks that have left the config.
    async fn count_orphans(&self) -> Result<()> {
        let consumers = self.shared.consumers();
        let orphaned = self.shared.store.orphaned(self.name(), &consumers).await?;
        self.control.lock().orphaned = orphaned;
        Ok(())
    }

    /// Returns whether `--once` has waited all of `--drain` for a backlog that nothing will shrink.
    async fn should_give_up(&self, shrank_at: Instant, backlog: u64) -> Result<bool> {
        let Mode::Once { drain } = self.shared.mode else {
            return Ok(false);
        };
        if shrank_at.elapsed() <= drain {
            return Ok(false);
        }
        let consumers = &self.rules.source.output.consumers;
        if self.shared.expects_progress(shrank_at, consumers).await {
            return Ok(false);
        }
        // The consumers may have no work because they have just finished it.
        Ok(self.shared.store.backlog(self.name()).await? >= backlog)
    }
}
