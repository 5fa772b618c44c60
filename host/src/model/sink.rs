//! What a sink is. Each kind implements [`Sink`], in its own module under `sinks/`.
//!
//! The config holds a [`SinkSpec`] for each `[sinks.NAME]`. The runtime opens it, gets a
//! [`Delivery`], and feeds that from the outbox.

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;

use super::connection::{HttpClient, HttpConfig};
use super::delivery::{DeliveryPolicy, Worker};
use super::ids::ConsumerId;
use super::object::{ObjectLimits, ObjectWriter};
use super::request::Request;
use super::span::Span;

const DEFAULT_BATCH_BYTES: u64 = 4 << 20;

/// One `[sinks.NAME]` table, read and checked. It holds no connection and no open file.
#[derive(Clone)]
pub struct SinkSpec {
    pub name: String,
    /// The value of its `kind` key.
    pub kind: &'static str,
    /// A hash that changes with the sink's config, so that a reload can tell whether to restart it.
    pub digest: u64,
    pub sink: Arc<dyn Sink>,
}

impl SinkSpec {
    /// Returns the identity under which the sink reads the outbox.
    pub fn id(&self) -> ConsumerId {
        ConsumerId::Sink(self.name.clone())
    }
}

/// The settings of one sink, and the way to deliver by them. Only [`Sink::open`] is required.
#[async_trait]
pub trait Sink: Send + Sync {
    /// Runs each time the sink's task starts, and returns what takes its events. It must not block
    /// or fail, so a sink connects in its first write. `client` is present if the sink has an
    /// [`endpoint`](Sink::endpoint).
    fn open(self: Arc<Self>, client: Option<Arc<dyn HttpClient>>) -> Delivery;

    /// Connects to the sink's server and changes nothing there. It runs at start-up, on a reload
    /// and for `check --connect`. A [`LoginRefused`](crate::base::error::LoginRefused) stops
    /// poller from starting, and any other error is a warning. `None` means nothing to connect to.
    /// `client` is as for [`Sink::open`].
    async fn probe(&self, _client: Option<Arc<dyn HttpClient>>) -> Option<Result<()>> {
        None
    }

    /// Returns the HTTP endpoint, for a sink that sends through poller's own client.
    fn endpoint(&self) -> Option<&Endpoint> {
        None
    }

    /// Returns the sinks to which this one passes its replies and dead letters.
    fn followers(&self) -> Vec<ConsumerId> {
        Vec::new()
    }

    /// Returns whether the sink's events must be stored with the headers of the response that they
    /// came in.
    fn needs_response_headers(&self) -> bool {
        false
    }

    /// Returns whether the sink can take only events that have a key and a `change`.
    fn needs_changes(&self) -> bool {
        false
    }

    /// Returns whether the sink takes [`Delivery::Objects`], so that the end of a run has to close
    /// them.
    fn collects_objects(&self) -> bool {
        false
    }

    /// Returns a hash of whatever the sink depends on besides its own table, such as the contents
    /// of a certificate. A reload restarts the sink if the table or this hash has changed.
    fn digest(&self) -> u64 {
        0
    }
}

/// Where an HTTP sink sends to.
pub struct Endpoint {
    pub span: Span,
    pub http: Arc<HttpConfig>,
    /// As much of a request as is known without an event, for `check --connect`.
    pub sample: Option<Request>,
}

/// The ways in which a sink can take its events.
pub enum Delivery {
    /// One batch at a time, in the order of the outbox. Most sinks work like this.
    InOrder(Batching, Box<dyn BatchWriter>),
    /// Many events at once, each with retries of its own, and in order only for each key.
    Concurrent(DeliveryPolicy, Arc<dyn Worker>),
    /// Many events of one source at a time, which wait in the outbox until their object is closed.
    #[cfg_attr(not(feature = "s3"), expect(dead_code))]
    Objects(ObjectLimits, Arc<dyn ObjectWriter>),
}

/// How the outbox cuts the batches for a [`BatchWriter`].
#[derive(Clone, Copy)]
pub struct Batching {
    /// A batch is closed once it has this many bytes. It may be up to a mebibyte larger.
    pub target_bytes: u64,
    /// Whether a batch that is offered again must start with the same events, and have at least as
    /// many. A sink needs that if it resumes a write from its checkpoint.
    pub is_repeatable: bool,
}

impl Default for Batching {
    fn default() -> Self {
        Self {
            target_bytes: DEFAULT_BATCH_BYTES,
            is_repeatable: false,
        }
    }
}

/// Writes a sink's events in order. It lives as long as the sink's task, so it can keep a
/// connection.
#[async_trait]
pub trait BatchWriter: Send {
    /// Writes a batch, and returns once that is durable. The events leave the outbox only then.
    /// After an error or a crash they are offered again, so a sink should drop repeats by their id.
    async fn write(&mut self, batch: Batch<'_>) -> Result<Written>;
}

/// The oldest events that a sink has not acknowledged.
pub struct Batch<'a> {
    /// The events, with one CloudEvent on each line.
    /// [`Event::parse_all`](super::event::Event::parse_all) reads them.
    pub lines: Bytes,
    /// What the sink has last returned as its checkpoint.
    pub checkpoint: Option<Vec<u8>>,
    /// Fails if another node may have taken the sink over. It has passed just before the write, so
    /// only a write of many steps needs to call it.
    pub check_lease: &'a (dyn Fn() -> Result<()> + Sync),
}

/// What a sink has done with a [`Batch`]. The default says that all of it is delivered.
#[derive(Default)]
pub struct Written {
    /// The events that the sink will never take, by their line from 0, each with the reason. They
    /// become dead letters.
    pub refusals: BTreeMap<usize, String>,
    /// Bytes of the sink's own, which are stored in the transaction that acknowledges the batch.
    pub checkpoint: Option<Vec<u8>>,
    /// If set, only the checkpoint is stored, and the batch is offered again at once.
    pub wants_batch_again: bool,
}

/// The error of a sink that can never be written to again, such as a closed pipe. It ends the run.
#[derive(Debug)]
pub struct SinkClosed(pub &'static str);

impl fmt::Display for SinkClosed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl Error for SinkClosed {}
