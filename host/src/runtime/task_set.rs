//! The tasks that run. It starts and retires them until they are those that are wanted, and never
//! runs two under one name.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::{AbortHandle, Id, JoinSet};
use tokio::time::Instant;

use super::chain::ChainWorker;
use super::delivery::{deliver_concurrently, deliver_in_order};
use super::plan::{Plan, Unit, Work};
use super::runner::Runner;
use super::shared::{Shared, Stop};
use super::source;
use super::source::Stagger;
use crate::model::connection::HttpClient;
use crate::model::ids::{ConsumerId, WorkId};
use crate::model::sink::{Delivery, SinkClosed, SinkSpec};

/// More sources than this do not all start at the same moment.
const CROWD: usize = 100;

#[derive(PartialEq)]
pub enum TaskEnd {
    /// A source that has no more polls to come.
    Finished,
    Stopped,
    /// Nobody reads standard output any more.
    ClosedPipe,
}

pub struct TaskSet {
    shared: Arc<Shared>,
    members: HashMap<WorkId, Member>,
    names: HashMap<Id, WorkId>,
    tasks: JoinSet<TaskEnd>,
    finished: HashMap<WorkId, Arc<Unit>>,
    has_started: bool,
}

struct Member {
    unit: Arc<Unit>,
    stop: watch::Sender<Option<Instant>>,
    task: AbortHandle,
}

impl TaskSet {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            members: HashMap::new(),
            names: HashMap::new(),
            tasks: JoinSet::new(),
            finished: HashMap::new(),
            has_started: false,
        }
    }

    /// One that has changed is started by [`TaskSet::start`], once its old task has ended.
    pub fn follow(&mut self, plan: &Plan, is_ours: impl Fn(&WorkId) -> bool) {
        let is_wanted = |name: &WorkId, unit: &Arc<Unit>| {
            plan.units
                .get(name)
                .is_some_and(|wanted| Arc::ptr_eq(wanted, unit))
        };
        self.finished.retain(|name, unit| is_wanted(name, unit));
        for (name, member) in &self.members {
            if !(is_wanted(name, &member.unit) && is_ours(name)) && member.stop.borrow().is_none() {
                member.stop.send_replace(Some(Instant::now()));
            }
        }
        let new = Vec::from_iter(
            plan.units
                .iter()
                .filter(|(name, _)| is_ours(name) && !self.runs(name)),
        );
        let polls = new.iter().filter(|(name, _)| name.is_poll()).count();
        for (index, (name, unit)) in new.into_iter().enumerate() {
            let part = if polls > CROWD {
                index as f64 / polls as f64
            } else {
                0.0
            };
            self.start(
                name,
                unit,
                Stagger {
                    part,
                    is_start_up: !self.has_started,
                },
            );
        }
        self.has_started |= polls > 0;
    }

    pub fn start(&mut self, name: &WorkId, unit: &Arc<Unit>, stagger: Stagger) {
        if self.finished.contains_key(name) {
            return;
        }
        let (stop, stopped) = watch::channel(None);
        let task = self.tasks.spawn(run_unit(
            unit.clone(),
            self.shared.clone(),
            stagger,
            stopped,
        ));
        self.names.insert(task.id(), name.clone());
        self.members.insert(
            name.clone(),
            Member {
                unit: unit.clone(),
                stop,
                task,
            },
        );
    }

    pub fn runs(&self, name: &WorkId) -> bool {
        self.members.contains_key(name)
    }

    pub fn finished(&self) -> usize {
        self.finished.len()
    }

    pub fn has_retiring(&self) -> bool {
        self.members
            .values()
            .any(|member| member.stop.borrow().is_some())
    }

    pub fn has_polls(&self) -> bool {
        self.members.keys().any(|name| name.is_poll())
    }

    /// `None` if there is no task.
    pub async fn next_ending(&mut self) -> Option<(WorkId, TaskEnd)> {
        let (id, ending) = match self.tasks.join_next_with_id().await? {
            Ok(ended) => ended,
            Err(error) if error.is_cancelled() => (error.id(), TaskEnd::Stopped),
            Err(error) => std::panic::resume_unwind(error.into_panic()),
        };
        let (name, member) = self.members.remove_entry(&self.names.remove(&id)?)?;
        if ending == TaskEnd::Finished && member.stop.borrow().is_none() {
            self.finished.insert(name.clone(), member.unit);
        }
        Some((name, ending))
    }

    /// A task can be dropped at any point: it goes on from its last commit.
    pub fn abort(&mut self, which: impl Fn(&WorkId) -> bool) {
        self.members
            .iter()
            .filter(|(name, _)| which(name))
            .for_each(|(_, member)| member.task.abort());
    }

    /// Readers take what is stored until `at`.
    pub fn stop(&mut self, at: Instant) {
        self.members
            .values()
            .for_each(|member| _ = member.stop.send_replace(Some(at)));
    }

    pub fn has_consumers(&self) -> bool {
        self.members.keys().any(|name| !name.is_poll())
    }
}

/// Does one piece of work until it is finished or told to stop.
pub async fn run_unit(
    unit: Arc<Unit>,
    shared: Arc<Shared>,
    stagger: Stagger,
    stop: Stop,
) -> TaskEnd {
    // The futures of consumers are boxed, so that thousands of sleeping sources need no room for them.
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
    let worker = ChainWorker {
        runner: runner.clone(),
        stop: stop.clone(),
    };
    deliver_concurrently(
        runner.shared.consumer(&id, stop),
        worker.policy(),
        Arc::new(worker),
    )
    .await;
    TaskEnd::Stopped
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
