//! A node's row and its leases. They have a connection of their own, so that no commit delays them.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row};

use super::{Cluster, session_name};
use crate::base::postgres::describe;
use crate::model::ids::WorkId;
use crate::store::Store;
use crate::store::sql::{stored_names, values};

/// One term of this node. Dropping it ends the term here, and the database follows within `lease`.
pub struct Membership {
    cluster: Arc<Cluster>,
    client: Client,
    pub node: i64,
}

#[derive(PartialEq)]
pub struct Peers {
    /// The living nodes' ids, in order.
    pub all: Vec<i64>,
    /// Those with the same work in their config, this one included.
    pub alike: Vec<i64>,
}

impl Membership {
    /// `earlier` is this process's last id, whose leases need not be waited out.
    pub async fn join(
        cluster: &Arc<Cluster>,
        name: &str,
        offer: &str,
        earlier: Option<i64>,
    ) -> Result<Self> {
        let (client, lease) = (
            cluster.connect("poller leases", "").await?,
            cluster.state.lease,
        );
        let sql = "INSERT INTO nodes (name, offer, expires) SELECT $1, $2, clock_timestamp() + make_interval(secs => $3)
            WHERE pg_try_advisory_xact_lock_shared(hashtextextended('join ' || current_schema(), 0)) RETURNING id";
        let asked = Instant::now();
        let row = tokio::time::timeout(
            lease,
            client.query_opt(sql, &[&name, &offer, &lease.as_secs_f64()]),
        )
        .await;
        let node = row
            .context("no answer")?
            .map_err(describe)?
            .context("a command is changing the state")?
            .get(0);
        cluster.change_term(|term| *term = Some((node, asked + lease)));
        let membership = Self {
            cluster: cluster.clone(),
            client,
            node,
        };
        membership
            .ask(
                "UPDATE nodes SET expires = '-infinity' WHERE id = $1",
                &[&earlier],
            )
            .await?;
        Ok(membership)
    }

    /// Renews the lease, and clears away the nodes whose own has run out.
    pub async fn renew(&self, offer: &str) -> Result<Peers> {
        let (asked, lease) = (Instant::now(), self.cluster.state.lease);
        let sql = "WITH renewed AS (
                UPDATE nodes SET expires = clock_timestamp() + make_interval(secs => $2), offer = $3
                WHERE id = $1 AND expires > clock_timestamp() RETURNING id)
            SELECT id, id = $1 OR offer = $3, CASE WHEN id = $1 THEN EXISTS (SELECT FROM renewed) ELSE expires > clock_timestamp() END
            FROM nodes ORDER BY id";
        let rows = self
            .ask(sql, &[&self.node, &lease.as_secs_f64(), &offer])
            .await?;
        let ids = |wanted: fn(&Row) -> bool| {
            Vec::from_iter(
                rows.iter()
                    .filter(|row| wanted(row))
                    .map(|row| row.get::<_, i64>(0)),
            )
        };
        let peers = Peers {
            all: ids(|row| row.get(2)),
            alike: ids(|row| row.get::<_, bool>(1) && row.get(2)),
        };
        ensure!(
            peers.all.contains(&self.node),
            "this node's lease has run out"
        );
        self.cluster.change_term(|term| {
            term.iter_mut()
                .for_each(|(_, until)| *until = asked + lease)
        });
        for node in ids(|row| !row.get::<_, bool>(2)) {
            self.remove(node).await?;
        }
        Ok(peers)
    }

    /// Takes up to `count` of the `wanted` that nobody holds.
    pub async fn claim(&self, wanted: &[&WorkId], count: usize) -> Result<Vec<WorkId>> {
        let wanted = stored_names(wanted);

        // In one order for all nodes, so that two claims cannot wait for each other.
        let sql = "INSERT INTO leases SELECT work, $1 FROM (
                SELECT work FROM unnest($2::text[]) AS work WHERE NOT EXISTS (SELECT FROM leases WHERE leases.work = work.work)
                ORDER BY md5(work || $1::bigint) LIMIT $3) AS free
            ORDER BY work ON CONFLICT DO NOTHING RETURNING work";
        Ok(self
            .ask(sql, &[&self.node, &wanted, &(count as i64)])
            .await?
            .iter()
            .map(|row| WorkId::from_stored(row.get(0)))
            .collect())
    }

    /// Only once nothing of it runs here, or waits to be stored.
    pub async fn release(&self, work: &[WorkId]) -> Result<()> {
        let work = stored_names(work);

        self.ask(
            "DELETE FROM leases WHERE node = $1 AND work = ANY($2)",
            &[&self.node, &work],
        )
        .await
        .map(drop)
    }

    pub async fn leave(self) -> Result<()> {
        self.ask(
            "UPDATE nodes SET expires = '-infinity' WHERE id = $1",
            &[&self.node],
        )
        .await?;
        self.remove(self.node).await
    }

    /// A node that froze in a transaction still holds its row, until its connection is ended.
    async fn remove(&self, node: i64) -> Result<()> {
        let sql = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
            WHERE application_name = $1 AND datname = current_database() AND usename = current_user AND state <> 'idle'";
        self.ask(sql, &[&session_name(&self.cluster.state.schema, node)])
            .await?;
        let sql = "DELETE FROM nodes WHERE id = (SELECT id FROM nodes WHERE id = $1 AND expires <= clock_timestamp() FOR UPDATE SKIP LOCKED)";
        self.ask(sql, &[&node]).await.map(drop)
    }

    async fn ask(&self, sql: &str, values: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>> {
        let left = self
            .cluster
            .term()
            .and(*self.cluster.term.lock().expect("no holder panics"));
        let (_, until) =
            left.context("this node's lease has run out, or its connection is lost")?;
        let rows = tokio::time::timeout_at(until.into(), self.client.query(sql, values)).await;
        rows.context("no answer came within `lease`")?
            .map_err(describe)
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.cluster.change_term(|term| *term = None);
    }
}

impl Store {
    /// Takes over the rows in which nodes that are gone have counted the backlogs.
    pub async fn adopt_backlogs(&self) -> Result<()> {
        let sql = "WITH gone AS (DELETE FROM backlogs WHERE (source, node) IN (
                SELECT source, node FROM backlogs WHERE node NOT IN (SELECT id FROM nodes) FOR UPDATE SKIP LOCKED) RETURNING source, bytes)
            INSERT INTO backlogs SELECT source, ?1, sum(bytes) FROM gone GROUP BY source
            ON CONFLICT (source, node) DO UPDATE SET bytes = backlogs.bytes + excluded.bytes";
        self.transact(move |database| database.execute(sql, values![database.node()]))
            .await
    }
}
