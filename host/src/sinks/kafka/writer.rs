//! A [`KafkaWriter`] sends a batch of events in steps, and waits for the brokers after each.
//!
//! A partition gets its share of a step as one record batch, which it takes or refuses as a whole.
//! So no record overtakes an earlier one of its key. If a refused share has several records, they
//! are sent again in smaller steps, until the record that is to blame is alone.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use bytes::Bytes;
use rdkafka::error::RDKafkaErrorCode;

use super::KafkaSink;
use super::producer::{Outcome, Producer, describe};
use super::record::{Record, RecordFormat};
use crate::base::blocking;
use crate::model::sink::{Batch, BatchWriter, Written};

/// A step has at most this many bytes, which is just under what a topic takes by default.
const MAX_STEP_BYTES: usize = 1_000_000;
/// After each step that is taken, the next may be larger by one part in this many.
const GROWTH_PARTS: usize = 4;

/// Writes a sink's batches, and keeps its connection from one to the next.
pub struct KafkaWriter {
    sink: Arc<KafkaSink>,
    producer: Option<Producer>,
    /// This is kept across a failed write, so that the next does not repeat what has arrived.
    progress: Progress,
    step_bytes: usize,
}

/// How far the writer has got with one batch. Its events are known by their index.
#[derive(Default)]
struct Progress {
    lines: Bytes,
    /// Whether the brokers have taken or refused each event.
    is_settled: Vec<bool>,
    refusals: BTreeMap<usize, String>,
    /// The index and the size of each event that the producer has.
    in_flight: Vec<(usize, usize)>,
}

/// The index of each event in a step, with its record or the reason why it has none.
type Step<'a> = Vec<(usize, Result<Record<'a>>)>;

#[async_trait]
impl BatchWriter for KafkaWriter {
    async fn write(&mut self, batch: Batch<'_>) -> Result<Written> {
        self.settle_all(batch)
            .await
            .with_context(|| format!("cannot write to {}", self.sink.client.address()))?;
        Ok(Written {
            refusals: mem::take(&mut self.progress).refusals,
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
            progress: Progress::default(),
            step_bytes: MAX_STEP_BYTES,
        }
    }

    /// Sends steps until the brokers have taken or refused each event of the batch.
    async fn settle_all(&mut self, batch: Batch<'_>) -> Result<()> {
        if self.producer.is_none() {
            self.producer = Some(Producer::connect(self.sink.client.clone()).await?);
        }
        let producer = self.producer.as_mut().expect("it has just connected");
        let outcomes = producer.flush().await?;
        self.note_outcomes(outcomes)?;
        // Another batch has retried dead letters, and the earlier one must follow those in full.
        if !batch.lines.starts_with(&self.progress.lines) {
            self.progress = Progress::default();
        }
        let lines: Vec<_> = str::from_utf8(&batch.lines)?
            .split_terminator('\n')
            .collect();
        self.progress.lines = batch.lines.clone();
        self.progress.is_settled.resize(lines.len(), false);

        let sink = self.sink.clone();
        let mut step = self
            .progress
            .make_step(&sink.format, &lines, 0, self.step_bytes);
        while let Some(&(last, _)) = step.last() {
            (batch.check_lease)()?;
            let producer = self.producer.as_mut().expect("an error ends the write");
            blocking::in_place(|| self.progress.hand_over(step, &lines, producer));
            // The next step is made while the brokers work on this one.
            let make_next = || {
                self.progress
                    .make_step(&sink.format, &lines, last + 1, self.step_bytes)
            };
            let (outcomes, next) = tokio::join!(biased; producer.flush(), async { make_next() });
            step = match self.note_outcomes(outcomes?)? {
                None => next,
                Some(first) => {
                    self.progress
                        .make_step(&sink.format, &lines, first, self.step_bytes)
                }
            };
        }
        Ok(())
    }

    /// Settles the step in flight, and sets the size of the next one by it. Returns the first event
    /// that has to be sent again, if any has.
    fn note_outcomes(&mut self, outcomes: Vec<Outcome>) -> Result<Option<usize>> {
        let progress = &mut self.progress;
        let mut failed = Vec::new();
        for ((index, bytes), outcome) in progress.in_flight.drain(..).zip(outcomes) {
            match outcome {
                Ok(()) => progress.is_settled[index] = true,
                Err(code) => failed.push((index, bytes, code)),
            }
        }
        if let Some((.., code)) = failed.iter().find(|(.., code)| !is_about_record(*code)) {
            // The client may be unusable, and a new one checks the login and the topic again.
            self.producer.take().expect("it has just flushed").close();
            return Err(describe(*code));
        }
        match failed[..] {
            [] => {
                let grown = self.step_bytes + self.step_bytes.div_ceil(GROWTH_PARTS);
                self.step_bytes = grown.min(MAX_STEP_BYTES);
                Ok(None)
            }
            [(index, bytes, code)] => {
                progress.refuse(index, refusal_reason(bytes, code));
                Ok(None)
            }
            [(first, ..), ..] => {
                self.step_bytes = failed.iter().map(|(_, bytes, _)| bytes).sum::<usize>() / 2;
                Ok(Some(first))
            }
        }
    }
}

impl Progress {
    /// Makes the records of the unsettled events from the index `first` on, up to `max_bytes`. There
    /// is at least one, unless all are settled.
    fn make_step<'a>(
        &self,
        format: &RecordFormat,
        lines: &[&'a str],
        first: usize,
        max_bytes: usize,
    ) -> Step<'a> {
        blocking::in_place(|| {
            let mut step = Step::new();
            let mut bytes = 0;
            for index in (first..lines.len()).filter(|index| !self.is_settled[*index]) {
                bytes += lines[index].len();
                if bytes > max_bytes && !step.is_empty() {
                    break;
                }
                step.push((index, format.record(lines[index])));
            }
            step
        })
    }

    fn hand_over(&mut self, step: Step, lines: &[&str], producer: &mut Producer) {
        for (index, record) in step {
            match record {
                Ok(record) => {
                    producer.push(record);
                    self.in_flight.push((index, lines[index].len()));
                }
                Err(error) => self.refuse(index, format!("{error:#}")),
            }
        }
    }

    fn refuse(&mut self, index: usize, reason: String) {
        self.is_settled[index] = true;
        self.refusals.insert(index, reason);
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

fn refusal_reason(bytes: usize, code: RDKafkaErrorCode) -> String {
    match code {
        RDKafkaErrorCode::MessageSizeTooLarge | RDKafkaErrorCode::MessageBatchTooLarge => format!(
            "it is too large for Kafka: about {bytes} bytes; see the topic's `max.message.bytes`"
        ),
        _ => format!("Kafka refuses it, as a compacted topic does a record without a key: {code}"),
    }
}
