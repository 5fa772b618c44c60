//! Reads what `[state]` and a `postgres` sink both need: a [`PostgresAddress`], and identifiers.

use anyhow::Result;

use super::tls::read_tls;
use super::urls::read_server_url;
use super::value::ConfigValue;
use crate::base::postgres::PostgresAddress;

const MAX_IDENTIFIER_BYTES: usize = 63;

/// Reads the address of a database from a table's `url` and `tls`.
pub fn read_postgres_address(
    url: &ConfigValue,
    tls: Option<ConfigValue>,
) -> Result<PostgresAddress> {
    let tls = tls.as_ref().map(read_tls).transpose()?;
    let text = read_server_url(url)?;
    PostgresAddress::parse(&text, tls.as_deref(), url.document.directory())
        .map_err(|error| url.span.error(format!("{error:#}")))
}

/// Checks the `name` of a schema or a table, which was read from `value`. PostgreSQL would cut a
/// name that is too long, and the rest might name something else.
pub fn check_postgres_identifier(value: &ConfigValue, name: &str) -> Result<()> {
    value.check(
        (1..=MAX_IDENTIFIER_BYTES).contains(&name.len()) && !name.contains('\0'),
        "a name in PostgreSQL has 1 to 63 bytes",
    )
}
