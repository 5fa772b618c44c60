//! `poller run`

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use tokio::task::JoinSet;
use tracing::info;

use super::log;
use crate::base::text;
use crate::base::text::count;
use crate::config::{Config, Purpose};
use crate::runtime::monitor::Totals;
use crate::runtime::recording::Recorder;
use crate::runtime::{Mode, Plan, Reloader, Run, Shared, StopSignals, load_config};
use crate::sinks::stdout;
use crate::{admin, runtime};

#[derive(Args)]
pub struct Options {
    /// Only these sources
    #[arg(value_name = "SOURCE")]
    sources: Vec<String>,
    /// Poll each source now, deliver, and exit
    #[arg(long)]
    once: bool,
    /// How long --once waits for a sink that is down
    #[arg(long, requires = "once", value_name = "DURATION", default_value = "30s", value_parser = humantime::parse_duration)]
    drain: Duration,
    /// Also save each response and its results here, for `replay`
    #[arg(long, value_name = "DIR")]
    record: Option<PathBuf>,
}

pub async fn execute(
    path: PathBuf,
    Options {
        sources,
        once,
        drain,
        record,
    }: Options,
) -> Result<ExitCode> {
    let (began, mut signals) = (Instant::now(), StopSignals::listen()?);
    let mut reloader = (!once)
        .then(|| Reloader::listen(path.clone(), sources.clone()))
        .transpose()?;
    let config = load_config(&path, Purpose::Polling)?;
    reloader
        .iter_mut()
        .for_each(|reloader| reloader.started_with(&config));
    let prepared = runtime::prepare(&config, &sources).await?;
    let recorder = record.as_deref().map(Recorder::open).transpose()?;
    raise_open_files_limit();
    let (location, shows_progress) = (
        config.state.clone(),
        log::is_for_a_terminal() && !prints_to_terminal(&config),
    );
    let run = Run::open(
        config,
        prepared,
        if once {
            Mode::Once { drain }
        } else {
            Mode::OnSchedule
        },
        recorder,
    )
    .await?;

    let (shared, plan, mut progress) = (run.shared.clone(), run.plan.subscribe(), JoinSet::new());
    let _port = admin::listen(shared.clone(), plan.clone(), &location).await?;
    if shows_progress {
        progress.spawn(show_progress(shared.clone()));
    }
    let outcome = run.run(&mut signals, reloader).await;
    progress.shutdown().await;
    log::set_progress(String::new());
    let outcome = outcome?;
    if once {
        info!(
            "{}",
            summary(
                &shared,
                &plan.borrow(),
                outcome.undelivered,
                began.elapsed()
            )
        );
    }
    Ok(match outcome.signal {
        // Whoever runs `--once` takes 0 to mean that all was polled and delivered.
        Some(signal) if once => ExitCode::from(128 + signal as u8),
        _ => super::exit_code(outcome.is_success),
    })
}

fn summary(shared: &Shared, plan: &Plan, undelivered: Option<u64>, took: Duration) -> String {
    let totals = Vec::from_iter(plan.sources().map(|source| source.status.lock().totals));
    let sum = |part: fn(&Totals) -> u64| totals.iter().map(part).sum::<u64>();
    let consumer_states = Vec::from_iter(
        plan.consumers()
            .map(|name| (name, shared.consumer_states.of(name))),
    );
    let delivered: u64 = consumer_states
        .iter()
        .filter(|(name, _)| !name.is_chain())
        .map(|(_, consumer_state)| consumer_state.delivered.load(Relaxed))
        .sum();
    let dead = sum(|totals| totals.set_aside)
        + consumer_states
            .iter()
            .map(|(_, consumer_state)| consumer_state.dead.load(Relaxed))
            .sum::<u64>();
    let mut parts = vec![
        format!("{} new", sum(|totals| totals.items)),
        format!("{} skipped", sum(|totals| totals.skipped)),
        format!("{delivered} delivered"),
    ];
    parts.extend(
        undelivered
            .filter(|left| *left > 0)
            .map(|left| format!("{left} undelivered")),
    );
    parts.extend((dead > 0).then(|| count(dead, "dead letter")));
    parts.extend(
        Some(sum(|totals| totals.failures))
            .filter(|failures| *failures > 0)
            .map(|failures| count(failures, "failed poll")),
    );
    format!(
        "{} in {}: {}",
        count(totals.len(), "source"),
        text::duration(took),
        parts.join(", ")
    )
}

/// Events would run into the progress line, and show progress well enough by themselves.
fn prints_to_terminal(config: &Config) -> bool {
    let mut printing = config
        .sinks
        .iter()
        .filter(|sink| sink.kind == stdout::KIND.name);
    std::io::stdout().is_terminal()
        && printing.any(|sink| {
            config
                .sources
                .iter()
                .any(|source| source.output.consumers.contains(&sink.id()))
        })
}

async fn show_progress(shared: Arc<Shared>) {
    loop {
        tokio::time::sleep(Duration::from_millis(250)).await;
        let running = Vec::from_iter(shared.monitor.sources().iter().filter_map(
            |(name, status)| {
                let running = status
                    .lock()
                    .running
                    .clone()
                    .filter(|running| running.since.elapsed() > Duration::from_secs(1))?;
                Some((running.since, name.clone(), running.pages, running.items))
            },
        ));
        let line = running.iter().min().map(|(since, name, pages, items)| {
            let others = if running.len() > 1 {
                format!(", and {} more", running.len() - 1)
            } else {
                String::new()
            };
            format!(
                "{name}: page {}, {} in {}{others}",
                pages + 1,
                count(*items, "item"),
                text::rough_seconds(since.elapsed().as_secs())
            )
        });
        log::set_progress(line.unwrap_or_default());
    }
}

/// The usual 1,024 is there for programs that use `select`, and is few for many hosts.
fn raise_open_files_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    // Where it cannot be raised, the old limit serves.
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}
