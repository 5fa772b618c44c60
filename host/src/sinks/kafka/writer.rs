//! A [`KafkaWriter`] sends a batch of events in steps, and waits for the brokers after each.
//!
//! A partition gets its share of a step as one record batch, which it takes or refuses as a whole.
//! So no record overtakes an earlier one of its key. If a refused share has several records, they
//! are sent again in smaller steps, until the record that is to blame is alone.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use foldhash::HashMap;
use rdkafka::error::RDKafkaErrorCode;

use super::KafkaSink;
use super::producer::{Producer, describe};
use crate::base::blocking;
use crate::model::event::Event;
use crate::model::sink::{Batch, BatchWriter, Written};

/// A step has at most this many bytes, which is just under what a topic takes by default.
const MAX_STEP_BYTES: usize = 1_000_000;
/// After each step that is taken, the next may be larger by one part in this many.
const GROWTH_PARTS: usize = 4;

/// Writes a sink's batches, and keeps its connection from one to the next.
pub struct KafkaWriter {
    sink: Arc<KafkaSink>,
    producer: Option<Producer>,
    /// The step that the producer has. It is kept across a failed write, since to send its records
    /// anew could repeat them.
    in_flight: Vec<SentRecord>,
    step_bytes: usize,
    /// The events that need not be sent again, by their ids. One that is refused has the reason.
    settled: HashMap<String, Option<String>>,
}

struct SentRecord {
    event_id: String,
    bytes: usize,
}

#[async_trait]
impl BatchWriter for KafkaWriter {
    async fn write(&mut self, batch: Batch<'_>) -> Result<Written> {
        let events = blocking::in_place(|| Event::parse_all(&batch.lines))?;
        self.settle_all(&events, batch.check_lease)
            .await
            .with_context(|| format!("cannot write to {}", self.sink.client.address()))?;
        let mut refusals = BTreeMap::new();
        for (index, event) in events.iter().enumerate() {
            if let Some(Some(reason)) = self.settled.remove(&event.id) {
                refusals.insert(index, reason);
            }
        }
        // An event from another batch may be newer than the dead letters that have just been retried,
        // so it has to be sent again after them.
        self.settled.clear();
        Ok(Written {
            refusals,
            ..Written::default()
        })
    }
}

impl KafkaWriter {
    /// Returns a writer that connects in its first write.
    pub fn new(sink: Arc<KafkaSink>) -> Self {
        Self {
            sink,
            producer: None,
            in_flight: Vec::new(),
            step_bytes: MAX_STEP_BYTES,
            settled: HashMap::default(),
        }
    }

    /// Sends steps until the brokers have taken or refused each of the events.
    async fn settle_all(
        &mut self,
        mut events: &[Event],
        check_lease: &(dyn Fn() -> Result<()> + Sync),
    ) -> Result<()> {
        if self.producer.is_none() {
            self.producer = Some(Producer::connect(self.sink.client.clone()).await?);
        }
        loop {
            self.finish_step().await?;
            let is_open = |event: &Event| !self.settled.contains_key(&event.id);
            let Some(first_open) = events.iter().position(is_open) else {
                return Ok(());
            };
            events = &events[first_open..];
            check_lease()?;
            blocking::in_place(|| self.begin_step(events));
        }
    }

    /// Hands the producer the first of these events that are not settled.
    fn begin_step(&mut self, events: &[Event]) {
        let producer = self.producer.as_mut().expect("the write has connected");
        let mut total = 0;
        for event in events {
            if self.settled.contains_key(&event.id) {
                continue;
            }
            let bytes = event.line.len();
            total += bytes;
            if total > self.step_bytes && !self.in_flight.is_empty() {
                return;
            }
            let event_id = event.id.clone();
            match self.sink.format.record(event) {
                Ok(record) => {
                    producer.push(record);
                    self.in_flight.push(SentRecord { event_id, bytes });
                }
                Err(error) => {
                    self.settled.insert(event_id, Some(format!("{error:#}")));
                }
            }
        }
    }

    /// Waits for the outcome of the step in flight, and sets the size of the next one by it.
    async fn finish_step(&mut self) -> Result<()> {
        if self.in_flight.is_empty() {
            return Ok(());
        }
        let producer = self.producer.as_mut().expect("the write has connected");
        let outcomes = producer.flush().await?;
        let mut failed = Vec::new();
        for (record, outcome) in self.in_flight.drain(..).zip(outcomes) {
            match outcome {
                Ok(()) => {
                    self.settled.insert(record.event_id, None);
                }
                Err(code) => failed.push((record, code)),
            }
        }
        if let Some((_, code)) = failed.iter().find(|(_, code)| !is_about_record(*code)) {
            // The client may be unusable, and a new one checks the login and the topic again.
            self.producer.take().expect("it has just flushed").close();
            return Err(describe(*code));
        }
        match &failed[..] {
            [] => {
                let grown = self.step_bytes + self.step_bytes.div_ceil(GROWTH_PARTS);
                self.step_bytes = grown.min(MAX_STEP_BYTES);
            }
            [(record, code)] => {
                let reason = refusal_reason(record, *code);
                self.settled.insert(record.event_id.clone(), Some(reason));
            }
            several => {
                let bytes: usize = several.iter().map(|(record, _)| record.bytes).sum();
                self.step_bytes = bytes / 2;
            }
        }
        Ok(())
    }
}

/// Returns whether the code finds fault with a record, or with another one in its record batch.
fn is_about_record(code: RDKafkaErrorCode) -> bool {
    matches!(
        code,
        RDKafkaErrorCode::MessageSizeTooLarge
            | RDKafkaErrorCode::MessageBatchTooLarge
            | RDKafkaErrorCode::InvalidRecord
            | RDKafkaErrorCode::InvalidDifferentRecord
    )
}

fn refusal_reason(record: &SentRecord, code: RDKafkaErrorCode) -> String {
    match code {
        RDKafkaErrorCode::MessageSizeTooLarge | RDKafkaErrorCode::MessageBatchTooLarge => format!(
            "it is too large for Kafka: about {} bytes; see the topic's `max.message.bytes`",
            record.bytes
        ),
        _ => format!("Kafka refuses it, as a compacted topic does a record without a key: {code}"),
    }
}
