//! `[admin]`

use std::net::SocketAddr;

use anyhow::Result;

use super::document::ConfigTable;
use super::shape::{ConfigKey, Shape};
use super::value::ConfigValue;

pub const ADMIN: Shape = Shape::Table(&[&[
    ConfigKey("listen", Shape::Text, "An address like 127.0.0.1:9464."),
    ConfigKey(
        "token",
        Shape::Text,
        "What a client must send. Needed beyond loopback.",
    ),
    ConfigKey(
        "hosts",
        Shape::Some(&Shape::Text),
        "The names under which it is reached.",
    ),
]]);

#[derive(Clone)]
pub struct AdminSpec {
    pub listen: SocketAddr,
    pub token: Option<String>,
    /// In lower case.
    pub hosts: Vec<String>,
}

pub(super) fn read(mut table: ConfigTable) -> Result<Option<AdminSpec>> {
    let listen = table.read("listen", |value| {
        value.parse("an address like \"127.0.0.1:9464\"", |text| {
            text.replace("localhost:", "127.0.0.1:")
                .parse::<SocketAddr>()
                .ok()
        })
    })?;
    let token = table.read("token", |value| {
        value.check(
            value.node.is_str() && !value.text()?.trim().is_empty(),
            "expected a string that is not empty",
        )?;
        Ok(value.text()?.trim().to_owned())
    })?;
    let read_host = |value: &ConfigValue| {
        let is_name = |text: &str| {
            !text.is_empty()
                && text
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        };
        value.parse(
            "a host name with no port, like \"poller.internal\"",
            |text| is_name(text).then(|| text.to_lowercase()),
        )
    };
    let hosts = table
        .read("hosts", |value| {
            value.list().iter().map(read_host).collect()
        })?
        .unwrap_or_default();
    table.finish()?;
    let Some(listen) = listen else {
        return Ok(None);
    };
    if token.is_none() && !listen.ip().is_loopback() {
        return Err(table.span_of("listen").error(format!(
            "others can reach {listen}, so it needs a `token`; or listen on 127.0.0.1"
        )));
    }
    Ok(Some(AdminSpec {
        listen,
        token,
        hosts,
    }))
}
