//! The machine that poller runs on: its process, its disk and its clock.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use anyhow::bail;
use chrono::TimeDelta;
use rusqlite::Connection;
use tempfile::TempDir;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::oracle::Leftovers;
use super::pause;
use super::world::{Fault, Handle};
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
use crate::store::sqlite::file::in_memory;
use crate::store::sqlite::run_group;
use crate::store::{JobQueue, Store};

pub struct Machine {
    world: Handle,
    config: Config,
    prepared: PreparedConfig,
    database: Arc<Mutex<Connection>>,
    disk: TempDir,
    is_mounted: bool,
    rotations: usize,
    process: JoinSet<()>,
    never_stops: tokio::sync::watch::Sender<Option<Instant>>,
}

impl Machine {
    pub async fn new(world: Handle) -> Self {
        let scenario = world.lock().scenario;
        // In memory if possible, where a sync costs nothing.
        let disk = tempfile::tempdir_in("/dev/shm")
            .or_else(|_| tempfile::tempdir())
            .unwrap();
        let config = scenario.config(&disk.path().join("mounted/events"));
        let mut machine = Self {
            world,
            prepared: prepare_hooks(&config).await,
            config,
            database: empty_database(),
            disk,
            is_mounted: true,
            rotations: 0,
            process: JoinSet::new(),
            never_stops: Default::default(),
        };
        fs::create_dir(machine.folder()).unwrap();
        machine.boot();
        machine
    }

