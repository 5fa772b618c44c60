//! Which work is this node's. Each node takes what nobody holds, up to an even share, and gives up
//! what it has beyond that.

use std::collections::{BTreeSet, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use sha2::{Digest, Sha256};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};
use tracing::{error, info};

use super::plan::Plan;
use super::shared::Shared;
use crate::model::ids::WorkId;
use crate::store::{Cluster, Membership, Peers};

/// How often a node renews its lease and looks at the others.
const TICK: Duration = Duration::from_millis(250);

pub enum Change {
    Gained(Vec<WorkId>),
    /// To be handed to [`Leases::release`] once nothing of it runs.
    Surplus(Vec<WorkId>),
    /// All of it. The node joins again when this is dropped, so first let every task end.
    Lost(oneshot::Sender<()>),
}

pub struct Leases {
    pub changes: mpsc::UnboundedReceiver<Change>,
    released: mpsc::UnboundedSender<WorkId>,
    leave: oneshot::Sender<()>,
    is_leaving: Arc<AtomicBool>,
    task: tokio::task::JoinHandle<()>,
}

impl Leases {
    pub fn start(
        cluster: Arc<Cluster>,
        shared: Arc<Shared>,
        plan: watch::Receiver<Arc<Plan>>,
    ) -> Self {
        let ((tell, changes), (released, to_release), (leave, leaving)) = (
            mpsc::unbounded_channel(),
            mpsc::unbounded_channel(),
            oneshot::channel(),
        );
        let name = format!(
            "{}:{}",
            rustix::system::uname().nodename().to_string_lossy(),
            std::process::id()
        );
        let is_leaving = Arc::<AtomicBool>::default();
        let mut node = Node {
            is_leaving: is_leaving.clone(),
            name,
            cluster,
            shared,
            plan,
            tell,
            to_release,
            membership: None,
        };
        let task = tokio::spawn(async move {
            tokio::select! {
                () = node.run() => {}
                _ = leaving => {}
            }
            // If this fails, the others have its work after `lease`.
            if let Some(membership) = node.membership.take() {
                let _ = membership.leave().await;
            }
        });
        Self {
            changes,
            released,
            leave,
            is_leaving,
            task,
        }
    }

    pub fn release(&self, work: WorkId) {
        let _ = self.released.send(work);
    }

    /// From now on the node takes no work, counts toward no share, and may release any that it holds.
    pub fn begin_leaving(&self) {
        self.is_leaving.store(true, Relaxed);
    }

    pub async fn leave(mut self) {
        drop(self.leave);
        if timeout(Duration::from_secs(2), &mut self.task)
            .await
            .is_err()
        {
            self.task.abort();
        }
    }
}

struct Node {
    name: String,
    is_leaving: Arc<AtomicBool>,
    cluster: Arc<Cluster>,
    shared: Arc<Shared>,
    plan: watch::Receiver<Arc<Plan>>,
    tell: mpsc::UnboundedSender<Change>,
    to_release: mpsc::UnboundedReceiver<WorkId>,
    membership: Option<Membership>,
}

impl Node {
    async fn run(&mut self) {
        let (mut earlier, mut has_complained) = (None, false);
        loop {
            let offer = self.offer();
            let error = match Membership::join(&self.cluster, &self.name, &offer, earlier).await {
                Ok(membership) => {
                    info!("joined the cluster as {}", self.name);
                    (earlier, has_complained) = (Some(membership.node), false);
                    self.membership = Some(membership);
                    let Err(error) = self.serve().await;
                    error
                }
                Err(error) => error,
            };
            if !std::mem::replace(&mut has_complained, true) {
                error!(
                    "state database {}: {error:#}\nThis node pauses until it is back.",
                    self.cluster.state.address
                );
            }
            if self.membership.take().is_some() {
                let (stopped, has_stopped) = oneshot::channel();
                let _ = (self.tell.send(Change::Lost(stopped)), has_stopped.await);
                // No commit of the old term may be made under the new one's id.
                self.shared.store.flush().await;
                while self.to_release.try_recv().is_ok() {}
            }
            sleep(TICK).await;
        }
    }

    /// For as long as the term lasts.
    async fn serve(&mut self) -> Result<Infallible> {
        let (mut held, mut leaving, mut known, mut offer) =
            (BTreeSet::new(), HashSet::new(), None, self.offer());
        loop {
            let is_leaving = self.is_leaving.load(Relaxed);
            if is_leaving {
                leaving.extend(std::mem::take(&mut held));
                offer = self.name.clone();
            } else if self.plan.has_changed()? {
                offer = self.offer();
            }
            let (membership, plan) = (
                self.membership.as_ref().expect("it has joined"),
                self.plan.borrow().clone(),
            );
            let released = Vec::from_iter(
                std::iter::from_fn(|| self.to_release.try_recv().ok()).filter(|work| {
                    leaving.remove(work) || (self.is_leaving.load(Relaxed) && held.remove(work))
                }),
            );
            if !released.is_empty() {
                membership.release(&released).await?;
            }
            let peers = membership.renew(&offer).await?;
            let mut surplus =
                Vec::from_iter(held.extract_if(.., |work| !plan.units.contains_key(work)));
            // Polls and readers are spread each by themselves, or one node could have all the delivering.
            for polls in [true, false].into_iter().filter(|_| !is_leaving) {
                let all = Vec::from_iter(plan.units.keys().filter(|work| work.is_poll() == polls));
                let (share, own) = (
                    share_of(membership.node, &peers, all.len(), polls),
                    Vec::from_iter(all.iter().filter(|work| held.contains(**work))),
                );
                surplus.extend(own.iter().skip(share).filter_map(|work| held.take(**work)));
                if own.len() < share {
                    let gained = membership.claim(&all, share - own.len()).await?;
                    held.extend(gained.clone());
                    if !gained.is_empty() {
                        self.tell.send(Change::Gained(gained))?;
                    }
                }
            }
            if !surplus.is_empty() {
                leaving.extend(surplus.clone());
                self.tell.send(Change::Surplus(surplus))?;
            }
            if known.replace(peers.all.clone()) != Some(peers.all) {
                let store = self.shared.store.clone();
                tokio::spawn(async move { store.adopt_backlogs().await });
            }
            sleep(TICK).await;
        }
    }

    /// Nodes share their work only with those that have the same. `--once` shares with none.
    fn offer(&mut self) -> String {
        let mut names = Vec::from_iter(
            self.plan
                .borrow_and_update()
                .units
                .keys()
                .map(WorkId::to_string),
        );
        names.extend(self.shared.is_once().then(|| self.name.clone()));
        names.sort_unstable();
        hex::encode(&Sha256::digest(names.join(" "))[..16])
    }
}

/// What is left over goes to the oldest nodes if it is `polls`, and else to the newest.
fn share_of(node: i64, peers: &Peers, total: usize, polls: bool) -> usize {
    let ahead = peers
        .alike
        .iter()
        .filter(|other| {
            if polls {
                **other < node
            } else {
                **other > node
            }
        })
        .count();
    total / peers.alike.len() + usize::from(ahead < total % peers.alike.len())
}
