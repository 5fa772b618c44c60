//! The `postgres` sink writes events to a table. In the [`Mode`] of [`append`] it adds a row for each
//! event, and in that of [`mirror`] it keeps a row for each key. In both, writing a batch again
//! changes nothing.
//!
//! [`PostgresSink`] holds the settings, and its [`PostgresWriter`] keeps the [`Session`].

mod append;
mod mirror;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use async_trait::async_trait;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Error as PostgresError};

use super::stdout::offline_stand_in;
use crate::base::postgres::{DURABLE_COMMITS_SQL, PostgresAddress, describe, quote};
use crate::config::{
    self, ConfigKey, ConfigValue, Shape, SinkKind, SinkReader, TLS, check_postgres_identifier,
    read_postgres_address,
};
use crate::model::connection::HttpClient;
use crate::model::event::Event;
use crate::model::sink::{Batch, BatchWriter, Batching, Delivery, Sink, Written};

const APPLICATION_NAME: &str = "poller sink";
const QUERY_TIMEOUT: Duration = Duration::from_secs(60);
/// The SQLSTATE prefixes of errors that a row's own values cause: bad data, a constraint, a limit,
/// a trigger's refusal, or an escape that the database's encoding cannot take.
const ROW_ERROR_CLASSES: [&str; 5] = ["22", "23", "54", "P0001", "0A000"];

const IS_TABLE_MISSING: &str = "SELECT to_regclass($1) IS NULL";
/// This keeps two sinks from creating a table at the same time.
const LOCK_CREATION: &str = "SELECT pg_advisory_xact_lock(hashtext('poller sink'))";
const SELECT_COLUMNS: &str = "\
    SELECT attname::text FROM pg_attribute \
    WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped";

/// The declaration of `kind = "postgres"`.
pub const KIND: SinkKind = SinkKind {
    name: "postgres",
    keys: &[&[
        ConfigKey(
            "url",
            Shape::Text,
            "Like postgres://user:password@host/database.",
        ),
        ConfigKey(
            "table",
            Shape::Text,
            "A name, or schema.name. It is made if it is missing.",
        ),
        ConfigKey(
            "mode",
            Shape::Choice(&["append", "mirror"]),
            "A row for each event, or a row for each key (append).",
        ),
        ConfigKey("tls", TLS, "The certificates to trust and to present."),
    ]],
    read,
};

fn read(reader: &mut SinkReader) -> Result<Arc<dyn Sink>> {
    let url = reader.table.get("url");
    let table_name = reader.table.get("table");
    let tls = reader.table.get("tls");
    let modes = [("append", Mode::Append), ("mirror", Mode::Mirror)];
    let mode = reader.table.read("mode", |value| value.one_of(&modes))?;
    reader.table.finish()?;

    let url = reader.table.require("url", url)?;
    let table_name = reader.table.require("table", table_name)?;
    let table = read_table_name(&table_name)?;
    // Offline, the URL's variables need not be set.
    if url.has_placeholder() {
        return Ok(offline_stand_in());
    }
    let address = read_postgres_address(&url, tls)?;
    Ok(Arc::new(PostgresSink {
        name: reader.name.into(),
        address,
        table,
        mode: mode.unwrap_or(Mode::Append),
    }))
}

/// The value of `mode`.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Append,
    Mirror,
}

/// The settings of one `postgres` sink.
struct PostgresSink {
    name: String,
    address: PostgresAddress,
    mode: Mode,
    /// The table's name, with any schema, quoted for SQL.
    table: String,
}

#[async_trait]
impl Sink for PostgresSink {
    fn open(self: Arc<Self>, _: Option<Arc<dyn HttpClient>>) -> Delivery {
        let writer = PostgresWriter {
            sink: self,
            session: None,
        };
        Delivery::InOrder(Batching::default(), Box::new(writer))
    }

    async fn probe(&self, _: Option<Arc<dyn HttpClient>>) -> Option<Result<()>> {
        match self.address.connect(APPLICATION_NAME).await {
            Ok(_client) => Some(Ok(())),
            Err(error) => Some(Err(error.context(self.address.to_string()))),
        }
    }

    fn needs_changes(&self) -> bool {
        self.mode == Mode::Mirror
    }

    fn digest(&self) -> u64 {
        config::digest(self.address.tls())
    }
}

/// Inserts batches, and keeps the connection from one to the next.
struct PostgresWriter {
    sink: Arc<PostgresSink>,
    /// The idle connection. A write takes it out and puts it back only if it succeeds, so the write
    /// after a failed or cancelled one connects anew.
    session: Option<Session>,
}

/// A connection on which the table is ready.
struct Session {
    client: Client,
    /// The statement that writes some events.
    sql: String,
}

#[async_trait]
impl BatchWriter for PostgresWriter {
    async fn write(&mut self, batch: Batch<'_>) -> Result<Written> {
        let events = Event::parse_all(&batch.lines)?;
        let refusals = self.write_all(&events, &batch).await.with_context(|| {
            format!(
                "cannot write to {} in {}",
                self.sink.table, self.sink.address
            )
        })?;
        Ok(Written {
            refusals,
            ..Written::default()
        })
    }
}

