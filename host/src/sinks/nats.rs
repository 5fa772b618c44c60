//! Each event as a message to JetStream, which acknowledges it and drops a repeat of its id.

use std::collections::{BTreeMap, HashSet};
use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Error, Result, anyhow};
use async_nats::jetstream::context::{PublishAckFuture, PublishError, PublishErrorKind};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::{self, Context, ErrorCode};
use async_nats::{ConnectErrorKind, ConnectOptions};
use async_trait::async_trait;
use percent_encoding::percent_decode_str;
use url::Url;

use super::stdout::StdoutSink;
use crate::base::error::LoginRefused;
use crate::base::tls::Tls;
use crate::config;
use crate::config::{ConfigKey, Purpose, Shape, SinkKind, SinkReader, TLS, read_tls, read_url};
use crate::model::connection::HttpClient;
use crate::model::event::Event;
use crate::model::request::without_login;
use crate::model::sink::{Batch, BatchWriter, Batching, Delivery, Sink, Written};

const MOST_UNANSWERED: usize = 500;
/// A stream counts up to this many bytes for a message beside its subject, id and payload.
const MESSAGE_OVERHEAD: usize = 110;
/// The server gives no answer at all to a user who may not ask for a stream's settings.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

pub const KIND: SinkKind = SinkKind {
    name: "nats",
    keys: &[&[
        ConfigKey("url", Shape::Text, "Like nats://host:4222, or tls://…"),
        ConfigKey("subject", Shape::Text, "One that a JetStream stream takes."),
        ConfigKey("credentials", Shape::Text, "A .creds file."),
        ConfigKey("tls", TLS, "Certificates."),
    ]],
    read,
};

fn read(reader: &mut SinkReader) -> Result<Arc<dyn Sink>> {
    let id_suffix = if reader.has_others_of_its_kind {
        format!("@{}", reader.name)
    } else {
        String::new()
    };
    let table = &mut reader.table;

    let [url, subject, credentials, tls] =
        ["url", "subject", "credentials", "tls"].map(|key| table.get(key));
    table.finish()?;
    let (url, subject) = (
        table.require("url", url)?,
        table.require("subject", subject)?,
    );
    if url.document.purpose == Purpose::Offline {
        return Ok(Arc::new(StdoutSink));
    }
    let is_token = |token: &str| {
        !token.is_empty()
            && !token.contains(|c: char| c.is_whitespace() || c.is_control() || "*>{}".contains(c))
    };
    let subject = subject.parse(
        "a subject like \"shop.orders\", with no space, wildcard or template",
        |text| {
            (text.split('.').all(is_token) && !text.starts_with('$') && text.len() <= 255)
                .then(|| text.to_owned())
        },
    )?;
    let address = url::Url::parse(&read_url(&url)?).ok().filter(|url| {
        matches!(url.scheme(), "nats" | "tls") && url.has_host() && url.path().len() <= 1
    });
    let credentials = credentials
        .map(|value| Ok::<_, anyhow::Error>(String::from_utf8(value.pem()?)?))
        .transpose()?;
    let url = address.ok_or_else(|| {
        url.span
            .error("expected a URL like \"nats://user:${PASSWORD}@host:4222\"")
    })?;
    Ok(Arc::new(NatsSink {
        url,
        subject,
        id_suffix,
        credentials,
        tls: tls.as_ref().map(read_tls).transpose()?,
    }))
}

struct NatsSink {
    pub url: Url,
    pub subject: String,
    /// Follows the event's id in `Nats-Msg-Id`. A stream drops a repeated id whatever its subject, so
    /// several sinks each need their own.
    pub id_suffix: String,
    /// The content of a `.creds` file.
    pub credentials: Option<String>,
    pub tls: Option<Arc<Tls>>,
}

#[derive(Default)]
pub struct Connection {
    context: Option<Context>,
    /// The stream's `max_bytes`, if it has one and tells it.
    max_bytes: Option<usize>,
    /// Of a batch that failed half-way. The stream may have forgotten their ids by the next try.
    acknowledged: HashSet<String>,
}

#[async_trait]
impl Sink for NatsSink {
    fn open(self: Arc<Self>, _: Option<Arc<dyn HttpClient>>) -> Delivery {
        let writer = NatsWriter {
            sink: self,
            connection: Connection::default(),
        };
        Delivery::InOrder(Batching::default(), Box::new(writer))
    }

    async fn probe(&self) -> Option<Result<()>> {
        Some(
            self.connect()
                .await
                .map(drop)
                .with_context(|| self.address()),
        )
    }

    fn digest(&self) -> u64 {
        config::digest((&self.tls, &self.credentials, &self.id_suffix))
    }
}

/// Keeps the connection from one batch to the next.
struct NatsWriter {
    sink: Arc<NatsSink>,
    connection: Connection,
}

#[async_trait]
impl BatchWriter for NatsWriter {
    async fn write(&mut self, batch: Batch<'_>) -> Result<Written> {
        let events = Event::parse_all(&batch.lines)?;
        let refusals = self
            .sink
            .write(&mut self.connection, events, batch.check_lease)
            .await?;
        Ok(Written {
            refusals,
            ..Written::default()
        })
    }
}

