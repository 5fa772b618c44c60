//! `[state]`

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;

use super::connection::{TLS, read_tls};
use super::document::ConfigTable;
use super::request::template;
use super::shape::{ConfigKey, Shape};
use super::value::ConfigValue;
use crate::base::postgres::PostgresAddress;
use crate::model::request::{EncodeContext, TemplateContext};
use crate::model::storage::{PostgresLocation, StoreLocation};

pub const STATE: Shape = Shape::Table(&[&[
    ConfigKey(
        "url",
        Shape::Text,
        "A SQLite file (poller.db), or postgres://… for several machines.",
    ),
    ConfigKey(
        "max_outbox",
        Shape::Size,
        "A source pauses while this much of it is undelivered or dead (1GiB).",
    ),
    ConfigKey(
        "lease",
        Shape::Duration,
        "PostgreSQL: how soon a dead node's work moves on (15s).",
    ),
    ConfigKey(
        "schema",
        Shape::Text,
        "PostgreSQL: where the tables are (poller).",
    ),
    ConfigKey("tls", TLS, "PostgreSQL: certificates."),
]]);

/// Where it is, and `max_outbox`.
pub(super) fn read(
    table: Option<ConfigTable>,
    directory: &Path,
) -> Result<(StoreLocation, ByteSize)> {
    let defaults = (
        StoreLocation::File(directory.join("poller.db")),
        ByteSize::gib(1),
    );
    let Some(mut table) = table else {
        return Ok(defaults);
    };
    let max_outbox = table
        .read("max_outbox", ConfigValue::size)?
        .unwrap_or(defaults.1);
    let lease = table.read("lease", |value| {
        value.check(
            value.duration()? >= Duration::from_secs(1),
            "a lease lasts a second or more",
        )?;
        value.duration()
    })?;
    let schema = table.read("schema", read_identifier)?;
    let (url, tls) = (
        table.get("url").filter(|url| !url.has_placeholder()),
        table.get("tls"),
    );
    table.finish()?;
    let location = match url {
        Some(url) if url.text()?.contains("://") => StoreLocation::Shared(
            PostgresLocation {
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
            StoreLocation::File(url.path()?)
        }
        None => defaults.0,
    };
    Ok((location, max_outbox))
}

pub fn read_address(url: &ConfigValue, tls: Option<ConfigValue>) -> Result<PostgresAddress> {
    let tls = tls.as_ref().map(read_tls).transpose()?;
    PostgresAddress::parse(&read_url(url)?, tls.as_deref(), url.document.directory())
        .map_err(|error| url.span.error(format!("{error:#}")))
}

/// With each variable in it encoded for its place. No error quotes it.
pub fn read_url(value: &ConfigValue) -> Result<String> {
    value.check(
        value
            .node
            .as_str()
            .is_some_and(|written| !written.contains("{{")),
        "expected a URL, with no template",
    )?;
    let template = template(value, EncodeContext::Url, &mut Default::default(), &[])?;
    Ok(template
        .render(&TemplateContext::empty())?
        .unwrap_or_default()
        .trim()
        .into())
}

pub(super) fn read_identifier(value: &ConfigValue) -> Result<String> {
    let name = value.text()?;
    check_identifier(value, &name).map(|()| name)
}

/// PostgreSQL would cut a longer one short, and so perhaps name another.
pub fn check_identifier(value: &ConfigValue, name: &str) -> Result<()> {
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