impl PostgresWriter {
    /// Writes the events, and returns the index and the reason of each that the table refuses. A
    /// part that is refused is halved until the events to blame are found.
    async fn write_all(
        &mut self,
        events: &[Event],
        batch: &Batch<'_>,
    ) -> Result<BTreeMap<usize, String>> {
        let session = self.take_session().await?;
        // From here on, any node that takes the sink over ends a mirror's session first.
        (batch.check_lease)()?;
        let mode = self.sink.mode;
        let mut refusals = match mode {
            Mode::Append => BTreeMap::new(),
            Mode::Mirror => mirror::refuse_keyless(events),
        };
        // This is a stack of parts with the index of their first event. The earliest is on top.
        let mut unsent_parts = vec![(0, events)];
        while let Some((start, part)) = unsent_parts.pop() {
            let columns = match mode {
                Mode::Append => append::columns(part),
                Mode::Mirror => mirror::columns(part),
            };
            let Err(error) = with_timeout(session.write(&columns)).await? else {
                continue;
            };
            if !is_caused_by_row(&error) {
                return Err(describe_write_error(error, mode));
            }
            if part.len() == 1 {
                refusals.insert(start, format!("PostgreSQL refuses it: {}", describe(error)));
            } else {
                let (first, second) = part.split_at(part.len() / 2);
                unsent_parts.push((start + first.len(), second));
                unsent_parts.push((start, first));
            }
        }
        self.session = Some(session);
        Ok(refusals)
    }

    /// Takes the idle connection if it is still open, and otherwise makes a new one.
    async fn take_session(&mut self) -> Result<Session> {
        let idle = self.session.take();
        match idle.filter(|session| !session.client.is_closed()) {
            Some(session) => Ok(session),
            None => self.connect().await,
        }
    }

    async fn connect(&self) -> Result<Session> {
        let PostgresSink {
            name, table, mode, ..
        } = &*self.sink;
        let client = self.sink.address.connect(APPLICATION_NAME).await?;
        let columns = with_timeout(prepare_table(&client, table, *mode))
            .await?
            .map_err(describe)?;
        let sql = match mode {
            Mode::Append => append::write_sql(table, &columns),
            Mode::Mirror => {
                let sql = mirror::write_sql(table, &columns)?;
                with_timeout(mirror::end_earlier_sessions(&client, name, table))
                    .await?
                    .map_err(describe)?;
                sql
            }
        };
        Ok(Session { client, sql })
    }
}

/// One value for each row that a statement is to write.
type Column<'a> = Vec<Option<&'a str>>;

impl Session {
    /// Writes rows with one statement, so that either all go in or none.
    async fn write(&self, columns: &[Column<'_>]) -> Result<(), PostgresError> {
        let parameters: Vec<_> = columns
            .iter()
            .map(|column| (column as &(dyn ToSql + Sync), Type::TEXT_ARRAY))
            .collect();
        self.client.query_typed(&self.sql, &parameters).await?;
        Ok(())
    }
}

/// Makes the session's commits durable, and creates the table if it is missing. Returns the names
/// of its columns.
async fn prepare_table(
    client: &Client,
    table: &str,
    mode: Mode,
) -> Result<Vec<String>, PostgresError> {
    client.batch_execute(DURABLE_COMMITS_SQL).await?;
    // A user who may not make tables is refused even a CREATE that would do nothing.
    let is_missing: bool = client.query_one(IS_TABLE_MISSING, &[&table]).await?.get(0);
    if is_missing {
        let columns = match mode {
            Mode::Append => append::COLUMNS,
            Mode::Mirror => mirror::COLUMNS,
        };
        let sql = format!("{LOCK_CREATION}; CREATE TABLE IF NOT EXISTS {table} ({columns})");
        client.batch_execute(&sql).await?;
    }
    let rows = client.query(SELECT_COLUMNS, &[&table]).await?;
    Ok(rows.iter().map(|row| row.get(0)).collect())
}

/// Reads `name` or `schema.name`, and returns it quoted for SQL.
fn read_table_name(value: &ConfigValue) -> Result<String> {
    let text = value.text()?;
    let mut quoted_parts = Vec::new();
    for part in text.splitn(2, '.') {
        check_postgres_identifier(value, part)?;
        quoted_parts.push(quote(part));
    }
    Ok(quoted_parts.join("."))
}

async fn with_timeout<T>(query: impl Future<Output = T>) -> Result<T> {
    tokio::time::timeout(QUERY_TIMEOUT, query)
        .await
        .context("no answer came in time")
}

fn is_caused_by_row(error: &PostgresError) -> bool {
    let Some(state) = error.code() else {
        return false;
    };
    ROW_ERROR_CLASSES
        .iter()
        .any(|class| state.code().starts_with(class))
}

/// Describes an error that any other row would have met too.
fn describe_write_error(error: PostgresError, mode: Mode) -> Error {
    if error.code() != Some(&SqlState::INSUFFICIENT_PRIVILEGE) {
        return describe(error);
    }
    let privileges = match mode {
        Mode::Append => "INSERT, SELECT (id)",
        Mode::Mirror => "SELECT, INSERT, UPDATE, DELETE",
    };
    anyhow!("{}; the user needs `GRANT {privileges}`", describe(error))
}
