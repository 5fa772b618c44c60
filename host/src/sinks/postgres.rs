//! The `postgres` sink inserts a row for each event. The table is unique on the id, so writing a
//! batch again changes nothing.
//!
//! [`PostgresSink`] holds the settings, and its [`PostgresWriter`] keeps the connection.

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
/// The lock keeps two sinks from creating the table at the same time.
const CREATE_TABLE: &str = "\
    SELECT pg_advisory_xact_lock(hashtext('poller sink')); \
    CREATE TABLE IF NOT EXISTS {table} ( \
        id text PRIMARY KEY, source text NOT NULL, type text NOT NULL, \
        time timestamptz NOT NULL, subject text, data jsonb NOT NULL, \
        position bigint GENERATED ALWAYS AS IDENTITY)";
/// Each parameter is an array with one column of all the rows.
const INSERT_EVENTS: &str = "\
    INSERT INTO {table} (id, source, type, time, subject, data) \
    SELECT id, source, type, time::timestamptz, subject, data::jsonb \
    FROM unnest($1, $2, $3, $4, $5, $6) AS event (id, source, type, time, subject, data) \
    ON CONFLICT (id) DO NOTHING";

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
        ConfigKey("tls", TLS, "The certificates to trust and to present."),
    ]],
    read,
};

fn read(reader: &mut SinkReader) -> Result<Arc<dyn Sink>> {
    let url = reader.table.get("url");
    let table_name = reader.table.get("table");
    let tls = reader.table.get("tls");
    reader.table.finish()?;

    let url = reader.table.require("url", url)?;
    let table_name = reader.table.require("table", table_name)?;
    let table = read_table_name(&table_name)?;
    // Offline, the URL's variables need not be set.
    if url.has_placeholder() {
        return Ok(offline_stand_in());
    }
    let address = read_postgres_address(&url, tls)?;
    Ok(Arc::new(PostgresSink { address, table }))
}

/// The settings of one `postgres` sink.
struct PostgresSink {
    address: PostgresAddress,
    /// The table's name, with any schema, quoted for SQL.
    table: String,
}

#[async_trait]
impl Sink for PostgresSink {
    fn open(self: Arc<Self>, _: Option<Arc<dyn HttpClient>>) -> Delivery {
        let writer = PostgresWriter {
            sink: self,
            client: None,
        };
        Delivery::InOrder(Batching::default(), Box::new(writer))
    }

    async fn probe(&self) -> Option<Result<()>> {
        match self.address.connect(APPLICATION_NAME).await {
            Ok(_client) => Some(Ok(())),
            Err(error) => Some(Err(error.context(self.address.to_string()))),
        }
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
    client: Option<Client>,
}

#[async_trait]
impl BatchWriter for PostgresWriter {
    async fn write(&mut self, batch: Batch<'_>) -> Result<Written> {
        let events = Event::parse_all(&batch.lines)?;
        let refusals = self.insert_all(&events).await.with_context(|| {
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
    /// Inserts the events, and returns the index and the reason of each that the table refuses. A
    /// part that is refused is halved until the events to blame are found.
    async fn insert_all(&mut self, events: &[Event]) -> Result<BTreeMap<usize, String>> {
        let client = self.take_connection().await?;
        let mut refusals = BTreeMap::new();
        // This is a stack of parts with the index of their first event. The earliest is on top.
        let mut unsent_parts = vec![(0, events)];
        while let Some((start, part)) = unsent_parts.pop() {
            let result = with_timeout(insert_rows(&client, &self.sink.table, part)).await?;
            let Err(error) = result else {
                continue;
            };
            if !is_caused_by_row(&error) {
                return Err(describe_insert_error(error));
            }
            if part.len() == 1 {
                refusals.insert(start, format!("PostgreSQL refuses it: {}", describe(error)));
            } else {
                let (first, second) = part.split_at(part.len() / 2);
                unsent_parts.push((start + first.len(), second));
                unsent_parts.push((start, first));
            }
        }
        self.client = Some(client);
        Ok(refusals)
    }

    /// Takes the idle connection if it is still open, and otherwise makes a new one.
    async fn take_connection(&mut self) -> Result<Client> {
        let idle = self.client.take();
        match idle.filter(|client| !client.is_closed()) {
            Some(client) => Ok(client),
            None => self.connect().await,
        }
    }

    async fn connect(&self) -> Result<Client> {
        let client = self.sink.address.connect(APPLICATION_NAME).await?;
        let prepared = with_timeout(prepare_session(&client, &self.sink.table)).await?;
        prepared.map_err(describe)?;
        Ok(client)
    }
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

/// Makes the session's commits durable, and creates the table if it is missing.
async fn prepare_session(client: &Client, table: &str) -> Result<(), PostgresError> {
    client.batch_execute(DURABLE_COMMITS_SQL).await?;
    // A user who may not make tables is refused even a CREATE that would do nothing.
    let is_missing: bool = client.query_one(IS_TABLE_MISSING, &[&table]).await?.get(0);
    if is_missing {
        let sql = CREATE_TABLE.replace("{table}", table);
        client.batch_execute(&sql).await?;
    }
    Ok(())
}

/// Inserts the events with one statement, so that either all go in or none.
async fn insert_rows(client: &Client, table: &str, events: &[Event]) -> Result<(), PostgresError> {
    let fields: [fn(&Event) -> Option<&str>; 6] = [
        |event| Some(&event.id),
        |event| Some(&event.source),
        |event| Some(&event.kind),
        |event| Some(&event.time),
        |event| event.subject.as_deref(),
        |event| Some(event.data_text()),
    ];
    let columns = fields.map(|field| events.iter().map(field).collect::<Vec<_>>());
    let parameters = columns
        .each_ref()
        .map(|column| (column as &(dyn ToSql + Sync), Type::TEXT_ARRAY));
    let sql = INSERT_EVENTS.replace("{table}", table);
    client.query_typed(&sql, &parameters).await?;
    Ok(())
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
fn describe_insert_error(error: PostgresError) -> Error {
    if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) {
        anyhow!(
            "{}; the user needs `GRANT INSERT, SELECT (id)`",
            describe(error)
        )
    } else {
        describe(error)
    }
}
