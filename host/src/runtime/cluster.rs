//! Decides which work is this node's. Each node claims what nobody holds, up to an even share, and
//! gives up what it has beyond that.
//!
//! A [`Node`] does that in a task of its own. [`Leases`] is the supervisor's handle on the task: it
//! receives each [`LeaseChange`], and sends back the work that has stopped and can be released.

use std::collections::{BTreeSet, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{mem, process};

use anyhow::Result;
use rustix::system::uname;
use sha2::{Digest, Sha256};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tracing::{error, info};

use super::plan::Plan;
use super::shared::Shared;
use crate::model::ids::WorkId;
use crate::store::{Cluster, Membership, Peers};

/// How often a node renews its lease and looks at the others.
const RENEW_INTERVAL: Duration = Duration::from_millis(250);
/// How long a node that stops waits for the database to note that it has left.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);
/// How many bytes of a SHA-256 digest an offer keeps.
const OFFER_BYTES: usize = 16;

/// Keeps a node that has lost its lease from joining again, until it is dropped.
pub type RejoinGuard = oneshot::Sender<()>;

/// A change in the work that this node holds.
pub enum LeaseChange {
    Gained(Vec<WorkId>),
    /// The node gives this work up. Hand each piece to [`Leases::release`] once nothing of it runs.
    Surplus(Vec<WorkId>),
    /// The node has lost all of its work. Let every task end before dropping the guard.
    Lost(RejoinGuard),
}

/// The handle on the task that keeps this node in the cluster.
pub struct Leases {
    pub changes: mpsc::UnboundedReceiver<LeaseChange>,
    releases: mpsc::UnboundedSender<WorkId>,
    /// Dropping this makes the node leave the cluster.
    leave_guard: oneshot::Sender<()>,
    is_leaving: Arc<AtomicBool>,
    task: JoinHandle<()>,
}

impl Leases {
    /// Spawns the task that joins the cluster and claims a share of the `plan`.
    pub fn start(
        cluster: Arc<Cluster>,
        shared: Arc<Shared>,
        plan: watch::Receiver<Arc<Plan>>,
    ) -> Self {
        let (change_sender, change_receiver) = mpsc::unbounded_channel();
        let (release_sender, release_receiver) = mpsc::unbounded_channel();
        let (leave_guard, leave_signal) = oneshot::channel();
        let is_leaving = Arc::new(AtomicBool::new(false));
        let node = Node {
            name: format!("{}:{}", uname().nodename().to_string_lossy(), process::id()),
            is_leaving: is_leaving.clone(),
            cluster,
            shared,
            plan,
            changes: change_sender,
            releases: release_receiver,
            membership: None,
        };
        Self {
            changes: change_receiver,
            releases: release_sender,
            leave_guard,
            is_leaving,
            task: tokio::spawn(node.run_until(leave_signal)),
        }
    }

    /// Lets other nodes have this work. Nothing of it may run here any more.
    pub fn release(&self, work: WorkId) {
        let _ = self.releases.send(work);
    }

    /// From now on the node claims no work, counts toward no share, and may release any that it
    /// holds.
    pub fn begin_leaving(&self) {
        self.is_leaving.store(true, Relaxed);
    }

    /// Leaves the cluster, which frees all leases that the node still has.
    pub async fn leave(mut self) {
        drop(self.leave_guard);
        let left = timeout(LEAVE_TIMEOUT, &mut self.task).await;
        if left.is_err() {
            self.task.abort();
        }
    }
}

/// The work that the node has leases for, during one membership.
#[derive(Default)]
struct Holdings {
    /// The work that the node means to keep.
    held: BTreeSet<WorkId>,
    /// The work that the node gives up, and that the supervisor has not released yet.
    releasing: HashSet<WorkId>,
}

/// Each kind of work is spread over the nodes by itself, or one node could do all the delivering.
#[derive(Clone, Copy)]
enum WorkKind {
    Polls,
    Consumers,
}

impl WorkKind {
    fn includes(self, work: &WorkId) -> bool {
        match self {
            Self::Polls => work.is_poll(),
            Self::Consumers => !work.is_poll(),
        }
    }

    /// Returns how many of `total` pieces are the share of `node`. The remainder of polls goes to
    /// the oldest nodes, and that of consumers to the newest.
    fn share(self, node: i64, peers: &Peers, total: usize) -> usize {
        let is_ahead = |other: i64| match self {
            Self::Polls => other < node,
            Self::Consumers => other > node,
        };
        let rank = peers.alike.iter().filter(|other| is_ahead(**other)).count();
        let nodes = peers.alike.len();
        total / nodes + usize::from(rank < total % nodes)
    }
}

/// This process as a member of the cluster.
struct Node {
    name: String,
    is_leaving: Arc<AtomicBool>,
    cluster: Arc<Cluster>,
    shared: Arc<Shared>,
    plan: watch::Receiver<Arc<Plan>>,
    changes: mpsc::UnboundedSender<LeaseChange>,
    releases: mpsc::UnboundedReceiver<WorkId>,
    /// This is `None` until the node has joined, and after it has lost its lease.
    membership: Option<Membership>,
}

impl Node {
    /// Stays in the cluster until the sender of `leave_signal` is dropped, and then leaves.
    async fn run_until(mut self, leave_signal: oneshot::Receiver<()>) {
        tokio::select! {
            () = self.stay_joined() => {}
            _ = leave_signal => {}
        }
        if let Some(membership) = self.membership.take() {
            // If this fails, the other nodes get the work when the lease has run out.
            let _ = membership.leave().await;
        }
    }

    /// Joins the cluster, and does so again whenever the lease is lost. It never returns.
    async fn stay_joined(&mut self) {
        let mut previous_id = None;
        let mut has_logged_outage = false;
        loop {
            let offer = self.offer();
            let joined = Membership::join(&self.cluster, &self.name, &offer, previous_id).await;
            let error = match joined {
                Ok(membership) => {
                    info!("joined the cluster as {}", self.name);
                    previous_id = Some(membership.node);
                    has_logged_outage = false;
                    self.membership = Some(membership);
                    let Err(error) = self.serve().await;
                    error
                }
                Err(error) => error,
            };
            if !has_logged_outage {
                has_logged_outage = true;
                error!(
                    "state database {}: {error:#}\nThis node pauses until it is back.",
                    self.cluster.state.address
                );
            }
            if self.membership.is_some() {
                self.end_membership().await;
            }
            sleep(RENEW_INTERVAL).await;
        }
    }

    /// Gives up the lease here, and waits until nothing that ran under it is left.
    async fn end_membership(&mut self) {
        self.membership = None;
        let (rejoin_guard, tasks_ended) = oneshot::channel();
        let _ = self.changes.send(LeaseChange::Lost(rejoin_guard));
        let _ = tasks_ended.await;
        // No commit from under the old lease may be made under the id of the new one.
        self.shared.store.flush().await;
        // The releases that are still queued are about the old lease.
        while self.releases.try_recv().is_ok() {}
    }

    /// Renews the lease and rebalances the work, again and again until that fails.
    async fn serve(&mut self) -> Result<Infallible> {
        let mut holdings = Holdings::default();
        let mut known_nodes = None;
        let mut offer = self.offer();
        loop {
            let is_leaving = self.is_leaving.load(Relaxed);
            if is_leaving {
                holdings.releasing.extend(mem::take(&mut holdings.held));
                // No other node has this offer, so none counts this one when it takes its share.
                offer = self.name.clone();
            } else if self.plan.has_changed()? {
                offer = self.offer();
            }
            let plan = self.plan.borrow().clone();
            self.release_stopped_work(&mut holdings).await?;
            let peers = self.membership().renew(&offer).await?;

            let held = &mut holdings.held;
            let is_removed = |work: &WorkId| !plan.units.contains_key(work);
            let mut surplus: Vec<_> = held.extract_if(.., is_removed).collect();
            if !is_leaving {
                for kind in [WorkKind::Polls, WorkKind::Consumers] {
                    surplus.extend(self.rebalance(kind, &plan, &peers, held).await?);
                }
            }
            if !surplus.is_empty() {
                holdings.releasing.extend(surplus.clone());
                self.changes.send(LeaseChange::Surplus(surplus))?;
            }

            if known_nodes.as_ref() != Some(&peers.all) {
                known_nodes = Some(peers.all);
                // A node that is gone leaves behind its count of the backlogs.
                let store = self.shared.store.clone();
                tokio::spawn(async move { store.adopt_backlogs().await });
            }
            sleep(RENEW_INTERVAL).await;
        }
    }

    fn membership(&self) -> &Membership {
        self.membership.as_ref().expect("it has joined")
    }

    /// Releases the leases of the work that the supervisor has handed back.
    async fn release_stopped_work(&mut self, holdings: &mut Holdings) -> Result<()> {
        let mut released = Vec::new();
        while let Ok(work) = self.releases.try_recv() {
            // The flag is read again, since the node may have begun to leave during this round.
            let had_lease = holdings.releasing.remove(&work)
                || (self.is_leaving.load(Relaxed) && holdings.held.remove(&work));
            if had_lease {
                released.push(work);
            }
        }
        if !released.is_empty() {
            self.membership().release(&released).await?;
        }
        Ok(())
    }

    /// Claims work of one kind up to the node's share. What the node has beyond its share is taken
    /// out of `held` and returned.
    async fn rebalance(
        &self,
        kind: WorkKind,
        plan: &Plan,
        peers: &Peers,
        held: &mut BTreeSet<WorkId>,
    ) -> Result<Vec<WorkId>> {
        let membership = self.membership();
        let all: Vec<_> = plan
            .units
            .keys()
            .filter(|work| kind.includes(work))
            .collect();
        let own: Vec<_> = all
            .iter()
            .copied()
            .filter(|work| held.contains(*work))
            .collect();
        let share = kind.share(membership.node, peers, all.len());
        if own.len() >= share {
            let beyond_share = own.into_iter().skip(share);
            return Ok(beyond_share.filter_map(|work| held.take(work)).collect());
        }
        let gained = membership.claim(&all, share - own.len()).await?;
        if !gained.is_empty() {
            held.extend(gained.clone());
            self.changes.send(LeaseChange::Gained(gained))?;
        }
        Ok(Vec::new())
    }

    /// Returns the node's offer, which is a digest of the work in its plan. Nodes share work only
    /// with those that have the same offer, and `--once` shares with none.
    fn offer(&mut self) -> String {
        let plan = self.plan.borrow_and_update().clone();
        let mut names: Vec<_> = plan.units.keys().map(WorkId::to_string).collect();
        if self.shared.is_once() {
            names.push(self.name.clone());
        }
        names.sort_unstable();
        hex::encode(&Sha256::digest(names.join(" "))[..OFFER_BYTES])
    }
}
