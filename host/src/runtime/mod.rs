//! Runs sources and sinks side by side, with real time, sockets and storage.

pub mod api;
mod chain;
mod prepare;
mod readers;
pub mod runner;
pub mod source;
mod storing;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

pub use chain::scope_of;
pub use prepare::{Prepared, ReadySource, open_store_to_look, prepare};

use crate::config::{Config, SinkKind};
use crate::deliver::{self, ClosedPipe, Desks, HttpSink, Reader};
use crate::fetch::Clients;
use crate::fetch::auth::finish_renewals;
use crate::poll::chain_reader;
use crate::recording::Recorder;
use crate::store::Store;
use crate::wording::count;
use api::LiveApi;
use readers::Readers;
use runner::Runner;

/// After a signal, sinks get this long to take what is stored, and as long again to finish a write.
const STOP_GRACE: Duration = Duration::from_secs(4);
/// More sources than this do not all start at the same moment.
const CROWD: usize = 100;
/// How soon `dead retry` and `complete` take effect.
const OUTSIDE_CHECK: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub enum Mode {
    OnSchedule,
    /// `drain` is how long to wait for a sink that is down.
    Once {
        drain: Duration,
    },
}

/// What all tasks of a run share.
pub struct Shared {
    mode: Mode,
    store: Store,
    max_outbox: ByteSize,
    desks: Desks,
    /// Rung when another process has changed the state.
    outside_change: Notify,
    stop: watch::Sender<Option<Instant>>,
    has_failed: AtomicBool,
}

impl Shared {
    pub fn new(mode: Mode, store: Store, max_outbox: ByteSize) -> Arc<Self> {
        Arc::new(Self {
            mode,
            store,
            max_outbox,
            desks: Desks::default(),
            outside_change: Notify::new(),
            stop: watch::Sender::new(None),
            has_failed: AtomicBool::new(false),
        })
    }

    pub fn reader<'a>(&'a self, name: &'a str) -> Reader<'a> {
        Reader { name, store: &self.store, desks: &self.desks, stop: self.stop.subscribe() }
    }

    /// Whether one of the `readers` has work, and has not been stuck for all of `--drain` since `began`.
    async fn expects_progress(&self, began: Instant, readers: &[String]) -> bool {
        let is_given_up = |since: Instant| matches!(self.mode, Mode::Once { drain } if since.max(began).elapsed() >= drain);
        let hopeful = readers
            .iter()
            .filter(|name| !self.desks.of(name).stuck_since().is_some_and(is_given_up));
        self.store.has_work(hopeful.cloned().collect()).await.unwrap_or(!is_given_up(began))
    }

