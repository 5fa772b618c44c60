//! Runs sources and sinks side by side, with real time, sockets and storage.

mod readers;
mod source;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use crate::config::{Config, Sink};
use crate::deliver::{Delivery, Phase};
use crate::fetch::Clients;
use crate::fetch::auth::Extract;
use crate::logic::{Loader, Logic};
use crate::poll::Rules;
use crate::recording::Recorder;
use crate::store::Store;
use crate::wording::count;
use readers::Readers;
use source::Runner;

/// After a signal, sinks get this long to take what is stored, and as long again to finish a write.
const STOP_GRACE: Duration = Duration::from_secs(4);
/// More sources than this do not all start at the same moment.
const CROWD: usize = 100;

#[derive(Clone, Copy)]
pub enum Mode {
    OnSchedule,
    /// `drain` is how long to wait for a sink that is down.
    Once {
        drain: Duration,
    },
}

/// A source whose modules are loaded and whose expressions compile.
pub struct ReadySource {
    pub rules: Rules,
    pub logic: Arc<Logic>,
    pub login: Option<Extract>,
}

pub struct Prepared {
    pub sources: Vec<ReadySource>,
    pub loader: Loader,
}

/// Checks all sources, and returns those named, or all if none is.
pub async fn prepare(config: &Config, names: &[String]) -> Result<Prepared> {
    names.iter().try_for_each(|name| config.source(name).map(drop))?;
    let (mut loader, mut ready) = (Loader::new(config)?, Vec::new());
    for source in &config.sources {
        let logic = loader.logic_of(source).await?;
        let rules = Rules::new(source.clone(), |hook| logic.has(hook), logic.digest())?;
        let login = loader.login_of(&source.route, &source.place).await?;
        if names.is_empty() || names.contains(&source.name) {
            ready.push(ReadySource { rules, logic: logic.into(), login });
        }
    }
    Ok(Prepared { sources: ready, loader })
}

/// For commands that work beside a running poller and change nothing, unless they renew a token.
pub fn open_store_to_look(config: &Config) -> Result<Store> {
    if config.stores_tokens() {
        Store::open_beside(&config.state_path)
    } else {
        Store::open_to_read(&config.state_path)
    }
}

/// What all tasks of a run share.
struct Shared {
    mode: Mode,
    store: Store,

    readers: Readers,
    recorder: Option<Recorder>,
    max_outbox: ByteSize,
    /// By sink: rung when it has new events.
    bells: HashMap<String, Notify>,
    /// Rung when the outbox has shrunk.
    progress: Notify,
    has_failed: AtomicBool,
}

/// SIGINT and SIGTERM. One that comes while nobody waits is kept.
pub struct StopSignals([Signal; 2]);

impl StopSignals {
    pub fn listen() -> Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

/// Whether all went well. An error means that nothing was polled.
pub async fn run(
    config: &Config,
    sources: Vec<ReadySource>,
    mode: Mode,
    recorder: Option<Recorder>,
    signals: &mut StopSignals,
) -> Result<bool> {
    let store = Store::open(&config.state_path)?;
    let mut clients = Clients::new(store.clone());
    let sources = sources.into_iter().map(|source| {
        Ok((clients.client(&source.rules.source.route, source.login.clone())?, source))
    });
    let sources = sources.collect::<Result<Vec<_>>>()?;
    let shared = Arc::new(Shared {
        mode,
        store,
        readers: Readers::new(),
        recorder,
        max_outbox: config.max_outbox,
        bells: config.sinks.iter().map(|sink| (sink.name.clone(), Notify::new())).collect(),
        progress: Notify::new(),
        has_failed: AtomicBool::new(false),
    });
    let known: HashSet<_> = config.sinks.iter().map(|sink| &sink.name).collect();
    for left in shared.store.undelivered().await?.iter().filter(|left| !known.contains(&left.sink))
    {
        warn!(
            sink = left.sink,
            "no longer in the config; add it again to get its {}",
            count(left.events, "stored event")
        );
    }
    if matches!(mode, Mode::OnSchedule) {
        info!("polling {}", count(sources.len(), "source"));
    }

    let (phase, _) = watch::channel(Phase::Polling);
    let mut sinks: JoinSet<_> = config
        .sinks
        .iter()
        .map(|sink| deliver(sink.clone(), shared.clone(), phase.subscribe()))
        .collect();
    let total = sources.len();
    let mut polls: JoinSet<_> = (sources.into_iter().enumerate())
        .map(|(index, (client, source))| {
            let stagger = if total > CROWD { index as f64 / total as f64 } else { 0.0 };
            Runner::new(source, client, shared.clone()).run(stagger)
        })
        .collect();

    let mut is_signalled = false;
    loop {
        tokio::select! {
            biased;
            () = signals.next() => {
                info!("stopping");
                is_signalled = true;
                break;
            }
            Some(ended) = polls.join_next() => {
                ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
                if polls.is_empty() {
                    let give_up = if let Mode::Once { drain } = mode { Instant::now().checked_add(drain) } else { None };
                    phase.send_replace(Phase::Draining { give_up });
                }
            }
            ended = sinks.join_next() => match ended.transpose()? {
                Some(Ok(())) => {}
                Some(Err(_)) | None => break,
            },
        }
    }
    // A poll can be dropped at any point: it goes on from its last commit.
    polls.shutdown().await;
    phase.send_replace(Phase::Stopping { at: Instant::now() + STOP_GRACE });
    tokio::select! {
        _ = async { tokio::join!(sinks.join_all(), clients.settle()) } => {}
        () = sleep(2 * STOP_GRACE) => {}
        () = signals.next() => {}
    }
    let is_all_delivered = report_undelivered(&shared.store).await;
    Ok(is_signalled || (is_all_delivered && !shared.has_failed.load(Ordering::Relaxed)))
}

async fn deliver(
    sink: Sink,
    shared: Arc<Shared>,
    phase: watch::Receiver<Phase>,
) -> Result<(), crate::deliver::ClosedPipe> {
    Delivery {
        sink: &sink,
        store: &shared.store,
        bell: &shared.bells[&sink.name],
        progress: &shared.progress,
        phase,
    }
    .run()
    .await
}

/// Whether the outbox is empty.
async fn report_undelivered(store: &Store) -> bool {
    let undelivered = store.undelivered().await.inspect_err(|error| warn!("{error:#}"));
    for left in undelivered.iter().flatten() {
        warn!(
            sink = left.sink,
            "{} not delivered, and stored for the next run",
            count(left.events, "event")
        );
    }
    undelivered.is_ok_and(|undelivered| undelivered.is_empty())
}
