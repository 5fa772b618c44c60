//! `poller dead`

use anyhow::Result;
use clap::Subcommand;

use super::{log, print};
use crate::config::Config;
use crate::json::Json;
use crate::store::Store;

#[derive(Subcommand)]
pub enum Command {
    /// List the dead letters, oldest first
    List {
        /// One JSON object a line, with `event` and `reason`
        #[arg(long)]
        json: bool,
    },
}

pub async fn execute(config: &Config, Command::List { json }: Command) -> Result<()> {
    let store = Store::open_to_read(&config.state_path)?;
    let mut letters = store.dead_letters(0).await?;
    while let Some(last) = letters.last() {
        for letter in &letters {
            print(&match json {
                true => Json::of(letter).to_string(),
                false => log::printable(&format!(
                    "{} {}: {}\n{}",
                    letter.id, letter.source, letter.reason, letter.event
                )),
            })?;
        }
        letters = store.dead_letters(last.id).await?;
    }
    Ok(())
}
