//! The `kafka` sink produces a record for each event, by the CloudEvents Kafka binding.
//!
//! [`KafkaSink`] holds the settings. A [`RecordFormat`] makes the records, a [`KafkaWriter`] decides
//! which to send next, and a [`Producer`] is the connection that sends them.

mod producer;
mod record;
mod settings;
mod writer;

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;

use super::stdout::offline_stand_in;
use crate::config::{self, ConfigKey, ConfigValue, Purpose, Shape, SinkKind, SinkReader};
use crate::model::connection::HttpClient;
use crate::model::sink::{Batching, Delivery, Sink};
use producer::Producer;
use record::RecordFormat;
use settings::{CLIENT_KEYS, ClientKeys, ClientSettings};
use writer::KafkaWriter;

/// The declaration of `kind = "kafka"`.
pub const KIND: SinkKind = SinkKind {
    name: "kafka",
    keys: &[
        CLIENT_KEYS,
        &[
            ConfigKey(
                "key",
                Shape::Text,
                "A template for the record's key (source, parent and subject).",
            ),
            ConfigKey(
                "tombstones",
                Shape::Boolean,
                "Whether a deletion is a record with a null value (false).",
            ),
        ],
    ],
    read,
};

fn read(reader: &mut SinkReader) -> Result<Arc<dyn Sink>> {
    let table = &mut reader.table;
    let client_keys = ClientKeys::read(table)?;
    let key = table.get("key");
    let has_tombstones = table.read("tombstones", ConfigValue::boolean)?;
    table.finish()?;

    let format = RecordFormat::read(key.as_ref(), has_tombstones.unwrap_or(false))?;
    // Offline, the variables need not be set, and the certificates need not exist.
    if table.purpose() == Purpose::Offline {
        return Ok(offline_stand_in());
    }
    let client = client_keys.into_settings(table)?.into();
    Ok(Arc::new(KafkaSink { client, format }))
}

/// The settings of one `kafka` sink.
struct KafkaSink {
    client: Arc<ClientSettings>,
    format: RecordFormat,
}

#[async_trait]
impl Sink for KafkaSink {
    fn open(self: Arc<Self>, _: Option<Arc<dyn HttpClient>>) -> Delivery {
        Delivery::InOrder(Batching::default(), Box::new(KafkaWriter::new(self)))
    }

    async fn probe(&self, _: Option<Arc<dyn HttpClient>>) -> Option<Result<()>> {
        match Producer::connect(self.client.clone()).await {
            Ok(producer) => {
                producer.close();
                Some(Ok(()))
            }
            Err(error) => Some(Err(error.context(self.client.address()))),
        }
    }

    fn digest(&self) -> u64 {
        config::digest(&self.client.properties)
    }
}
