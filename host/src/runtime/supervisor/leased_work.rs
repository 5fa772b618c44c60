//! The supervisor's record of the work that this node holds leases for.
//!
//! [`Leases`] talks to the database, and says what the node has gained or must give up.
//! [`LeasedWork`] hands a lease back only when its task has ended, so that no work runs twice.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::Instant;

use crate::model::ids::WorkId;
use crate::runtime::Run;
use crate::runtime::cluster::{LeaseChange, Leases, RejoinGuard};
use crate::runtime::plan::Plan;
use crate::runtime::task_set::TaskSet;

/// `--once` waits for its work this much longer than a lease lasts.
const LEASE_EXPIRY_MARGIN: Duration = Duration::from_secs(2);

/// Whether the work that the node holds may run.
#[derive(Clone, Copy, PartialEq)]
enum Admission {
    Open,
    /// `--once` starts nothing before it holds all the work, and gives up at the deadline.
    AwaitingAllWork {
        deadline: Instant,
    },
}

/// The part of the plan that is this node's.
pub struct LeasedWork {
    pub leases: Leases,
    /// The work that this node should run.
    held: HashSet<WorkId>,
    /// The work whose lease is released as soon as its task has ended.
    surplus: HashSet<WorkId>,
    /// This is kept after the lease is lost, for as long as tasks that ran under it are left.
    rejoin_guard: Option<RejoinGuard>,
    admission: Admission,
    /// How long to wait for all the work. It is `None` except with `--once`.
    all_work_timeout: Option<Duration>,
}

impl LeasedWork {
    /// Starts to join the cluster. Returns `None` if the state is not shared.
    pub fn start(run: &Run) -> Option<Self> {
        let cluster = run.shared.store.cluster()?;
        // A node that has died keeps its leases for as long as they last.
        let all_work_timeout = if run.shared.is_once() {
            Some(cluster.state.lease + LEASE_EXPIRY_MARGIN)
        } else {
            None
        };
        let mut work = Self {
            leases: Leases::start(cluster.clone(), run.shared.clone(), run.plan.subscribe()),
            held: HashSet::new(),
            surplus: HashSet::new(),
            rejoin_guard: None,
            admission: Admission::Open,
            all_work_timeout,
        };
        work.expect_all_work();
        Some(work)
    }

    /// Waits for the next change to the node's leases. It is cancel safe.
    pub async fn next_change(&mut self) -> Option<LeaseChange> {
        self.leases.changes.recv().await
    }

    /// Returns when `--once` gives up, if it is still waiting for some of its work.
    pub fn deadline(&self) -> Option<Instant> {
        match self.admission {
            Admission::Open => None,
            Admission::AwaitingAllWork { deadline } => Some(deadline),
        }
    }

    fn expect_all_work(&mut self) {
        if let Some(timeout) = self.all_work_timeout {
            let deadline = Instant::now() + timeout;
            self.admission = Admission::AwaitingAllWork { deadline };
        }
    }

    /// Lets `--once` start, if the node now holds all the work of the plan.
    pub fn check_for_all_work(&mut self, plan: &Plan) {
        if self.held.len() == plan.units.len() {
            self.admission = Admission::Open;
        }
    }

    /// Returns whether the node holds this work, and is not giving it up.
    pub fn keeps(&self, id: &WorkId) -> bool {
        self.held.contains(id) && !self.surplus.contains(id)
    }

    /// Returns whether the node has no work to run, as when it has just joined.
    pub fn holds_nothing(&self) -> bool {
        self.held.is_empty()
    }

    /// Returns whether this work should run on this node now.
    pub fn may_run(&self, id: &WorkId) -> bool {
        self.admission == Admission::Open && self.held.contains(id)
    }

    /// Adds work whose leases the node has claimed.
    pub fn gain(&mut self, work: Vec<WorkId>) {
        self.held.extend(work);
    }

    /// Releases each piece of work at once, or when its task has ended if that is running.
    pub fn give_up(&mut self, work: Vec<WorkId>, task_set: &TaskSet) {
        for id in work {
            self.held.remove(&id);
            if task_set.is_running(&id) {
                self.surplus.insert(id);
            } else {
                self.leases.release(id);
            }
        }
    }

    /// Forgets all work, and keeps the node from joining again until its tasks have ended.
    pub fn lose_all(&mut self, rejoin_guard: RejoinGuard, task_set: &TaskSet) {
        self.held.clear();
        self.surplus.clear();
        self.rejoin_guard = Some(rejoin_guard);
        self.rejoin_if_idle(task_set);
        self.expect_all_work();
    }

    /// Does what has waited for this task to end: joining again, or releasing its lease.
    pub fn note_task_end(&mut self, id: &WorkId, task_set: &TaskSet) {
        self.rejoin_if_idle(task_set);
        if let Some(id) = self.surplus.take(id) {
            self.leases.release(id);
        }
    }

    fn rejoin_if_idle(&mut self, task_set: &TaskSet) {
        if task_set.is_empty() {
            self.rejoin_guard = None;
        }
    }

    /// Forgets all work for a shutdown, and releases that which has no running task.
    pub fn release_idle_work(&mut self, task_set: &TaskSet) {
        for id in self.held.drain().chain(self.surplus.drain()) {
            if !task_set.is_running(&id) {
                self.leases.release(id);
            }
        }
    }
}
