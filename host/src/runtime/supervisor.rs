//! Keeps the crew in step with the config and the leases, until the run ends.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::{error, info};

use super::cluster::{Change, Leases};
use super::plan::Plan;
use super::prepare::PreparedConfig;
use super::reload::Reloader;
use super::signals::StopSignals;
use super::task_set::{TaskEnd, TaskSet};
use super::{Run, background};
use crate::config::Config;
use crate::http::finish_renewals;
use crate::model::ids::WorkId;

/// After a signal, sinks get this long to take what is stored, and as long again to finish a write.
const STOP_GRACE: Duration = Duration::from_secs(4);

pub struct Supervisor {
    run: Run,
    task_set: TaskSet,
    reloader: Option<Reloader>,
    /// With shared state, and then only the work in `held` is ours.
    leases: Option<Leases>,
    held: HashSet<WorkId>,
    surplus: HashSet<WorkId>,
    /// The term is over, and some of its tasks are not.
    lost: Option<oneshot::Sender<()>>,
    /// For `--once` in a cluster, which starts nothing before it has all the work.
    must_have_all_by: Option<Instant>,
    polls: usize,
    /// The plan before a reload that removed something, while its last polls may still add events; and when that was.
    removed: Option<(Arc<Plan>, Instant)>,
    /// Ready when nothing is left to do.
    finishing: Option<BoxFuture<'static, ()>>,
}

impl Supervisor {
    pub fn start(run: Run, reloader: Option<Reloader>) -> Self {
        let (shared, cluster) = (&run.shared, run.shared.store.cluster());
        let mut supervisor = Self {
            task_set: TaskSet::new(shared.clone()),
            reloader,
            leases: cluster.map(|cluster| {
                Leases::start(cluster.clone(), shared.clone(), run.plan.subscribe())
            }),
            held: HashSet::new(),
            surplus: HashSet::new(),
            lost: None,
            must_have_all_by: None,
            polls: 0,
            removed: None,
            finishing: None,
            run,
        };
        supervisor.expect_all_work();
        supervisor.adopt_plan();
        supervisor
    }

    /// Returns the signal that ended it, if one did, and how many events are left.
    pub async fn run(mut self, signals: &mut StopSignals) -> Result<(Option<i32>, Option<u64>)> {
        let ended = self.supervise(signals).await;
        let shared = self.run.shared.clone();
        tokio::select! {
            _ = timeout(2 * STOP_GRACE, self.wind_down()) => {}
            _ = signals.next() => return Ok((ended?, None)),
        }
        self.task_set.abort(|_| true);
        let close = async {
            finish_renewals().await;
            let report = async {
                background::save_history(&shared).await;
                if ended.is_ok() {
                    background::report_undelivered(&shared).await
                } else {
                    None
                }
            };
            // A file always answers, but a database may hang.
            let patience = if self.leases.is_some() {
                STOP_GRACE
            } else {
                Duration::from_secs(3600)
            };
            let undelivered = timeout(patience, report).await.ok().flatten();
            OptionFuture::from(self.leases.map(Leases::leave)).await;
            undelivered
        };
        let undelivered = tokio::select! {
            undelivered = close => undelivered,
            _ = signals.next() => None,
        };
        Ok((ended?, undelivered))
    }

    /// Polls stop at once, and readers when they have nothing left. Each is handed over as it ends.
    async fn wind_down(&mut self) {
        self.leases.iter().for_each(Leases::begin_leaving);
        self.task_set.abort(WorkId::is_poll);
        // One whose module is spinning is not waited for.
        let polls_end = async {
            while self.task_set.has_polls() && self.task_set.next_ending().await.is_some() {}
        };
        let _ = timeout(Duration::from_millis(200), polls_end).await;
        self.run.shared.is_stopping.send_replace(true);
        self.task_set.stop(Instant::now() + STOP_GRACE);
        if let Some(leases) = &self.leases {
            let _ = timeout(STOP_GRACE, self.run.shared.store.flush())
                .await
                .map(|()| {
                    self.held
                        .drain()
                        .chain(self.surplus.drain())
                        .filter(|id| !self.task_set.runs(id))
                        .for_each(|id| leases.release(id));
                });
        }
        while self.task_set.has_consumers()
            && let Some((id, _)) = self.task_set.next_ending().await
        {
            self.leases
                .iter()
                .filter(|_| !id.is_poll())
                .for_each(|leases| leases.release(id.clone()));
        }
    }

    /// Returns the signal that ended it, if one did.
    async fn supervise(&mut self, signals: &mut StopSignals) -> Result<Option<i32>> {
        loop {
            tokio::select! {
                biased;
                signal = signals.next() => {
                    info!("stopping");
                    return Ok(Some(signal));
                }
                Some(Some(change)) = OptionFuture::from(self.leases.as_mut().map(|leases| leases.changes.recv())) => self.note_change(change).await,
                Some((id, ending)) = self.task_set.next_ending() => match ending {
                    TaskEnd::ClosedPipe => return Ok(None),
                    _ => self.note_ending(id),
                },
                Some(loaded) = OptionFuture::from(self.reloader.as_mut().map(Reloader::next)) => self.reload(loaded),
                Some(()) = OptionFuture::from(self.finishing.as_mut()) => return Ok(None),
                Some(()) = OptionFuture::from(self.must_have_all_by.map(sleep_until)) => {
                    if self.run.shared.store.holds_lease() && self.task_set.finished() == 0 {
                        bail!("the state is in use by another node, and --once needs all of its sources and sinks; stop that one first");
                    }
                    error!("stopped, because this node has not got its work back");
                    self.run.shared.note_failure();
                    return Ok(None);
                }
            }
        }
    }

