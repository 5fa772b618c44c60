//! A config as pieces of work, each of which runs as one task on one node.
//!
//! The [`Planner`] turns a config into a [`Plan`], which has a [`Unit`] for each source and sink. A
//! unit that a reload does not change is shared by both plans, so its task goes on undisturbed.

use std::sync::Arc;

use anyhow::Result;
use indexmap::IndexMap;
use tracing::error;

use super::api::ApiFactory;
use super::hook_pool::HookPool;
use super::prepare::{PreparedConfig, PreparedSource};
use super::recording::Recorder;
use super::runner::Runner;
use super::shared::Shared;
use crate::config::{self, AdminSpec, BrokenEntry, Config};
use crate::http::Clients;
use crate::model::connection::HttpClient;
use crate::model::ids::{ConsumerId, WorkId};
use crate::model::sink::SinkSpec;

/// All the work that one config asks for.
#[derive(Default)]
pub struct Plan {
    /// The units of the sources and then of the sinks, each in the order of the config.
    pub units: IndexMap<WorkId, Arc<Unit>>,
    /// The settings of the web page and the metrics, if the config has them.
    pub admin: Option<AdminSpec>,
    /// The entries that are wrong. The units that they had in the plan before go on.
    pub broken_entries: Vec<BrokenEntry>,
}

/// One piece of work, which runs as one task.
pub struct Unit {
    pub work: Work,
    /// A hash that changes when the unit would work differently.
    digest: u64,
}

/// What the task of a unit does.
pub enum Work {
    /// It polls a source on its schedule.
    Poll(Runner),
    /// It polls a source for each event of its parent.
    Chain(Arc<Runner>),
    /// It delivers to a sink. The client is present if the sink has an HTTP endpoint.
    Sink(SinkSpec, Option<Arc<dyn HttpClient>>),
}

/// How many units a reload has added, changed and removed.
pub(super) struct PlanChanges {
    pub added: usize,
    pub changed: usize,
    pub removed: usize,
}

impl Unit {
    /// Returns the runner of a source, or `None` for a sink.
    fn runner(&self) -> Option<&Runner> {
        match &self.work {
            Work::Poll(runner) => Some(runner),
            Work::Chain(runner) => Some(runner),
            Work::Sink(..) => None,
        }
    }

    /// Returns the identity of the unit's task.
    pub(super) fn id(&self) -> WorkId {
        match &self.work {
            Work::Poll(runner) => runner.rules.source.work_id(),
            Work::Chain(runner) => runner.rules.source.work_id(),
            Work::Sink(spec, _) => WorkId::Consume(spec.id()),
        }
    }

    /// Returns whether this is a source for which an operator has asked for a poll or a change.
    pub(super) fn has_command(&self) -> bool {
        self.runner().is_some_and(|runner| {
            let control = runner.control.lock();
            control.wants_poll() || control.has_state_changes
        })
    }

