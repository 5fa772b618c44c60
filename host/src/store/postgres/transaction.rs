//! A [`Transaction`] is the [`Database`] that jobs see in PostgreSQL. It fences their writes, and
//! pipelines them: a statement whose rows nobody needs is sent without waiting for its response.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::pin::{Pin, pin};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use futures_util::future::maybe_done;
use futures_util::{FutureExt, StreamExt};
use tokio::runtime::Runtime;
use tokio::time::timeout;
use tokio_postgres::{Error, Row, RowStream, Statement as Prepared};

use super::encoding::{Encoded, decode_row, encode_all};
use super::session::Session;
use super::{COMMAND_NODE, Cluster, RESPONSE_TIMEOUT};
use crate::base::postgres::describe;
use crate::store::Access;
use crate::store::sql::{Database, Read, Statement, Value, Write, expand_lists, values};
use crate::store::worker::Group;

/// Sending pauses for the responses once this many statements, or bytes of their values, are
/// pending.
const MAX_PENDING_STATEMENTS: usize = 1000;
const MAX_PENDING_BYTES: usize = 16 << 20;

/// While it waits for a response, the thread checks the lease this often.
const LEASE_CHECK_INTERVAL: Duration = Duration::from_millis(100);

// These are sent as they are, without fencing.
const BEGIN: &str = "BEGIN";
const BEGIN_SNAPSHOT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ";
const COMMIT: &str = "COMMIT";
const ROLLBACK: &str = "ROLLBACK";
const TAKE_LOCK: &str =
    "SELECT pg_advisory_xact_lock(hashtextextended(current_schema() || ' ' || ?1, 0))";

const HOLD_NODE_ROW: Read =
    Read("SELECT id FROM nodes WHERE id = ?1 AND expires > clock_timestamp() FOR KEY SHARE");
const SELECT_DATA_VERSION: Read = Read("SELECT hashtextextended(pg_current_snapshot()::text, 0)");
const COUNT_TABLES: Read = Read("SELECT count(to_regclass(?1))");
const SELECT_LAST_ID: Read =
    Read("SELECT coalesce(pg_sequence_last_value(pg_get_serial_sequence(?1, 'id')::regclass), 0)");
const SET_LAST_ID: Write =
    Write("SELECT setval(pg_get_serial_sequence(?1, 'id'), greatest(?2::bigint, 1))");

/// The response to a statement that has been sent.
type PendingResponse = Pin<Box<dyn Future<Output = Result<u64, Error>>>>;

/// The transaction of one group of jobs.
pub struct Transaction<'a> {
    session: &'a Session,
    runtime: &'a Runtime,
    cluster: &'a Cluster,
    pending: RefCell<VecDeque<PendingResponse>>,
    pending_bytes: Cell<usize>,
    write_count: Cell<u64>,
    /// Whether a statement has failed or timed out, after which nothing can be committed.
    has_failed: Cell<bool>,
}

impl<'a> Transaction<'a> {
    /// Returns a transaction that has not begun yet.
    pub fn new(session: &'a Session, runtime: &'a Runtime, cluster: &'a Cluster) -> Self {
        Self {
            session,
            runtime,
            cluster,
            pending: RefCell::default(),
            pending_bytes: Cell::new(0),
            write_count: Cell::new(0),
            has_failed: Cell::new(false),
        }
    }

    /// Begins, runs the jobs and commits. It adds each job's own result to `job_results`. After an
    /// error, the caller must call [`Self::roll_back`].
    pub fn run_and_commit(
        &self,
        jobs: &mut Group,
        job_results: &mut Vec<Result<()>>,
    ) -> Result<()> {
        let begin = if self.cluster.access == Access::Read {
            BEGIN_SNAPSHOT
        } else {
            BEGIN
        };
        self.send(begin, &[])?;
        for job in jobs {
            let writes_before = self.write_count.get();
            let result = job.run(self);
            // There are no savepoints, so only a job that has changed nothing can fail alone.
            let has_written = self.write_count.get() > writes_before;
            if result.is_err() && (has_written || self.has_failed.get()) {
                return result;
            }
            job_results.push(result);
        }
        self.send(COMMIT, &[])?;
        self.wait_for_pending()
    }

    /// Rolls back, or abandons the session if that is not possible.
    pub fn roll_back(&self) {
        self.pending.borrow_mut().clear();
        let session = self.session;
        if session.is_broken() || self.wait(session.client.batch_execute(ROLLBACK)).is_err() {
            session.is_abandoned.set(true);
        }
    }

    /// Blocks until the response comes, but not beyond the timeout or the end of the node's lease.
    fn wait<T>(&self, response: impl Future<Output = Result<T, Error>>) -> Result<T> {
        let mut response = pin!(response);
        let started = Instant::now();
        while started.elapsed() < RESPONSE_TIMEOUT
            && self.cluster.node_id() == Some(self.session.node)
        {
            // The timer has to be created inside the runtime.
            let attempt = async { timeout(LEASE_CHECK_INTERVAL, &mut response).await };
            if let Ok(result) = self.runtime.block_on(attempt) {
                return self.check(result);
            }
        }
        self.has_failed.set(true);
        self.session.is_abandoned.set(true);
        bail!("no answer came in time")
    }

