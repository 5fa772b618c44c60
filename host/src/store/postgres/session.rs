//! The store's connection. Statements whose answer nobody needs are sent without waiting for it.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use bytes::BytesMut;
use futures_util::future::maybe_done;
use futures_util::{FutureExt, StreamExt};
use tokio::runtime::Runtime;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Error, Row, Statement};

use super::{Cluster, session_name};
use crate::base::postgres::{DURABLE_COMMITS, describe};
use crate::store::Access;
use crate::store::sql::{Database, Value, spell_lists, values};
use crate::store::worker::Group;

/// For any one answer. After that the connection counts as lost.
pub const TIMEOUT: Duration = Duration::from_secs(60);
const MOST_UNANSWERED: usize = 1000;
const MOST_UNANSWERED_BYTES: usize = 16 << 20;

pub struct Session {
    pub client: Rc<Client>,
    pub node: i64,
    statements: RefCell<HashMap<String, Statement>>,
    is_given_up: Cell<bool>,
}

impl Session {
    pub fn open(runtime: &Runtime, cluster: &Cluster, node: i64) -> Result<Self> {
        let client = runtime.block_on(
            cluster.connect(&session_name(&cluster.state.schema, node), DURABLE_COMMITS),
        )?;
        Ok(Self {
            client: client.into(),
            node,
            statements: RefCell::default(),
            is_given_up: false.into(),
        })
    }

    pub fn is_broken(&self) -> bool {
        self.is_given_up.get() || self.client.is_closed()
    }

    /// Runs the jobs in one transaction, and notes how each went by itself.
    pub fn run(
        &self,
        runtime: &Runtime,
        cluster: &Cluster,
        jobs: &mut Group,
        own: &mut Vec<Result<()>>,
    ) -> Result<()> {
        let transaction = Transaction {
            session: self,
            runtime,
            cluster,
            unanswered: RefCell::default(),
            unanswered_bytes: 0.into(),
            writes: 0.into(),
            has_failed: false.into(),
        };
        let mut run = || {
            transaction.send(
                if cluster.access == Access::Read {
                    "BEGIN ISOLATION LEVEL REPEATABLE READ"
                } else {
                    "BEGIN"
                },
                &[],
            )?;
            for job in jobs.iter_mut() {
                let writes = transaction.writes.get();
                match job.run(&transaction) {
                    // Only a job that has changed nothing can fail alone.
                    Err(error)
                        if transaction.has_failed.get() || transaction.writes.get() > writes =>
                    {
                        return Err(error);
                    }
                    outcome => own.push(outcome),
                }
            }
            transaction.send("COMMIT", &[])?;
            transaction.collect_answers()
        };
        run().inspect_err(|_| {
            transaction.unanswered.take();
            if self.is_broken()
                || transaction
                    .wait(self.client.batch_execute("ROLLBACK"))
                    .is_err()
            {
                self.is_given_up.set(true);
            }
        })
    }
}

type Answer = Pin<Box<dyn Future<Output = Result<u64, Error>>>>;

struct Transaction<'a> {
    session: &'a Session,
    runtime: &'a Runtime,
    cluster: &'a Cluster,
    unanswered: RefCell<VecDeque<Answer>>,
    unanswered_bytes: Cell<usize>,
    writes: Cell<u64>,
    has_failed: Cell<bool>,
}

impl Transaction<'_> {
    /// For no longer than the node's term lasts.
    fn wait<T>(&self, answer: impl Future<Output = Result<T, Error>>) -> Result<T> {
        let (mut answer, began) = (pin!(answer), Instant::now());
        while began.elapsed() < TIMEOUT && self.cluster.term() == Some(self.session.node) {
            if let Ok(answer) = self.runtime.block_on(async {
                tokio::time::timeout(Duration::from_millis(100), &mut answer).await
            }) {
                return answer
                    .map_err(describe)
                    .inspect_err(|_| self.has_failed.set(true));
            }
        }
        self.has_failed.set(true);
        self.session.is_given_up.set(true);
        bail!("no answer came in time")
    }

    fn collect_answers(&self) -> Result<()> {
        self.unanswered_bytes.set(0);
        let unanswered = self.unanswered.take();
        self.wait(async {
            for answer in unanswered {
                answer.await?;
            }
            Ok(())
        })
    }

    fn prepare(&self, sql: &str) -> Result<Statement> {
        if let Some(statement) = self.session.statements.borrow().get(sql) {
            return Ok(statement.clone());
        }
        self.collect_answers()?;
        let spelt = spell_lists(sql, |number| format!("= ANY(?{number})")).replace('?', "$");
        let statement = self.wait(self.session.client.prepare(&spelt))?;
        self.session
            .statements
            .borrow_mut()
            .insert(sql.into(), statement.clone());
        Ok(statement)
    }

    fn send(&self, sql: &str, values: &[Value]) -> Result<()> {
        if self.unanswered.borrow().len() >= MOST_UNANSWERED
            || self.unanswered_bytes.get() > MOST_UNANSWERED_BYTES
        {
            self.collect_answers()?;
        }
        let (client, statement) = (self.session.client.clone(), self.prepare(sql)?);
        let values = encode(values, &statement)?;
        self.unanswered_bytes.update(|bytes| {
            bytes
                + values
                    .iter()
                    .flat_map(|value| &value.0)
                    .map(BytesMut::len)
                    .sum::<usize>()
        });
        let mut answer: Answer =
            Box::pin(async move { client.execute_raw(&statement, values).await });
        // Its first poll puts it in the connection's queue.
        match answer.as_mut().now_or_never() {
            Some(early) => {
                _ = early
                    .map_err(describe)
                    .inspect_err(|_| self.has_failed.set(true))?
            }
            None => self.unanswered.borrow_mut().push_back(answer),
        }
        Ok(())
    }

    /// Before the first write, takes hold of the node's row. Another node gets its work only once
    /// that row is deleted, which then waits for this transaction.
    fn fence(&self) -> Result<()> {
        if self.writes.replace(self.writes.get() + 1) > 0 || self.session.node == 0 {
            return Ok(());
        }
        let sql =
            "SELECT id FROM nodes WHERE id = ?1 AND expires > clock_timestamp() FOR KEY SHARE";
        let is_held =
            <dyn Database>::optional::<i64>(self, sql, values![self.session.node])?.is_some();
        self.session.is_given_up.set(!is_held);
        ensure!(is_held, "this node's lease has run out");
        Ok(())
    }
}

