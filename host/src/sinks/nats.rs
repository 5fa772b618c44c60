//! The `nats` sink publishes each event to JetStream, which acknowledges the message and drops a
//! repeat of its id.
//!
//! [`NatsSink`] holds the settings, and its [`NatsWriter`] keeps the connection. The writer sends
//! many messages before it waits for their acknowledgements, and tracks them in a
//! [`BatchProgress`].

use std::collections::{BTreeMap, HashSet};
use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Error, Result, anyhow};
use async_nats::jetstream::context::{PublishAckFuture, PublishError, PublishErrorKind};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::{self, Context as JetStream, ErrorCode};
use async_nats::{ConnectError, ConnectErrorKind, ConnectOptions};
use async_trait::async_trait;
use percent_encoding::percent_decode_str;
use url::Url;

use super::stdout::offline_stand_in;
use crate::base::error::LoginRefused;
use crate::base::tls::{Tls, certificate_advice};
use crate::config::{
    self, ConfigKey, Purpose, Shape, SinkKind, SinkReader, TLS, read_server_url, read_tls,
};
use crate::model::connection::HttpClient;
use crate::model::event::Event;
use crate::model::request::without_login;
use crate::model::sink::{Batch, BatchWriter, Batching, Delivery, Sink, Written};

const MAX_PENDING_ACKS: usize = 500;
const MAX_SUBJECT_LENGTH: usize = 255;
/// A stream counts up to this many bytes for a message beside its subject, id and payload.
const MESSAGE_OVERHEAD: usize = 110;
/// The server gives no answer at all to a user who may not ask for a stream's settings.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

/// The declaration of `kind = "nats"`.
pub const KIND: SinkKind = SinkKind {
    name: "nats",
    keys: &[&[
        ConfigKey("url", Shape::Text, "Like nats://host:4222, or tls://…"),
        ConfigKey(
            "subject",
            Shape::Text,
            "A subject that a JetStream stream takes.",
        ),
        ConfigKey("credentials", Shape::Text, "A .creds file."),
        ConfigKey("tls", TLS, "The certificates to trust and to present."),
    ]],
    read,
};

fn read(reader: &mut SinkReader) -> Result<Arc<dyn Sink>> {
    let url = reader.table.get("url");
    let subject = reader.table.get("subject");
    let credentials = reader.table.get("credentials");
    let tls = reader.table.get("tls");
    reader.table.finish()?;

    let url = reader.table.require("url", url)?;
    let subject = reader.table.require("subject", subject)?;
    // Offline, the variables need not be set, and the credentials need not exist.
    if url.document.reading.purpose == Purpose::Offline {
        return Ok(offline_stand_in());
    }
    let subject = subject.text_matching(
        "a subject like \"shop.orders\", with no space, wildcard or template",
        is_valid_subject,
    )?;
    let url_text = read_server_url(&url)?;
    let credentials = match credentials {
        Some(value) => Some(String::from_utf8(value.pem()?)?),
        None => None,
    };
    let Some(url) = parse_nats_url(&url_text) else {
        let message = "expected a URL like \"nats://user:${PASSWORD}@host:4222\"";
        return Err(url.span.error(message));
    };
    let id_suffix = if reader.has_others_of_its_kind {
        format!("@{}", reader.name)
    } else {
        String::new()
    };
    Ok(Arc::new(NatsSink {
        url,
        subject,
        id_suffix,
        credentials,
        tls: tls.as_ref().map(read_tls).transpose()?,
    }))
}

/// The settings of one `nats` sink.
struct NatsSink {
    url: Url,
    subject: String,
    /// The text after the event's id in `Nats-Msg-Id`. A stream drops a repeated id whatever its
    /// subject, so several sinks each need their own.
    id_suffix: String,
    /// The content of a `.creds` file.
    credentials: Option<String>,
    tls: Option<Arc<Tls>>,
}

#[async_trait]
impl Sink for NatsSink {
    fn open(self: Arc<Self>, _: Option<Arc<dyn HttpClient>>) -> Delivery {
        let writer = NatsWriter {
            sink: self,
            connection: None,
            stream_max_bytes: None,
            acknowledged_ids: HashSet::new(),
        };
        Delivery::InOrder(Batching::default(), Box::new(writer))
    }

    async fn probe(&self, _: Option<Arc<dyn HttpClient>>) -> Option<Result<()>> {
        match self.connect().await {
            Ok(_connection) => Some(Ok(())),
            Err(error) => Some(Err(error.context(self.address()))),
        }
    }

