//! `poller check`: loads a [`Config`] as a run would. With `--connect`, it also probes the endpoint
//! of each source and sink.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use http::{Method, StatusCode};
use tokio::task::JoinSet;

use super::authoring::warn_of_stale_modules;
use super::log;
use crate::base::text::count;
use crate::config::Config;
use crate::http::Client;
use crate::http::transport::NetworkConnector;
use crate::model::connection::HttpClient;
use crate::model::request::Request;
use crate::model::sink::SinkSpec;
use crate::runtime::{self, PreparedConfig, http_clients};

/// Checks the config that was loaded from `path`. Returns whether every probe has succeeded.
pub(super) async fn execute(config: &Config, path: &Path, connect: bool) -> Result<bool> {
    warn_of_stale_modules(config);
    let prepared = runtime::prepare(config, &[]).await?;
    if let Some((last, others)) = prepared.broken_entries.split_last() {
        for entry in others {
            log::say_error(&entry.error);
        }
        bail!("{}", last.error);
    }
    for spec in &config.modules {
        let module = prepared.loader.module(&spec.name);
        log::say(&format!(
            "module {}: {}\n{module}",
            spec.name,
            spec.path.display()
        ));
    }
    let sources = count(config.sources.len(), "source");
    let modules = count(config.modules.len(), "module");
    log::say(&format!("{} is fine: {sources}, {modules}", path.display()));
    if !connect {
        return Ok(true);
    }
    probe_all(config, &prepared).await
}

/// Probes all sources and sinks at once. Returns whether all have answered.
async fn probe_all(config: &Config, prepared: &PreparedConfig) -> Result<bool> {
    let mut clients = http_clients(
        NetworkConnector,
        &runtime::open_store_for_inspection(config)?,
    );
    let mut probes = JoinSet::new();
    for source in &prepared.sources {
        let spec = &source.rules.source;
        let client = source.client(&mut clients, true)?;
        if let Some(request) = &spec.fetch.sample {
            probes.spawn(probe_http(spec.name.clone(), client, (**request).clone()));
        }
    }
    for spec in &config.sinks {
        let Some(endpoint) = spec.sink.endpoint() else {
            continue;
        };
        let login = prepared.sink_logins.get(&spec.name).cloned();
        let client = clients.client(&endpoint.http, login)?;
        if let Some(request) = &endpoint.sample {
            let name = format!("sink {}", spec.name);
            probes.spawn(probe_http(name, client, request.clone()));
        }
    }
    for spec in &config.sinks {
        let client = clients.client_of_sink(spec, None, Arc::default())?;
        probes.spawn(probe_sink(spec.clone(), client));
    }
    let successes = probes.join_all().await;
    Ok(!successes.contains(&false))
}

/// Sends `request` as a HEAD, so that nothing is submitted or consumed, and reports each answer.
/// Many APIs refuse the method, so any status but 401 counts as a success.
async fn probe_http(name: String, client: Client, request: Request) -> bool {
    let head = Request {
        method: Method::HEAD,
        body: None,
        ..request
    };
    let mut is_success = true;
    for (url, result) in client.probe(head).await {
        let status = match result {
            Ok(response) if response.status == StatusCode::UNAUTHORIZED => {
                Err("the credentials are refused (401)".into())
            }
            Ok(response) => Ok(response.status),
            Err(error) => Err(error.text().to_owned()),
        };
        match status {
            Ok(status) => log::say(&format!("{name}: HEAD {url}: answers {status}")),
            Err(reason) => {
                log::say(&format!("{name}: HEAD {url}: FAILED: {reason}"));
                is_success = false;
            }
        }
    }
    is_success
}

/// Lets a sink test its own connection, and reports the result. A sink without such a test passes.
async fn probe_sink(spec: SinkSpec, client: Option<Arc<dyn HttpClient>>) -> bool {
    match spec.sink.probe(client).await {
        None => true,
        Some(Ok(())) => {
            log::say(&format!("sink {}: connected", spec.name));
            true
        }
        Some(Err(error)) => {
            log::say(&format!("sink {}: FAILED: {error:#}", spec.name));
            false
        }
    }
}
