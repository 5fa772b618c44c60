//! The running tasks, one for each [`Unit`] that this node works on.
//!
//! The [`TaskSet`] starts and stops tasks until they match the [`Plan`], and never runs two for one
//! [`WorkId`]. Each task is a call of [`run_unit`], and ends with a [`TaskEnd`].

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::{panic, slice};

use tokio::sync::watch;
use tokio::task::{AbortHandle, Id, JoinError, JoinSet};
use tokio::time::Instant;

use super::chain::ChainWorker;
use super::delivery::{deliver_concurrently, deliver_in_order, deliver_objects};
use super::heartbeat::save_outcomes;
use super::plan::{Plan, Unit, Work};
use super::revisits;
use super::runner::Runner;
use super::shared::{Shared, Stop};
use super::sleepers::{Sleeper, Sleepers};
use super::source::{self, Start};
use crate::base::time::Timestamp;
use crate::model::connection::HttpClient;
use crate::model::ids::{ConsumerId, WorkId};
use crate::model::sink::{Delivery, SinkClosed, SinkSpec};

/// When more sources than this start together, their first polls are spread over time. When a config
/// has more, they sleep between their polls.
pub(super) const MAX_FEW_SOURCES: usize = 100;

/// Why a task has ended.
#[derive(PartialEq)]
pub enum TaskEnd {
    /// The task's source has no more polls to come.
    Finished,
    /// The task was told to stop, or aborted.
    Stopped,
    /// The task's source needs no task until `wake`, which is shortly before its next poll is `due`.
    Asleep { wake: Instant, due: Timestamp },
    /// Nobody reads standard output any more.
    ClosedPipe,
}

/// The tasks of one run, by the work that they do.
pub(super) struct TaskSet {
    shared: Arc<Shared>,
    running: HashMap<WorkId, RunningTask>,
    /// The work of each task, by tokio's id for the task.
    work_ids: HashMap<Id, WorkId>,
    tasks: JoinSet<TaskEnd>,
    /// The sources that have finished. One is not started again unless a reload changes it.
    finished: HashMap<WorkId, Arc<Unit>>,
    sleepers: Sleepers,
    /// Whether any source has been started, which ends the run's start-up.
    has_started_polls: bool,
}

struct RunningTask {
    unit: Arc<Unit>,
    stop: watch::Sender<Option<Instant>>,
    abort_handle: AbortHandle,
}

impl RunningTask {
    fn is_stopping(&self) -> bool {
        self.stop.borrow().is_some()
    }
}

