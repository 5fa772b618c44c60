//! A row for each event. The table is unique on the id, so writing a batch again changes nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Error};

use super::stdout::StdoutSink;
use crate::base::postgres::{DURABLE_COMMITS, PostgresAddress, describe, quote};
use crate::config;
use crate::config::{ConfigKey, Shape, SinkKind, SinkReader, TLS, check_identifier, read_address};
use crate::model::connection::HttpClient;
use crate::model::event::Event;
use crate::model::sink::{Batch, BatchWriter, Batching, Delivery, Sink, Written};

const TIMEOUT: Duration = Duration::from_secs(60);
/// The classes of error that a row's own values cause: bad data, a constraint, a limit, a trigger's
/// refusal, or an escape that the database's encoding cannot take.
const ABOUT_A_ROW: [&str; 5] = ["22", "23", "54", "P0001", "0A000"];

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
        ConfigKey("tls", TLS, "Certificates."),
    ]],
    read,
};

fn read(reader: &mut SinkReader) -> Result<Arc<dyn Sink>> {
    let table = &mut reader.table;

    let [url, name, tls] = ["url", "table", "tls"].map(|key| table.get(key));
    table.finish()?;
    let (url, name) = (table.require("url", url)?, table.require("table", name)?);
    let text = name.text()?;
    let parts = Vec::from_iter(text.splitn(2, '.'));
    parts
        .iter()
        .try_for_each(|part| check_identifier(&name, part))?;
    // Offline, nothing is delivered.
    if url.has_placeholder() {
        return Ok(Arc::new(StdoutSink));
    }
    Ok(Arc::new(PostgresSink::new(
        read_address(&url, tls)?,
        &parts,
    )))
}

struct PostgresSink {
    pub address: PostgresAddress,
    /// Quoted.
    table: String,
}

#[async_trait]
impl Sink for PostgresSink {
    fn open(self: Arc<Self>, _: Option<Arc<dyn HttpClient>>) -> Delivery {
        Delivery::InOrder(
            Batching::default(),
            Box::new(PostgresWriter {
                sink: self,
                client: None,
            }),
        )
    }

    async fn probe(&self) -> Option<Result<()>> {
        let connected = self.address.connect("poller sink").await;
        Some(
            connected
                .map(drop)
                .with_context(|| self.address.to_string()),
        )
    }

    fn digest(&self) -> u64 {
        config::digest(self.address.tls())
    }
}

/// Keeps the connection from one batch to the next.
struct PostgresWriter {
    sink: Arc<PostgresSink>,
    client: Option<Client>,
}

#[async_trait]
impl BatchWriter for PostgresWriter {
    async fn write(&mut self, batch: Batch<'_>) -> Result<Written> {
        let events = Event::parse_all(&batch.lines)?;
        let refusals = self.sink.write(&mut self.client, &events).await?;
        Ok(Written {
            refusals,
            ..Written::default()
        })
    }
}

impl PostgresSink {
    /// `table` is a name, perhaps after that of a schema.
    pub fn new(address: PostgresAddress, table: &[&str]) -> Self {
        Self {
            address,
            table: Vec::from_iter(table.iter().map(|part| quote(part))).join("."),
        }
    }

    /// Returns, by index, why the table refuses some.
    pub async fn write(
        &self,
        link: &mut Option<Client>,
        events: &[Event],
    ) -> Result<BTreeMap<usize, String>> {
        let write = async {
            let client = match link.take().filter(|client| !client.is_closed()) {
                Some(client) => client,
                None => self.connect().await?,
            };
            let (mut reasons, mut parts) = (BTreeMap::new(), vec![(0, events)]);
            // A part that is refused is halved until the events to blame are found.
            while let Some((start, part)) = parts.pop() {
                match tokio::time::timeout(TIMEOUT, self.insert(&client, part))
                    .await
                    .context("no answer came in time")?
                {
                    Ok(()) => {}
                    Err(error) if error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
                        bail!(
                            "{}; the user needs `GRANT INSERT, SELECT (id)`",
                            describe(error)
                        )
                    }
                    Err(error)
                        if !error.code().is_some_and(|code| {
                            ABOUT_A_ROW
                                .iter()
                                .any(|class| code.code().starts_with(class))
                        }) =>
                    {
                        return Err(describe(error));
                    }
                    Err(error) if part.len() == 1 => drop(
                        reasons
                            .insert(start, format!("PostgreSQL refuses it: {}", describe(error))),
                    ),
                    Err(_) => {
                        let (first, second) = part.split_at(part.len() / 2);
                        parts.extend([(start + first.len(), second), (start, first)]);
                    }
                }
            }
            *link = Some(client);
            Ok(reasons)
        };
        write
            .await
            .with_context(|| format!("cannot write to {} in {}", self.table, self.address))
    }

    async fn connect(&self) -> Result<Client> {
        let client = self.address.connect("poller sink").await?;
        let prepare = async {
            client.batch_execute(DURABLE_COMMITS).await?;
            // A user who may not make tables is refused even a CREATE that would do nothing.
            if client
                .query_one("SELECT to_regclass($1) IS NULL", &[&self.table])
                .await?
                .get(0)
            {
                let sql = format!(
                    "SELECT pg_advisory_xact_lock(hashtext('poller sink')); CREATE TABLE IF NOT EXISTS {} (
                        id text PRIMARY KEY, source text NOT NULL, type text NOT NULL, time timestamptz NOT NULL, subject text,
                        data jsonb NOT NULL, position bigint GENERATED ALWAYS AS IDENTITY)",
                    self.table
                );
                client.batch_execute(&sql).await?;
            }
            Ok(())
        };
        tokio::time::timeout(TIMEOUT, prepare)
            .await
            .context("no answer came in time")?
            .map_err(describe)?;
        Ok(client)
    }

    async fn insert(&self, client: &Client, events: &[Event]) -> Result<(), Error> {
        let parts: [fn(&Event) -> Option<&str>; 6] = [
            |event| Some(&event.id),
            |event| Some(&event.source),
            |event| Some(&event.kind),
            |event| Some(&event.time),
            |event| event.subject.as_deref(),
            |event| Some(event.data_text()),
        ];
        let columns = parts.map(|part| Vec::from_iter(events.iter().map(part)));
        let values = columns
            .each_ref()
            .map(|column| (column as &(dyn ToSql + Sync), Type::TEXT_ARRAY));
        let sql = format!(
            "INSERT INTO {} (id, source, type, time, subject, data) SELECT id, source, type, time::timestamptz, subject, data::jsonb
            FROM unnest($1, $2, $3, $4, $5, $6) AS event (id, source, type, time, subject, data) ON CONFLICT (id) DO NOTHING",
            self.table
        );
        client.query_typed(&sql, &values).await.map(drop)
    }
}
