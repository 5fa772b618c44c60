//! Connects to a PostgreSQL server, for the store and for sinks. A [`PostgresAddress`] is parsed
//! from a URL and opens a [`Client`].

mod url;

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use tokio::time::timeout;
use tokio_postgres::config::Host;
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::error::LoginRefused;
use super::tls::Tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// TCP keepalives begin once a connection has been idle for this long.
const KEEPALIVE_IDLE_TIME: Duration = Duration::from_secs(30);
const DEFAULT_PORT: u16 = 5432;

/// Every SQLSTATE that starts like this means an invalid authorization.
const INVALID_AUTHORIZATION_CLASS: &str = "28";
/// This SQLSTATE means that the database does not exist.
const INVALID_CATALOG_NAME: &str = "3D000";

/// After this statement a commit is on disk when it is confirmed, whatever the server's default.
pub const DURABLE_COMMITS_SQL: &str = "SELECT set_config('synchronous_commit', 'on', false) \
    WHERE current_setting('synchronous_commit') = 'off'";

/// Where a database is and how to log in to it. It is displayed without the login.
#[derive(Clone, PartialEq)]
pub struct PostgresAddress {
    config: Config,
    tls: Arc<Tls>,
}

impl PostgresAddress {
    /// Parses a connection URL. `tls` is the config's table of that name, and files that the URL
    /// names are relative to `directory`. No error quotes the URL.
    pub fn parse(url: &str, tls: Option<&Tls>, directory: &Path) -> Result<Self> {
        let (config, tls) = url::parse(url, tls, directory)?;
        Ok(Self {
            config,
            tls: Arc::new(tls),
        })
    }

    /// Returns the TLS settings, including the certificates that the URL names.
    pub fn tls(&self) -> &Tls {
        &self.tls
    }

    /// Opens a connection, which lives on the current tokio runtime. The server lists it under
    /// `application_name`. A wrong login or database fails with [`LoginRefused`].
    pub async fn connect(&self, application_name: &str) -> Result<Client> {
        let mut config = self.config.clone();
        config.application_name(application_name);
        config.keepalives_idle(KEEPALIVE_IDLE_TIME);
        let connector = MakeRustlsConnect::new(self.tls.config()?);
        let (client, connection) = timeout(CONNECT_TIMEOUT, config.connect(connector))
            .await
            .context("cannot connect: no answer")?
            .map_err(describe_connect_error)?;
        tokio::spawn(connection);
        Ok(client)
    }
}

impl fmt::Display for PostgresAddress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let host = match &self.config.get_hosts()[0] {
            Host::Tcp(name) => name.clone(),
            Host::Unix(directory) => directory.display().to_string(),
        };
        let port = self.config.get_ports().first().unwrap_or(&DEFAULT_PORT);
        let database = self.config.get_dbname().unwrap_or_default();
        write!(f, "postgres://{host}:{port}/{database}")
    }
}

/// Converts the error of a failed connection, adding advice where there is some.
fn describe_connect_error(error: tokio_postgres::Error) -> Error {
    let is_refused = error.code().is_some_and(|state| {
        let code = state.code();
        code.starts_with(INVALID_AUTHORIZATION_CLASS) || code == INVALID_CATALOG_NAME
    });
    let reason = describe(error).to_string();
    let advice = if reason.contains("does not support TLS") {
        "; if the network is yours alone, add `?sslmode=disable`"
    } else if reason.contains("UnknownIssuer") || reason.contains("CaUsedAsEndEntity") {
        "; for a private or self-signed one, set `tls.ca`"
    } else {
        ""
    };
    let message = format!("cannot connect: {reason}{advice}");
    if is_refused || reason.contains("password missing") {
        LoginRefused(message).into()
    } else {
        Error::msg(message)
    }
}

/// Converts an error of the driver. Of a server's error it keeps only the message, since the
/// details may quote a row.
pub fn describe(error: tokio_postgres::Error) -> Error {
    match error.as_db_error() {
        Some(server_error) => anyhow!("{}", server_error.message()),
        None if error.is_closed() => anyhow!("the connection is lost"),
        None => anyhow!("{:#}", Error::new(error)),
    }
}

/// Quotes a name as a SQL identifier, whatever characters it holds.
pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
