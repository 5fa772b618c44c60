//! A `rate_limit` that holds for all nodes together.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};

use super::Cluster;
use super::session::TIMEOUT;
use crate::base::postgres::describe;
use crate::model::connection::SharedRateLimiter;

#[async_trait]
impl SharedRateLimiter for Cluster {
    async fn take_turn(&self, name: &str, count: usize, longest: Duration) -> Result<i64> {
        // A free turn if there is one, else a new one if the count allows; and how long until the next is free.
        let sql = "WITH reused AS (
                UPDATE rate_turns SET free_at = clock_timestamp() + make_interval(secs => $3) WHERE name = $1 AND turn = (
                    SELECT turn FROM rate_turns WHERE name = $1 AND free_at <= statement_timestamp() ORDER BY free_at LIMIT 1 FOR UPDATE SKIP LOCKED)
                RETURNING turn),
            next AS (SELECT coalesce(max(turn), 0) + 1 AS turn FROM rate_turns WHERE name = $1),
            added AS (
                INSERT INTO rate_turns SELECT $1, turn, clock_timestamp() + make_interval(secs => $3) FROM next
                WHERE turn <= $2 AND NOT EXISTS (SELECT FROM reused) ON CONFLICT DO NOTHING RETURNING turn)
            SELECT (SELECT turn FROM reused UNION ALL SELECT turn FROM added), CASE WHEN (SELECT turn FROM next) <= $2 THEN 0
                ELSE (SELECT extract(epoch FROM min(free_at) - clock_timestamp()) FROM rate_turns WHERE name = $1) END::float8";
        loop {
            let rows = self.ask_of_rates(sql, name, count as i64, longest).await?;
            if let Some(turn) = rows[0].get(0) {
                return Ok(turn);
            }
            // A turn whose request is under way will be free sooner than it says.
            let wait = Duration::from_secs_f64(rows[0].get::<_, f64>(1).max(0.001));
            tokio::time::sleep(wait.min(longest / 20).min(Duration::from_secs(1))).await;
        }
    }

    async fn end_turn(&self, name: &str, turn: i64, window: Duration) -> Result<()> {
        let sql = "UPDATE rate_turns SET free_at = least(free_at, clock_timestamp() + make_interval(secs => $3)) WHERE name = $1 AND turn = $2";
        self.ask_of_rates(sql, name, turn, window).await.map(drop)
    }
}

impl Cluster {
    async fn ask_of_rates(
        &self,
        sql: &str,
        name: &str,
        number: i64,
        time: Duration,
    ) -> Result<Vec<Row>> {
        let client = {
            let mut client = self.rates.lock().await;
            match client.as_ref().filter(|client| !client.is_closed()) {
                Some(client) => client.clone(),
                None => client
                    .insert(Arc::new(
                        self.connect("poller rates", "SET synchronous_commit = off")
                            .await?,
                    ))
                    .clone(),
            }
        };
        let values: [(&(dyn ToSql + Sync), _); 3] = [
            (&name, Type::TEXT),
            (&number, Type::INT8),
            (&time.as_secs_f64(), Type::FLOAT8),
        ];
        let rows = tokio::time::timeout(TIMEOUT, client.query_typed(sql, &values)).await;
        if rows.is_err() {
            *self.rates.lock().await = None;
        }
        rows.context("no answer came in time")?.map_err(describe)
    }
}
