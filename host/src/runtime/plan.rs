//! A config as pieces of work, each of which runs as one task on one node.

use std::sync::Arc;

use anyhow::Result;
use indexmap::IndexMap;

use super::api::SourceApi;
use super::hook_pool::HookPool;
use super::prepare::{PreparedConfig, PreparedSource};
use super::recording::Recorder;
use super::runner::Runner;
use super::shared::Shared;
use crate::config;
use crate::config::{AdminSpec, Config};
use crate::http::Clients;
use crate::model::connection::HttpClient;
use crate::model::ids::{ConsumerId, WorkId};
use crate::model::sink::SinkSpec;

#[derive(Default)]
pub struct Plan {
    pub units: IndexMap<WorkId, Arc<Unit>>,
    pub admin: Option<AdminSpec>,
}

pub struct Unit {
    pub work: Work,
    /// Changes when it would work differently.
    digest: u64,
}

pub enum Work {
    Poll(Runner),
    Chain(Arc<Runner>),
    /// The client is present if the sink has an HTTP endpoint.
    Sink(SinkSpec, Option<Arc<dyn HttpClient>>),
}

impl Unit {
    pub fn runner(&self) -> Option<&Runner> {
        match &self.work {
            Work::Poll(runner) => Some(runner),
            Work::Chain(runner) => Some(runner),
            Work::Sink(..) => None,
        }
    }
}

impl Plan {
    /// Returns this plan's unit if it has the same digest, and otherwise makes a new one.
    fn reuse_or_make(
        &self,
        id: &WorkId,
        digest: u64,
        make: impl FnOnce() -> Result<Work>,
    ) -> Result<Arc<Unit>> {
        match self.units.get(id) {
            Some(unit) if unit.digest == digest => Ok(unit.clone()),
            _ => Ok(Arc::new(Unit {
                work: make()?,
                digest,
            })),
        }
    }

    pub fn sources(&self) -> impl Iterator<Item = &Runner> {
        self.units.values().filter_map(|unit| unit.runner())
    }

    pub fn source(&self, name: &str) -> Option<&Runner> {
        self.units
            .get(&WorkId::Poll(name.into()))
            .or_else(|| {
                self.units
                    .get(&WorkId::Consume(ConsumerId::Chain(name.into())))
            })?
            .runner()
    }

    pub fn consumers(&self) -> impl Iterator<Item = &ConsumerId> {
        self.units.keys().filter_map(WorkId::consumer)
    }

    pub fn has_consumer(&self, consumer: &ConsumerId) -> bool {
        self.units.contains_key(&WorkId::from(consumer))
    }
}

/// Holds what outlasts a reload: connections, limits and logins.
pub struct Planner {
    shared: Arc<Shared>,
    clients: Clients,
    hook_pool: Arc<HookPool>,
    recorder: Option<Arc<Recorder>>,
}

impl Planner {
    pub fn new(
        shared: Arc<Shared>,
        clients: Clients,
        hook_pool: HookPool,
        recorder: Option<Recorder>,
    ) -> Self {
        Self {
            shared,
            clients,
            hook_pool: hook_pool.into(),
            recorder: recorder.map(Arc::new),
        }
    }

    /// Makes the plan for a config. A unit that is the same as in the `old` plan is that very one.
    pub fn plan(&mut self, config: &Config, prepared: &PreparedConfig, old: &Plan) -> Result<Plan> {
        let mut units = IndexMap::with_capacity(prepared.sources.len() + config.sinks.len());
        for source in &prepared.sources {
            let id = source.rules.source.work_id();
            let unit =
                old.reuse_or_make(&id, source_digest(source), || self.source_work(source))?;
            units.insert(id, unit);
        }
        for sink in &config.sinks {
            let id = WorkId::Consume(sink.id());
            let unit = old.reuse_or_make(&id, sink.digest, || self.sink_work(sink, prepared))?;
            units.insert(id, unit);
        }
        let plan = Plan {
            units,
            admin: config.admin.clone(),
        };
        self.shared
            .follow_config(config.max_outbox, plan.consumers().cloned().collect());
        Ok(plan)
    }

    fn source_work(&mut self, prepared: &PreparedSource) -> Result<Work> {
        let source = &prepared.rules.source;
        let api = SourceApi {
            rules: prepared.rules.clone(),
            hooks: prepared.hooks.clone(),
            client: self
                .clients
                .client(&source.fetch.http, prepared.login.clone())?,
            hook_pool: self.hook_pool.clone(),
            recorder: self.recorder.clone(),
            pace: Default::default(),
        };
        let runner = Runner::new(prepared.rules.clone(), api, self.shared.clone());
        Ok(match source.chain {
            Some(_) => Work::Chain(runner.into()),
            None => Work::Poll(runner),
        })
    }

    fn sink_work(&mut self, spec: &SinkSpec, prepared: &PreparedConfig) -> Result<Work> {
        let Some(endpoint) = spec.sink.endpoint() else {
            return Ok(Work::Sink(spec.clone(), None));
        };
        let login = prepared.sink_logins.get(&spec.name).cloned();
        let client = self.clients.client(&endpoint.http, login)?;
        Ok(Work::Sink(spec.clone(), Some(Arc::new(client))))
    }
}

/// Returns a hash that changes when the source would work differently.
fn source_digest(prepared: &PreparedSource) -> u64 {
    let source = &prepared.rules.source;
    config::digest((
        source.fetch.http.digest,
        &source.output.consumers,
        &source.output.descendants,
        source.output.is_in_chain,
        source.output.keeps_headers,
        prepared.hooks.digest(),
        prepared.hooks.limits(),
    ))
}