impl TaskSet {
    /// Returns a set with no tasks.
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            running: HashMap::new(),
            work_ids: HashMap::new(),
            tasks: JoinSet::new(),
            finished: HashMap::new(),
            sleepers: Sleepers::new(),
            has_started_polls: false,
        }
    }

    /// Tells the tasks to stop whose unit has changed, is gone or is not ours, and starts those
    /// that are missing. The caller starts a changed unit with [`TaskSet::start`], once its old
    /// task has ended.
    pub fn reconcile(&mut self, plan: &Plan, is_ours: impl Fn(&WorkId) -> bool) {
        self.finished.retain(|id, unit| plan.has_unit(id, unit));
        for (id, task) in &self.running {
            let is_wanted = plan.has_unit(id, &task.unit) && is_ours(id);
            if !is_wanted && !task.is_stopping() {
                task.stop.send_replace(Some(Instant::now()));
            }
        }
        self.drop_sleepers(|unit| !plan.has_unit(&unit.id(), unit) || !is_ours(&unit.id()));
        let asleep: HashSet<_> = self.sleepers.units().map(Arc::as_ptr).collect();
        let missing: Vec<_> = plan
            .units
            .iter()
            .filter(|(id, _)| {
                is_ours(id) && !self.is_running(id) && !self.finished.contains_key(id)
            })
            .filter(|(_, unit)| !asleep.contains(&Arc::as_ptr(unit)))
            .collect();
        let polls = missing.iter().filter(|(id, _)| id.is_poll()).count();
        let mut earlier_polls = 0;
        for (id, unit) in missing {
            if polls <= MAX_FEW_SOURCES || !id.is_poll() {
                self.start(id, unit, Start::ByState);
                continue;
            }
            let start = Start::Staggered {
                fraction: earlier_polls as f64 / polls as f64,
                is_start_up: !self.has_started_polls,
            };
            let unit = unit.clone();
            self.sleepers.add(Instant::now(), Sleeper { unit, start });
            earlier_polls += 1;
        }
        self.has_started_polls |= polls > 0;
    }

    /// Forgets the sleepers for whose unit `is_dropped` holds. This node then has no next poll of them.
    fn drop_sleepers(&mut self, is_dropped: impl Fn(&Arc<Unit>) -> bool) {
        for sleeper in self.sleepers.take_if(is_dropped) {
            sleeper.unit.unschedule();
        }
    }

    fn wake(&mut self, sleepers: Vec<Sleeper>) {
        for Sleeper { unit, start } in sleepers {
            self.start(&unit.id(), &unit, start);
        }
    }

    /// Starts the task of a unit, unless it is a source that has finished.
    pub fn start(&mut self, id: &WorkId, unit: &Arc<Unit>, start: Start) {
        if self.finished.contains_key(id) {
            return;
        }
        let (stop, stop_receiver) = watch::channel(None);
        let work = run_unit(unit.clone(), self.shared.clone(), start, stop_receiver);
        let abort_handle = self.tasks.spawn(work);
        self.work_ids.insert(abort_handle.id(), id.clone());
        let task = RunningTask {
            unit: unit.clone(),
            stop,
            abort_handle,
        };
        self.running.insert(id.clone(), task);
    }

    /// Returns whether this work has a task, even one that has been told to stop.
    pub fn is_running(&self, id: &WorkId) -> bool {
        self.running.contains_key(id)
    }

    /// Returns whether no task is left.
    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    /// Returns whether a scheduled source has a task.
    pub fn has_polls(&self) -> bool {
        self.running.keys().any(WorkId::is_poll)
    }

    /// Returns whether a sink or a chain has a task.
    pub fn has_consumers(&self) -> bool {
        self.running.keys().any(|id| !id.is_poll())
    }

    /// Returns whether a task has been told to stop, and has not ended yet.
    pub fn has_stopping_tasks(&self) -> bool {
        self.running.values().any(RunningTask::is_stopping)
    }

    /// Returns how many sources have no more polls to come.
    pub fn finished_count(&self) -> usize {
        self.finished.len()
    }

    /// Wakes the sleepers that have an operator's command, and lets the finished sources start again
    /// whose state is to change. Returns whether there are any of the latter.
    pub fn attend_to_commands(&mut self) -> bool {
        // A command may be for thousands of copies, so they wake at the usual pace.
        for sleeper in self.sleepers.take_if(|unit| unit.has_command()) {
            self.sleepers.add(Instant::now(), sleeper);
        }
        let before = self.finished.len();
        self.finished.retain(|_, unit| match &unit.work {
            Work::Poll(runner) => !runner.control.lock().has_state_changes,
            Work::Chain(_) | Work::Sink(..) => true,
        });
        self.finished.len() < before
    }

    /// Wakes the sleepers on time, until a task ends for another reason than to sleep. It is cancel
    /// safe.
    pub async fn next_end(&mut self) -> (WorkId, TaskEnd) {
        loop {
            tokio::select! {
                biased;
                sleepers = self.sleepers.wake_next(self.shared.polls_in_progress()) => self.wake(sleepers),
                Some(ended) = self.tasks.join_next_with_id() => match self.remove(ended) {
                    (_, TaskEnd::Asleep { .. }) => {}
                    ended => return ended,
                },
            }
        }
    }

    /// Waits for a task to end, and removes it. Returns `None` at once if there is no task.
    pub async fn join_next(&mut self) -> Option<(WorkId, TaskEnd)> {
        let ended = self.tasks.join_next_with_id().await?;
        Some(self.remove(ended))
    }

    /// Removes a task that has ended. Unless it was told to stop, its source may be finished or asleep.
    fn remove(&mut self, ended: Result<(Id, TaskEnd), JoinError>) -> (WorkId, TaskEnd) {
        let (task_id, end) = match ended {
            Ok(ended) => ended,
            Err(error) if error.is_cancelled() => (error.id(), TaskEnd::Stopped),
            Err(error) => panic::resume_unwind(error.into_panic()),
        };
        let id = self.work_ids.remove(&task_id).expect("it was started here");
        let task = self.running.remove(&id).expect("it was started here");
        match end {
            TaskEnd::Finished if !task.is_stopping() => {
                self.finished.insert(id.clone(), task.unit);
            }
            TaskEnd::Asleep { wake, due } if !task.is_stopping() && !task.unit.has_command() => {
                let sleeper = Sleeper {
                    unit: task.unit,
                    start: Start::At(due),
                };
                self.sleepers.add(wake, sleeper);
            }
            TaskEnd::Asleep { .. } => {
                task.unit.unschedule();
                return (id, TaskEnd::Stopped);
            }
            _ => {}
        }
        (id, end)
    }

    /// Aborts every task. That is safe at any point, since work goes on from its last commit.
    pub fn abort_all(&mut self) {
        self.drop_sleepers(|_| true);
        for task in self.running.values() {
            // One that has just ended must not go to sleep.
            task.stop.send_replace(Some(Instant::now()));
            task.abort_handle.abort();
        }
    }

    /// Aborts the tasks of the scheduled sources.
    pub fn abort_polls(&mut self) {
        for (id, task) in &self.running {
            if id.is_poll() {
                task.abort_handle.abort();
            }
        }
    }

    /// Tells every task to stop. Consumers may take what is stored until `deadline`.
    pub fn stop_all(&mut self, deadline: Instant) {
        for task in self.running.values() {
            task.stop.send_replace(Some(deadline));
        }
    }
}

