//! The kinds of sink, one file each.
//!
//! A file has a `KIND`, which names its config keys and the function that reads them, and a type
//! that implements [`Sink`](crate::model::sink::Sink). [`KINDS`] registers it. [`stdout`] is the
//! shortest example.

mod file;
mod http;
mod nats;
mod postgres;
pub mod stdout;

use crate::config::SinkKind;

/// Every kind that `[sinks.NAME]` can name.
pub const KINDS: &[SinkKind] = &[
    stdout::KIND,
    file::KIND,
    http::KIND,
    postgres::KIND,
    nats::KIND,
];
