//! A [`Membership`] keeps this node's row in `nodes` alive, learns of its [`Peers`], and takes and
//! releases the leases on pieces of work. It has a connection of its own, so that no commit delays
//! it.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tokio::time::{timeout, timeout_at};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row};

use super::{Cluster, Lease};
use crate::base::postgres::describe;
use crate::model::ids::WorkId;
use crate::store::Store;
use crate::store::sql::{StoredId, Write, values};

/// This inserts nothing while a command holds the lock that keeps nodes out.
const INSERT_NODE: &str = "
    INSERT INTO nodes (name, offer, expires)
    SELECT $1, $2, clock_timestamp() + make_interval(secs => $3)
    WHERE pg_try_advisory_xact_lock_shared(hashtextextended('join ' || current_schema(), 0))
    RETURNING id";
/// This renews the node `$1`, unless it has expired, and returns a [`NodeRow`] for every node.
const RENEW_AND_LIST_NODES: &str = "
    WITH renewed AS (
        UPDATE nodes SET expires = clock_timestamp() + make_interval(secs => $2), offer = $3
        WHERE id = $1 AND expires > clock_timestamp()
        RETURNING id)
    SELECT
        id,
        id = $1 OR offer = $3,
        CASE WHEN id = $1 THEN EXISTS (SELECT FROM renewed) ELSE expires > clock_timestamp() END
    FROM nodes
    ORDER BY id";
const EXPIRE_NODE: &str = "UPDATE nodes SET expires = '-infinity' WHERE id = $1";
const TERMINATE_BUSY_SESSION: &str = "
    SELECT pg_terminate_backend(pid)
    FROM pg_stat_activity
    WHERE application_name = $1
        AND datname = current_database()
        AND usename = current_user
        AND state <> 'idle'";
const DELETE_EXPIRED_NODE: &str = "
    DELETE FROM nodes
    WHERE id = (
        SELECT id FROM nodes
        WHERE id = $1 AND expires <= clock_timestamp()
        FOR UPDATE SKIP LOCKED)";
/// All nodes insert in the same order, so that two claims cannot wait for each other.
const CLAIM_LEASES: &str = "
    INSERT INTO leases
    SELECT work, $1
    FROM (
        SELECT work FROM unnest($2::text[]) AS work
        WHERE NOT EXISTS (SELECT FROM leases WHERE leases.work = work.work)
        ORDER BY md5(work || $1::bigint)
        LIMIT $3
    ) AS free
    ORDER BY work
    ON CONFLICT DO NOTHING
    RETURNING work";
const RELEASE_LEASES: &str = "DELETE FROM leases WHERE node = $1 AND work = ANY($2)";

const ADOPT_BACKLOGS: Write = Write(
    "WITH gone AS (
         DELETE FROM backlogs
         WHERE (source, node) IN (
             SELECT source, node FROM backlogs
             WHERE node NOT IN (SELECT id FROM nodes)
             FOR UPDATE SKIP LOCKED)
         RETURNING source, bytes)
     INSERT INTO backlogs
     SELECT source, ?1, sum(bytes) FROM gone GROUP BY source
     ON CONFLICT (source, node) DO UPDATE SET bytes = backlogs.bytes + excluded.bytes",
);

/// This process's time in the cluster under one node id. Dropping it ends the lease in this process
/// at once, and the node's row expires within `lease`.
pub struct Membership {
    cluster: Arc<Cluster>,
    client: Client,
    /// The node's id, which is never given out again.
    pub node: i64,
}

/// The live nodes of the cluster, this one included.
#[derive(PartialEq)]
pub struct Peers {
    /// The ids of all of them, in order.
    pub all: Vec<i64>,
    /// The ids of those that have the same work in their config as this node.
    pub alike: Vec<i64>,
}

/// A row of [`RENEW_AND_LIST_NODES`].
struct NodeRow {
    id: i64,
    has_same_offer: bool,
    is_live: bool,
}

impl NodeRow {
    fn read(row: &Row) -> Self {
        Self {
            id: row.get(0),
            has_same_offer: row.get(1),
            is_live: row.get(2),
        }
    }
}