impl Database for Transaction<'_> {
    fn execute(&self, sql: &str, values: &[Value]) -> Result<()> {
        self.fence()?;
        self.send(sql, values)
    }

    fn query(
        &self,
        sql: &str,
        values: &[Value],
        each: &mut dyn FnMut(&[Value]) -> Result<()>,
    ) -> Result<()> {
        if !sql.starts_with("SELECT") {
            self.fence()?;
        }
        let statement = self.prepare(sql)?;
        let mut asking = pin!(maybe_done(
            self.session
                .client
                .query_raw(&statement, encode(values, &statement)?)
        ));
        asking.as_mut().now_or_never();
        self.collect_answers()?;
        let mut rows = pin!(self.wait(async {
            asking.as_mut().await;
            asking.take_output().expect("it is done")
        })?);
        loop {
            let row = match rows.next().now_or_never() {
                Some(row) => row
                    .transpose()
                    .map_err(describe)
                    .inspect_err(|_| self.has_failed.set(true))?,
                None => self.wait(rows.next().map(Option::transpose))?,
            };
            let Some(row) = row else { return Ok(()) };
            each(
                &(0..row.len())
                    .map(|column| decode(&row, column))
                    .collect::<Result<Vec<_>, _>>()?,
            )?;
        }
    }

    fn node(&self) -> Option<i64> {
        Some(self.session.node)
    }

    fn lock(&self, name: &str) -> Result<()> {
        self.send(
            "SELECT pg_advisory_xact_lock(hashtextextended(current_schema() || ' ' || ?1, 0))",
            values![name],
        )
    }

    fn outside_changes(&self) -> Result<i64> {
        <dyn Database>::one(
            self,
            "SELECT hashtextextended(pg_current_snapshot()::text, 0)",
            &[],
        )
    }

    fn last_id(&self, table: &str) -> Result<i64> {
        let sql = "SELECT coalesce(pg_sequence_last_value(pg_get_serial_sequence(?1, 'id')::regclass), 0)";
        <dyn Database>::one(self, sql, values![table])
    }

    fn set_last_id(&self, table: &str, id: i64) -> Result<()> {
        self.execute(
            "SELECT setval(pg_get_serial_sequence(?1, 'id'), greatest(?2::bigint, 1))",
            values![table, id],
        )
    }
}

/// A value in the server's binary form, which a statement that is under way can own.
#[derive(Debug)]
struct Encoded(Option<BytesMut>);

fn encode(values: &[Value], statement: &Statement) -> Result<Vec<Encoded>> {
    let encode = |(value, kind): (&Value, &Type)| {
        let mut bytes = BytesMut::new();
        let written = match *value {
            Value::Null => return Ok(Encoded(None)),
            Value::Integer(number) if *kind == Type::INT4 => {
                i32::try_from(number)?.to_sql_checked(kind, &mut bytes)
            }
            Value::Integer(number) => number.to_sql_checked(kind, &mut bytes),
            // It cannot hold a NUL, which only a message can have.
            Value::Text(text) => text
                .replace('\0', "\u{FFFD}")
                .to_sql_checked(kind, &mut bytes),
            Value::Blob(blob) => blob.to_sql_checked(kind, &mut bytes),
            Value::Integers(list) => list.to_sql_checked(kind, &mut bytes),
            Value::Texts(list) => list.to_sql_checked(kind, &mut bytes),
        };
        written
            .map(|_| Encoded(Some(bytes)))
            .map_err(anyhow::Error::from_boxed)
    };
    values.iter().zip(statement.params()).map(encode).collect()
}

impl ToSql for Encoded {
    fn to_sql(
        &self,
        _: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        let Some(bytes) = &self.0 else {
            return Ok(IsNull::Yes);
        };
        out.extend_from_slice(bytes);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

fn decode(row: &Row, column: usize) -> Result<Value<'_>, Error> {
    let value = match *row.columns()[column].type_() {
        Type::INT8 => row.try_get::<_, Option<i64>>(column)?.map(Value::Integer),
        Type::INT4 => row
            .try_get::<_, Option<i32>>(column)?
            .map(|number| Value::Integer(number.into())),
        Type::BOOL => row
            .try_get::<_, Option<bool>>(column)?
            .map(|flag| Value::Integer(flag.into())),
        Type::BYTEA => row.try_get::<_, Option<&[u8]>>(column)?.map(Value::Blob),
        _ => row.try_get::<_, Option<&str>>(column)?.map(Value::Text),
    };
    Ok(value.unwrap_or(Value::Null))
}
