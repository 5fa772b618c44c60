//! Keeps the running tasks in step with the config and the leases, until the run ends.
//!
//! The [`Supervisor`] is one loop over all that can change what should run: a signal, a lease, a
//! task that ends, and a reload. It then has the [`TaskSet`] follow the [`Plan`]. In a cluster,
//! [`LeasedWork`] says which part of the plan is this node's. `shutdown` ends the run.

mod leased_work;
mod shutdown;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};
use tracing::{error, info};

use super::cluster::LeaseChange;
use super::plan::Plan;
use super::prepare::PreparedConfig;
use super::reload::Reloader;
use super::signals::StopSignals;
use super::source::Start;
use super::task_set::{TaskEnd, TaskSet};
use super::{Run, background, completion, leftovers};
use crate::base::memory::release_free_pages;
use crate::config::Config;
use crate::model::ids::WorkId;
use leased_work::LeasedWork;

/// What a reload has removed is reported a second time if its tasks took longer than this to end.
const MIN_REPORT_INTERVAL: Duration = Duration::from_secs(1);

/// Owns the tasks of a run, from their start to their end.
pub struct Supervisor {
    run: Run,
    task_set: TaskSet,
    reloader: Option<Reloader>,
    /// This node's part of the work. Without shared state it is `None`, and all work runs here.
    leased_work: Option<LeasedWork>,
    /// How many scheduled sources the plan has.
    poll_count: usize,
    removal: Option<Removal>,
    /// Completes when nothing is left to do. It is `None` while that is known not to be so.
    completion: Option<BoxFuture<'static, ()>>,
}

/// A reload that has removed work, whose last polls may still add events.
struct Removal {
    old_plan: Arc<Plan>,
    reloaded_at: Instant,
}

/// How a run has ended.
pub struct Ending {
    /// The signal that has stopped the run, if one did.
    pub signal: Option<i32>,
    /// How many events are left in the outbox, if that is known.
    pub undelivered: Option<u64>,
}

impl Supervisor {
    /// Starts the tasks of the plan. With shared state, it starts to join the cluster instead.
    pub fn start(run: Run, reloader: Option<Reloader>) -> Self {
        let mut supervisor = Self {
            task_set: TaskSet::new(run.shared.clone()),
            reloader,
            leased_work: LeasedWork::start(&run),
            poll_count: 0,
            removal: None,
            completion: None,
            run,
        };
        supervisor.adopt_plan();
        spawn_blocking(release_free_pages);
        supervisor
    }

    /// Supervises the tasks until a signal comes or nothing is left to do, and then shuts down.
    pub async fn run(mut self, signals: &mut StopSignals) -> Result<Ending> {
        let outcome = self.supervise(signals).await;
        let undelivered = self.shut_down(&outcome, signals).await;
        Ok(Ending {
            signal: outcome?,
            undelivered,
        })
    }

    /// Handles events until the run should end. Returns the signal that ended it, if one did.
    async fn supervise(&mut self, signals: &mut StopSignals) -> Result<Option<i32>> {
        let shared = self.run.shared.clone();
        // With `--watch`, a file may yet bring something to do.
        let can_complete = !self.reloader.as_ref().is_some_and(Reloader::watches_files);
        loop {
            let deadline = self.leased_work.as_ref().and_then(LeasedWork::deadline);
            let lease_change = self.leased_work.as_mut().map(LeasedWork::next_change);
            let plan = self.run.plan.borrow().clone();
            let store = &self.run.shared.store;
            let reload = self
                .reloader
                .as_mut()
                .map(|reloader| reloader.next(plan, store));
            tokio::select! {
                biased;
                signal = signals.next() => {
                    info!("stopping");
                    return Ok(Some(signal));
                }
                Some(Some(change)) = OptionFuture::from(lease_change) => {
                    self.handle_lease_change(change).await;
                }
                (id, end) = self.task_set.next_end() => match end {
                    TaskEnd::ClosedPipe => return Ok(None),
                    _ => self.handle_task_end(id),
                },
                Some(loaded) = OptionFuture::from(reload) => {
                    self.reload(loaded);
                    spawn_blocking(release_free_pages);
                }
                () = shared.commands_found.notified(), if !shared.is_once() => {
                    if self.task_set.attend_to_commands() {
                        self.adopt_plan();
                    }
                }
                Some(()) = OptionFuture::from(self.completion.as_mut()), if can_complete => return Ok(None),
                Some(()) = OptionFuture::from(deadline.map(sleep_until)) => {
                    self.report_missing_work()?;
                    return Ok(None);
                }
            }
        }
    }

