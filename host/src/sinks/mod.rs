//! The kinds of sink, with one file or directory for each. [`KINDS`] registers them.
//!
//! Every sink is laid out in the same order, and [`mod@file`] is the shortest example:
//!
//! 1. `KIND` gives the kind's name and declares its config keys.
//! 2. `read` reads those keys from a `[sinks.NAME]` table.
//! 3. A type that implements [`Sink`](crate::model::sink::Sink) holds the settings.
//! 4. Its writer, which `Sink::open` returns, takes the events and keeps any connection.

mod file;
mod http;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "nats")]
mod nats;
mod postgres;
#[cfg(feature = "s3")]
mod s3;
pub mod stdout;

use crate::config::SinkKind;

/// Every kind that `[sinks.NAME]` can name.
pub const KINDS: &[SinkKind] = &[
    stdout::KIND,
    file::KIND,
    http::KIND,
    postgres::KIND,
    #[cfg(feature = "nats")]
    nats::KIND,
    #[cfg(feature = "kafka")]
    kafka::KIND,
    #[cfg(feature = "s3")]
    s3::KIND,
];
