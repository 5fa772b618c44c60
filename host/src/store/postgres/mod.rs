//! The store in PostgreSQL, shared by several nodes. No row is written by two of them, so none
//! waits for another.
//!
//! A [`Cluster`] holds this node's id and lease, which its [`Membership`] takes out and renews. The
//! store's thread runs the jobs under that id, and every write is *fenced*: it takes effect only if
//! the node's row in `nodes` has not expired, so a node that was frozen cannot overwrite the work
//! of the one that took over.

mod encoding;
mod membership;
mod rates;
mod runner;
mod session;
mod setup;
mod transaction;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::time::timeout;
use tokio_postgres::Client;

pub use membership::{Membership, Peers};
pub(super) use runner::start;

use super::Access;
use crate::base::postgres::{describe, quote};
use crate::model::storage::PostgresLocation;

/// A connection counts as lost if any one response takes longer than this.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(60);

/// The node id of a command, which has no lease and is not fenced.
const COMMAND_NODE: i64 = 0;

/// Sequential scans are off because the outbox's tables are often empty, and a plan that is made
/// then would scan them for ever after. The keepalives end the session, and so the locks, of a
/// machine that has vanished.
const CONNECTION_SETTINGS: &str = "
    SET enable_seqscan = off;
    SET jit = off;
    SET default_transaction_isolation = 'read committed';
    SET tcp_keepalives_idle = 30;
    SET tcp_keepalives_interval = 5;
    SET tcp_keepalives_count = 3;";

/// This process's place in the cluster.
pub struct Cluster {
    /// Where the shared state is, and how long a lease lasts.
    pub state: Arc<PostgresLocation>,
    access: Access,
    /// Only [`Cluster::lock_lease`] reads this, so that a lease that has run out stays ended.
    lease: Mutex<Option<Lease>>,
    /// The connection for shared rate limits, which is opened when it is first needed.
    rates_client: tokio::sync::Mutex<Option<Arc<Client>>>,
}

/// A node's id, and until when its row is sure not to expire.
#[derive(Clone, Copy)]
struct Lease {
    node: i64,
    until: Instant,
}

impl Cluster {
    /// Returns a cluster that this process has not joined yet.
    pub(super) fn new(state: Arc<PostgresLocation>, access: Access) -> Self {
        Self {
            state,
            access,
            lease: Mutex::default(),
            rates_client: Default::default(),
        }
    }

    /// Returns this node's id while its lease lasts. A command needs no lease, and has the id 0.
    pub(super) fn node_id(&self) -> Option<i64> {
        if self.access != Access::Poll {
            return Some(COMMAND_NODE);
        }
        self.lock_lease().map(|lease| lease.node)
    }

    /// Locks the lease, after clearing it if it has run out.
    fn lock_lease(&self) -> MutexGuard<'_, Option<Lease>> {
        let mut lease = self.lease.lock().expect("no holder panics");
        if lease.is_some_and(|lease| lease.until <= Instant::now()) {
            *lease = None;
        }
        lease
    }

    /// Opens a connection that the server lists under `name`, and runs `extra_settings` on it.
    async fn connect(&self, name: &str, extra_settings: &str) -> Result<Client> {
        let client = self.state.address.connect(name).await?;
        let search_path = self.search_path_sql();
        let settings = format!("{search_path} {CONNECTION_SETTINGS} {extra_settings}");
        let response = timeout(RESPONSE_TIMEOUT, client.batch_execute(&settings)).await;
        response.context("no answer")?.map_err(describe)?;
        Ok(client)
    }

    fn search_path_sql(&self) -> String {
        format!("SET search_path = {};", quote(&self.state.schema))
    }

    /// Returns the name under which the server lists the connection of a node's store.
    fn session_name(&self, node: i64) -> String {
        let schema_hash = crc32fast::hash(self.state.schema.as_bytes());
        format!("poller {node} {schema_hash:08x}")
    }
}
