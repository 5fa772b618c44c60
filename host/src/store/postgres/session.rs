//! A [`Session`] is the store's connection under one node id. It runs each group of jobs in a
//! [`Transaction`].

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use anyhow::Result;
use tokio::runtime::Runtime;
use tokio_postgres::{Client, Statement};

use super::Cluster;
use super::transaction::Transaction;
use crate::base::postgres::DURABLE_COMMITS_SQL;
use crate::store::worker::Group;

/// The store's connection, which belongs to one node id for all its life.
pub struct Session {
    pub client: Rc<Client>,
    pub node: i64,
    /// The prepared statements, by their text as the store writes it.
    pub prepared: RefCell<HashMap<String, Statement>>,
    /// Whether the connection must not be used again, even though it may still be open.
    pub is_abandoned: Cell<bool>,
}

impl Session {
    /// Connects as `node`.
    pub fn open(runtime: &Runtime, cluster: &Cluster, node: i64) -> Result<Self> {
        let name = cluster.session_name(node);
        let client = runtime.block_on(cluster.connect(&name, DURABLE_COMMITS_SQL))?;
        Ok(Self {
            client: Rc::new(client),
            node,
            prepared: RefCell::default(),
            is_abandoned: Cell::new(false),
        })
    }

    /// Returns whether the connection is closed or abandoned.
    pub fn is_broken(&self) -> bool {
        self.is_abandoned.get() || self.client.is_closed()
    }

    /// Runs the jobs in one transaction, and adds each one's own result to `job_results`.
    pub fn run(
        &self,
        runtime: &Runtime,
        cluster: &Cluster,
        jobs: &mut Group,
        job_results: &mut Vec<Result<()>>,
    ) -> Result<()> {
        let transaction = Transaction::new(self, runtime, cluster);
        let result = transaction.run_and_commit(jobs, job_results);
        if result.is_err() {
            transaction.roll_back();
        }
        result
    }
}