    fn digest(&self) -> u64 {
        config::digest((&self.tls, &self.credentials, &self.id_suffix))
    }
}

impl NatsSink {
    async fn connect(&self) -> Result<JetStream> {
        let options = self.login_options()?.name("poller");
        let tls_config = self.tls.clone().unwrap_or_default().config()?;
        let options = options.tls_client_config(tls_config);
        let options = if self.tls.is_some() || self.url.scheme() == "tls" {
            options.require_tls(true)
        } else {
            options.tls_optional()
        };
        let connected = options.connect(self.address()).await;
        Ok(jetstream::new(connected.map_err(describe_connect_error)?))
    }

    /// Returns options that log in with `credentials`, or else with the token or password in `url`.
    fn login_options(&self) -> Result<ConnectOptions> {
        if let Some(credentials) = &self.credentials {
            return ConnectOptions::with_credentials(credentials)
                .map_err(|_| LoginRefused("`credentials` is no .creds file".into()).into());
        }
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        Ok(match (self.url.username(), self.url.password()) {
            ("", None) => ConnectOptions::new(),
            (token, None) => ConnectOptions::with_token(decode(token)),
            (user, Some(password)) => {
                ConnectOptions::with_user_and_password(decode(user), decode(password))
            }
        })
    }

    /// Returns the URL without its login, so that messages may show it.
    fn address(&self) -> String {
        without_login(&self.url)
    }
}

/// Publishes batches, and keeps the connection from one to the next.
struct NatsWriter {
    sink: Arc<NatsSink>,
    /// The idle connection. A write takes it out and puts it back only if it succeeds. So after an
    /// error the client is dropped, and with it whatever it would still send.
    connection: Option<JetStream>,
    /// The stream's `max_bytes`, if it has one and tells it.
    stream_max_bytes: Option<usize>,
    /// The events of the current batch that the stream has acknowledged. If the batch fails
    /// half-way they are not sent again, since the stream may have forgotten their ids by then.
    acknowledged_ids: HashSet<String>,
}

/// How far one try at a batch has got.
#[derive(Default)]
struct BatchProgress {
    pending: Vec<PendingAck>,
    /// The ordering keys of the pending messages. Each is the source and the subject of an event.
    pending_keys: HashSet<(String, String)>,
    /// The index and the reason of each event that the stream will never take.
    refusals: BTreeMap<usize, String>,
}

/// A message that is sent but not yet acknowledged.
struct PendingAck {
    /// The event's index in the batch.
    index: usize,
    event_id: String,
    ack: PublishAckFuture,
}

#[async_trait]
impl BatchWriter for NatsWriter {
    async fn write(&mut self, batch: Batch<'_>) -> Result<Written> {
        let events = Event::parse_all(&batch.lines)?;
        let refusals = self
            .publish_all(events, batch.check_lease)
            .await
            .with_context(|| format!("cannot publish to {}", self.sink.address()))?;
        Ok(Written {
            refusals,
            ..Written::default()
        })
    }
}

impl NatsWriter {
    /// Publishes the events, and returns the index and the reason of each that the stream refuses.
    async fn publish_all(
        &mut self,
        events: Vec<Event>,
        check_lease: &(dyn Fn() -> Result<()> + Sync),
    ) -> Result<BTreeMap<usize, String>> {
        let connection = self.take_connection(&events).await?;
        let mut progress = BatchProgress::default();
        for (index, event) in events.into_iter().enumerate() {
            if let Some(reason) = self.oversize_reason(&event) {
                progress.refusals.insert(index, reason);
                continue;
            }
            if self.acknowledged_ids.contains(&event.id) {
                continue;
            }
            // An event waits for the previous one with its ordering key, which might otherwise
            // fail and arrive after it.
            let key = event.subject.map(|subject| (event.source, subject));
            let is_key_pending = key
                .as_ref()
                .is_some_and(|key| progress.pending_keys.contains(key));
            if is_key_pending || progress.pending.len() == MAX_PENDING_ACKS {
                self.await_acks(&mut progress).await?;
            }
            check_lease()?;
            progress.pending_keys.extend(key);

            let subject = self.sink.subject.clone();
            let message = self.message(&event.id, event.line);
            match connection.send_publish(subject, message).await {
                Ok(ack) => progress.pending.push(PendingAck {
                    index,
                    event_id: event.id,
                    ack,
                }),
                Err(error) => {
                    progress.refusals.insert(index, self.refusal_reason(error)?);
                }
            }
        }
        self.await_acks(&mut progress).await?;
        self.connection = Some(connection);
        self.acknowledged_ids.clear();
        Ok(progress.refusals)
    }

