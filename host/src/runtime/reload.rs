//! SIGHUP: reads the config and its modules again, while all goes on.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use tokio::runtime::Handle;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinHandle;

use super::prepare::{PreparedConfig, load_config, prepare};
use super::probe_sinks;
use crate::config::{Config, Purpose};
use crate::model::storage::StoreLocation;

pub struct Reloader {
    hangups: Signal,
    path: PathBuf,
    /// The sources that the command line names.
    only: Vec<String>,
    fixed: Option<(StoreLocation, Option<SocketAddr>)>,
    loading: Option<JoinHandle<Result<(Config, PreparedConfig)>>>,
}

impl Reloader {
    /// From now on SIGHUP does not end the process.
    pub fn listen(path: PathBuf, only: Vec<String>) -> Result<Self> {
        Ok(Self {
            hangups: signal(SignalKind::hangup())?,
            path,
            only,
            fixed: None,
            loading: None,
        })
    }

    /// Notes what of the first config only a restart can change.
    pub fn started_with(&mut self, config: &Config) {
        self.fixed = Some(fixed_part(config));
    }

    /// The config as of the next signal. It can be dropped at any point.
    pub async fn next(&mut self) -> Result<(Config, PreparedConfig)> {
        if self.loading.is_none() {
            self.hangups.recv().await;
        }
        let loading = self.loading.get_or_insert_with(|| {
            let (path, only, fixed) = (self.path.clone(), self.only.clone(), self.fixed.clone());
            tokio::task::spawn_blocking(move || {
                let config = load_config(&path, Purpose::Polling)?;
                ensure!(
                    fixed == Some(fixed_part(&config)),
                    "`admin.listen` and, but for `max_outbox`, [state] change only with a restart"
                );
                let prepared = Handle::current().block_on(prepare(&config, &only))?;
                Handle::current().block_on(probe_sinks(&config))?;
                Ok((config, prepared))
            })
        });
        let loaded = loading.await;
        self.loading = None;
        loaded?
    }
}

fn fixed_part(config: &Config) -> (StoreLocation, Option<SocketAddr>) {
    (
        config.state.clone(),
        config.admin.as_ref().map(|admin| admin.listen),
    )
}
