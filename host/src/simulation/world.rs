//! The [`World`] is all that outlasts a crash of poller, and it decides when a [`Fault`] strikes.
//! Tasks share it through a [`Handle`].

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::oracle::Oracle;
use super::scenario::Scenario;
use super::shop::Shop;
use crate::base::time::Timestamp;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Reset,
    CutOffBody,
    TooManyRequests,
    ServerError,
    ExpiredCursor,
    BrokenWindow,
    EditDuringPaging,
    Deletion,
    LateArrival,
    FailedHook,
    ClockJump,
    FailedCommit,
    /// The commit is stored, but its caller is told that it failed.
    DoubtfulCommit,
    ReceiverOutage,
    LostReply,
    FileOutage,
    Rotation,
    TornWrite,
    Crash,
}

impl Fault {
    pub const COUNT: usize = Self::Crash as usize + 1;
}

pub struct World {
    pub scenario: Scenario,
    pub shop: Shop,
    pub oracle: Oracle,
    /// Whether the faults have stopped.
    pub is_calm: bool,
    /// Whether each step takes only a millisecond.
    pub is_quick: bool,
    pub is_receiver_down: bool,
    /// The tasks of the running poller. There are none from a crash to the restart.
    pub tasks: Vec<AbortHandle>,
    pub crashed: Arc<Notify>,
    /// How often each fault has struck.
    pub faults: BTreeMap<Fault, u64>,
    /// What has happened, line by line, if the run keeps a log.
    pub story: Option<Vec<String>>,
    /// The start of the run, by the virtual clock and by the API's.
    began: Instant,
    began_at: Timestamp,
}

#[derive(Clone)]
pub struct Handle(Arc<Mutex<World>>);

impl Handle {
    pub fn new(scenario: Scenario, keeps_log: bool) -> Self {
        let now =
            Timestamp::from_timestamp_millis(1_800_000_000_000 + fastrand::i64(0..1000)).unwrap();
        super::set_our_time(now);
        let mut world = World {
            scenario,
            shop: Shop::new(now.timestamp() - scenario.skew, &scenario),
            oracle: Oracle::default(),
            is_calm: false,
            is_quick: false,
            is_receiver_down: false,
            tasks: Vec::new(),
            crashed: Arc::default(),
            faults: BTreeMap::new(),
            story: keeps_log.then(Vec::new),
            began: Instant::now(),
            began_at: now,
        };
        world.tell(format_args!("{scenario:?}"));
        Self(Arc::new(Mutex::new(world)))
    }

    pub fn lock(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap()
    }

    /// Takes some time, at whose start or end the poller may crash.
    pub async fn step(&self, max_milliseconds: u64) {
        self.survive().await;
        let is_quick = self.lock().is_quick;
        super::pause(if is_quick { 1 } else { max_milliseconds }).await;
        self.survive().await;
    }

    /// Is a point at which poller may crash. If it has, this never returns.
    pub async fn survive(&self) {
        if !self.lock().survives() {
            std::future::pending().await
        }
    }
}

impl World {
    /// Returns the time by the API's clock, which is always right.
    pub fn now(&self) -> Timestamp {
        self.began_at + self.began.elapsed()
    }

    /// Decides whether a fault strikes now. `weight` makes up for faults that have fewer or more
    /// occasions than others.
    pub fn strikes(&mut self, fault: Fault, weight: f64) -> bool {
        let strikes = !self.is_calm && fastrand::f64() < self.scenario.bad_luck * weight;
        if strikes {
            self.note(fault);
        }
        strikes
    }

    /// Counts a fault that has struck.
    pub fn note(&mut self, fault: Fault) {
        if matches!(fault, Fault::FailedCommit | Fault::Crash) {
            self.oracle.note_lost_commit();
        }
        *self.faults.entry(fault).or_default() += 1;
        self.tell(format_args!("{fault:?}"));
    }

    /// Adds a line to the story.
    pub fn tell(&mut self, what: std::fmt::Arguments) {
        let seconds = self.began.elapsed().as_secs_f64()
            + f64::from(self.began_at.timestamp_subsec_millis()) / 1000.0;
        if let Some(story) = &mut self.story {
            story.push(format!("{seconds:8.3} {what}"));
        }
    }

    /// Tells the oracle of the watermark that is stored for a source with windows.
    pub fn note_stored_watermark(&mut self, watermark: i64) {
        let now = self.now().timestamp();
        self.oracle
            .note_stored_watermark(watermark, now, &self.shop.rows, &self.scenario);
    }

    pub fn stop_faults(&mut self) {
        self.is_calm = true;
        self.is_receiver_down = false;
        self.tell(format_args!("the faults stop"));
    }

    /// May crash poller, and returns whether it is still running.
    fn survives(&mut self) -> bool {
        if !self.tasks.is_empty() && self.strikes(Fault::Crash, 0.15) {
            for task in self.tasks.drain(..) {
                task.abort();
            }
            self.crashed.notify_one();
        }
        !self.tasks.is_empty()
    }
}
