//! `poller run`: starts a [`Run`] and the admin port as the [`Options`] say, and reports its end.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::task::JoinSet;
use tracing::info;

use super::{exit, log, progress};
use crate::base::text::{self, count};
use crate::config::Purpose;
use crate::runtime::monitor::Totals;
use crate::runtime::recording::Recorder;
use crate::runtime::{Mode, Plan, Reloader, Run, Shared, StopSignals, load_config};
use crate::{admin, runtime};

// The arguments of `poller run`.
#[derive(Args)]
pub(super) struct Options {
    /// Only these sources
    #[arg(value_name = "SOURCE")]
    sources: Vec<String>,
    /// Poll each source now, deliver, and exit
    #[arg(long)]
    once: bool,
    /// Reload when the config, an included file, an entry, a module or a secret's file changes
    #[arg(long, conflicts_with = "once")]
    watch: bool,
    /// How long --once waits for a sink that is down
    #[arg(
        long,
        requires = "once",
        value_name = "DURATION",
        default_value = "30s"
    )]
    #[arg(value_parser = humantime::parse_duration)]
    drain: Duration,
    /// Also save each response and its results here, for `replay`
    #[arg(long, value_name = "DIR")]
    record: Option<PathBuf>,
}

/// Polls and delivers until every source has finished or a signal arrives.
pub(super) async fn execute(config_path: PathBuf, options: Options) -> Result<ExitCode> {
    let started = Instant::now();
    let mut signals = StopSignals::listen()?;
    let mut reloader = if options.once {
        None
    } else {
        Some(Reloader::listen(
            config_path.clone(),
            options.sources.clone(),
            options.watch,
        )?)
    };
    let config = match &mut reloader {
        Some(reloader) => reloader.load_first()?,
        None => load_config(&config_path, Purpose::Polling)?,
    };
    let prepared = runtime::prepare(&config, &options.sources).await?;
    let recorder = options.record.as_deref().map(Recorder::open).transpose()?;
    raise_open_files_limit();

    let store_location = config.state.clone();
    let shows_progress = progress::can_show(&config);
    let mode = if options.once {
        Mode::Once {
            drain: options.drain,
        }
    } else {
        Mode::OnSchedule
    };
    let run = Run::open(config, prepared, mode, recorder).await?;
    let shared = run.shared.clone();
    let plan = run.plan.subscribe();
    let mut progress_task = JoinSet::new();
    let _admin_server = admin::listen(shared.clone(), plan.clone(), &store_location).await?;
    if shows_progress {
        progress_task.spawn(progress::show(shared.clone()));
    }

    let outcome = run.run(&mut signals, reloader).await;
    progress_task.shutdown().await;
    log::clear_progress();
    let outcome = outcome?;
    if options.once {
        let undelivered = outcome.undelivered.unwrap_or(0);
        let summary = format_summary(&shared, &plan.borrow(), undelivered, started.elapsed());
        info!("{summary}");
        // Whoever runs `--once` takes 0 to mean that all was polled and delivered.
        if let Some(signal) = outcome.signal {
            return Ok(exit::for_signal(signal));
        }
    }
    Ok(exit::for_success(outcome.is_success))
}

/// Returns the last line of `--once`, like "2 sources in 1s: 5 new, 0 skipped, 5 delivered".
fn format_summary(shared: &Shared, plan: &Plan, undelivered: u64, elapsed: Duration) -> String {
    let totals: Vec<_> = plan
        .sources()
        .filter_map(|source| {
            let totals = source.status.lock().totals;
            // All chains are loaded, even those of sources that were not named.
            let is_idle_chain =
                source.rules.source.chain.is_some() && totals.successes + totals.failures == 0;
            (!is_idle_chain).then_some(totals)
        })
        .collect();
    let sum = |field: fn(&Totals) -> u64| totals.iter().map(field).sum::<u64>();
    let failed_polls = sum(|totals| totals.failures);
    let mut dead_letters = sum(|totals| totals.set_aside);
    let mut delivered = 0;
    for consumer in plan.consumers() {
        let state = shared.consumer_states.of(consumer);
        if !consumer.is_chain() {
            delivered += state.delivered.load(Relaxed);
        }
        dead_letters += state.dead.load(Relaxed);
    }

    let deletions = sum(|totals| totals.deletions);
    let mut parts = vec![format!("{} new", sum(|totals| totals.items) - deletions)];
    if deletions > 0 {
        parts.push(format!("{deletions} deleted"));
    }
    parts.push(format!("{} skipped", sum(|totals| totals.skipped)));
    parts.push(format!("{delivered} delivered"));
    if undelivered > 0 {
        parts.push(format!("{undelivered} undelivered"));
    }
    if dead_letters > 0 {
        parts.push(count(dead_letters, "dead letter"));
    }
    if failed_polls > 0 {
        parts.push(count(failed_polls, "failed poll"));
    }
    match plan.broken_entries.len() {
        0 => {}
        1 => parts.push("1 broken entry".into()),
        entries => parts.push(format!("{entries} broken entries")),
    }
    format!(
        "{} in {}: {}",
        count(totals.len(), "source"),
        text::duration(elapsed),
        parts.join(", ")
    )
}

/// Raises the soft limit on open files to the hard one. The usual 1,024 is there for programs that
/// use `select`, and is too few for many hosts.
fn raise_open_files_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let limit = Rlimit {
        current: maximum,
        maximum,
    };
    // Where it cannot be raised, the old limit serves.
    let _ = setrlimit(Resource::Nofile, limit);
}
