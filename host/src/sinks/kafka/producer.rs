//! A [`Producer`] is one librdkafka client. It holds the records that it is given until they are
//! flushed, and then retries them for as long as a retry can help.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use std::{mem, thread};

use anyhow::{Error, Result, anyhow};
use rdkafka::bindings::rd_kafka_flush;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{
    BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer,
};
use rdkafka::{ClientConfig, ClientContext};
use tokio::time::Instant;
use tracing::debug;

use super::record::Record;
use super::settings::ClientSettings;
use crate::base::error::LoginRefused;
use crate::base::{blocking, text};

/// The properties of librdkafka that the sink's promise rests on.
const FIXED_PROPERTIES: [(&str, &str); 13] = [
    ("client.id", "poller"),
    ("enable.idempotence", "true"),
    ("acks", "all"),
    // A record that timed out would leave a gap, and later records of its key would overtake it.
    ("message.timeout.ms", "0"),
    // With these three, one flush sends one record batch to each partition, which the broker takes
    // or refuses as a whole.
    ("linger.ms", "900000"),
    ("batch.size", "8000000"),
    ("batch.num.messages", "100000"),
    ("sticky.partitioning.linger.ms", "10"),
    // The topic decides what is too large. A broker just hangs up on a request of 100 MiB.
    ("message.max.bytes", "100000000"),
    // This puts a key into the same partition as Java's client does.
    ("partitioner", "murmur2_random"),
    ("allow.auto.create.topics", "false"),
    ("reconnect.backoff.max.ms", "2000"),
    ("enable.metrics.push", "false"),
];
/// Each try at the topic's metadata gets twice as long as the last, from this up to the next.
const MIN_METADATA_TIMEOUT: Duration = Duration::from_millis(100);
const MAX_METADATA_TIMEOUT: Duration = Duration::from_secs(5);
/// A flush blocks a thread for this long at a time.
const FLUSH_INTERVAL: Duration = Duration::from_millis(200);
/// A flush that takes longer counts as a failure, though its records stay on their way.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);
const HUNG_UP: &str = "the broker hangs up; check that `tls` and `sasl` match its listener";

/// What the brokers have said of one record.
pub type Outcome = Result<(), RDKafkaErrorCode>;

/// A client that has found its topic.
pub struct Producer {
    client: ThreadedProducer<Listener>,
    settings: Arc<ClientSettings>,
    /// How many records it has been given since the last flush that succeeded.
    unflushed: usize,
}

impl Producer {
    /// Logs in, and checks that the topic is there.
    pub async fn connect(settings: Arc<ClientSettings>) -> Result<Self> {
        blocking::spawn(move || {
            let producer = Self::create(settings)?;
            producer.find_topic()?;
            Ok(producer)
        })
        .await?
    }

    fn create(settings: Arc<ClientSettings>) -> Result<Self> {
        let mut config = ClientConfig::new();
        for (name, value) in FIXED_PROPERTIES {
            config.set(name, value);
        }
        for (name, value) in &settings.properties {
            config.set(*name, value);
        }
        let client =
            config
                .create_with_context(Listener::default())
                .map_err(|error| match error {
                    // The error's own text would show the value, which may be a key.
                    KafkaError::ClientConfig(_, reason, name, _) => {
                        anyhow!("{name}: {}", settings.secrets.redact(&reason))
                    }
                    other => anyhow!(settings.secrets.redact(&other.to_string())),
                })?;
        Ok(Self {
            client,
            settings,
            unflushed: 0,
        })
    }

    /// Asks for the topic's metadata. librdkafka keeps waiting after a refused login, so this waits
    /// in short turns, and looks for errors between them.
    fn find_topic(&self) -> Result<()> {
        let mut limit = MIN_METADATA_TIMEOUT;
        loop {
            match self.topic_error(limit) {
                Some(Some(code)) => return Err(describe(code)),
                Some(None) => return Ok(()),
                None => {}
            }
            limit *= 2;
            // librdkafka reports no error of its own for a connection that is just closed.
            if self.reports().are_all_brokers_down {
                return Err(self.connection_error(HUNG_UP));
            }
            if limit > MAX_METADATA_TIMEOUT {
                return Err(self.connection_error("no broker answers"));
            }
        }
    }

    /// Queues a record. Its outcome is the next in the result of [`Self::flush`].
    pub fn push(&mut self, record: Record) {
        let index = self.unflushed;
        self.unflushed += 1;
        let mut message =
            BaseRecord::with_opaque_to(&self.settings.topic, index).headers(record.headers);
        message.key = record.key.as_deref();
        message.payload = record.value;
        if let Err((error, _)) = self.client.send(message) {
            self.reports().outcomes.push((index, Err(code_of(&error))));
        }
    }

