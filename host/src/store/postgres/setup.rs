//! Gets the database ready when the store is opened: [`prepare`] creates the tables, or checks and
//! migrates those that are there.
//!
//! After an error the connection is dropped, which rolls back any transaction that was begun here.

use anyhow::{Context, Result, bail, ensure};
use tokio_postgres::{Client, Row};

use super::Cluster;
use crate::base::error::StateInUse;
use crate::base::postgres::{describe, quote};
use crate::store::Access;
use crate::store::migrations::{FORMAT_VERSION, Schema, check_format};

const SCHEMA: Schema = Schema {
    tables: include_str!("schema.sql"),
    migrations: [include_str!("to_format_2.sql")],
};

const SHOW_ENCODING: &str = "SHOW server_encoding";
const SURVEY_SCHEMA: &str = "
    SELECT
        count(*),
        count(*) FILTER (WHERE tablename IN ('format', 'leases')),
        EXISTS (SELECT FROM pg_namespace WHERE nspname = $1)
    FROM pg_tables
    WHERE schemaname = $1";
/// [`SURVEY_SCHEMA`] looks for this many tables by name, to recognise a schema as poller's.
const MARKER_TABLE_COUNT: i64 = 2;
const BEGIN: &str = "BEGIN";
const COMMIT: &str = "COMMIT";
const LOCK_SETUP: &str = "SELECT pg_advisory_xact_lock(hashtextextended('poller ' || $1, 0))";
const BEGIN_AND_LOCK_SETUP: &str = "
    BEGIN;
    SELECT pg_advisory_xact_lock(hashtextextended('poller ' || current_schema(), 0))";
const LOCK_OUT_JOINS: &str = "SELECT pg_advisory_lock(hashtextextended('join ' || $1, 0))";
const SELECT_FORMAT: &str = "SELECT version FROM format";
const SELECT_LIVE_NODE: &str = "SELECT name FROM nodes WHERE expires > clock_timestamp() LIMIT 1";
const DELETE_NODES: &str = "DELETE FROM nodes";

fn create_schema_sql(schema: &str) -> String {
    format!("CREATE SCHEMA {}", quote(schema))
}

fn create_tables_sql(cluster: &Cluster) -> String {
    // Setting the path again finds a schema that has only just been created.
    let search_path = cluster.search_path_sql();
    let tables = SCHEMA.tables;
    format!("{search_path} {tables} INSERT INTO format VALUES ({FORMAT_VERSION});")
}

fn migrate_sql(from_version: i64) -> String {
    let migrations = SCHEMA.migrations_from(from_version);
    format!("{DELETE_NODES}; {migrations} UPDATE format SET version = {FORMAT_VERSION}")
}

/// Gets the tables ready for the cluster's access. Returns whether there are tables, since a
/// process that only reads does not create them.
pub async fn prepare(client: &Client, cluster: &Cluster) -> Result<bool> {
    let schema = &cluster.state.schema;
    check_encoding(client).await?;
    if survey(client, schema).await?.is_empty {
        if cluster.access == Access::Read {
            return Ok(false);
        }
        create_tables(client, cluster).await?;
    }
    ensure!(
        survey(client, schema).await?.is_pollers,
        "the schema `{schema}` has another program's tables; set `schema` under [state]"
    );
    let version = read_format(client).await?;
    if version < FORMAT_VERSION && cluster.access != Access::Read {
        migrate(client)
            .await
            .context("it has to be upgraded to this release's format")?;
    }
    if cluster.access == Access::Exclusive {
        ensure_no_live_node(client).await?;
        // Until this process ends no node joins, and none that has expired can be writing.
        query_for_schema(client, LOCK_OUT_JOINS, schema).await?;
        run(client, DELETE_NODES).await?;
    }
    Ok(true)
}

async fn check_encoding(client: &Client) -> Result<()> {
    let row = client
        .query_one(SHOW_ENCODING, &[])
        .await
        .map_err(describe)?;
    let encoding: &str = row.get(0);
    ensure!(
        matches!(encoding, "UTF8" | "SQL_ASCII"),
        "its encoding is {encoding}, which cannot hold every key; use a database in UTF8"
    );
    Ok(())
}

/// What the server has under the name of the configured schema.
struct Survey {
    /// Whether there are no tables, which is also so if the schema does not exist.
    is_empty: bool,
    is_pollers: bool,
    exists: bool,
}

async fn survey(client: &Client, schema: &str) -> Result<Survey> {
    let row = query_for_schema(client, SURVEY_SCHEMA, schema).await?;
    let tables: i64 = row.get(0);
    let marker_tables: i64 = row.get(1);
    Ok(Survey {
        is_empty: tables == 0,
        is_pollers: marker_tables == MARKER_TABLE_COUNT,
        exists: row.get(2),
    })
}

async fn create_tables(client: &Client, cluster: &Cluster) -> Result<()> {
    let schema = &cluster.state.schema;
    run(client, BEGIN).await?;
    // Of several nodes that start at once, the others wait here and then find the tables.
    query_for_schema(client, LOCK_SETUP, schema).await?;
    let found = survey(client, schema).await?;
    if !found.exists {
        run(client, &create_schema_sql(schema))
            .await
            .context("cannot make its schema")?;
    }
    if found.is_empty {
        run(client, &create_tables_sql(cluster))
            .await
            .context("cannot make its tables")?;
    }
    run(client, COMMIT).await
}

async fn migrate(client: &Client) -> Result<()> {
    // Of several nodes that start at once, the others wait here and then find the new format.
    run(client, BEGIN_AND_LOCK_SETUP).await?;
    let version = read_format(client).await?;
    if version < FORMAT_VERSION {
        ensure_no_live_node(client).await?;
        run(client, &migrate_sql(version)).await?;
    }
    run(client, COMMIT).await
}

/// Returns the format of the tables, and fails unless this release can read it.
async fn read_format(client: &Client) -> Result<i64> {
    let row = client
        .query_one(SELECT_FORMAT, &[])
        .await
        .map_err(describe)?;
    let version = row.try_get(0)?;
    check_format(version)?;
    Ok(version)
}

async fn ensure_no_live_node(client: &Client) -> Result<()> {
    let node = client
        .query_opt(SELECT_LIVE_NODE, &[])
        .await
        .map_err(describe)?;
    if let Some(node) = node {
        let name: &str = node.get(0);
        bail!(StateInUse(format!(
            "it is in use by {name}; stop all nodes first"
        )));
    }
    Ok(())
}

/// Runs one or more statements without parameters.
async fn run(client: &Client, sql: &str) -> Result<()> {
    client.batch_execute(sql).await.map_err(describe)
}

/// Returns the one row of a statement whose parameter is the schema's name.
async fn query_for_schema(client: &Client, sql: &str, schema: &str) -> Result<Row> {
    client.query_one(sql, &[&schema]).await.map_err(describe)
}
