//! Loads the config and its modules again on SIGHUP, while the run goes on.
//!
//! The [`Reloader`] only loads and checks. The supervisor then puts the result into effect.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use tokio::runtime::Handle;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::{JoinHandle, spawn_blocking};

use super::prepare::{PreparedConfig, load_config, prepare};
use super::probe_sinks;
use crate::config::{Config, Purpose};
use crate::model::storage::StoreLocation;

/// Waits for SIGHUP, and then loads the config on another thread.
pub struct Reloader {
    hangups: Signal,
    path: PathBuf,
    /// The sources that the command line names.
    source_names: Vec<String>,
    /// These come from the first config, and are `None` until that is loaded.
    fixed: Option<FixedSettings>,
    /// The load in progress. It is kept here, so that it outlasts a dropped call of
    /// [`Reloader::next`].
    loading: Option<JoinHandle<Result<(Config, PreparedConfig)>>>,
}

impl Reloader {
    /// Starts to listen. From now on SIGHUP does not end the process.
    pub fn listen(path: PathBuf, source_names: Vec<String>) -> Result<Self> {
        Ok(Self {
            hangups: signal(SignalKind::hangup())?,
            path,
            source_names,
            fixed: None,
            loading: None,
        })
    }

    /// Notes the settings of the first config that only a restart can change.
    pub fn note_fixed_settings(&mut self, config: &Config) {
        self.fixed = Some(FixedSettings::of(config));
    }

    /// Waits for the next signal, and returns the config as of then. It is cancel safe.
    pub async fn next(&mut self) -> Result<(Config, PreparedConfig)> {
        if self.loading.is_none() {
            self.hangups.recv().await;
        }
        let loading = self.loading.get_or_insert_with(|| {
            let path = self.path.clone();
            let source_names = self.source_names.clone();
            let fixed = self.fixed.clone();
            spawn_blocking(move || load_and_check(&path, &source_names, fixed))
        });
        let loaded = loading.await;
        self.loading = None;
        loaded?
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

/// Loads and prepares the config, and probes its sinks. It blocks its thread.
fn load_and_check(
    path: &Path,
    source_names: &[String],
    fixed: Option<FixedSettings>,
) -> Result<(Config, PreparedConfig)> {
    let config = load_config(path, Purpose::Polling)?;
    ensure!(
        fixed == Some(FixedSettings::of(&config)),
        "`admin.listen` and, but for `max_outbox`, [state] change only with a restart"
    );
    let prepared = Handle::current().block_on(prepare(&config, source_names))?;
    Handle::current().block_on(probe_sinks(&config))?;
    Ok((config, prepared))
}
