//! Makes the [`Cluster`] a [`SharedRateLimiter`], so that a `rate_limit` holds for all nodes
//! together. A limit of N requests has up to N rows in `rate_turns`, and each request takes one.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use tokio::time::{sleep, timeout};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};

use super::{Cluster, RESPONSE_TIMEOUT};
use crate::base::postgres::describe;
use crate::model::connection::SharedRateLimiter;

const MIN_RETRY_SECONDS: f64 = 0.001;
const MAX_RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// A request that waits for a turn asks at least this often in the time that a turn can last.
const MIN_RETRIES_PER_TURN: u32 = 20;

const ASYNCHRONOUS_COMMITS: &str = "SET synchronous_commit = off";
/// This takes a free turn if there is one, or else adds one if the limit `$2` allows. It returns
/// that turn or NULL, and the seconds until the next turn is free.
const TAKE_TURN: &str = "
    WITH reused AS (
        UPDATE rate_turns SET free_at = clock_timestamp() + make_interval(secs => $3)
        WHERE name = $1 AND turn = (
            SELECT turn FROM rate_turns
            WHERE name = $1 AND free_at <= statement_timestamp()
            ORDER BY free_at
            LIMIT 1
            FOR UPDATE SKIP LOCKED)
        RETURNING turn),
    next AS (
        SELECT coalesce(max(turn), 0) + 1 AS turn FROM rate_turns WHERE name = $1),
    added AS (
        INSERT INTO rate_turns
        SELECT $1, turn, clock_timestamp() + make_interval(secs => $3) FROM next
        WHERE turn <= $2 AND NOT EXISTS (SELECT FROM reused)
        ON CONFLICT DO NOTHING
        RETURNING turn)
    SELECT
        (SELECT turn FROM reused UNION ALL SELECT turn FROM added),
        CASE WHEN (SELECT turn FROM next) <= $2 THEN 0
        ELSE (
            SELECT extract(epoch FROM min(free_at) - clock_timestamp())
            FROM rate_turns WHERE name = $1)
        END::float8";
const END_TURN: &str = "
    UPDATE rate_turns SET free_at = least(free_at, clock_timestamp() + make_interval(secs => $3))
    WHERE name = $1 AND turn = $2";

#[async_trait]
impl SharedRateLimiter for Cluster {
    async fn take_turn(&self, name: &str, count: usize, longest: Duration) -> Result<i64> {
        // A turn whose request is in flight will be free sooner than its row says.
        let max_wait = (longest / MIN_RETRIES_PER_TURN).min(MAX_RETRY_INTERVAL);
        loop {
            let rows = self
                .query_rates(TAKE_TURN, name, count as i64, longest)
                .await?;
            if let Some(turn) = rows[0].get(0) {
                return Ok(turn);
            }
            let seconds_until_free: f64 = rows[0].get(1);
            let wait = Duration::from_secs_f64(seconds_until_free.max(MIN_RETRY_SECONDS));
            sleep(wait.min(max_wait)).await;
        }
    }

    async fn end_turn(&self, name: &str, turn: i64, window: Duration) -> Result<()> {
        self.query_rates(END_TURN, name, turn, window).await?;
        Ok(())
    }
}

impl Cluster {
    /// Runs [`TAKE_TURN`] or [`END_TURN`], whose parameters have the same types. After a timeout,
    /// the next call gets a new connection.
    async fn query_rates(
        &self,
        sql: &str,
        name: &str,
        count_or_turn: i64,
        duration: Duration,
    ) -> Result<Vec<Row>> {
        let client = self.connect_for_rates().await?;
        let values: [(&(dyn ToSql + Sync), _); 3] = [
            (&name, Type::TEXT),
            (&count_or_turn, Type::INT8),
            (&duration.as_secs_f64(), Type::FLOAT8),
        ];
        let response = timeout(RESPONSE_TIMEOUT, client.query_typed(sql, &values)).await;
        if response.is_err() {
            *self.rates_client.lock().await = None;
        }
        response
            .context("no answer came in time")?
            .map_err(describe)
    }

    /// Returns the connection for rate limits, and opens one if none is open.
    async fn connect_for_rates(&self) -> Result<Arc<Client>> {
        let mut current = self.rates_client.lock().await;
        if let Some(client) = current.as_ref()
            && !client.is_closed()
        {
            return Ok(client.clone());
        }
        let client = Arc::new(self.connect("poller rates", ASYNCHRONOUS_COMMITS).await?);
        *current = Some(client.clone());
        Ok(client)
    }
}
