//! Reads a `tls` table into a [`Tls`]. Connections, the state and some sinks have such a table.

use std::sync::Arc;

use anyhow::Result;

use super::Purpose;
use super::shape::{ConfigKey, Shape};
use super::value::ConfigValue;
use crate::base::tls::Tls;

/// The keys of `tls`.
pub const TLS: Shape = Shape::Table(&[&[
    ConfigKey(
        "ca",
        Shape::Text,
        "A private authority, or the server's own certificate, in PEM.",
    ),
    ConfigKey("cert", Shape::Text, "A client certificate, in PEM."),
    ConfigKey(
        "key",
        Shape::Text,
        "The client certificate's private key, in PEM.",
    ),
]]);

/// Reads a `tls` table, and loads and checks its certificates. Offline, no certificate is loaded.
pub fn read_tls(value: &ConfigValue) -> Result<Arc<Tls>> {
    let mut table = value.table()?;
    let ca = table.get("ca");
    let cert = table.get("cert");
    let key = table.get("key");
    table.finish()?;
    if value.document.reading.purpose == Purpose::Offline {
        return Ok(Arc::default());
    }

    let identity = match (cert, key) {
        (Some(cert), Some(key)) => Some((cert.pem()?, key.pem()?)),
        // One file may hold both the certificate and its key.
        (Some(cert), None) => Some((cert.pem()?, cert.pem()?)),
        (None, Some(_)) => return Err(table.missing_key_error("cert")),
        (None, None) => None,
    };
    let tls = Tls {
        ca: ca.map(|ca| ca.pem()).transpose()?,
        identity,
        ..Tls::default()
    };
    if let Err(error) = tls.config() {
        return Err(value.span.error(format!("{error:#}")));
    }
    Ok(Arc::new(tls))
}
