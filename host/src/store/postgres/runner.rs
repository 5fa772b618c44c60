//! The store's thread for PostgreSQL. Its [`GroupRunner`] runs each group of jobs on a [`Session`]
//! for the node's present id, and opens a new session when that id changes.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio::runtime::{self, Runtime};

use super::session::Session;
use super::{COMMAND_NODE, Cluster, setup};
use crate::store::sqlite;
use crate::store::worker::{Group, JobQueue, reply_to_all, start_thread};

/// Connects on a thread of its own, which then runs the jobs.
pub fn start(cluster: Arc<Cluster>, jobs: JobQueue) -> Result<()> {
    start_thread(jobs, move || {
        let mut runner = GroupRunner::open(cluster)?;
        Ok(move |group| runner.run_group(group))
    })?;
    Ok(())
}

struct GroupRunner {
    session: Option<Session>,
    /// This drives the session's connection, whenever the thread waits for a response.
    runtime: Runtime,
    cluster: Arc<Cluster>,
    /// This is false only for a process that reads, until another has created the tables.
    has_tables: bool,
}

impl GroupRunner {
    fn open(cluster: Arc<Cluster>) -> Result<Self> {
        let runtime = runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let session = Session::open(&runtime, &cluster, COMMAND_NODE)?;
        let has_tables = runtime.block_on(setup::prepare(&session.client, &cluster))?;
        Ok(Self {
            session: Some(session),
            runtime,
            cluster,
            has_tables,
        })
    }

    fn run_group(&mut self, jobs: Group) {
        if !self.has_tables
            && let Some(session) = &self.session
        {
            let prepared = self
                .runtime
                .block_on(setup::prepare(&session.client, &self.cluster));
            self.has_tables = prepared.unwrap_or(false);
        }
        if self.has_tables {
            self.run_on_server(jobs);
        } else {
            run_on_empty_tables(jobs);
        }
    }

    fn run_on_server(&mut self, mut jobs: Group) {
        let node = self.cluster.node_id();
        let mut job_results = Vec::new();
        let group_result = self.run_as_node(node, &mut jobs, &mut job_results);
        // A commit on a lost connection could still arrive. Only a new id fences it off, so the
        // node gives up its lease.
        if self.session.as_ref().is_none_or(Session::is_broken) {
            let mut lease = self.cluster.lock_lease();
            if lease.map(|lease| lease.node) == node {
                *lease = None;
            }
        }
        reply_to_all(jobs, job_results, group_result);
    }

    fn run_as_node(
        &mut self,
        node: Option<i64>,
        jobs: &mut Group,
        job_results: &mut Vec<Result<()>>,
    ) -> Result<()> {
        let node = node.context("this node has no lease")?;
        // A command may simply reconnect, but a node needs a new id for that.
        let is_outdated = |session: &Session| {
            session.node != node || (node == COMMAND_NODE && session.is_broken())
        };
        if self.session.as_ref().is_some_and(is_outdated) {
            self.session = None;
        }
        let session = match &mut self.session {
            Some(session) => session,
            None => self
                .session
                .insert(Session::open(&self.runtime, &self.cluster, node)?),
        };
        ensure!(!session.is_broken(), "the connection is lost");
        session.run(&self.runtime, &self.cluster, jobs, job_results)
    }
}

/// Lets jobs that only read see an empty state, without creating anything on the server.
fn run_on_empty_tables(jobs: Group) {
    match sqlite::file::in_memory() {
        Ok(empty) => sqlite::run_group(&empty, jobs, || Ok(())),
        Err(error) => reply_to_all(jobs, Vec::new(), Err(error)),
    }
}
