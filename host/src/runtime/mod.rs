//! Runs sources and sinks side by side, with real time, sockets and storage.

mod api;
mod background;
mod chain;
mod cluster;
mod commit_pipeline;
pub mod control;
pub mod dead_letters;
mod delivery;
pub mod hook_pool;
pub mod keys;
pub mod monitor;
pub mod plan;
pub mod prepare;
pub mod recording;
mod reload;
pub mod runner;
mod shared;
mod signals;
mod source;
mod supervisor;
pub mod task_set;

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::{info, warn};

pub use plan::{Plan, Work};
pub use prepare::{
    KINDS, PreparedConfig, PreparedSource, http_clients, load_config, open_store_to_look, prepare,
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
use supervisor::Supervisor;

/// A run that has its state, and has not started anything yet.
pub struct Run {
    pub shared: Arc<Shared>,
    /// A reload replaces it.
    pub plan: watch::Sender<Arc<Plan>>,
    planner: Planner,
}

pub struct RunOutcome {
    pub is_success: bool,
    /// The signal that has stopped the run.
    pub signal: Option<i32>,
    /// `None` if the store could not say.
    pub undelivered: Option<u64>,
}

impl Run {
    pub async fn open(
        config: Config,
        prepared: PreparedConfig,
        mode: Mode,
        recorder: Option<Recorder>,
    ) -> Result<Self> {
        let store = Store::open(&config.state, Access::Poll)?;
        probe_sinks(&config).await?;
        let monitor = if config.admin.is_some() {
            Monitor::with_history()
        } else {
            Monitor::default()
        };
        let shared = Shared::new(mode, store, config.max_outbox, monitor);
        let clients = http_clients(NetworkConnector, &shared.store);
        let cores = std::thread::available_parallelism().map_or(2, usize::from);
        let mut planner = Planner::new(shared.clone(), clients, HookPool::new(cores), recorder);
        let plan = planner.plan(&config, &prepared, &Plan::default())?;
        Ok(Self {
            shared,
            plan: watch::Sender::new(plan.into()),
            planner,
        })
    }

    /// An error means that nothing was polled.
    pub async fn run(
        self,
        signals: &mut StopSignals,
        reloader: Option<Reloader>,
    ) -> Result<RunOutcome> {
        let (shared, plan) = (self.shared.clone(), self.plan.borrow().clone());
        let mut background = JoinSet::new();
        // A node does these whenever it has joined.
        if shared.store.cluster().is_none() {
            background::report_removed(&shared, &plan, &plan).await?;
            background::follow_controls(&shared).await?;
        }
        background.spawn(background::watch_outside(shared.clone()));
        if plan.admin.is_some() {
            background.spawn(background::keep_history(
                shared.clone(),
                self.plan.subscribe(),
            ));
        }
        let sources = plan.units.keys().filter(|id| id.is_poll()).count();
        drop(plan);
        let supervisor = Supervisor::start(self, reloader);
        // Joining takes a moment. If it takes longer, the log has said why.
        for _ in (0..400).take_while(|_| !shared.store.holds_lease()) {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
        if !shared.is_once() {
            info!("polling {}", count(sources, "source"));
        }
        let (signal, undelivered) = supervisor.run(signals).await?;
        background.shutdown().await;
        Ok(RunOutcome {
            is_success: signal.is_some() || (undelivered == Some(0) && !shared.has_failed()),
            signal,
            undelivered,
        })
    }
}

/// A server that refuses the login is a mistake in the config. One that is away is not.
async fn probe_sinks(config: &Config) -> Result<()> {
    let probes = config.sinks.iter().map(async |spec| {
        (
            spec,
            tokio::time::timeout(std::time::Duration::from_secs(2), spec.sink.probe()).await,
        )
    });
    for (sink, result) in futures_util::future::join_all(probes).await {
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
