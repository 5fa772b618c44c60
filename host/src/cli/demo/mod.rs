//! `poller demo`: the repository's own `poller.toml`, run against a sample API.

mod shop;

use std::env::VarError;
use std::fs;
use std::time::Duration;

use anyhow::Result;

use crate::config::{Config, Purpose};
use crate::runtime;
use crate::runtime::{KINDS, Mode, Run, StopSignals};
use shop::Shop;

const CONFIG: &str = include_str!("../../../demo/poller.toml");
const MODULE: &[u8] = include_bytes!("../../../demo/orders.wasm");

pub async fn run(say: fn(&str)) -> Result<bool> {
    let mut signals = StopSignals::listen()?;
    let (shop, url) = Shop::open(0).await?;
    let folder = tempfile::tempdir()?;
    let (path, module_folder) = (
        folder.path().join("poller.toml"),
        folder.path().join("examples/orders"),
    );
    fs::create_dir_all(&module_folder)?;
    fs::write(module_folder.join("module.wasm"), MODULE)?;
    fs::write(&path, CONFIG)?;
    let environment = |name: &str| {
        if name == "DEMO_API" {
            Ok(url.clone())
        } else {
            Err(VarError::NotPresent)
        }
    };
    let mut poll = async || {
        let config = Config::load(&path, Purpose::Polling, &environment, &KINDS)?;
        let sources = runtime::prepare(&config, &[]).await?;
        let run = Run::open(
            config,
            sources,
            Mode::Once {
                drain: Duration::ZERO,
            },
            None,
        )
        .await?;
        anyhow::Ok(run.run(&mut signals, None).await?.is_success)
    };

    say(&format!(
        "# A sample shop is at {url}. The first poll brings all that it has:"
    ));
    let first = poll().await?;
    shop.trade();
    say(
        "# The shop ships an order, takes a new one and gets a review. The second poll brings only that:",
    );
    let second = poll().await?;
    Ok(first && second)
}

pub async fn serve(port: u16, say: fn(&str)) -> Result<()> {
    let mut signals = StopSignals::listen()?;
    let (shop, url) = Shop::open(port).await?;
    say(&format!(
        "The sample shop is at {url}, with /orders, /reviews and /export. It trades every 10 seconds."
    ));
    while tokio::time::timeout(Duration::from_secs(10), signals.next())
        .await
        .is_err()
    {
        shop.trade();
    }
    Ok(())
}
