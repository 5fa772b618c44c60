//! All that outlasts a crash, and the luck that decides the faults.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::api::Shop;
use super::oracle::Oracle;
use super::scenario::Scenario;
use crate::base::time::Timestamp;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Reset,
    CutOffBody,
    TooManyRequests,
    ServerError,
    ExpiredCursor,
    EditDuringPaging,
    Deletion,
    LateArrival,
    FailedHook,
    ClockJump,
    FailedCommit,
    /// It is stored, but its caller is told that it failed.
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
    pub is_calm: bool,
    pub is_receiver_down: bool,
    /// Of the running poller; none from a crash to the restart.
    pub tasks: Vec<AbortHandle>,
    pub crashed: Arc<Notify>,
    pub faults: BTreeMap<Fault, u64>,
    pub story: Option<Vec<String>>,
    began: (Instant, Timestamp),
}

#[derive(Clone)]
pub struct Handle(Arc<Mutex<World>>);

impl Handle {
    pub fn new(scenario: Scenario, tells_story: bool) -> Self {
        let now =
            Timestamp::from_timestamp_millis(1_800_000_000_000 + fastrand::i64(0..1000)).unwrap();
        super::set_our_time(now);
        let mut world = World {
            scenario,
            shop: Shop::new(now.timestamp() - scenario.skew),
            oracle: Oracle::default(),
            is_calm: false,
            is_receiver_down: false,
            tasks: Vec::new(),
            crashed: Arc::default(),
            faults: BTreeMap::new(),
            story: tells_story.then(Vec::new),
            began: (Instant::now(), now),
        };
        world.tell(format_args!("{scenario:?}"));
        Self(Arc::new(Mutex::new(world)))
    }

    pub fn lock(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap()
    }

    /// Takes some time, at whose start or end the poller may crash.
    pub async fn step(&self, most_milliseconds: u64) {
        self.survive().await;
        super::pause(most_milliseconds).await;
        self.survive().await;
    }

    pub async fn survive(&self) {
        if !self.lock().survives() {
            std::future::pending().await
        }
    }
}

impl World {
    /// By the API's clock, which is right.
    pub fn now(&self) -> Timestamp {
        self.began.1 + self.began.0.elapsed()
    }

    /// `weight` makes up for faults that have fewer or more occasions than others.
    pub fn strikes(&mut self, fault: Fault, weight: f64) -> bool {
        let strikes = !self.is_calm && fastrand::f64() < self.scenario.bad_luck * weight;
        if strikes {
            self.note(fault);
        }
        strikes
    }

    pub fn note(&mut self, fault: Fault) {
        if matches!(fault, Fault::FailedCommit | Fault::Crash) {
            self.oracle.note_lost_commit();
        }
        *self.faults.entry(fault).or_default() += 1;
        self.tell(format_args!("{fault:?}"));
    }

    pub fn tell(&mut self, what: std::fmt::Arguments) {
        let seconds = self.began.0.elapsed().as_secs_f64()
            + f64::from(self.began.1.timestamp_subsec_millis()) / 1000.0;
        self.story
            .iter_mut()
            .for_each(|story| story.push(format!("{seconds:8.3} {what}")));
    }

    pub fn calm_down(&mut self) {
        (self.is_calm, self.is_receiver_down) = (true, false);
        self.tell(format_args!("the faults stop"));
    }

    fn survives(&mut self) -> bool {
        if !self.tasks.is_empty() && self.strikes(Fault::Crash, 0.15) {
            self.tasks.drain(..).for_each(|task| task.abort());
            self.crashed.notify_one();
        }
        !self.tasks.is_empty()
    }
}
