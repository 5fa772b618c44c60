//! `[admin]`

use std::net::SocketAddr;

use anyhow::Result;

use super::document::Table;
use super::value::Value;

#[derive(Clone)]
pub struct Admin {
    pub listen: SocketAddr,
    pub token: Option<String>,
    /// In lower case.
    pub hosts: Vec<String>,
}

pub(super) fn read(mut table: Table) -> Result<Option<Admin>> {
    let listen = table.read("listen", |value| {
        value.parse("an address like \"127.0.0.1:9464\"", |text| {
            text.replace("localhost:", "127.0.0.1:").parse::<SocketAddr>().ok()
        })
    })?;
    let token = table.read("token", |value| {
        value.check(
            value.node.is_str() && !value.text()?.trim().is_empty(),
            "expected a string that is not empty",
        )?;
        Ok(value.text()?.trim().to_owned())
    })?;
    let read_host = |value: &Value| {
        let is_name = |text: &str| {
            !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        };
        value.parse("a host name with no port, like \"poller.internal\"", |text| {
            is_name(text).then(|| text.to_lowercase())
        })
    };
    let hosts = table
        .read("hosts", |value| value.list().iter().map(read_host).collect())?
        .unwrap_or_default();
    table.finish()?;
    let Some(listen) = listen else { return Ok(None) };
    if token.is_none() && !listen.ip().is_loopback() {
        return Err(table.place_at("listen").error(format!(
            "others can reach {listen}, so it needs a `token`; or listen on 127.0.0.1"
        )));
    }
    Ok(Some(Admin { listen, token, hosts }))
}