    /// Fails a `--once` run that has not got the leases of all its work in time.
    fn report_missing_work(&self) -> Result<()> {
        if self.run.shared.store.holds_lease() && self.task_set.finished_count() == 0 {
            bail!(
                "the state is in use by another node, and --once needs all of its sources and \
                 sinks; stop that one first"
            );
        }
        error!("stopped, because this node has not got its work back");
        self.run.shared.note_failure();
        Ok(())
    }

    fn plan(&self) -> Arc<Plan> {
        self.run.plan.borrow().clone()
    }

    /// Puts a new plan into effect.
    fn adopt_plan(&mut self) {
        let plan = self.plan();
        let shared = self.run.shared.clone();
        self.poll_count = plan.poll_count();
        self.completion = if self.leased_work.is_some() && !shared.is_once() {
            Some(completion::finish_in_cluster(shared, plan).boxed())
        } else {
            None
        };
        self.reconcile_tasks();
        self.drain_if_polls_finished();
    }

    /// Starts and stops tasks, so that this node's part of the plan runs.
    fn reconcile_tasks(&mut self) {
        let plan = self.plan();
        match &mut self.leased_work {
            Some(work) => {
                work.check_for_all_work(&plan);
                self.task_set.reconcile(&plan, |id| work.may_run(id));
            }
            None => self.task_set.reconcile(&plan, |_| true),
        }
    }

    /// Once no source has a poll to come, lets the run end when the consumers have drained.
    fn drain_if_polls_finished(&mut self) {
        if self.completion.is_none()
            && self.task_set.finished_count() == self.poll_count
            && !self.task_set.has_polls()
        {
            let drain = completion::drain(self.run.shared.clone(), self.plan());
            self.completion = Some(drain.boxed());
        }
    }

    /// Starts the successor of a task that has ended, if this node's part of the plan has one.
    fn handle_task_end(&mut self, id: WorkId) {
        let is_ours = match &mut self.leased_work {
            Some(work) => {
                let is_kept = work.keeps(&id);
                work.note_task_end(&id, &self.task_set);
                is_kept
            }
            None => true,
        };
        if is_ours && let Some(unit) = self.plan().units.get(&id) {
            self.task_set.start(&id, unit, Start::ByState);
        }
        self.finish_removal();
        self.drain_if_polls_finished();
    }

    /// Reports again what a reload has removed, once the last of its tasks has ended.
    fn finish_removal(&mut self) {
        if self.removal.is_none() || self.task_set.has_stopping_tasks() {
            return;
        }
        let removal = self.removal.take();
        if let Some(removal) = removal
            && removal.reloaded_at.elapsed() > MIN_REPORT_INTERVAL
        {
            self.spawn_removal_report(removal.old_plan);
        }
    }

    fn spawn_removal_report(&self, old_plan: Arc<Plan>) {
        let shared = self.run.shared.clone();
        let plan = self.plan();
        tokio::spawn(async move { leftovers::report_removed(&shared, &plan, &old_plan).await });
    }

    async fn handle_lease_change(&mut self, change: LeaseChange) {
        let shared = &self.run.shared;
        let work = self.leased_work.as_mut().expect("only a node has leases");
        match change {
            LeaseChange::Gained(gained) => {
                // The controls are read before anything starts, since it may be paused.
                if work.holds_nothing() {
                    let plan = self.run.plan.borrow().clone();
                    let _ = background::apply_controls(shared).await;
                    let _ = leftovers::report_removed(shared, &plan, &plan).await;
                }
                work.gain(gained);
            }
            LeaseChange::Surplus(surplus) => work.give_up(surplus, &self.task_set),
            LeaseChange::Lost(rejoin_guard) => {
                self.task_set.abort_all();
                work.lose_all(rejoin_guard, &self.task_set);
            }
        }
        self.reconcile_tasks();
    }

    /// Switches to a config that was loaded again. If that has failed, the old one goes on.
    fn reload(&mut self, loaded: Result<(Config, PreparedConfig)>) {
        let old_plan = self.plan();
        let planned = loaded
            .and_then(|(config, prepared)| self.run.planner.plan(&config, &prepared, &old_plan));
        let monitor = &self.run.shared.monitor;
        let plan = match planned {
            Ok(plan) => Arc::new(plan),
            Err(error) => {
                monitor.set_reload_error(Some(format!("{error:#}")));
                error!("not reloaded; the old config goes on: {error:#}");
                return;
            }
        };
        let changes = plan.changes_since(&old_plan);
        monitor.set_reload_error(None);
        plan.report_broken_entries(&self.run.shared);
        self.run.plan.send_replace(plan);
        self.adopt_plan();
        info!(
            "reloaded: {} added, {} changed, {} removed",
            changes.added, changes.changed, changes.removed
        );
        if changes.removed > 0 {
            self.removal = Some(Removal {
                old_plan: old_plan.clone(),
                reloaded_at: Instant::now(),
            });
            self.spawn_removal_report(old_plan);
        }
    }
}