impl Membership {
    /// Joins the cluster under a new id. `offer` is a digest of the work in this node's config.
    /// `previous_node` is this process's last id, whose leases need not be waited out.
    pub async fn join(
        cluster: &Arc<Cluster>,
        name: &str,
        offer: &str,
        previous_node: Option<i64>,
    ) -> Result<Self> {
        let client = cluster.connect("poller leases", "").await?;
        let duration = cluster.state.lease;
        let seconds = duration.as_secs_f64();
        // The lease is counted from before the request, so it ends here no later than in the row.
        let sent_at = Instant::now();
        let response = timeout(
            duration,
            client.query_opt(INSERT_NODE, &[&name, &offer, &seconds]),
        )
        .await;
        let row = response.context("no answer")?.map_err(describe)?;
        let node = row.context("a command is changing the state")?.get(0);
        *cluster.lock_lease() = Some(Lease {
            node,
            until: sent_at + duration,
        });
        let membership = Self {
            cluster: cluster.clone(),
            client,
            node,
        };
        membership.query(EXPIRE_NODE, &[&previous_node]).await?;
        Ok(membership)
    }

    /// Renews this node's lease, removes the nodes whose own has run out, and returns the others.
    pub async fn renew(&self, offer: &str) -> Result<Peers> {
        let duration = self.cluster.state.lease;
        let seconds = duration.as_secs_f64();
        let sent_at = Instant::now();
        let rows = self
            .query(RENEW_AND_LIST_NODES, &[&self.node, &seconds, &offer])
            .await?;
        let (live, expired): (Vec<_>, Vec<_>) = rows
            .iter()
            .map(NodeRow::read)
            .partition(|node| node.is_live);
        let alike = live.iter().filter(|node| node.has_same_offer);
        let peers = Peers {
            all: live.iter().map(|node| node.id).collect(),
            alike: alike.map(|node| node.id).collect(),
        };
        ensure!(
            peers.all.contains(&self.node),
            "this node's lease has run out"
        );
        self.extend_lease(sent_at + duration);
        for node in expired {
            self.remove_node(node.id).await?;
        }
        Ok(peers)
    }

    /// Takes the leases on up to `count` pieces of `wanted` that nobody holds, and returns those.
    pub async fn claim(&self, wanted: &[&WorkId], count: usize) -> Result<Vec<WorkId>> {
        let wanted = StoredId::list(wanted.iter().copied());
        let count = count as i64;
        let rows = self
            .query(CLAIM_LEASES, &[&self.node, &wanted, &count])
            .await?;
        Ok(rows
            .iter()
            .map(|row| WorkId::from_stored(row.get(0)))
            .collect())
    }

    /// Gives up the leases on `work`. Call it only once none of that work runs here, or waits to be
    /// stored.
    pub async fn release(&self, work: &[WorkId]) -> Result<()> {
        let work = StoredId::list(work);
        self.query(RELEASE_LEASES, &[&self.node, &work]).await?;
        Ok(())
    }

    /// Leaves the cluster, so that other nodes can take this one's work at once.
    pub async fn leave(self) -> Result<()> {
        self.query(EXPIRE_NODE, &[&self.node]).await?;
        self.remove_node(self.node).await
    }

    /// Moves the end of the lease, unless the lease has ended meanwhile.
    fn extend_lease(&self, until: Instant) {
        if let Some(lease) = self.cluster.lock_lease().as_mut() {
            lease.until = until;
        }
    }

    /// Deletes the row of an expired node, and with it the node's leases.
    async fn remove_node(&self, node: i64) -> Result<()> {
        // A node that froze in a transaction holds its row until its connection is ended.
        let session_name = self.cluster.session_name(node);
        self.query(TERMINATE_BUSY_SESSION, &[&session_name]).await?;
        self.query(DELETE_EXPIRED_NODE, &[&node]).await?;
        Ok(())
    }

    /// Runs a statement, and waits for its rows no longer than the lease lasts.
    async fn query(&self, sql: &str, values: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>> {
        let lease = *self.cluster.lock_lease();
        let lease = lease.context("this node's lease has run out, or its connection is lost")?;
        let response = timeout_at(lease.until.into(), self.client.query(sql, values)).await;
        response
            .context("no answer came within `lease`")?
            .map_err(describe)
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        *self.cluster.lock_lease() = None;
    }
}

impl Store {
    /// Takes over the rows in which nodes that are gone have counted the backlogs.
    pub async fn adopt_backlogs(&self) -> Result<()> {
        self.transact(|database| database.execute(ADOPT_BACKLOGS, values![database.node()]))
            .await
    }
}
