//! Delivery in objects, as the `s3` sink uses it.
//!
//! A source's events wait in the outbox until one of the [`ObjectLimits`] closes their object. Its
//! name and its events are then stored, before an [`ObjectWriter`] gets it. So after a crash the
//! writer gets the very same [`Object`] again, and no event can end up in two.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use futures_util::stream::BoxStream;

/// When the events that wait for a sink become an object.
#[derive(Clone, Copy)]
pub struct ObjectLimits {
    /// The most bytes of events in one object.
    pub max_size: u64,
    /// How old its first event may get.
    pub max_wait: Duration,
}

/// A closed object, which never changes again.
#[cfg_attr(not(feature = "s3"), expect(dead_code))]
pub struct Object<'a> {
    /// The name of the source that all of its events come from.
    pub source: &'a str,
    /// A name that no other object has. Names sort by the time at which their objects were closed.
    pub name: &'a str,
    /// The limit under which it was closed. It is larger only if one stored batch is.
    pub max_size: u64,
    /// The size of its events.
    pub bytes: u64,
    /// Its events, one on each line, in chunks of whole lines.
    pub chunks: BoxStream<'a, Result<Vec<u8>>>,
}

/// Writes a sink's objects, several at once but never two of one source.
#[async_trait]
pub trait ObjectWriter: Send + Sync {
    /// Writes an object, and returns once that is durable. To write it again must change nothing.
    async fn write(&self, object: Object<'_>) -> Result<()>;

    /// Tests whether the server answers and takes the login, without writing anything.
    async fn probe(&self) -> Result<()>;
}
