//! `poller check`

use std::path::Path;

use anyhow::Result;
use http::{Method, StatusCode};

use super::log;
use crate::base::text::count;
use crate::config::Config;
use crate::http::Client;
use crate::http::transport::NetworkConnector;
use crate::model::request::Request;
use crate::model::sink::SinkSpec;
use crate::runtime;
use crate::runtime::http_clients;

/// Whether every endpoint that was tried has answered.
pub async fn execute(config: &Config, path: &Path, connect: bool) -> Result<bool> {
    let prepared = runtime::prepare(config, &[]).await?;
    for file in &config.modules {
        log::say(&format!(
            "module {}: {}\n{}",
            file.name,
            file.path.display(),
            prepared.loader.module(&file.name)
        ));
    }
    let (sources, modules) = (
        count(config.sources.len(), "source"),
        count(config.modules.len(), "module"),
    );
    log::say(&format!("{} is fine: {sources}, {modules}", path.display()));
    if !connect {
        return Ok(true);
    }
    let mut clients = http_clients(NetworkConnector, &runtime::open_store_to_look(config)?);
    let mut probes = tokio::task::JoinSet::new();
    for source in prepared.sources {
        let (name, http) = (
            source.rules.source.name.clone(),
            &source.rules.source.fetch.http,
        );
        let client = clients.client(http, source.login.clone())?;
        probes.extend(
            source
                .rules
                .source
                .fetch
                .sample
                .clone()
                .map(|request| probe(name, client, request)),
        );
    }
    for (sink, endpoint) in config
        .sinks
        .iter()
        .filter_map(|sink| Some((sink, sink.sink.endpoint()?)))
    {
        let client = clients.client(
            &endpoint.http,
            prepared.sink_logins.get(&sink.name).cloned(),
        )?;
        probes.extend(
            endpoint
                .sample
                .clone()
                .map(|request| probe(format!("sink {}", sink.name), client, request)),
        );
    }
    for sink in &config.sinks {
        let SinkSpec { name, sink, .. } = sink.clone();
        probes.spawn(async move {
            let Some(result) = sink.probe().await else {
                return true;
            };
            let outcome = result.as_ref().map_or_else(
                |error| format!("FAILED: {error:#}"),
                |()| "connected".into(),
            );
            log::say(&format!("sink {name}: {outcome}"));
            result.is_ok()
        });
    }
    Ok(probes.join_all().await.into_iter().all(|is_fine| is_fine))
}

/// A HEAD, so that nothing is submitted or consumed. Many APIs refuse the method, so any status
/// will do but 401.
async fn probe(name: String, client: Client, request: Request) -> bool {
    let mut is_fine = true;
    for (url, result) in client
        .probe(Request {
            method: Method::HEAD,
            body: None,
            ..request
        })
        .await
    {
        let outcome = match result {
            Ok(response) if response.status == StatusCode::UNAUTHORIZED => {
                Err("the credentials are refused (401)".into())
            }
            Ok(response) => Ok(format!("answers {}", response.status)),
            Err(error) => Err(error.text().to_owned()),
        };
        is_fine &= outcome.is_ok();
        log::say(&format!(
            "{name}: HEAD {url}: {}",
            outcome.unwrap_or_else(|why| format!("FAILED: {why}"))
        ));
    }
    is_fine
}
