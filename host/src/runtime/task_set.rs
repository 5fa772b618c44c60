//! The running tasks, one for each [`Unit`] that this node works on.
//!
//! The [`TaskSet`] starts and stops tasks until they match the [`Plan`], and never runs two for one
//! [`WorkId`]. Each task is a call of [`run_unit`], and ends with a [`TaskEnd`].

use std::collections::HashMap;
use std::panic;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::{AbortHandle, Id, JoinSet};
use tokio::time::Instant;

use super::chain::ChainWorker;
use super::delivery::{deliver_concurrently, deliver_in_order};
use super::plan::{Plan, Unit, Work};
use super::revisits;
use super::runner::Runner;
use super::shared::{Shared, Stop};
use super::source::{self, Stagger};
use crate::model::connection::HttpClient;
use crate::model::ids::{ConsumerId, WorkId};
use crate::model::sink::{Delivery, SinkClosed, SinkSpec};

/// When more sources than this start together, their first polls are spread over time.
const MAX_UNSTAGGERED_POLLS: usize = 100;

/// Why a task has ended.
#[derive(PartialEq)]
pub enum TaskEnd {
    /// The task's source has no more polls to come.
    Finished,
    /// The task was told to stop, or aborted.
    Stopped,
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
        let missing: Vec<_> = plan
            .units
            .iter()
            .filter(|(id, _)| is_ours(id) && !self.is_running(id))
            .collect();
        let polls = missing.iter().filter(|(id, _)| id.is_poll()).count();
        let mut earlier_polls = 0;
        for (id, unit) in missing {
            let fraction = if polls > MAX_UNSTAGGERED_POLLS {
                earlier_polls as f64 / polls as f64
            } else {
                0.0
            };
            let stagger = Stagger {
                fraction,
                is_start_up: !self.has_started_polls,
            };
            self.start(id, unit, stagger);
            earlier_polls += usize::from(id.is_poll());
        }
        self.has_started_polls |= polls > 0;
    }

    /// Starts the task of a unit, unless it is a source that has finished.
    pub fn start(&mut self, id: &WorkId, unit: &Arc<Unit>, stagger: Stagger) {
        if self.finished.contains_key(id) {
            return;
        }
        let (stop, stop_receiver) = watch::channel(None);
        let work = run_unit(unit.clone(), self.shared.clone(), stagger, stop_receiver);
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

    /// Lets the finished sources start again whose state an operator wants to change. Returns whether
    /// there are any.
    pub fn reopen_changed_sources(&mut self) -> bool {
        let before = self.finished.len();
        self.finished.retain(|_, unit| match &unit.work {
            Work::Poll(runner) => !runner.control.lock().has_state_changes,
            Work::Chain(_) | Work::Sink(..) => true,
        });
        self.finished.len() < before
    }

    /// Waits for a task to end, and removes it. Returns `None` at once if there is no task.
    pub async fn join_next(&mut self) -> Option<(WorkId, TaskEnd)> {
        let (task_id, end) = match self.tasks.join_next_with_id().await? {
            Ok(ended) => ended,
            Err(error) if error.is_cancelled() => (error.id(), TaskEnd::Stopped),
            Err(error) => panic::resume_unwind(error.into_panic()),
        };
        let id = self.work_ids.remove(&task_id)?;
        let task = self.running.remove(&id)?;
        if end == TaskEnd::Finished && !task.is_stopping() {
            self.finished.insert(id.clone(), task.unit);
        }
        Some((id, end))
    }

    /// Aborts every task. That is safe at any point, since work goes on from its last commit.
    pub fn abort_all(&mut self) {
        for task in self.running.values() {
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
pub async fn run_unit(
    unit: Arc<Unit>,
    shared: Arc<Shared>,
    stagger: Stagger,
    stop: Stop,
) -> TaskEnd {
    // The consumers' futures are boxed, or each of thousands of sleeping sources would
    // hold the memory for one.
    let end = match &unit.work {
        Work::Poll(runner) => source::run(runner, stagger, stop).await,
        Work::Chain(runner) => Box::pin(run_chain(runner, stop)).await,
        Work::Sink(spec, client) => Box::pin(run_sink(spec, client.clone(), &shared, stop)).await,
    };
    // Whoever has this work next must find all that was stored of it.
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
            match deliver_in_order(consumer, batching, &mut *writer).await {
                Ok(()) => TaskEnd::Stopped,
                Err(SinkClosed(_)) => TaskEnd::ClosedPipe,
            }
        }
        Delivery::Concurrent(policy, worker) => {
            deliver_concurrently(consumer, policy, worker).await;
            TaskEnd::Stopped
        }
    }
}