impl NatsSink {
    /// Returns, by index, why the stream refuses some.
    pub async fn write(
        &self,
        link: &mut Connection,
        events: Vec<Event>,
        check_lease: &(dyn Fn() -> Result<()> + Sync),
    ) -> Result<BTreeMap<usize, String>> {
        let write = async {
            // After an error the client is dropped, and with it whatever it would still send.
            let is_new = link.context.is_none();
            let context = match link.context.take() {
                Some(context) => context,
                None => self.connect().await?,
            };
            // The limit may have been raised, so no event is refused on an old answer.
            if is_new
                || events
                    .iter()
                    .any(|event| self.oversize(event, link).is_some())
            {
                link.max_bytes = self.max_bytes(&context).await;
            }
            let (mut reasons, mut unanswered, mut keys) =
                (BTreeMap::new(), Vec::new(), HashSet::new());
            for (index, event) in events.into_iter().enumerate() {
                if let Some(reason) = self.oversize(&event, link) {
                    reasons.insert(index, reason);
                    continue;
                }
                let Event {
                    id,
                    source,
                    subject,
                    line,
                    ..
                } = event;
                if link.acknowledged.contains(&id) {
                    continue;
                }
                // An event goes only once the last of its key is in, which might else fail and come after it.
                let key = subject.map(|subject| (source, subject));
                if unanswered.len() == MOST_UNANSWERED
                    || key.as_ref().is_some_and(|key| keys.contains(key))
                {
                    self.collect(std::mem::take(&mut unanswered), link, &mut reasons)
                        .await?;
                    keys.clear();
                }
                check_lease()?;
                keys.extend(key);
                let message = PublishMessage::build()
                    .message_id(format!("{id}{}", self.id_suffix))
                    .header("Content-Type", "application/cloudevents+json");
                match context
                    .send_publish(self.subject.clone(), message.payload(line.into()))
                    .await
                {
                    Ok(answer) => unanswered.push((index, id, answer)),
                    Err(error) => drop(reasons.insert(index, self.reason(error)?)),
                }
            }
            self.collect(unanswered, link, &mut reasons).await?;
            link.context = Some(context);
            link.acknowledged.clear();
            anyhow::Ok(reasons)
        };
        write
            .await
            .with_context(|| format!("cannot publish to {}", self.address()))
    }

    async fn max_bytes(&self, context: &Context) -> Option<usize> {
        let lookup = async {
            let name = context.stream_by_subject(&self.subject).await.ok()?;
            let stream = context.get_stream(name).await.ok()?;
            // A stream without a limit reports -1.
            usize::try_from(stream.cached_info().config.max_bytes).ok()
        };
        tokio::time::timeout(LOOKUP_TIMEOUT, lookup)
            .await
            .ok()
            .flatten()
    }

    /// Says why an event cannot fit into the stream even if that is empty. Publishing it would not
    /// tell: the stream answers that it is full, or it acknowledges and then discards every message.
    fn oversize(&self, event: &Event, link: &Connection) -> Option<String> {
        let max_bytes = link.max_bytes?;
        let names = self.subject.len() + event.id.len() + self.id_suffix.len();
        let size = event.line.len() + names + MESSAGE_OVERHEAD;
        (size > max_bytes).then(|| {
            format!("it is too large for NATS: {size} bytes, and the stream's `max_bytes` is {max_bytes}")
        })
    }

    async fn collect(
        &self,
        unanswered: Vec<(usize, String, PublishAckFuture)>,
        link: &mut Connection,
        reasons: &mut BTreeMap<usize, String>,
    ) -> Result<()> {
        for (index, id, answer) in unanswered {
            match answer.await {
                Ok(_) => _ = link.acknowledged.insert(id),
                Err(error) => drop(reasons.insert(index, self.reason(error)?)),
            }
        }
        Ok(())
    }

    /// Why one message is refused; or an error, if any other would have failed too.
    fn reason(&self, error: PublishError) -> Result<String> {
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
                self.subject
            )),
            _ => Err(anyhow!("{error}")),
        }
    }

    async fn connect(&self) -> Result<Context> {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let options = match (&self.credentials, self.url.username(), self.url.password()) {
            (Some(credentials), ..) => ConnectOptions::with_credentials(credentials)
                .map_err(|_| LoginRefused("`credentials` is no .creds file".into()))?,
            (None, "", None) => ConnectOptions::new(),
            (None, token, None) => ConnectOptions::with_token(decode(token)),
            (None, user, Some(password)) => {
                ConnectOptions::with_user_and_password(decode(user), decode(password))
            }
        };
        let options = options
            .name("poller")
            .tls_client_config(self.tls.clone().unwrap_or_default().config()?);
        let options = if self.tls.is_some() || self.url.scheme() == "tls" {
            options.require_tls(true)
        } else {
            options.tls_optional()
        };
        let client = options
            .connect(self.address())
            .await
            .map_err(|error| match error.kind() {
                ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                    LoginRefused(format!("cannot connect: {error}")).into()
                }
                _ => Error::msg(format!("cannot connect: {error}")),
            })?;
        Ok(jetstream::new(client))
    }

    fn address(&self) -> String {
        without_login(&self.url)
    }
}
