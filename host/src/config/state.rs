//! `[state]`

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;

use super::connection::read_tls;
use super::document::Table;
use super::value::Value;
use crate::postgres::Address;
use crate::request::{Context, Landing};
use crate::store::{Location, SharedState};

/// Where it is, and `max_outbox`.
pub(super) fn read(table: Option<Table>, folder: &Path) -> Result<(Location, ByteSize)> {
    let defaults = (Location::File(folder.join("poller.db")), ByteSize::gib(1));
    let Some(mut table) = table else { return Ok(defaults) };
    let max_outbox = table.read("max_outbox", Value::size)?.unwrap_or(defaults.1);
    let lease = table.read("lease", |value| {
        value
            .check(value.duration()? >= Duration::from_secs(1), "a lease lasts a second or more")?;
        value.duration()
    })?;
    let schema = table.read("schema", read_identifier)?;
    let (url, tls) = (table.get("url").filter(|url| !url.has_placeholder()), table.get("tls"));
    table.finish()?;
    let location = match url {
        Some(url) if url.text()?.contains("://") => Location::Shared(
            SharedState {
                address: read_address(&url, tls)?,
                schema: schema.unwrap_or("poller".into()),
                lease: lease.unwrap_or(Duration::from_secs(15)),
            }
            .into(),
        ),
        Some(url) => {
            url.check(
                !looks_like_a_login(&url.text()?),
                "a PostgreSQL URL starts with postgres://",
            )?;
            Location::File(url.path()?)
        }
        None => defaults.0,
    };
    Ok((location, max_outbox))
}

pub(super) fn read_address(url: &Value, tls: Option<Value>) -> Result<Address> {
    let tls = tls.as_ref().map(read_tls).transpose()?;
    Address::parse(&read_url(url)?, tls.as_deref(), url.document.folder())
        .map_err(|error| url.place.error(format!("{error:#}")))
}

/// With each variable in it encoded for its place. No error quotes it.
pub(super) fn read_url(value: &Value) -> Result<String> {
    value.check(
        value.node.as_str().is_some_and(|written| !written.contains("{{")),
        "expected a URL, with no template",
    )?;
    let template = super::request::template(value, Landing::Url, &mut Default::default(), &[])?;
    Ok(template.render(&Context::empty())?.unwrap_or_default().trim().into())
}

pub(super) fn read_identifier(value: &Value) -> Result<String> {
    let name = value.text()?;
    check_identifier(value, &name).map(|()| name)
}

/// PostgreSQL would cut a longer one short, and so perhaps name another.
pub(super) fn check_identifier(value: &Value, name: &str) -> Result<()> {
    value.check(
        (1..64).contains(&name.len()) && !name.contains('\0'),
        "a name in PostgreSQL has 1 to 63 bytes",
    )
}

/// A file's name is shown in messages, so a mistyped URL must not pass for one.
fn looks_like_a_login(text: &str) -> bool {
    text.contains("password=")
        || text
            .split_once(':')
            .is_some_and(|(start, rest)| rest.contains('@') || start.starts_with("postgres"))
}
