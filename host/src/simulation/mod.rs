//! Drives the real config, hooks, poll, HTTP client, store and sinks through faults, and asks an
//! oracle whether the promises held. Only the transport and the clock are replaced.
//!
//! A [`Scenario`] describes an API and a config. The `World` holds that API, a webhook's receiver
//! and the `Oracle`; the [`Machine`] runs poller in it, and crashes it. A seed decides everything,
//! so it reproduces its run:
//!
//! ```sh
//! SEEDS=7..8 cargo test --lib simulation -- --nocapture    # one seed, with its story
//! ```

mod api;
mod database;
mod machine;
mod mirror;
mod network;
mod oracle;
mod receiver;
mod scenario;
mod shop;
mod windows;
mod world;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::base::time::{Timestamp, clock};
use machine::Machine;
use scenario::Scenario;
use world::{Fault, Handle};

/// The source is polled this often.
const EVERY: Duration = Duration::from_secs(10);
/// Faults are injected for this long.
const STORM: Duration = Duration::from_secs(35);
/// After the storm, a server's longest pause and the longest backoff fit into this many times over.
const RECOVERY: Duration = Duration::from_secs(600);
/// This is enough polls for a log of keys to outgrow its bound, if it is never rewritten.
const LONG_RUN: Duration = Duration::from_secs(3000);

const MAX_FAILURES: usize = 20;

thread_local! {
    /// What the simulated machine's clock showed at an instant.
    static OUR_CLOCK: Cell<Option<(Instant, Timestamp)>> = const { Cell::new(None) };
}

fn our_time() -> Timestamp {
    let (instant, shown) = OUR_CLOCK.get().expect("the world has set the clock");
    shown + instant.elapsed()
}

/// Sets the simulated machine's clock, and makes poller use it.
fn set_our_time(time: Timestamp) {
    OUR_CLOCK.set(Some((Instant::now(), time)));
    clock::CLOCK.set(our_time);
}

/// How one run has ended.
struct Outcome {
    verdict: Result<(), String>,
    faults: BTreeMap<Fault, u64>,
    story: Vec<String>,
}

/// Runs one seed on a runtime whose time passes only when every task waits.
fn run(seed: u64, keeps_log: bool) -> Outcome {
    // Loading may write to the compile cache, which draws random numbers for a file's name.
    LazyLock::force(&machine::LOADER);
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    let outcome = runtime.block_on(simulate(keeps_log));
    clock::CLOCK.set(chrono::Utc::now);
    outcome
}

/// Injects faults for a while, lets poller recover, and asks the oracle.
async fn simulate(keeps_log: bool) -> Outcome {
    let world = Handle::new(Scenario::pick(), keeps_log);
    let mut machine = Machine::new(world.clone()).await;
    let began = Instant::now();
    while began.elapsed() < STORM {
        let stretch = Duration::from_millis(fastrand::u64(..4000));
        machine.run_for(stretch).await;
        world.lock().change_a_row();
        machine.inject_faults();
    }

    world.lock().stop_faults();
    machine.repair();
    // The sinks may match the API by chance, while an older answer or event is still on its way.
    machine.run_for(EVERY / 5).await;
    while began.elapsed() < STORM + RECOVERY
        && (machine.missing().is_some() || machine.leftovers().waiting > 0)
    {
        machine.run_for(EVERY / 2).await;
    }
    // One more poll follows, which must bring nothing twice.
    machine.run_for(EVERY + Duration::from_secs(1)).await;
    if world.lock().scenario.is_long {
        machine.run_for(LONG_RUN).await;
    }
    // A poll may be under way, so the state is judged at the next moment of rest.
    run_until_rest(&mut machine).await;
    let mut late_row = None;
    if machine.leftovers().waiting > 0 {
        // A long poll may always begin before the last one's events are delivered. The rows must
        // have come all the same. With quick steps, only what is stuck then stays in the store.
        late_row = machine.missing();
        world.lock().is_quick = true;
        run_until_rest(&mut machine).await;
    }

    let verdict = machine.verdict().and(late_row.map_or(Ok(()), Err));
    let mut world = world.lock();
    Outcome {
        verdict,
        faults: std::mem::take(&mut world.faults),
        story: world.story.take().unwrap_or_default(),
    }
}

/// Lets the time pass until nothing waits in the store, but for no longer than a recovery takes.
async fn run_until_rest(machine: &mut Machine) {
    let rest_by = Instant::now() + RECOVERY;
    while Instant::now() < rest_by && machine.leftovers().waiting > 0 {
        machine.run_for(Duration::from_millis(700)).await;
    }
}

/// Sleeps for a random time.
async fn pause(max_milliseconds: u64) {
    sleep(Duration::from_millis(fastrand::u64(1..=max_milliseconds))).await;
}

/// Returns the seeds that the variable `SEEDS` asks for.
fn seeds() -> Range<u64> {
    let seeds = std::env::var("SEEDS").unwrap_or("0..300".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS is like 0..5000");
    first.parse().unwrap()..end.parse().unwrap()
}

/// What many runs have shown.
#[derive(Default)]
struct Tally {
    faults: BTreeMap<Fault, u64>,
    /// The promise that each failed seed has broken.
    broken: BTreeMap<u64, String>,
}

impl Tally {
    fn add(&mut self, seed: u64, outcome: Outcome) {
        for (fault, count) in outcome.faults {
            *self.faults.entry(fault).or_default() += count;
        }
        if let Err(reason) = outcome.verdict {
            // A long run takes many minutes, and its first failure is worth seeing before its end.
            println!("seed {seed} has failed");
            self.broken.insert(seed, reason);
        }
    }
}

/// Runs the seeds on all cores, until they are done or many have failed.
fn run_all(seeds: Range<u64>) -> Tally {
    let is_single = seeds.end - seeds.start == 1;
    let next = AtomicU64::new(seeds.start);
    let tally = Mutex::new(Tally::default());
    let work = || {
        while tally.lock().unwrap().broken.len() < MAX_FAILURES {
            let seed = next.fetch_add(1, Ordering::Relaxed);
            if seed >= seeds.end {
                break;
            }
            let outcome = run(seed, is_single);
            for line in &outcome.story {
                println!("{line}");
            }
            tally.lock().unwrap().add(seed, outcome);
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(work);
        }
    });
    tally.into_inner().unwrap()
}

#[test]
fn every_promise_holds_under_every_fault() {
    let seeds = seeds();
    let Tally { faults, broken } = run_all(seeds.clone());
    println!("seeds {seeds:?}: {faults:?}");
    let broken: String = broken
        .iter()
        .map(|(seed, reason)| format!("\nseed {seed}: {reason}"))
        .collect();
    assert!(broken.is_empty(), "{broken}");
    if seeds.end - seeds.start >= 300 {
        assert_eq!(faults.len(), Fault::COUNT, "a kind of fault never came");
    }
}

#[test]
fn a_seed_reproduces_its_run() {
    for seed in 0..30 {
        let story = run(seed, true).story;
        assert!(story.len() > 5);
        assert_eq!(story, run(seed, true).story, "seed {seed}");
    }
}
