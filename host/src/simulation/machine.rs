//! The [`Machine`] that poller runs on: its process, its disk and its clock.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use chrono::TimeDelta;
use tempfile::TempDir;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::database::Database;
use super::oracle::Leftovers;
use super::world::{Fault, Handle};
use super::{pause, set_our_time};
use crate::base::time::clock;
use crate::config::Config;
use crate::hooks::HookLoader;
use crate::hooks::sandbox::MAX_INSTANCES;
use crate::model::module::ModuleLimits;
use crate::model::storage::StoreLocation;
use crate::runtime::hook_pool::HookPool;
use crate::runtime::plan::Planner;
use crate::runtime::prepare::prepare_with;
use crate::runtime::task_set::run_unit;
use crate::runtime::{Mode, Plan, PreparedConfig, Shared, http_clients};
use crate::store::Store;

/// The jq module, which is loaded once for all runs.
pub static LOADER: LazyLock<Mutex<HookLoader>> = LazyLock::new(|| {
    HookLoader::new(&[], Some(ModuleLimits::default()))
        .unwrap()
        .into()
});

/// Runs poller, starts it again after each crash, and has the faults of a machine.
pub struct Machine {
    world: Handle,
    config: Config,
    prepared: PreparedConfig,
    database: Database,
    disk: TempDir,
    /// Whether the file sink's directory is in its place.
    is_mounted: bool,
    /// How often the file sink's file has been renamed.
    rotations: usize,
    /// The tasks of the running poller.
    process: JoinSet<()>,
    never_stops: tokio::sync::watch::Sender<Option<Instant>>,
}

impl Machine {
    pub async fn new(world: Handle) -> Self {
        let scenario = world.lock().scenario;
        // The disk is in memory if possible, where a sync costs nothing.
        let disk = tempfile::tempdir_in("/dev/shm")
            .or_else(|_| tempfile::tempdir())
            .unwrap();
        let config = scenario.config(&disk.path().join("mounted/events"));
        let mut machine = Self {
            world,
            prepared: prepare_hooks(&config).await,
            config,
            database: Database::empty(),
            disk,
            is_mounted: true,
            rotations: 0,
            process: JoinSet::new(),
            never_stops: Default::default(),
        };
        fs::create_dir(machine.directory()).unwrap();
        machine.boot();
        machine
    }

    /// Lets the time pass, and starts poller again whenever it has crashed.
    pub async fn run_for(&mut self, time: Duration) {
        let end = Instant::now() + time;
        let crashed = self.world.lock().crashed.clone();
        while timeout_at(end, crashed.notified()).await.is_ok() {
            while let Some(ended) = self.process.join_next().await {
                assert!(
                    ended.is_err_and(|error| error.is_cancelled()),
                    "a task ended by itself"
                );
            }
            self.tear_last_write();
            self.inject_faults();
            pause(3000).await;
            self.boot();
        }
        assert!(
            self.process
                .try_join_next()
                .is_none_or(|ended| ended.is_err_and(|error| error.is_cancelled())),
            "a task ended by itself"
        );
    }

    /// Injects the faults that need no action of poller's.
    pub fn inject_faults(&mut self) {
        let world = self.world.clone();
        let mut world = world.lock();
        let can_jump = world.scenario.sends_date && !world.scenario.forgets_soon();
        if can_jump && world.strikes(Fault::ClockJump, 2.0) {
            let steps = fastrand::i64(-20..=20);
            let seconds_a_step = if fastrand::bool() { 1 } else { 3600 };
            let jump = TimeDelta::seconds(steps * seconds_a_step);
            world.tell(format_args!("by {jump}"));
            set_our_time(clock::now() + jump);
        }
        world.is_receiver_down = if world.is_receiver_down {
            fastrand::u8(..4) > 0
        } else {
            world.strikes(Fault::ReceiverOutage, 2.0)
        };
        if self.is_mounted {
            if world.strikes(Fault::FileOutage, 1.0) {
                self.set_mounted(false);
            }
        } else if fastrand::bool() {
            self.set_mounted(true);
        }
        if self.file().exists() && world.strikes(Fault::Rotation, 2.0) {
            fs::rename(self.file(), self.rotated_file(self.rotations)).unwrap();
            self.rotations += 1;
        }
    }

