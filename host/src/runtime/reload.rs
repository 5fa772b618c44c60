//! Loads the config and its modules again while the run goes on: on SIGHUP, and with `--watch` when
//! one of its files changes.
//!
//! The [`Reloader`] only loads and checks. The supervisor then puts the result into effect.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use futures_util::future::OptionFuture;
use tokio::runtime::Handle;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::{JoinHandle, JoinSet, spawn_blocking};

use super::plan::Plan;
use super::prepare::{PreparedConfig, load_config_after, prepare_after};
use super::{file_watch, probe_sinks};
use crate::config::{Config, InputFiles, Purpose};
use crate::model::storage::StoreLocation;
use crate::store::Store;

type Loaded = Result<(Config, PreparedConfig)>;

/// Waits for a reason to reload, and then loads the config on another thread.
pub struct Reloader {
    hangups: Signal,
    path: PathBuf,
    /// The sources that the command line names.
    source_names: Vec<String>,
    /// With `--watch`, this has the task that ends when a file changes.
    file_watch: Option<JoinSet<()>>,
    /// These come from the first config, and are `None` until that is loaded.
    fixed: Option<FixedSettings>,
    /// The load in progress. It is kept here, so that it outlasts a dropped call of
    /// [`Reloader::next`].
    loading: Option<JoinHandle<(Loaded, InputFiles)>>,
}

impl Reloader {
    /// Starts to listen. From now on SIGHUP does not end the process.
    pub fn listen(path: PathBuf, source_names: Vec<String>, watches_files: bool) -> Result<Self> {
        Ok(Self {
            hangups: signal(SignalKind::hangup())?,
            path,
            source_names,
            file_watch: watches_files.then(JoinSet::new),
            fixed: None,
            loading: None,
        })
    }

    /// Reads the first config, and notes its settings that only a restart can change.
    pub fn load_first(&mut self) -> Result<Config> {
        let files = InputFiles::default();
        let config = load_config_after(&Plan::default(), &self.path, Purpose::Polling, &files)?;
        self.fixed = Some(FixedSettings::of(&config));
        self.watch(files);
        Ok(config)
    }

    /// Returns whether this is `--watch`.
    pub(super) fn watches_files(&self) -> bool {
        self.file_watch.is_some()
    }

    /// Waits for the next signal or change, and returns the config as of then. It takes over what
    /// has not changed from the `plan`, and is cancel safe.
    pub async fn next(&mut self, plan: Arc<Plan>, store: &Store) -> Loaded {
        if self.loading.is_none() {
            let change = OptionFuture::from(self.file_watch.as_mut().map(JoinSet::join_next));
            tokio::select! {
                _ = self.hangups.recv() => {}
                Some(Some(_)) = change => {}
            }
        }
        let loading = self.loading.get_or_insert_with(|| {
            let path = self.path.clone();
            let source_names = self.source_names.clone();
            let fixed = self.fixed.clone();
            let store = store.clone();
            spawn_blocking(move || {
                let files = InputFiles::default();
                (
                    load_and_check(&plan, &path, &source_names, fixed, &files, &store),
                    files,
                )
            })
        });
        let result = loading.await;
        self.loading = None;
        let (loaded, files) = result?;
        self.watch(files);
        loaded
    }

    /// Watches these `files` in place of the earlier ones, if this is `--watch`.
    fn watch(&mut self, files: InputFiles) {
        if let Some(tasks) = &mut self.file_watch {
            *tasks = JoinSet::new();
            tasks.spawn(file_watch::wait_for_change(files.into_stamps()));
        }
    }
}

/// The settings that only a restart can change.
#[derive(Clone, PartialEq)]
struct FixedSettings {
    state: StoreLocation,
    admin_address: Option<SocketAddr>,
}

impl FixedSettings {
    fn of(config: &Config) -> Self {
        Self {
            state: config.state.clone(),
            admin_address: config.admin.as_ref().map(|admin| admin.listen),
        }
    }
}

/// Loads and prepares the config that follows `plan`, and probes its sinks. It blocks its thread.
fn load_and_check(
    plan: &Plan,
    path: &Path,
    source_names: &[String],
    fixed: Option<FixedSettings>,
    files: &InputFiles,
    store: &Store,
) -> Loaded {
    let config = load_config_after(plan, path, Purpose::Polling, files)?;
    ensure!(
        fixed == Some(FixedSettings::of(&config)),
        "`admin.listen` and, but for `max_outbox`, [state] change only with a restart"
    );
    let prepared = Handle::current().block_on(prepare_after(plan, &config, source_names))?;
    Handle::current().block_on(probe_sinks(&config, store))?;
    Ok((config, prepared))
}
