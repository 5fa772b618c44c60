//! The `s3` sink writes each event into exactly one gzipped NDJSON object, under `source/date/`.
//!
//! The runtime decides which events make an object, and stores that before the upload. An
//! [`S3Writer`] has a [`Packer`] compress them, and puts the result into the [`Bucket`]. The same
//! events always give the same keys, so an upload can be repeated after a crash.

mod bucket;
mod location;
mod packer;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use bytesize::ByteSize;
use futures_util::TryStreamExt;
use http::Method;

use super::stdout::offline_stand_in;
use crate::auth::aws::{AWS_KEYS, AwsKeys, SigV4};
use crate::base::blocking;
use crate::base::secrets::Secrets;
use crate::config::{
    ConfigKey, ConfigValue, ConnectionKeys, Purpose, Shape, SinkKind, SinkReader, TLS, read_tls,
};
use crate::model::auth::Auth;
use crate::model::connection::HttpClient;
use crate::model::object::{Object, ObjectLimits, ObjectWriter};
use crate::model::request::Request;
use crate::model::sink::{Delivery, Endpoint, Sink};
use bucket::Bucket;
use location::{Location, read_endpoint};
use packer::{Packer, Part};

const DEFAULT_MAX_SIZE: ByteSize = ByteSize::mib(64);
/// An object is compressed in memory, and sent in one request.
const LARGEST_MAX_SIZE: ByteSize = ByteSize::gib(1);
const DEFAULT_MAX_WAIT: Duration = Duration::from_secs(5 * 60);
/// Servers other than AWS's mostly have no regions, and expect this one in a signature.
const DEFAULT_REGION_OF_ENDPOINT: &str = "us-east-1";

/// The declaration of `kind = "s3"`.
pub const KIND: SinkKind = SinkKind {
    name: "s3",
    keys: &[
        AWS_KEYS,
        &[
            ConfigKey("url", Shape::Text, "Like s3://bucket/prefix."),
            ConfigKey(
                "endpoint",
                Shape::Text,
                "The URL of a server other than AWS's (AWS_ENDPOINT_URL).",
            ),
            ConfigKey("tls", TLS, "The certificates to trust and to present."),
            ConfigKey(
                "max_size",
                Shape::Size,
                "The most bytes of events in an object, before compression (64MiB).",
            ),
            ConfigKey(
                "max_wait",
                Shape::Duration,
                "How long an event waits for its object to fill (5m).",
            ),
        ],
    ],
    read,
};

fn read(reader: &mut SinkReader) -> Result<Arc<dyn Sink>> {
    let table = &mut reader.table;
    let url = table.get("url");
    let endpoint = table.get("endpoint");
    let keys = AwsKeys::read(table)?;
    let tls = table.read("tls", read_tls)?;
    let max_size = table.read("max_size", read_max_size)?;
    let max_wait = table.read("max_wait", ConfigValue::duration)?;
    table.finish()?;

    let url = table.require("url", url)?;
    // Offline, the variables need not be set.
    if table.purpose() == Purpose::Offline {
        return Ok(offline_stand_in());
    }
    let endpoint = read_endpoint(endpoint.as_ref(), table)?;
    let default_region = endpoint.is_some().then_some(DEFAULT_REGION_OF_ENDPOINT);
    let region = keys.region(table, default_region)?;
    let location = Location::read(&url, endpoint, &region)?;
    let mut secrets = Secrets::default();
    let credentials = keys.credentials(table, &mut secrets)?;

    let sample = Request::without_body(Method::GET, location.listing_url());
    let connection = ConnectionKeys::for_uploads(tls);
    let mut http = connection.into_http_config(Some(&sample), secrets, None, Default::default())?;
    http.auth = Some(Arc::new(Auth {
        scheme: Box::new(SigV4::new(credentials, region, "s3".into())),
        // Only logins that are renewed are shared by their digest.
        digest: String::new(),
    }));
    Ok(Arc::new(S3Sink {
        location,
        limits: ObjectLimits {
            max_size: max_size.unwrap_or(DEFAULT_MAX_SIZE).as_u64(),
            max_wait: max_wait.unwrap_or(DEFAULT_MAX_WAIT),
        },
        endpoint: Endpoint {
            span: table.span.clone(),
            http: http.into(),
            sample: None,
        },
    }))
}

fn read_max_size(value: &ConfigValue) -> Result<ByteSize> {
    let size = value.size()?;
    value.check(
        size <= LARGEST_MAX_SIZE,
        format_args!("an object may have at most {LARGEST_MAX_SIZE}"),
    )?;
    Ok(size)
}

/// The settings of one `s3` sink.
struct S3Sink {
    location: Location,
    limits: ObjectLimits,
    endpoint: Endpoint,
}

#[async_trait]
impl Sink for S3Sink {
    fn open(self: Arc<Self>, client: Option<Arc<dyn HttpClient>>) -> Delivery {
        Delivery::Objects(self.limits, Arc::new(S3Writer(self.bucket(client))))
    }

    async fn probe(&self, client: Option<Arc<dyn HttpClient>>) -> Option<Result<()>> {
        Some(self.bucket(client).probe().await)
    }

    fn endpoint(&self) -> Option<&Endpoint> {
        Some(&self.endpoint)
    }

    fn collects_objects(&self) -> bool {
        true
    }

    fn digest(&self) -> u64 {
        self.endpoint.http.digest
    }
}

impl S3Sink {
    fn bucket(&self, client: Option<Arc<dyn HttpClient>>) -> Bucket {
        Bucket {
            location: self.location.clone(),
            client: client.expect("a sink with an endpoint gets a client"),
            secrets: self.endpoint.http.secrets.clone(),
        }
    }
}

/// Compresses and uploads objects.
struct S3Writer(Bucket);

#[async_trait]
impl ObjectWriter for S3Writer {
    async fn write(&self, mut object: Object<'_>) -> Result<()> {
        let mut packer = Packer::new(object.max_size.min(object.bytes));
        while let Some(lines) = object.chunks.try_next().await? {
            let parts;
            (packer, parts) = blocking::spawn(move || {
                let parts = packer.add(&lines);
                (packer, parts)
            })
            .await?;
            for part in parts? {
                self.put(object.source, object.name, part).await?;
            }
        }
        if let Some(part) = packer.finish_part()? {
            self.put(object.source, object.name, part).await?;
        }
        Ok(())
    }

    async fn probe(&self) -> Result<()> {
        self.0.probe().await
    }
}

impl S3Writer {
    async fn put(&self, source: &str, name: &str, part: Part) -> Result<()> {
        let file = format!("{name}-{:05}.ndjson.gz", part.number);
        self.0.put(&[source, &part.date, &file], part.gzip).await
    }
}
