//! Reaching a PostgreSQL server, for the state and for sinks.

mod url;

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use tokio_postgres::config::Host;
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::error::LoginRefused;
use super::tls::Tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A commit is on disk when it is answered, whatever the server's default.
pub const DURABLE_COMMITS: &str = "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// It is displayed without its password.
#[derive(Clone, PartialEq)]
pub struct PostgresAddress {
    config: Config,
    tls: Arc<Tls>,
}

impl PostgresAddress {
    /// Files that the URL names are relative to `folder`. No error quotes the URL.
    pub fn parse(url: &str, tls: Option<&Tls>, folder: &Path) -> Result<Self> {
        let (config, tls) = url::parse(url, tls, folder)?;
        Ok(Self {
            config,
            tls: tls.into(),
        })
    }

    pub fn tls(&self) -> &Tls {
        &self.tls
    }

    /// `name` is what the server's own lists show. The connection lives on the present runtime.
    pub async fn connect(&self, name: &str) -> Result<Client> {
        let mut config = self.config.clone();
        config
            .application_name(name)
            .keepalives_idle(Duration::from_secs(30));
        let connecting = config.connect(MakeRustlsConnect::new(self.tls.config()?));
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, connecting)
            .await
            .context("cannot connect: no answer")?;
        let (client, connection) = connected.map_err(|error| {
            let is_refusal = error
                .code()
                .is_some_and(|code| code.code().starts_with("28") || code.code() == "3D000");
            let why = describe(error).to_string();
            let advice = match () {
                () if why.contains("does not support TLS") => {
                    "; if the network is yours alone, add `?sslmode=disable`"
                }
                () if why.contains("UnknownIssuer") || why.contains("CaUsedAsEndEntity") => {
                    "; for a private or self-signed one, set `tls.ca`"
                }
                () => "",
            };
            let text = format!("cannot connect: {why}{advice}");
            if is_refusal || why.contains("password missing") {
                LoginRefused(text).into()
            } else {
                Error::msg(text)
            }
        })?;
        tokio::spawn(connection);
        Ok(client)
    }
}

impl fmt::Display for PostgresAddress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let host = match &self.config.get_hosts()[0] {
            Host::Tcp(name) => name.clone(),
            Host::Unix(folder) => folder.display().to_string(),
        };
        let port = self.config.get_ports().first().unwrap_or(&5432);
        write!(
            f,
            "postgres://{host}:{port}/{}",
            self.config.get_dbname().unwrap_or_default()
        )
    }
}

/// The server's own words, without the details that may quote a row.
pub fn describe(error: tokio_postgres::Error) -> Error {
    match error.as_db_error() {
        Some(refusal) => anyhow!("{}", refusal.message()),
        None if error.is_closed() => anyhow!("the connection is lost"),
        None => anyhow!("{:#}", Error::new(error)),
    }
}

/// As an identifier, whatever it holds.
pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
