//! The tasks that run. It starts and retires them until they are those that are wanted, and never
//! runs two under one name.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::{AbortHandle, Id, JoinSet};
use tokio::time::Instant;

use super::chain::Chain;
use super::plan::{Plan, Unit, Work, is_poll};
use super::shared::{Shared, Stop};
use super::source::{self, Stagger};
use crate::deliver::work_through;

/// More sources than this do not all start at the same moment.
const CROWD: usize = 100;

#[derive(PartialEq)]
pub enum Ending {
    /// A source that has no more polls to come.
    Finished,
    Stopped,
    /// Nobody reads standard output any more.
    ClosedPipe,
}

pub struct Crew {
    shared: Arc<Shared>,
    members: HashMap<String, Member>,
    names: HashMap<Id, String>,
    tasks: JoinSet<Ending>,
    finished: HashMap<String, Arc<Unit>>,
    has_started: bool,
}

struct Member {
    unit: Arc<Unit>,
    stop: watch::Sender<Option<Instant>>,
    task: AbortHandle,
}

impl Crew {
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

    /// One that has changed is started by [`Crew::start`], once its old task has ended.
    pub fn follow(&mut self, plan: &Plan, is_ours: impl Fn(&str) -> bool) {
        let is_wanted = |name: &String, unit: &Arc<Unit>| {
            plan.units.get(name).is_some_and(|wanted| Arc::ptr_eq(wanted, unit))
        };
        self.finished.retain(|name, unit| is_wanted(name, unit));
        for (name, member) in &self.members {
            if !(is_wanted(name, &member.unit) && is_ours(name)) && member.stop.borrow().is_none() {
                member.stop.send_replace(Some(Instant::now()));
            }
        }
        let new =
            Vec::from_iter(plan.units.iter().filter(|(name, _)| is_ours(name) && !self.runs(name)));
        let polls = new.iter().filter(|(name, _)| is_poll(name)).count();
        for (index, (name, unit)) in new.into_iter().enumerate() {
            let part = if polls > CROWD { index as f64 / polls as f64 } else { 0.0 };
            self.start(name, unit, Stagger { part, is_start_up: !self.has_started });
        }
        self.has_started |= polls > 0;
    }

    pub fn start(&mut self, name: &str, unit: &Arc<Unit>, stagger: Stagger) {
        if self.finished.contains_key(name) {
            return;
        }
        let (stop, stopped) = watch::channel(None);
        let task = self.tasks.spawn(work(
            name.into(),
            unit.clone(),
            self.shared.clone(),
            stagger,
            stopped,
        ));
        self.names.insert(task.id(), name.into());
        self.members.insert(name.into(), Member { unit: unit.clone(), stop, task });
    }

    pub fn runs(&self, name: &str) -> bool {
        self.members.contains_key(name)
    }

    pub fn finished(&self) -> usize {
        self.finished.len()
    }

    pub fn has_retiring(&self) -> bool {
        self.members.values().any(|member| member.stop.borrow().is_some())
    }

    pub fn has_polls(&self) -> bool {
        self.members.keys().any(|name| is_poll(name))
    }

    /// `None` if there is no task.
    pub async fn next_ending(&mut self) -> Option<(String, Ending)> {
        let (id, ending) = match self.tasks.join_next_with_id().await? {
            Ok(ended) => ended,
            Err(error) if error.is_cancelled() => (error.id(), Ending::Stopped),
            Err(error) => std::panic::resume_unwind(error.into_panic()),
        };
        let (name, member) = self.members.remove_entry(&self.names.remove(&id)?)?;
        if ending == Ending::Finished && member.stop.borrow().is_none() {
            self.finished.insert(name.clone(), member.unit);
        }
        Some((name, ending))
    }

    /// A task can be dropped at any point: it goes on from its last commit.
    pub fn abort(&mut self, which: impl Fn(&str) -> bool) {
        self.members
            .iter()
            .filter(|(name, _)| which(name))
            .for_each(|(_, member)| member.task.abort());
    }

    /// Readers take what is stored until `at`.
    pub fn stop(&mut self, at: Instant) {
        self.members.values().for_each(|member| _ = member.stop.send_replace(Some(at)));
    }

    pub fn has_readers(&self) -> bool {
        self.members.keys().any(|name| !is_poll(name))
    }
}

async fn work(
    name: String,
    unit: Arc<Unit>,
    shared: Arc<Shared>,
    stagger: Stagger,
    stop: Stop,
) -> Ending {
    let ending = match &unit.work {
        Work::Poll(runner) => source::run(runner, stagger, stop).await,
        // Boxed, since there may be thousands of the other kind.
        work => Box::pin(read(work, shared.reader(&name, stop))).await,
    };
    // Whoever has this work next must find all that was stored of it.
    shared.store.flush().await;
    ending
}

async fn read(work: &Work, reader: crate::deliver::Reader<'_>) -> Ending {
    match work {
        Work::Stream(stream) => {
            return stream.run(reader).await.map_or(Ending::ClosedPipe, |()| Ending::Stopped);
        }
        Work::Http(sink) => work_through(reader, sink.endpoint.policy.clone(), sink.clone()).await,
        Work::Chain(runner) => {
            let chain = Chain { runner: runner.clone(), stop: reader.stop.clone() };
            work_through(reader, chain.policy(), chain.into()).await;
        }
        Work::Poll(_) => {}
    }
    Ending::Stopped
}