    /// Ends an outage of the file sink. Windows do not get far ahead of our clock, so for those it
    /// also puts a clock right that is behind.
    pub fn repair(&mut self) {
        self.set_mounted(true);
        let world = self.world.lock();
        if world.scenario.window.is_some() {
            set_our_time(clock::now().max(world.now()));
        }
    }

    /// Describes a row that a sink has not got yet, if there is one.
    pub fn missing(&self) -> Option<String> {
        let file = self.read_files();
        let world = self.world.lock();
        world
            .oracle
            .missing(&file, &world.shop.rows, &world.scenario)
    }

    /// Fails with the first promise that the run has broken.
    pub fn verdict(&self) -> Result<(), String> {
        let file = self.read_files();
        let mut world = self.world.lock();
        world.tell(format_args!("the file has\n{file}"));
        world
            .oracle
            .verdict(&file, &world.shop.rows, &world.scenario)?;
        world
            .oracle
            .judge_state(&self.leftovers(), &world.shop.rows, &world.scenario)
    }

    pub fn leftovers(&self) -> Leftovers {
        self.database.leftovers()
    }

    /// Starts poller as the runtime does, but so that a crash can end all of its tasks at once.
    fn boot(&mut self) {
        let (store, jobs) = Store::new(StoreLocation::File("simulated".into()), None, None);
        let clients = http_clients(self.world.clone(), &store);
        let shared = Shared::new(
            Mode::OnSchedule,
            store,
            self.config.max_outbox,
            Default::default(),
        );
        // With this many places no hook ever queues, however slow the real machine is.
        let hook_pool = HookPool::new(MAX_INSTANCES as usize);
        let planner = Planner::new(shared.clone(), clients, hook_pool, None);
        let plan = planner
            .plan(&self.config, &self.prepared, &Plan::default())
            .unwrap();

        let store_task = self.database.clone().serve(self.world.clone(), jobs);
        let mut tasks = vec![self.process.spawn(store_task)];
        for unit in plan.units.into_values() {
            let work = run_unit(
                unit,
                shared.clone(),
                Default::default(),
                self.never_stops.subscribe(),
            );
            tasks.push(self.process.spawn(async move {
                work.await;
            }));
        }
        self.world.lock().tasks = tasks;
    }

    /// Cuts the file short after a crash, since what is past the acknowledged length may not have
    /// reached the disk.
    fn tear_last_write(&self) {
        let (Some(checkpoint), Ok(metadata)) =
            (self.database.file_checkpoint(), self.file().metadata())
        else {
            return;
        };
        let length = checkpoint["length"].as_u64().unwrap();
        if checkpoint["inode"] == metadata.ino() && metadata.len() > length && fastrand::bool() {
            self.world.lock().note(Fault::TornWrite);
            let file = File::options().write(true).open(self.file()).unwrap();
            file.set_len(fastrand::u64(length..metadata.len())).unwrap();
        }
    }

    fn set_mounted(&mut self, is_mounted: bool) {
        let before = self.directory();
        self.is_mounted = is_mounted;
        fs::rename(before, self.directory()).unwrap();
    }

    fn directory(&self) -> PathBuf {
        self.disk
            .path()
            .join(if self.is_mounted { "mounted" } else { "away" })
    }

    fn file(&self) -> PathBuf {
        self.directory().join("events")
    }

    fn rotated_file(&self, number: usize) -> PathBuf {
        self.directory().join(number.to_string())
    }

    /// Returns all that the file sink has written, oldest first.
    fn read_files(&self) -> String {
        let rotated = (0..self.rotations).map(|number| self.rotated_file(number));
        let read = |path: &Path| fs::read_to_string(path).unwrap_or_default();
        rotated
            .chain([self.file()])
            .map(|path| read(&path))
            .collect()
    }
}

/// Binds the config's hooks to the jq module.
async fn prepare_hooks(config: &Config) -> PreparedConfig {
    let loader = LOADER.lock().unwrap().clone();
    let prepared = prepare_with(loader, config, &Plan::default())
        .await
        .unwrap();
    // It now knows that these expressions compile.
    *LOADER.lock().unwrap() = prepared.loader.clone();
    prepared
}
