//! A config as pieces of work, each of which runs as one task on one node.

use std::sync::Arc;

use anyhow::Result;
use indexmap::IndexMap;

use super::api::LiveApi;
use super::readers::Readers;
use super::runner::Runner;
use super::{Prepared, Shared};
use crate::config::{Admin, Config, SinkKind, digest};
use crate::deliver::{HttpSink, Stream};
use crate::fetch::Clients;
use crate::poll::{POLL_WORK, chain_reader};
use crate::recording::Recorder;

pub fn is_poll(work: &str) -> bool {
    work.starts_with(POLL_WORK)
}

#[derive(Default)]
pub struct Plan {
    pub units: IndexMap<String, Arc<Unit>>,
    pub admin: Option<Admin>,
}

pub struct Unit {
    pub work: Work,
    /// Changes when it would work differently.
    digest: u64,
}

pub enum Work {
    Poll(Runner<LiveApi>),
    Chain(Arc<Runner<LiveApi>>),
    Stream(Stream),
    Http(Arc<HttpSink>),
}

impl Unit {
    pub fn runner(&self) -> Option<&Runner<LiveApi>> {
        match &self.work {
            Work::Poll(runner) => Some(runner),
            Work::Chain(runner) => Some(runner),
            Work::Stream(_) | Work::Http(_) => None,
        }
    }
}

impl Plan {
    pub fn sources(&self) -> impl Iterator<Item = &Runner<LiveApi>> {
        self.units.values().filter_map(|unit| unit.runner())
    }

    pub fn source(&self, name: &str) -> Option<&Runner<LiveApi>> {
        self.units
            .get(&format!("{POLL_WORK}{name}"))
            .or_else(|| self.units.get(&chain_reader(name)))?
            .runner()
    }

    pub fn readers(&self) -> impl Iterator<Item = &String> {
        self.units.keys().filter(|name| !is_poll(name))
    }
}

/// Holds what outlasts a reload: connections, limits and logins.
pub struct Planner {
    shared: Arc<Shared>,
    clients: Clients,
    readers: Arc<Readers>,
    recorder: Option<Arc<Recorder>>,
}

impl Planner {
    pub fn new(shared: Arc<Shared>, recorder: Option<Recorder>) -> Self {
        Self {
            clients: Clients::new(shared.store.clone()),
            shared,
            readers: Readers::new().into(),
            recorder: recorder.map(Arc::new),
        }
    }

    /// A unit that is the same as in the `old` plan is that very one.
    pub fn plan(
        &mut self,
        config: Config,
        Prepared { sources, mut sink_logins, .. }: Prepared,
        old: &Plan,
    ) -> Result<Plan> {
        let mut units = IndexMap::with_capacity(sources.len() + config.sinks.len());
        let mut add = |name: String, digest: u64, work: &mut dyn FnMut() -> Result<Work>| {
            let unit = match old.units.get(&name).filter(|unit| unit.digest == digest) {
                Some(unit) => unit.clone(),
                None => Arc::new(Unit { work: work()?, digest }),
            };
            units.insert(name, unit);
            anyhow::Ok(())
        };
        for ready in sources {
            let (source, logic) = (&ready.rules.source, &ready.logic);
            let digest = digest((
                source.route.digest,
                &source.readers,
                &source.descendants,
                source.is_in_chain,
                source.keeps_headers,
                logic.digest(),
                logic.limits(),
            ));
            add(source.work_name(), digest, &mut || {
                let client = self.clients.client(&source.route, ready.login.clone())?;
                let (rules, readers, recorder) =
                    (ready.rules.clone(), self.readers.clone(), self.recorder.clone());
                let api = LiveApi {
                    rules: rules.clone(),
                    logic: logic.clone(),
                    client,
                    readers,
                    recorder,
                    pace: Default::default(),
                };
                let runner = Runner::new(rules, api, self.shared.clone());
                Ok(if source.chain.is_some() {
                    Work::Chain(runner.into())
                } else {
                    Work::Poll(runner)
                })
            })?;
        }
        for sink in &config.sinks {
            add(sink.name.clone(), sink.digest, &mut || match &sink.kind {
                SinkKind::Stream(stream) => Ok(Work::Stream(stream.clone())),
                SinkKind::Http(endpoint) => {
                    let client =
                        self.clients.client(&endpoint.route, sink_logins.remove(&sink.name))?;
                    Ok(Work::Http(HttpSink::new((**endpoint).clone(), client).into()))
                }
            })?;
        }
        let plan = Plan { units, admin: config.admin };
        self.shared.follow_config(config.max_outbox, plan.readers().cloned().collect());
        Ok(plan)
    }
}
