//! The store in PostgreSQL, shared by several nodes. No row is written by two of them, so none waits
//! for another.

mod membership;
mod rates;
mod session;
mod setup;

use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tokio_postgres::Client;

pub use membership::{Membership, Peers};

use super::worker::{Group, JobQueue, reply_to_all, start_thread};
use super::{Access, sqlite};
use crate::base::postgres::{describe, quote};
use crate::model::storage::PostgresLocation;
use session::Session;

/// This process's place in the cluster.
pub struct Cluster {
    pub state: Arc<PostgresLocation>,
    access: Access,
    /// The node's id, and until when its lease is sure to last. A term that has ended stays so.
    term: Mutex<Option<(i64, Instant)>>,
    rates: tokio::sync::Mutex<Option<Arc<Client>>>,
}

impl Cluster {
    pub(super) fn new(state: Arc<PostgresLocation>, access: Access) -> Self {
        Self {
            state,
            access,
            term: Mutex::default(),
            rates: Default::default(),
        }
    }

    /// The node's id, while its lease lasts. A command has no lease, and is 0.
    pub fn term(&self) -> Option<i64> {
        if self.access != Access::Poll {
            return Some(0);
        }
        let mut term = self.term.lock().expect("no holder panics");
        term.take_if(|(_, until)| *until <= Instant::now());
        term.map(|(node, _)| node)
    }

    fn change_term(&self, change: impl FnOnce(&mut Option<(i64, Instant)>)) {
        self.term();
        change(&mut self.term.lock().expect("no holder panics"));
    }

    async fn connect(&self, name: &str, settings: &str) -> Result<Client> {
        let client = self.state.address.connect(name).await?;
        // The queue's tables are often empty, and a plan that is made then would scan them for ever after.
        // The keepalives end the session, and so the locks, of a machine that has vanished.
        let sql = format!(
            "SET search_path = {}; SET enable_seqscan = off; SET jit = off; SET default_transaction_isolation = 'read committed';
            SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3; {settings}",
            quote(&self.state.schema)
        );
        let set = tokio::time::timeout(session::TIMEOUT, client.batch_execute(&sql)).await;
        set.context("no answer")?.map_err(describe).map(|()| client)
    }
}

/// For each node, the name under which the server lists its store's connection.
fn session_name(schema: &str, node: i64) -> String {
    format!("poller {node} {:08x}", crc32fast::hash(schema.as_bytes()))
}

pub(super) fn start(cluster: Arc<Cluster>, jobs: JobQueue) -> Result<std::thread::JoinHandle<()>> {
    start_thread(jobs, move || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let mut session = Some(Session::open(&runtime, &cluster, 0)?);
        let mut has_tables = runtime.block_on(setup::prepare(
            &session.as_ref().expect("it is new").client,
            &cluster,
        ))?;
        Ok(move |mut jobs: Group| {
            if !has_tables {
                let found = session
                    .as_ref()
                    .map(|session| runtime.block_on(setup::prepare(&session.client, &cluster)));
                has_tables = matches!(found, Some(Ok(true)));
            }
            if !has_tables {
                return match sqlite::file::in_memory() {
                    Ok(empty) => sqlite::run_group(&empty, jobs, || Ok(())),
                    Err(error) => reply_to_all(jobs, Vec::new(), Err(error)),
                };
            }
            let (mut own, node) = (Vec::new(), cluster.term());
            let mut run = || {
                let node = node.context("this node has no lease")?;
                session
                    .take_if(|session| session.node != node || (node == 0 && session.is_broken()));
                let session = match &mut session {
                    Some(session) => session,
                    None => session.insert(Session::open(&runtime, &cluster, node)?),
                };
                ensure!(!session.is_broken(), "the connection is lost");
                session.run(&runtime, &cluster, &mut jobs, &mut own)
            };
            let ended = run();
            // A commit on a lost connection could still arrive. Only a new id fences it off.
            if session.as_ref().is_none_or(Session::is_broken) {
                cluster.change_term(|term| *term = term.filter(|(id, _)| Some(*id) != node));
            }
            reply_to_all(jobs, own, ended);
        })
    })
}
