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
mod machine;
mod network;
mod oracle;
mod receiver;
mod scenario;
mod world;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::base::time::{Timestamp, clock};
use machine::Machine;
use scenario::Scenario;
use world::{Fault, Handle};

const EVERY: Duration = Duration::from_secs(10);
const STORM: Duration = Duration::from_secs(35);
/// After the storm, a server's longest pause and the longest backoff fit into this many times over.
const RECOVERY: Duration = Duration::from_secs(600);
/// This is enough polls for a log of keys to outgrow its bound, if it is never rewritten.
const LONG_RUN: Duration = Duration::from_secs(3000);

thread_local! {
    /// What the simulated machine's clock showed at an instant.
    static OUR_CLOCK: Cell<Option<(Instant, Timestamp)>> = const { Cell::new(None) };
}

fn our_time() -> Timestamp {
    let (instant, shown) = OUR_CLOCK.get().expect("the world has set the clock");
    shown + instant.elapsed()
}

fn set_our_time(time: Timestamp) {
    OUR_CLOCK.set(Some((Instant::now(), time)));
    clock::CLOCK.set(our_time);
}

struct Outcome {
    verdict: Result<(), String>,
    faults: BTreeMap<Fault, u64>,
    story: Vec<String>,
}

fn run(seed: u64, tells_story: bool) -> Outcome {
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build();
    let outcome = runtime.unwrap().block_on(async {
        let world = Handle::new(Scenario::pick(), tells_story);
        let mut machine = Machine::new(world.clone()).await;
        let began = Instant::now();
        while began.elapsed() < STORM {
            machine
                .run_for(Duration::from_millis(fastrand::u64(..4000)))
                .await;
            world.lock().trade();
            machine.suffer();
        }
        world.lock().calm_down();
        machine.mend();
        while began.elapsed() < STORM + RECOVERY && machine.missing().is_some() {
            machine.run_for(EVERY / 2).await;
        }
        // One more poll, which must bring nothing twice.
        machine.run_for(EVERY + Duration::from_secs(1)).await;
        if world.lock().scenario.is_long {
            machine.run_for(LONG_RUN).await;
        }
        // A poll may be under way, so the state is judged at the next moment of rest.
        let rest_by = Instant::now() + RECOVERY;
        while Instant::now() < rest_by && machine.leftovers().waiting > 0 {
            machine.run_for(Duration::from_millis(700)).await;
        }
        let verdict = machine.verdict();
        let mut world = world.lock();
        Outcome {
            verdict,
            faults: std::mem::take(&mut world.faults),
            story: world.story.take().unwrap_or_default(),
        }
    });
    clock::CLOCK.set(chrono::Utc::now);
    outcome
}

async fn pause(most_milliseconds: u64) {
    sleep(Duration::from_millis(fastrand::u64(1..=most_milliseconds))).await;
}

fn seeds() -> Range<u64> {
    let seeds = std::env::var("SEEDS").unwrap_or("0..300".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS is like 0..5000");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn every_promise_holds_under_every_fault() {
    let seeds = seeds();
    let (next, is_single) = (AtomicU64::new(seeds.start), seeds.end - seeds.start == 1);
    let work = || {
        let (mut faults, mut broken) = (BTreeMap::<_, u64>::new(), Vec::new());
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < seeds.end
            && broken.len() < 10
        {
            let outcome = run(seed, is_single);
            outcome.story.iter().for_each(|line| println!("{line}"));
            outcome
                .faults
                .iter()
                .for_each(|(fault, count)| *faults.entry(*fault).or_default() += count);
            broken.extend(outcome.verdict.err().map(|why| (seed, why)));
        }
        (faults, broken)
    };
    let (mut faults, mut broken) = (BTreeMap::<_, u64>::new(), BTreeMap::new());
    std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().unwrap().get();
        for thread in Vec::from_iter((0..cores).map(|_| scope.spawn(work))) {
            let (its_faults, its_broken) = thread.join().unwrap();
            its_faults
                .into_iter()
                .for_each(|(fault, count)| *faults.entry(fault).or_default() += count);
            broken.extend(its_broken);
        }
    });
    println!("seeds {seeds:?}: {faults:?}");
    let broken = String::from_iter(
        broken
            .iter()
            .map(|(seed, why)| format!("\nseed {seed}: {why}")),
    );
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