    fn note_failure(&self) {
        self.has_failed.store(true, Ordering::Relaxed);
    }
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

/// One that takes events from the outbox.
enum Taker {
    Stream(deliver::Stream),
    Http(Box<HttpSink>),
    Chain(Box<chain::Chain>),
}

/// Whether all went well. An error means that nothing was polled.
pub async fn run(
    config: &Config,
    prepared: Prepared,
    mode: Mode,
    recorder: Option<Recorder>,
    signals: &mut StopSignals,
) -> Result<bool> {
    let Prepared { sources, mut sink_logins, .. } = prepared;
    let chains = sources.iter().filter(|source| source.rules.source.chain.is_some());
    let names = chains
        .map(|source| chain_reader(&source.rules.source.name))
        .chain(config.sinks.iter().map(|sink| sink.name.clone()));
    let names = Vec::from_iter(names);
    let shared = Shared::new(mode, Store::open(&config.state_path)?, config.max_outbox);
    let (mut clients, mut takers, mut scheduled) =
        (Clients::new(shared.store.clone()), Vec::new(), Vec::new());
    let (readers, recorder) = (Arc::new(Readers::new()), recorder.map(Arc::new));
    for source in sources {
        let (client, reader) = (
            clients.client(&source.rules.source.route, source.login.clone())?,
            chain_reader(&source.rules.source.name),
        );
        let runner = {
            let api = LiveApi {
                rules: source.rules.clone(),
                logic: source.logic,
                client,
                readers: readers.clone(),
                recorder: recorder.clone(),
            };
            Runner { rules: source.rules, api: api.into(), shared: shared.clone() }
        };
        match runner.rules.source.chain {
            Some(_) => takers.push((reader, Taker::Chain(chain::Chain(runner).into()))),
            None => scheduled.push(runner),
        }
    }
    for sink in &config.sinks {
        takers.push((
            sink.name.clone(),
            match &sink.kind {
                SinkKind::Stream(stream) => Taker::Stream(stream.clone()),
                SinkKind::Http(endpoint) => Taker::Http(
                    HttpSink {
                        client: clients.client(&endpoint.route, sink_logins.remove(&sink.name))?,
                        endpoint: (**endpoint).clone(),
                    }
                    .into(),
                ),
            },
        ));
    }
    for (reader, events) in
        shared.store.undelivered().await?.iter().filter(|(reader, _)| !names.contains(reader))
    {
        warn!(
            sink = reader,
            "no longer in the config; add it again to get its {}",
            count(*events, "stored event")
        );
    }

    let total = scheduled.len();
    let mut takers: JoinSet<_> =
        takers.into_iter().map(|(name, taker)| take(name, taker, shared.clone())).collect();
    let stagger = |index| if total > CROWD { index as f64 / total as f64 } else { 0.0 };
    let mut polls: JoinSet<_> = scheduled
        .into_iter()
        .enumerate()
        .map(|(index, runner)| source::run(runner, stagger(index)))
        .collect();
    if matches!(mode, Mode::OnSchedule) {
        info!("polling {}", count(total, "source"));
    }
    let finish = async {
        while let Some(ended) = polls.join_next().await {
            ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        }
        drain(&shared, &names).await;
    };
    let mut is_signalled = false;
    tokio::select! {
        biased;
        () = signals.next() => {
            info!("stopping");
            is_signalled = true;
        }
        () = finish => {}
        Some(ended) = takers.join_next() => drop(ended?),
        () = watch_outside(&shared) => {}
    }
    // A poll can be dropped at any point: it goes on from its last commit.
    // One whose module is spinning is not waited for.
    let _ = timeout(Duration::from_millis(200), polls.shutdown()).await;
    shared.stop.send_replace(Some(Instant::now() + STOP_GRACE));
    let wind_down = async {
        let _ = timeout(2 * STOP_GRACE, takers.join_all()).await;
        finish_renewals().await;
    };
    tokio::select! {
        () = wind_down => {}
        () = signals.next() => {}
    }
    let is_all_delivered = report_undelivered(&shared.store).await;
    let has_dead = shared.desks.all().iter().any(|desk| desk.dead.load(Ordering::Relaxed) > 0);
    Ok(is_signalled
        || (is_all_delivered && !has_dead && !shared.has_failed.load(Ordering::Relaxed)))
}

async fn take(name: String, taker: Taker, shared: Arc<Shared>) -> Result<(), ClosedPipe> {
    let reader = shared.reader(&name);
    match taker {
        Taker::Stream(stream) => return stream.run(reader).await,
        Taker::Http(sink) => {
            deliver::work_through(reader, sink.endpoint.policy.clone(), *sink).await
        }
        Taker::Chain(chain) => deliver::work_through(reader, chain.policy(), *chain).await,
    }
    Ok(())
}

/// Waits until no reader has anything left, or with `--once` until those that have are stuck.
async fn drain(shared: &Shared, readers: &[String]) {
    let began = Instant::now();
    loop {
        let progress = shared.desks.progress.notified();
        if !shared.expects_progress(began, readers).await {
            return;
        }
        let _ = timeout(Duration::from_millis(100), progress).await;
    }
}

async fn watch_outside(shared: &Shared) {
    let mut known = None;
    loop {
        let changes = shared.store.outside_changes().await.ok();
        if std::mem::replace(&mut known, changes) != changes {
            shared.desks.all().iter().for_each(|desk| desk.bell.notify_one());
            shared.outside_change.notify_waiters();
        }
        sleep(OUTSIDE_CHECK).await;
    }
}

/// Whether the outbox is empty.
async fn report_undelivered(store: &Store) -> bool {
    let undelivered = store.undelivered().await.inspect_err(|error| warn!("{error:#}"));
    for (reader, events) in undelivered.iter().flatten() {
        warn!(
            sink = reader,
            "{} not delivered, and stored for the next run",
            count(*events, "event")
        );
    }
    undelivered.is_ok_and(|undelivered| undelivered.is_empty())
}