    /// Takes the idle connection or makes a new one. It looks up the stream's `max_bytes` for a new
    /// connection, and again before any of `events` is refused for it, as it may have been raised.
    async fn take_connection(&mut self, events: &[Event]) -> Result<JetStream> {
        let is_new = self.connection.is_none();
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.sink.connect().await?,
        };
        if is_new
            || events
                .iter()
                .any(|event| self.oversize_reason(event).is_some())
        {
            let lookup = look_up_max_bytes(&connection, &self.sink.subject);
            let answer = tokio::time::timeout(LOOKUP_TIMEOUT, lookup).await;
            self.stream_max_bytes = answer.ok().flatten();
        }
        Ok(connection)
    }

    fn message(&self, event_id: &str, line: String) -> PublishMessage {
        PublishMessage::build()
            .message_id(format!("{event_id}{}", self.sink.id_suffix))
            .header("Content-Type", "application/cloudevents+json")
            .payload(line.into())
    }

    /// Waits until the stream has acknowledged or refused each pending message.
    async fn await_acks(&mut self, progress: &mut BatchProgress) -> Result<()> {
        for pending in progress.pending.drain(..) {
            if let Err(error) = pending.ack.await {
                let reason = self.refusal_reason(error)?;
                progress.refusals.insert(pending.index, reason);
            } else {
                self.acknowledged_ids.insert(pending.event_id);
            }
        }
        progress.pending_keys.clear();
        Ok(())
    }

    /// Returns why an event cannot fit into the stream even if that is empty. Publishing it would
    /// not tell: the stream answers that it is full, or it acknowledges and then discards every
    /// message.
    fn oversize_reason(&self, event: &Event) -> Option<String> {
        let max_bytes = self.stream_max_bytes?;
        let id_size = event.id.len() + self.sink.id_suffix.len();
        let size = self.sink.subject.len() + id_size + event.line.len() + MESSAGE_OVERHEAD;
        if size <= max_bytes {
            return None;
        }
        Some(format!(
            "it is too large for NATS: {size} bytes, and the stream's `max_bytes` is {max_bytes}"
        ))
    }

    /// Returns why one message is refused, or an error if any other message would have failed too.
    fn refusal_reason(&self, error: PublishError) -> Result<String> {
        let code = error
            .source()
            .and_then(|cause| cause.downcast_ref::<jetstream::Error>())
            .map(jetstream::Error::error_code);
        match (error.kind(), code) {
            (PublishErrorKind::MaxPayloadExceeded, _)
            | (_, Some(ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM)) => {
                Ok(format!("it is too large for NATS: {error}"))
            }
            (PublishErrorKind::StreamNotFound, _) => Err(anyhow!(
                "no JetStream stream takes the subject `{}`; add one",
                self.sink.subject
            )),
            _ => Err(anyhow!("{error}")),
        }
    }
}

/// Returns the `max_bytes` of the stream that takes `subject`, if it has one and tells it.
async fn look_up_max_bytes(connection: &JetStream, subject: &str) -> Option<usize> {
    let name = connection.stream_by_subject(subject).await.ok()?;
    let stream = connection.get_stream(name).await.ok()?;
    // A stream without a limit reports -1.
    usize::try_from(stream.cached_info().config.max_bytes).ok()
}

fn describe_connect_error(error: ConnectError) -> Error {
    let cause = error.to_string();
    let message = format!(
        "cannot connect: {}",
        certificate_advice(&cause).unwrap_or(&cause)
    );
    match error.kind() {
        ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
            LoginRefused(message).into()
        }
        _ => Error::msg(message),
    }
}

fn parse_nats_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| {
        matches!(url.scheme(), "nats" | "tls") && url.has_host() && url.path().len() <= 1
    })
}

/// Returns whether a subject has no space, wildcard or template, and is none of the server's own.
fn is_valid_subject(subject: &str) -> bool {
    let is_forbidden = |c: char| c.is_whitespace() || c.is_control() || "*>{}".contains(c);
    let is_token = |token: &str| !token.is_empty() && !token.contains(is_forbidden);
    subject.split('.').all(is_token)
        && !subject.starts_with('$')
        && subject.len() <= MAX_SUBJECT_LENGTH
}
