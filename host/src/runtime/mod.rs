//! Runs sources and sinks side by side, with real time, sockets and storage.
//!
//! - A [`Run`] is one `poller run`, from opening the store to its [`RunOutcome`].
//! - A [`Plan`] is the config as a list of [`Unit`]s: one for each scheduled source, chain and
//!   sink. A reload makes a new plan, which keeps the units that have not changed.
//! - The [`TaskSet`] runs one tokio task for each unit, unless that is a source which sleeps.
//! - The [`Supervisor`] has the task set follow the plan through reloads and, in a cluster, through
//!   changes of this node's leases. It also decides when the run ends.
//! - A [`Runner`] carries out the polls of one source, and commits their events to the outbox in
//!   the store. The tasks of sinks and chains take them from there, in `delivery`.
//! - `heartbeat` stores how all that is going, and [`health`] judges it for every process.
//! - [`Shared`] is what all of these have in common: the store, and the means to wake each other.
//!
//! [`Unit`]: plan::Unit
//! [`TaskSet`]: task_set::TaskSet
//! [`Runner`]: runner::Runner

mod api;
mod background;
mod chain;
mod cluster;
mod commit_pipeline;
mod completion;
mod control;
pub mod dead_letters;
mod delivery;
mod file_watch;
pub mod health;
mod heartbeat;
pub mod hook_pool;
mod key_checks;
pub mod keys;
mod leftovers;
pub mod monitor;
mod page_memory;
pub mod plan;
pub mod prepare;
pub mod recording;
mod reload;
mod revisits;
pub mod runner;
mod shared;
mod signals;
mod sleepers;
mod source;
mod supervisor;
pub mod task_set;

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

pub use plan::{Plan, Work};
pub use prepare::{
    KINDS, PreparedConfig, PreparedSource, http_clients, load_config, open_store_for_inspection,
    prepare,
};
pub use reload::Reloader;
pub use shared::{Mode, Shared};
pub use signals::StopSignals;

use crate::base::error::LoginRefused;
use crate::base::text::count;
use crate::config::Config;
use crate::http::transport::NetworkConnector;
use crate::store::{Access, Store};
use hook_pool::HookPool;
use monitor::Monitor;
use plan::Planner;
use recording::Recorder;
use supervisor::{Ending, Supervisor};

/// How long a task waits before it tries the store again after a failure, such as a full disk.
const STORE_RETRY_DELAY: Duration = Duration::from_secs(2);
/// A sleep until a time of the wall clock is checked this often, since that clock can be set, or
/// jump after a suspend.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(60);
/// How long a sink's server has to answer the probe at a start or a reload.
const SINK_PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// A node that starts checks this often whether it has joined, up to [`MAX_JOIN_CHECKS`] times.
const JOIN_CHECK_INTERVAL: Duration = Duration::from_millis(5);
const MAX_JOIN_CHECKS: usize = 400;
/// The number of cores that is assumed if the system does not say.
const DEFAULT_CORES: usize = 2;

/// A run that has opened its store and made its plan, but has not started anything yet.
pub struct Run {
    pub shared: Arc<Shared>,
    /// The current plan, which a reload replaces.
    pub plan: watch::Sender<Arc<Plan>>,
    planner: Planner,
}

/// What a run has achieved, for the exit code and the summary.
pub struct RunOutcome {
    /// Whether a signal has stopped the run, or all was polled and delivered without a failure.
    pub is_success: bool,
    /// The signal that has stopped the run, if one did.
    pub signal: Option<i32>,
    /// How many events are left in the outbox, or `None` if the store could not say.
    pub undelivered: Option<u64>,
}

impl Run {
    /// Opens the store, probes the sinks, and makes the first plan.
    pub async fn open(
        config: Config,
        prepared: PreparedConfig,
        mode: Mode,
        recorder: Option<Recorder>,
    ) -> Result<Self> {
        let store = Store::open(&config.state, Access::Poll)?;
        probe_sinks(&config, &store).await?;
        let monitor = if config.admin.is_some() {
            Monitor::with_history()
        } else {
            Monitor::default()
        };
        let shared = Shared::new(mode, store, config.max_outbox, monitor);
        let clients = http_clients(NetworkConnector, &shared.store);
        let cores = thread::available_parallelism().map_or(DEFAULT_CORES, usize::from);
        let planner = Planner::new(shared.clone(), clients, HookPool::new(cores), recorder);
        let plan = planner.plan(&config, &prepared, &Plan::default())?;
        Ok(Self {
            shared,
            plan: watch::Sender::new(plan.into()),
            planner,
        })
    }

    /// Polls and delivers until a signal comes or nothing is left to do. An error means that
    /// nothing was polled.
    pub async fn run(
        self,
        signals: &mut StopSignals,
        reloader: Option<Reloader>,
    ) -> Result<RunOutcome> {
        let shared = self.shared.clone();
        let plan = self.plan.borrow().clone();
        let mut background_tasks = JoinSet::new();
        // A node of a cluster does these two whenever it has joined.
        if shared.store.cluster().is_none() {
            leftovers::report_removed(&shared, &plan, &plan).await?;
            background::apply_controls(&shared).await?;
        }
        background_tasks.spawn(background::watch_store(shared.clone()));
        if plan.admin.is_some() {
            background_tasks.spawn(background::keep_history(
                shared.clone(),
                self.plan.subscribe(),
            ));
        }
        plan.report_broken_entries(&shared);
        let sources = plan.poll_count();
        // Holding the plan would keep its units alive after a reload.
        drop(plan);
        let supervisor = Supervisor::start(self, reloader);
        wait_for_lease(&shared.store).await;
        background_tasks.spawn(heartbeat::beat(shared.clone()));
        if !shared.is_once() {
            info!("polling {}", count(sources, "source"));
        }
        let ending = supervisor.run(signals).await;
        background_tasks.shutdown().await;
        // A node's heartbeat has gone with its membership of the cluster.
        if shared.store.cluster().is_none() {
            let _ = shared.store.remove_heartbeat().await;
        }
        let Ending {
            signal,
            undelivered,
        } = ending?;
        Ok(RunOutcome {
            is_success: signal.is_some() || (undelivered == Some(0) && !shared.has_failed()),
            signal,
            undelivered,
        })
    }
}

/// Gives a node a moment to join its cluster. If that takes longer, the log has said why.
async fn wait_for_lease(store: &Store) {
    for _ in 0..MAX_JOIN_CHECKS {
        if store.holds_lease() {
            return;
        }
        sleep(JOIN_CHECK_INTERVAL).await;
    }
}

/// Tries to reach the server of each sink. One that refuses the login is a mistake in the config,
/// and so an error. One that is down only gets a warning.
async fn probe_sinks(config: &Config, store: &Store) -> Result<()> {
    let mut clients = http_clients(NetworkConnector, store);
    let mut probes = Vec::new();
    for spec in &config.sinks {
        let client = clients.client_of_sink(spec, None, Arc::default())?;
        probes.push(timeout(SINK_PROBE_TIMEOUT, spec.sink.probe(client)));
    }
    let results = join_all(probes).await;
    for (sink, result) in config.sinks.iter().zip(results) {
        match result {
            Ok(Some(Err(error))) if error.is::<LoginRefused>() => {
                return Err(error.context(format!("sink {}", sink.name)));
            }
            Ok(Some(Err(error))) => warn!(sink = sink.name, "{error:#}"),
            _ => {}
        }
    }
    Ok(())
}
