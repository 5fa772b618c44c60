//! `poller demo`: runs the repository's own `poller.toml` against a sample API, the [`Shop`].

mod shop;

use std::env::VarError;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use tokio::time::timeout;

use super::log;
use crate::config::{Config, InputFiles, Purpose, Reading};
use crate::runtime::{self, KINDS, Mode, Run, StopSignals};
use shop::Shop;

const CONFIG: &str = include_str!("../../../demo/poller.toml");
const ORDERS_MODULE: &[u8] = include_bytes!("../../../demo/orders.wasm");
const ANY_FREE_PORT: u16 = 0;
const TRADE_INTERVAL: Duration = Duration::from_secs(10);

/// Polls the shop, lets it trade, and polls it again. Returns whether both runs have succeeded.
pub(super) async fn run() -> Result<bool> {
    let mut signals = StopSignals::listen()?;
    let (shop, url) = Shop::start(ANY_FREE_PORT).await?;
    let directory = tempfile::tempdir()?;
    let config_path = write_files(directory.path())?;

    log::say(&format!(
        "# A sample shop is at {url}. The first poll brings all that it has:"
    ));
    let first_succeeded = run_once(&config_path, &url, &mut signals).await?;
    shop.trade();
    log::say(
        "# The shop ships an order, takes a new one and gets a review. The second poll brings \
         only that:",
    );
    let second_succeeded = run_once(&config_path, &url, &mut signals).await?;
    Ok(first_succeeded && second_succeeded)
}

/// Serves the shop on `port` until a signal arrives.
pub(super) async fn serve(port: u16) -> Result<()> {
    let mut signals = StopSignals::listen()?;
    let (shop, url) = Shop::start(port).await?;
    log::say(&format!(
        "The sample shop is at {url}, with /orders, /reviews and /export. It trades every {} \
         seconds.",
        TRADE_INTERVAL.as_secs()
    ));
    while timeout(TRADE_INTERVAL, signals.next()).await.is_err() {
        shop.trade();
    }
    Ok(())
}

/// Writes the config and its module into `directory`, and returns the config's path.
fn write_files(directory: &Path) -> Result<PathBuf> {
    let module_directory = directory.join("examples/orders");
    fs::create_dir_all(&module_directory)?;
    fs::write(module_directory.join("module.wasm"), ORDERS_MODULE)?;
    let config_path = directory.join("poller.toml");
    fs::write(&config_path, CONFIG)?;
    Ok(config_path)
}

/// Does what `poller run --once` does, with the shop's URL as the only variable.
async fn run_once(config_path: &Path, shop_url: &str, signals: &mut StopSignals) -> Result<bool> {
    let environment = |name: &str| match name {
        "DEMO_API" => Ok(shop_url.to_owned()),
        _ => Err(VarError::NotPresent),
    };
    let reading = Reading {
        purpose: Purpose::Polling,
        environment: &environment,
        kinds: &KINDS,
        files: &InputFiles::default(),
        earlier: &|_| None,
    };
    let config = Config::load(config_path, reading)?;
    let prepared = runtime::prepare(&config, &[]).await?;
    let mode = Mode::Once {
        drain: Duration::ZERO,
    };
    let run = Run::open(config, prepared, mode, None).await?;
    let outcome = run.run(signals, None).await?;
    Ok(outcome.is_success)
}