    /// Sends the queued records, and returns the outcome of each. After an error they are still on
    /// their way, and the next call goes on waiting for them.
    ///
    /// If the topic is gone, each record fails. They have their partitions already, and those would
    /// be wrong in a new topic of that name.
    pub async fn flush(&mut self) -> Result<Vec<Outcome>> {
        if self.unflushed == 0 {
            return Ok(Vec::new());
        }
        let began = Instant::now();
        while self.reports().outcomes.len() < self.unflushed {
            if began.elapsed() >= FLUSH_TIMEOUT {
                if let Some(Some(code)) = blocking::in_place(|| self.topic_error(FLUSH_INTERVAL))
                    && is_unknown_topic(code)
                {
                    return Ok(vec![Err(code); self.unflushed]);
                }
                let silence = format!(
                    "no acknowledgement within {}",
                    text::duration(FLUSH_TIMEOUT)
                );
                return Err(self.connection_error(&silence));
            }
            let client = self.client.clone();
            blocking::spawn(move || flush_for_a_while(&client)).await?;
        }
        self.unflushed = 0;
        let mut outcomes = mem::take(&mut *self.reports()).outcomes;
        outcomes.sort_unstable_by_key(|(index, _)| *index);
        Ok(outcomes.into_iter().map(|(_, outcome)| outcome).collect())
    }

    /// Asks what is wrong with the topic. The result is `None` if no broker answers in time.
    fn topic_error(&self, timeout: Duration) -> Option<Option<RDKafkaErrorCode>> {
        let client = self.client.client();
        let metadata = client
            .fetch_metadata(Some(&self.settings.topic), timeout)
            .ok()?;
        Some(metadata.topics().first()?.error().map(Into::into))
    }

    /// Drops the client on another thread, since that waits for the client's own threads.
    pub fn close(self) {
        thread::spawn(move || drop(self));
    }

    /// Returns the last error of a connection, or else the `fallback`.
    fn connection_error(&self, fallback: &str) -> Error {
        let Some((code, reason)) = self.reports().connection_error.clone() else {
            return anyhow!("{fallback}");
        };
        let reason = self.settings.secrets.redact(&reason);
        // The rest is about librdkafka's own states.
        let reason = reason.split(" (after ").next().unwrap_or_default();
        match code {
            _ if reason.contains("not valid in current SASL state") => {
                LoginRefused("the broker's listener takes no `sasl`".into()).into()
            }
            RDKafkaErrorCode::Authentication => {
                LoginRefused(format!("the login is refused: {reason}")).into()
            }
            _ if reason.contains("certificate verify failed") => anyhow!(
                "the broker's certificate is not for its name, or not from a trusted authority; \
                 for a private one, set `tls.ca`"
            ),
            _ if reason.contains("Disconnected") => {
                anyhow!("{HUNG_UP}: {reason}")
            }
            _ => anyhow!("{reason}"),
        }
    }

    fn reports(&self) -> MutexGuard<'_, Reports> {
        self.client.context().reports()
    }
}

/// Returns the error for a code that is about the topic or the brokers, and not about a record.
pub fn describe(code: RDKafkaErrorCode) -> Error {
    match code {
        _ if is_unknown_topic(code) => anyhow!("the topic does not exist; create it"),
        RDKafkaErrorCode::UnknownPartition => {
            anyhow!("the topic has been replaced by one with fewer partitions")
        }
        RDKafkaErrorCode::TopicAuthorizationFailed => {
            anyhow!("this user may not write to the topic")
        }
        _ => anyhow!("{code}"),
    }
}

fn is_unknown_topic(code: RDKafkaErrorCode) -> bool {
    matches!(
        code,
        RDKafkaErrorCode::UnknownTopic | RDKafkaErrorCode::UnknownTopicOrPartition
    )
}

/// Sends what is queued, and waits until that is acknowledged or [`FLUSH_INTERVAL`] has passed.
fn flush_for_a_while(client: &ThreadedProducer<Listener>) {
    // The crate's own `flush` only flushes for an instant, which the client's threads can miss.
    // SAFETY: The pointer is valid while `client` is, and any thread may call this function.
    unsafe {
        rd_kafka_flush(
            client.client().native_ptr(),
            FLUSH_INTERVAL.as_millis() as i32,
        )
    };
}

fn code_of(error: &KafkaError) -> RDKafkaErrorCode {
    error
        .rdkafka_error_code()
        .unwrap_or(RDKafkaErrorCode::Unknown)
}

/// What the client has reported since the last flush that succeeded.
#[derive(Default)]
struct Reports {
    /// The outcomes of records, each with the record's index.
    outcomes: Vec<(usize, Outcome)>,
    connection_error: Option<(RDKafkaErrorCode, String)>,
    are_all_brokers_down: bool,
}

/// Takes the client's reports, on the client's own thread.
#[derive(Default)]
struct Listener(Mutex<Reports>);

impl Listener {
    fn reports(&self) -> MutexGuard<'_, Reports> {
        self.0.lock().expect("no holder panics")
    }
}

impl ClientContext for Listener {
    fn log(&self, _: RDKafkaLogLevel, _: &str, message: &str) {
        debug!("librdkafka: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let mut reports = self.reports();
        match code_of(&error) {
            RDKafkaErrorCode::AllBrokersDown => reports.are_all_brokers_down = true,
            code => reports.connection_error = Some((code, reason.into())),
        }
    }
}

impl ProducerContext for Listener {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, index: usize) {
        let outcome = match result {
            Ok(_) => Ok(()),
            Err((error, _)) => Err(code_of(error)),
        };
        self.reports().outcomes.push((index, outcome));
    }
}
