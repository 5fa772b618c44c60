//! Reads the `[admin]` table into an [`AdminSpec`].

use std::net::SocketAddr;

use anyhow::Result;

use super::shape::{ConfigKey, Shape};
use super::table::ConfigTable;
use super::value::ConfigValue;

const DEFAULT_MAX_COPIES_IN_METRICS: u64 = 1000;

/// The keys of `[admin]`.
pub const ADMIN: Shape = Shape::Table(&[&[
    ConfigKey("listen", Shape::Text, "An address like 127.0.0.1:9464."),
    ConfigKey(
        "token",
        Shape::Text,
        "What a client must send. Needed beyond loopback.",
    ),
    ConfigKey(
        "metrics_token",
        Shape::Text,
        "A second token, which is good for /metrics only.",
    ),
    ConfigKey(
        "hosts",
        Shape::OneOrMany(&Shape::Text),
        "The names under which it is reached.",
    ),
    ConfigKey(
        "max_copies_in_metrics",
        Shape::Count,
        "A source with more copies has one series for all of them (1000).",
    ),
]]);

/// The settings of the server for the web page, `/metrics` and `/healthz`.
#[derive(Clone)]
pub struct AdminSpec {
    pub listen: SocketAddr,
    /// The token that a client must send. Only a loopback address may go without one.
    pub token: Option<String>,
    /// A token that is good for `/metrics` only.
    pub metrics_token: Option<String>,
    /// The host names under which the server is reached, in lower case.
    pub hosts: Vec<String>,
    /// The metrics sum up the copies of a source that has more than this many.
    pub max_copies_in_metrics: usize,
}

/// Reads the table. Without `listen` there is no server, and the result is `None`.
pub fn read(mut table: ConfigTable) -> Result<Option<AdminSpec>> {
    let listen = table.read("listen", read_listen_address)?;
    let token = table.read("token", read_token)?;
    let metrics_token = table.read("metrics_token", read_token)?;
    let hosts = table.read("hosts", |value| value.list_of(read_host))?;
    let max_copies = table.read("max_copies_in_metrics", ConfigValue::count)?;
    table.finish()?;

    let Some(listen) = listen else {
        return Ok(None);
    };
    if token.is_none() && !listen.ip().is_loopback() {
        return Err(table.span_of("listen").error(format!(
            "others can reach {listen}, so it needs a `token`; or listen on 127.0.0.1"
        )));
    }
    if metrics_token.is_some() && (token.is_none() || token == metrics_token) {
        let message = "`metrics_token` limits nothing unless `token` is set to another value";
        return Err(table.span_of("metrics_token").error(message));
    }
    Ok(Some(AdminSpec {
        listen,
        token,
        metrics_token,
        hosts: hosts.unwrap_or_default(),
        max_copies_in_metrics: max_copies.unwrap_or(DEFAULT_MAX_COPIES_IN_METRICS) as usize,
    }))
}

fn read_listen_address(value: &ConfigValue) -> Result<SocketAddr> {
    value.parse("an address like \"127.0.0.1:9464\"", |text| {
        text.replace("localhost:", "127.0.0.1:").parse().ok()
    })
}

fn read_token(value: &ConfigValue) -> Result<String> {
    let text = value.text_if_string()?.unwrap_or_default();
    let token = text.trim();
    value.check(!token.is_empty(), "expected a string that is not empty")?;
    Ok(token.to_owned())
}

fn read_host(value: &ConfigValue) -> Result<String> {
    let expected = "a host name with no port, like \"poller.internal\"";
    let host = value.text_matching(expected, is_host_name)?;
    Ok(host.to_lowercase())
}

fn is_host_name(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    !text.is_empty() && text.chars().all(is_allowed)
}