    /// Starts poller again whenever it has crashed.
    pub async fn run_for(&mut self, time: Duration) {
        let (end, crashed) = (Instant::now() + time, self.world.lock().crashed.clone());
        while timeout_at(end, crashed.notified()).await.is_ok() {
            while let Some(ended) = self.process.join_next().await {
                assert!(
                    ended.is_err_and(|error| error.is_cancelled()),
                    "a task ended by itself"
                );
            }
            self.tear_last_write();
            self.suffer();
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

    /// The faults that need no action of poller's.
    pub fn suffer(&mut self) {
        let world = self.world.clone();
        let mut world = world.lock();
        let can_jump = world.scenario.sends_date && !world.scenario.forgets_soon();
        if can_jump && world.strikes(Fault::ClockJump, 2.0) {
            let jump = TimeDelta::seconds(
                fastrand::i64(-20..=20) * if fastrand::bool() { 1 } else { 3600 },
            );
            world.tell(format_args!("by {jump}"));
            super::set_our_time(clock::now() + jump);
        }
        world.is_receiver_down = if world.is_receiver_down {
            fastrand::u8(..4) > 0
        } else {
            world.strikes(Fault::ReceiverOutage, 2.0)
        };
        if if self.is_mounted {
            world.strikes(Fault::FileOutage, 1.0)
        } else {
            fastrand::bool()
        } {
            self.mount(!self.is_mounted);
        }
        if self.file().exists() && world.strikes(Fault::Rotation, 2.0) {
            fs::rename(self.file(), self.folder().join(self.rotations.to_string())).unwrap();
            self.rotations += 1;
        }
    }

    pub fn mend(&mut self) {
        self.mount(true);
    }

    pub fn missing(&self) -> Option<String> {
        let (file, world) = (self.read_files(), self.world.lock());
        world
            .oracle
            .missing(&file, &world.shop.rows, &world.scenario)
    }

    pub fn verdict(&self) -> Result<(), String> {
        let (file, mut world) = (self.read_files(), self.world.lock());
        world.tell(format_args!("the file has\n{file}"));
        world
            .oracle
            .verdict(&file, &world.shop.rows, &world.scenario)?;
        world
            .oracle
            .judge_state(&self.leftovers(), &world.shop.rows, &world.scenario)
    }

    pub fn leftovers(&self) -> Leftovers {
        let database = self.database.lock().unwrap();
        let number = |sql: &str| {
            let mut statement = database.prepare_cached(sql).unwrap();
            statement
                .query_one([], |row| row.get::<_, Option<i64>>(0))
                .unwrap()
                .unwrap_or(0)
        };
        let tables = [
            "batches",
            "queue",
            "held",
            "spool",
            "tasks",
            "contexts",
            "dead_letters",
        ];
        let rows = tables.map(|table| number(&format!("SELECT count(*) FROM {table}")));
        let sizes = "SELECT sum(length(sealed)) AS size FROM key_blocks GROUP BY scope";
        Leftovers {
            waiting: rows.iter().sum::<i64>() + number("SELECT sum(abs(bytes)) FROM backlogs"),
            key_log: number(&format!("SELECT max(size) FROM ({sizes})")) as usize,
            child_scopes: number("SELECT count(*) FROM scopes WHERE scope LIKE '%/%'") as usize,
        }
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
        let mut planner = Planner::new(shared.clone(), clients, hook_pool, None);
        let plan = planner
            .plan(&self.config, &self.prepared, &Plan::default())
            .unwrap();

        let mut tasks =
            vec![
                self.process
                    .spawn(serve(self.world.clone(), self.database.clone(), jobs)),
            ];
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

    /// What is past the acknowledged length may not have reached the disk.
    fn tear_last_write(&self) {
        let sealed = self.database.lock().unwrap().query_one(
            "SELECT sealed FROM checkpoints WHERE reader = 'file'",
            [],
            |row| row.get::<_, Vec<u8>>(0),
        );
        let (Ok(sealed), Ok(metadata)) = (sealed, self.file().metadata()) else {
            return;
        };
        let checkpoint: serde_json::Value =
            serde_json::from_slice(&sealed[..sealed.len() - 4]).unwrap();
        let length = checkpoint["length"].as_u64().unwrap();
        if checkpoint["inode"] == metadata.ino() && metadata.len() > length && fastrand::bool() {
            self.world.lock().note(Fault::TornWrite);
            let file = File::options().write(true).open(self.file()).unwrap();
            file.set_len(fastrand::u64(length..metadata.len())).unwrap();
        }
    }

    fn mount(&mut self, is_mounted: bool) {
        let before = self.folder();
        self.is_mounted = is_mounted;
        fs::rename(before, self.folder()).unwrap();
    }

    fn folder(&self) -> PathBuf {
        self.disk
            .path()
            .join(if self.is_mounted { "mounted" } else { "away" })
    }

    fn file(&self) -> PathBuf {
        self.folder().join("events")
    }

    fn read_files(&self) -> String {
        let rotated = (0..self.rotations).map(|number| self.folder().join(number.to_string()));
        let read = |path: &Path| fs::read_to_string(path).unwrap_or_default();
        rotated
            .chain([self.file()])
            .map(|path| read(&path))
            .collect()
    }
}

/// Binds the config's hooks to the jq module, which is loaded once for all runs.
async fn prepare_hooks(config: &Config) -> PreparedConfig {
    static LOADER: LazyLock<Mutex<HookLoader>> = LazyLock::new(|| {
        HookLoader::new(&[], Some(ModuleLimits::default()))
            .unwrap()
            .into()
    });
    let loader = LOADER.lock().unwrap().clone();
    let prepared = prepare_with(loader, config, &[]).await.unwrap();
    // It now knows that these expressions compile.
    *LOADER.lock().unwrap() = prepared.loader.clone();
    prepared
}

/// Each thread keeps its own, since preparing the statements takes as long as a run.
fn empty_database() -> Arc<Mutex<Connection>> {
    thread_local!(static DATABASE: Arc<Mutex<Connection>> = Arc::new(in_memory().unwrap().into()));
    let shared = DATABASE.with(Arc::clone);
    let database = shared.lock().unwrap();
    let mut tables = database
        .prepare_cached("SELECT name FROM sqlite_schema WHERE type = 'table'")
        .unwrap();
    for table in tables.query_map([], |row| row.get::<_, String>(0)).unwrap() {
        database
            .prepare_cached(&format!("DELETE FROM {}", table.unwrap()))
            .unwrap()
            .execute([])
            .unwrap();
    }
    shared.clone()
}

/// In place of the store's thread.
async fn serve(world: Handle, database: Arc<Mutex<Connection>>, mut jobs: JobQueue) {
    let mut group = Vec::new();
    while jobs.recv_many(&mut group, 256).await > 0 {
        world.step(20).await;
        {
            let database = database.lock().unwrap();
            run_group(&database, std::mem::take(&mut group), || {
                let mut world = world.lock();
                if world.strikes(Fault::FailedCommit, 0.25) {
                    bail!("the disk is full");
                }
                database.prepare_cached("COMMIT")?.execute([])?;
                if world.strikes(Fault::DoubtfulCommit, 0.25) {
                    bail!("the sync has failed");
                }
                Ok(())
            });
        }
        // Before any caller has heard of it.
        world.survive().await;
    }
}