/// Does one piece of work until it is finished or told to stop.
pub async fn run_unit(unit: Arc<Unit>, shared: Arc<Shared>, start: Start, stop: Stop) -> TaskEnd {
    // The consumers' futures are boxed, or each of thousands of sleeping sources would
    // hold the memory for one.
    let end = match &unit.work {
        Work::Poll(runner) => source::run(runner, start, stop).await,
        Work::Chain(runner) => Box::pin(run_chain(runner, stop)).await,
        Work::Sink(spec, client) => Box::pin(run_sink(spec, client.clone(), &shared, stop)).await,
    };
    // Whoever has this work next must find all that was stored of it.
    if let Some(consumer) = unit.id().consumer() {
        Box::pin(save_outcomes(&shared, slice::from_ref(consumer))).await;
    }
    shared.store.flush().await;
    end
}

async fn run_chain(runner: &Arc<Runner>, stop: Stop) -> TaskEnd {
    let id = ConsumerId::Chain(runner.name().into());
    let worker = Arc::new(ChainWorker {
        runner: runner.clone(),
        stop: stop.clone(),
        runs: Default::default(),
    });
    let consumer = runner.shared.consumer(&id, stop);
    tokio::select! {
        biased;
        never = worker.apply_state_changes() => match never {},
        never = revisits::revisit_on_schedule(runner) => match never {},
        () = deliver_concurrently(consumer, worker.policy(), worker.clone()) => TaskEnd::Stopped,
    }
}

async fn run_sink(
    spec: &SinkSpec,
    client: Option<Arc<dyn HttpClient>>,
    shared: &Shared,
    stop: Stop,
) -> TaskEnd {
    let id = spec.id();
    let consumer = shared.consumer(&id, stop);
    match spec.sink.clone().open(client) {
        Delivery::InOrder(batching, mut writer) => {
            let traffic = shared.monitor.traffic_of_sink(&spec.name);
            match deliver_in_order(consumer, batching, &mut *writer, &traffic).await {
                Ok(()) => TaskEnd::Stopped,
                Err(SinkClosed(_)) => TaskEnd::ClosedPipe,
            }
        }
        Delivery::Concurrent(policy, worker) => {
            deliver_concurrently(consumer, policy, worker).await;
            TaskEnd::Stopped
        }
        Delivery::Objects(limits, writer) => {
            deliver_objects(consumer, limits, &*writer, &|| shared.max_outbox()).await;
            TaskEnd::Stopped
        }
    }
}
