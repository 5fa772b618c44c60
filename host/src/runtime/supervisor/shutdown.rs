//! How the [`Supervisor`] ends a run: it stops the tasks, reports what is left in the outbox, and
//! leaves the cluster. A further signal cuts any of that short.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, timeout};

use super::Supervisor;
use crate::http::finish_renewals;
use crate::runtime::signals::StopSignals;
use crate::runtime::{background, heartbeat, leftovers};

/// Sinks get this long to take what is stored, and as long again to finish a write.
const STOP_GRACE: Duration = Duration::from_secs(4);
/// An aborted poll whose module is spinning is not waited for longer than this.
const POLL_ABORT_TIMEOUT: Duration = Duration::from_millis(200);
/// A state file always answers in the end, unlike a database, which may hang.
const STATE_FILE_TIMEOUT: Duration = Duration::from_secs(3600);

impl Supervisor {
    /// Ends the run, and returns how many events are left in the outbox, if that is known. They
    /// are not counted if the `outcome` of the run is an error.
    pub(super) async fn shut_down(
        mut self,
        outcome: &Result<Option<i32>>,
        signals: &mut StopSignals,
    ) -> Option<u64> {
        tokio::select! {
            _ = timeout(2 * STOP_GRACE, self.stop_tasks()) => {}
            _ = signals.next() => return None,
        }
        self.task_set.abort_all();
        tokio::select! {
            undelivered = self.close(outcome) => undelivered,
            _ = signals.next() => None,
        }
    }

    /// Stops the polls at once, and the consumers when they have nothing left. In a cluster, the
    /// lease of each is released as it ends.
    async fn stop_tasks(&mut self) {
        if let Some(work) = &self.leased_work {
            work.leases.begin_leaving();
        }
        self.task_set.abort_polls();
        let _ = timeout(POLL_ABORT_TIMEOUT, self.join_polls()).await;
        self.run.shared.is_stopping.send_replace(true);
        self.task_set.stop_all(Instant::now() + STOP_GRACE);
        if let Some(work) = &mut self.leased_work {
            // The node that takes over must find all that the aborted polls have committed.
            let flushed = timeout(STOP_GRACE, self.run.shared.store.flush()).await;
            if flushed.is_ok() {
                work.release_idle_work(&self.task_set);
            }
        }
        while self.task_set.has_consumers()
            && let Some((id, _)) = self.task_set.join_next().await
        {
            if let Some(work) = &self.leased_work
                && !id.is_poll()
            {
                work.leases.release(id);
            }
        }
    }

    async fn join_polls(&mut self) {
        while self.task_set.has_polls() && self.task_set.join_next().await.is_some() {}
    }

    /// Saves what is still in memory, reports the undelivered events, and leaves the cluster.
    async fn close(&mut self, outcome: &Result<Option<i32>>) -> Option<u64> {
        finish_renewals().await;
        let shared = &self.run.shared;
        let report = async {
            background::save_history(shared).await;
            heartbeat::save_all_outcomes(shared).await;
            match outcome {
                Ok(_) => leftovers::report_undelivered(shared).await,
                Err(_) => None,
            }
        };
        let store_timeout = match self.leased_work {
            Some(_) => STOP_GRACE,
            None => STATE_FILE_TIMEOUT,
        };
        let undelivered = timeout(store_timeout, report).await.ok().flatten();
        if let Some(work) = self.leased_work.take() {
            work.leases.leave().await;
        }
        undelivered
    }
}