    /// Notes that this node no longer has a next poll of the source.
    pub(super) fn unschedule(&self) {
        if let Some(runner) = self.runner() {
            runner.control.lock().next_poll = None;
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

    /// Returns the runner of each source, whether it is scheduled or a chain.
    pub fn sources(&self) -> impl Iterator<Item = &Runner> {
        self.units.values().filter_map(|unit| unit.runner())
    }

    /// Returns the runner of the source with this name.
    pub fn source(&self, name: &str) -> Option<&Runner> {
        let chain_id = || WorkId::Consume(ConsumerId::Chain(name.into()));
        let scheduled = self.units.get(&WorkId::Poll(name.into()));
        let unit = scheduled.or_else(|| self.units.get(&chain_id()))?;
        unit.runner()
    }

    /// Returns the id of each sink and chain.
    pub fn consumers(&self) -> impl Iterator<Item = &ConsumerId> {
        self.units.keys().filter_map(WorkId::consumer)
    }

    /// Returns whether this is a sink whose events wait until their object is closed.
    pub fn collects_objects(&self, consumer: &ConsumerId) -> bool {
        let work = self
            .units
            .get(&WorkId::from(consumer))
            .map(|unit| &unit.work);
        matches!(work, Some(Work::Sink(spec, _)) if spec.sink.collects_objects())
    }

    /// Returns whether this sink or chain is in the plan.
    pub fn has_consumer(&self, consumer: &ConsumerId) -> bool {
        self.units.contains_key(&WorkId::from(consumer))
    }

    /// Returns whether the plan has this very unit, and not just one with the same id.
    pub(super) fn has_unit(&self, id: &WorkId, unit: &Arc<Unit>) -> bool {
        self.units.get(id).is_some_and(|own| Arc::ptr_eq(own, unit))
    }

    /// Returns whether the source with this name belongs to an entry that is wrong.
    pub(super) fn has_broken_copy(&self, name: &str) -> bool {
        self.broken_entries
            .iter()
            .any(|entry| entry.is_selected_by(name))
    }

    /// Logs each broken entry, and marks the run as failed if there are any.
    pub(super) fn report_broken_entries(&self, shared: &Shared) {
        for entry in &self.broken_entries {
            let is_running = entry.sources.iter().any(|name| self.source(name).is_some());
            let consequence = if is_running {
                "It goes on as it was before."
            } else {
                "It is not polled, and its state is kept."
            };
            error!("{}\n{consequence}", entry.error);
            shared.note_failure();
        }
    }

    /// Returns how many sources run on a schedule.
    pub(super) fn poll_count(&self) -> usize {
        self.units.keys().filter(|id| id.is_poll()).count()
    }

    /// Counts how this plan differs from the one that it replaces.
    pub(super) fn changes_since(&self, old: &Plan) -> PlanChanges {
        let in_both = self
            .units
            .keys()
            .filter(|id| old.units.contains_key(*id))
            .count();
        let unchanged = self
            .units
            .iter()
            .filter(|(id, unit)| old.has_unit(id, unit))
            .count();
        PlanChanges {
            added: self.units.len() - in_both,
            changed: in_both - unchanged,
            removed: old.units.len() - in_both,
        }
    }
}

/// Makes plans, whose units share what outlasts a reload.
pub struct Planner {
    shared: Arc<Shared>,
    apis: Arc<ApiFactory>,
}

impl Planner {
    /// Returns a planner whose sources save their responses to the `recorder`, if there is one.
    pub fn new(
        shared: Arc<Shared>,
        clients: Clients,
        hook_pool: HookPool,
        recorder: Option<Recorder>,
    ) -> Self {
        Self {
            shared,
            apis: ApiFactory::new(clients, hook_pool, recorder).into(),
        }
    }

    /// Makes the plan for a config. A unit that is the same as in the `old` plan is that very one.
    pub fn plan(&self, config: &Config, prepared: &PreparedConfig, old: &Plan) -> Result<Plan> {
        let mut units = IndexMap::with_capacity(prepared.sources.len() + config.sinks.len());
        for source in &prepared.sources {
            let id = source.rules.source.work_id();
            let unit =
                old.reuse_or_make(&id, source_digest(source), || self.source_work(source))?;
            if let Some(runner) = unit.runner() {
                let inputs = source.rules.source.copy_inputs.get();
                runner.rules.source.copy_inputs.set(inputs);
            }
            units.insert(id, unit);
        }
        let broken = prepared
            .broken_entries
            .iter()
            .flat_map(|entry| &entry.sources);
        for runner in broken.filter_map(|name| old.source(name)) {
            let id = runner.rules.source.work_id();
            units.insert(id.clone(), old.units[&id].clone());
        }
        for sink in &config.sinks {
            let id = WorkId::Consume(sink.id());
            let unit = old.reuse_or_make(&id, sink.digest, || self.sink_work(sink, prepared))?;
            units.insert(id, unit);
        }
        let plan = Plan {
            units,
            admin: config.admin.clone(),
            broken_entries: prepared.broken_entries.clone(),
        };
        let consumers = plan.consumers().cloned().collect();
        self.shared
            .apply_config(config.max_outbox, consumers, plan.poll_count());
        Ok(plan)
    }

    fn source_work(&self, prepared: &PreparedSource) -> Result<Work> {
        let source = &prepared.rules.source;
        let runner = Runner::new(prepared, self.apis.clone(), self.shared.clone())?;
        Ok(match source.chain {
            Some(_) => Work::Chain(runner.into()),
            None => Work::Poll(runner),
        })
    }

    fn sink_work(&self, spec: &SinkSpec, prepared: &PreparedConfig) -> Result<Work> {
        let login = prepared.sink_logins.get(&spec.name).cloned();
        let traffic = self.shared.monitor.traffic_of_sink(&spec.name);
        let client = self.apis.clients().client_of_sink(spec, login, traffic)?;
        Ok(Work::Sink(spec.clone(), client))
    }
}

/// Returns a hash that changes when the source would work differently.
fn source_digest(prepared: &PreparedSource) -> u64 {
    let source = &prepared.rules.source;
    config::digest((
        source.fetch.http.digest,
        &source.output.consumers,
        &source.output.descendants,
        &source.output.revisitors,
        &source.output.revisit_paths,
        source.output.has_skipping_descendant,
        source.skips_existing(),
        source.output.is_in_chain,
        source.output.keeps_headers,
        &prepared.rules.hooks_digest,
        prepared.hooks.limits(),
    ))
}