    fn plan(&self) -> Arc<Plan> {
        self.run.plan.borrow().clone()
    }

    fn follow_plan(&mut self) {
        let (plan, is_alone) = (self.plan(), self.leases.is_none());
        self.must_have_all_by
            .take_if(|_| self.held.len() == plan.units.len());
        self.task_set.follow(&plan, |id| {
            is_alone || (self.must_have_all_by.is_none() && self.held.contains(id))
        });
    }

    fn adopt_plan(&mut self) {
        let (plan, shared) = (self.plan(), self.run.shared.clone());
        self.polls = plan.units.keys().filter(|id| id.is_poll()).count();
        self.finishing = (self.leases.is_some() && !shared.is_once())
            .then(|| background::finish_in_cluster(shared, plan).boxed());
        self.follow_plan();
        self.look_for_the_end();
    }

    fn look_for_the_end(&mut self) {
        if self.finishing.is_none()
            && self.task_set.finished() == self.polls
            && !self.task_set.has_polls()
        {
            self.finishing = Some(background::drain(self.run.shared.clone(), self.plan()).boxed());
        }
    }

    /// A node that has died keeps its leases for as long as they last.
    fn expect_all_work(&mut self) {
        let cluster = self
            .run
            .shared
            .store
            .cluster()
            .filter(|_| self.run.shared.is_once());
        self.must_have_all_by =
            cluster.map(|cluster| Instant::now() + cluster.state.lease + Duration::from_secs(2));
    }

    fn note_ending(&mut self, id: WorkId) {
        self.lost
            .take_if(|_| !self.task_set.has_polls() && !self.task_set.has_consumers());
        match (&self.leases, self.plan().units.get(&id)) {
            (Some(leases), _) if self.surplus.remove(&id) => leases.release(id),
            (Some(_), _) if !self.held.contains(&id) => {}
            (_, Some(unit)) => self.task_set.start(&id, unit, Default::default()),
            (_, None) => {}
        }
        if let Some((old, _)) = self
            .removed
            .take_if(|_| !self.task_set.has_retiring())
            .filter(|(_, since)| since.elapsed() > Duration::from_secs(1))
        {
            let (shared, plan) = (self.run.shared.clone(), self.plan());
            tokio::spawn(async move { background::report_removed(&shared, &plan, &old).await });
        }
        self.look_for_the_end();
    }

    async fn note_change(&mut self, change: Change) {
        let (shared, leases) = (
            &self.run.shared,
            self.leases.as_ref().expect("they told of it"),
        );
        match change {
            Change::Gained(work) => {
                // Before anything starts, which may be paused.
                if self.held.is_empty() {
                    let plan = self.plan();
                    let _ = background::follow_controls(shared).await;
                    let _ = background::report_removed(shared, &plan, &plan).await;
                }
                self.held.extend(work);
            }
            Change::Surplus(work) => {
                for id in work {
                    self.held.remove(&id);
                    if self.task_set.runs(&id) {
                        self.surplus.insert(id);
                    } else {
                        leases.release(id)
                    }
                }
            }
            Change::Lost(stopped) => {
                (self.held, self.surplus) = Default::default();
                self.task_set.abort(|_| true);
                self.lost = Some(stopped)
                    .filter(|_| self.task_set.has_polls() || self.task_set.has_consumers());
                self.expect_all_work();
            }
        }
        self.follow_plan();
    }

    fn reload(&mut self, loaded: Result<(Config, PreparedConfig)>) {
        let (old, shared) = (self.plan(), self.run.shared.clone());
        let plan = match loaded
            .and_then(|(config, prepared)| self.run.planner.plan(&config, &prepared, &old))
        {
            Ok(plan) => Arc::new(plan),
            Err(error) => {
                shared.monitor.set_reload_error(Some(format!("{error:#}")));
                return error!("not reloaded; the old config goes on: {error:#}");
            }
        };
        let kept = Vec::from_iter(
            plan.units
                .iter()
                .filter_map(|(id, unit)| Some(Arc::ptr_eq(old.units.get(id)?, unit))),
        );
        let (added, removed) = (plan.units.len() - kept.len(), old.units.len() - kept.len());
        shared.monitor.set_reload_error(None);
        self.run.plan.send_replace(plan.clone());
        self.adopt_plan();
        info!(
            "reloaded: {added} added, {} changed, {removed} removed",
            kept.iter().filter(|is_same| !**is_same).count()
        );
        if removed > 0 {
            self.removed = Some((old.clone(), Instant::now()));
            tokio::spawn(async move { background::report_removed(&shared, &plan, &old).await });
        }
    }
}
