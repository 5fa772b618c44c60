//! Runs sources and sinks side by side, with real time, sockets and storage.

pub mod api;
pub mod chain;
mod chores;
mod cluster;
mod crew;
mod plan;
mod prepare;
mod readers;
mod reload;
pub mod runner;
mod shared;
mod signals;
pub mod source;
mod storing;
mod supervisor;

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::{info, warn};

pub use plan::{Plan, Work};
pub use prepare::{Prepared, ReadySource, open_store_to_look, prepare};
pub use reload::Reloader;
pub use shared::{Mode, Shared};
pub use signals::StopSignals;

use crate::config::{Config, SinkKind};
use crate::monitor::Monitor;
use crate::postgres::Refused;
use crate::recording::Recorder;
use crate::store::{Access, Store};
use crate::wording::count;
use plan::Planner;
use supervisor::Supervisor;

/// A run that has its state, and has not started anything yet.
pub struct Run {
    pub shared: Arc<Shared>,
    /// A reload replaces it.
    pub plan: watch::Sender<Arc<Plan>>,
    planner: Planner,
}

pub struct Outcome {
    pub is_success: bool,
    /// The signal that has stopped the run.
    pub signal: Option<i32>,
    /// `None` if the store could not say.
    pub undelivered: Option<u64>,
}

impl Run {
    pub async fn open(
        config: Config,
        prepared: Prepared,
        mode: Mode,
        recorder: Option<Recorder>,
    ) -> Result<Self> {
        let store = Store::open(&config.state, Access::Poll)?;
        probe_sinks(&config).await?;
        let monitor =
            if config.admin.is_some() { Monitor::with_history() } else { Monitor::default() };
        let shared = Shared::new(mode, store, config.max_outbox, monitor);
        let mut planner = Planner::new(shared.clone(), recorder);
        let plan = planner.plan(config, prepared, &Plan::default())?;
        Ok(Self { shared, plan: watch::Sender::new(plan.into()), planner })
    }

    /// An error means that nothing was polled.
    pub async fn run(
        self,
        signals: &mut StopSignals,
        reloader: Option<Reloader>,
    ) -> Result<Outcome> {
        let (shared, plan) = (self.shared.clone(), self.plan.borrow().clone());
        let mut chores = JoinSet::new();
        // A node does these whenever it has joined.
        if shared.store.cluster().is_none() {
            chores::report_removed(&shared, &plan, &plan).await?;
            chores::follow_controls(&shared).await?;
        }
        chores.spawn(chores::watch_outside(shared.clone()));
        if plan.admin.is_some() {
            chores.spawn(chores::keep_history(shared.clone(), self.plan.subscribe()));
        }
        let sources = plan.units.keys().filter(|name| plan::is_poll(name)).count();
        drop(plan);
        let supervisor = Supervisor::start(self, reloader);
        // Joining takes a moment. If it takes longer, the log has said why.
        for _ in (0..400).take_while(|_| !shared.store.is_in_term()) {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
        if !shared.is_once() {
            info!("polling {}", count(sources, "source"));
        }
        let (signal, undelivered) = supervisor.run(signals).await?;
        chores.shutdown().await;
        Ok(Outcome {
            is_success: signal.is_some() || (undelivered == Some(0) && !shared.has_failed()),
            signal,
            undelivered,
        })
    }
}

/// A server that refuses the login is a mistake in the config. One that is away is not.
async fn probe_sinks(config: &Config) -> Result<()> {
    let streams = config.sinks.iter().filter_map(|sink| {
        if let SinkKind::Stream(stream) = &sink.kind { Some((sink, stream)) } else { None }
    });
    let probes = streams.map(async |(sink, stream)| {
        (sink, tokio::time::timeout(std::time::Duration::from_secs(2), stream.probe()).await)
    });
    for (sink, result) in futures_util::future::join_all(probes).await {
        match result {
            Ok(Some(Err(error))) if error.is::<Refused>() => {
                return Err(error.context(format!("sink {}", sink.name)));
            }
            Ok(Some(Err(error))) => warn!(sink = sink.name, "{error:#}"),
            _ => {}
        }
    }
    Ok(())
}