    /// Returns the server's result, and marks the transaction as failed if it is an error.
    fn check<T>(&self, result: Result<T, Error>) -> Result<T> {
        if result.is_err() {
            self.has_failed.set(true);
        }
        result.map_err(describe)
    }

    /// Waits for the responses to all statements that have been sent.
    fn wait_for_pending(&self) -> Result<()> {
        self.pending_bytes.set(0);
        let pending = self.pending.take();
        self.wait(async {
            for response in pending {
                response.await?;
            }
            Ok(())
        })
    }

    /// Returns the prepared form of a statement, which the session keeps.
    fn prepare(&self, sql: &str) -> Result<Prepared> {
        if let Some(prepared) = self.session.prepared.borrow().get(sql) {
            return Ok(prepared.clone());
        }
        self.wait_for_pending()?;
        let native_sql = expand_lists(sql, |number| format!("= ANY(?{number})")).replace('?', "$");
        let prepared = self.wait(self.session.client.prepare(&native_sql))?;
        self.session
            .prepared
            .borrow_mut()
            .insert(sql.into(), prepared.clone());
        Ok(prepared)
    }

    /// Sends a statement without fencing it, and without waiting for its response.
    fn send(&self, sql: &str, values: &[Value]) -> Result<()> {
        let is_pipeline_full = self.pending.borrow().len() >= MAX_PENDING_STATEMENTS
            || self.pending_bytes.get() > MAX_PENDING_BYTES;
        if is_pipeline_full {
            self.wait_for_pending()?;
        }
        let prepared = self.prepare(sql)?;
        let values = encode_all(values, &prepared)?;
        let bytes: usize = values.iter().map(Encoded::size).sum();
        self.pending_bytes.update(|pending| pending + bytes);

        let client = self.session.client.clone();
        let mut response: PendingResponse =
            Box::pin(async move { client.execute_raw(&prepared, values).await });
        // The first poll puts the statement in the connection's queue.
        match response.as_mut().now_or_never() {
            Some(result) => {
                self.check(result)?;
            }
            None => self.pending.borrow_mut().push_back(response),
        }
        Ok(())
    }

    /// Sends a statement behind the pending ones, and waits until its rows start to come.
    fn start_query(&self, sql: &str, values: &[Value]) -> Result<RowStream> {
        let prepared = self.prepare(sql)?;
        let values = encode_all(values, &prepared)?;
        let mut response = pin!(maybe_done(self.session.client.query_raw(&prepared, values)));
        // The first poll queues the statement, so it shares a round trip with the pending ones.
        response.as_mut().now_or_never();
        self.wait_for_pending()?;
        self.wait(async {
            response.as_mut().await;
            response.take_output().expect("it is done")
        })
    }

    /// Returns the next row, and enters the runtime only if that has not arrived yet.
    fn next_row(&self, mut rows: Pin<&mut RowStream>) -> Result<Option<Row>> {
        match rows.next().now_or_never() {
            Some(row) => self.check(row.transpose()),
            None => self.wait(rows.next().map(Option::transpose)),
        }
    }

    /// Counts a write, and before the first one takes hold of the node's row. Another node gets
    /// this one's work only once that row is deleted, which then waits for this transaction.
    fn fence(&self) -> Result<()> {
        let is_first_write = self.write_count.get() == 0;
        self.write_count.update(|count| count + 1);
        if !is_first_write || self.session.node == COMMAND_NODE {
            return Ok(());
        }
        let row: Option<i64> =
            <dyn Database>::optional(self, HOLD_NODE_ROW, values![self.session.node])?;
        let holds_lease = row.is_some();
        self.session.is_abandoned.set(!holds_lease);
        ensure!(holds_lease, "this node's lease has run out");
        Ok(())
    }
}

impl Database for Transaction<'_> {
    fn execute(&self, Write(sql): Write, values: &[Value]) -> Result<()> {
        self.fence()?;
        self.send(sql, values)
    }

    fn query(
        &self,
        statement: Statement,
        values: &[Value],
        visit: &mut dyn FnMut(&[Value]) -> Result<()>,
    ) -> Result<()> {
        if let Statement::Write(_) = statement {
            self.fence()?;
        }
        let mut rows = pin!(self.start_query(statement.sql(), values)?);
        while let Some(row) = self.next_row(rows.as_mut())? {
            visit(&decode_row(&row)?)?;
        }
        Ok(())
    }

    fn node(&self) -> Option<i64> {
        Some(self.session.node)
    }

    fn lock(&self, name: &str) -> Result<()> {
        self.send(TAKE_LOCK, values![name])
    }

    fn data_version(&self) -> Result<i64> {
        <dyn Database>::one(self, SELECT_DATA_VERSION, &[])
    }

    fn has_table(&self, table: &str) -> Result<bool> {
        let count: i64 = <dyn Database>::one(self, COUNT_TABLES, values![table])?;
        Ok(count > 0)
    }

    fn last_id(&self, table: &str) -> Result<i64> {
        <dyn Database>::one(self, SELECT_LAST_ID, values![table])
    }

    fn set_last_id(&self, table: &str, id: i64) -> Result<()> {
        self.execute(SET_LAST_ID, values![table, id])
    }
}
