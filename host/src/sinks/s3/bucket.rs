//! The two requests of the S3 API that the sink needs, and what their errors mean.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{ETAG, HeaderValue, IF_NONE_MATCH};
use http::{Method, StatusCode};
use md5::{Digest, Md5};
use tokio::time::timeout;

use super::location::Location;
use crate::base::blocking;
use crate::base::error::LoginRefused;
use crate::base::secrets::Secrets;
use crate::base::text;
use crate::model::connection::HttpClient;
use crate::model::request::{Body, Request};
use crate::model::response::Response;

/// A request gets this long, and the time that its body takes at [`MIN_BYTES_PER_SECOND`].
const BASE_TIMEOUT: Duration = Duration::from_secs(30);
const MIN_BYTES_PER_SECOND: u64 = 50_000;
const MAX_MESSAGE_BYTES: usize = 200;
/// Another server at a mistyped `endpoint` may answer 200 to anything.
const NOT_S3: &str = "the server does not answer as S3 does; check `endpoint`";

/// A client for the objects under one prefix.
pub struct Bucket {
    pub location: Location,
    /// It signs each request.
    pub client: Arc<dyn HttpClient>,
    pub secrets: Secrets,
}

impl Bucket {
    /// Writes an object, unless its key is taken. No key is used for two objects, so one that is
    /// there is from an earlier try, and its readers are spared a second notification.
    pub async fn put(&self, key_parts: &[&str], gzip: Vec<u8>) -> Result<()> {
        let mut request = Request::without_body(Method::PUT, self.location.object_url(key_parts));
        // A bucket with Object Lock refuses an upload without this checksum.
        let checksum = BASE64_STANDARD.encode(blocking::in_place(|| Md5::digest(&gzip)));
        request.headers.insert("content-md5", checksum.parse()?);
        request.body = Some(Body {
            content_type: HeaderValue::from_static("application/gzip"),
            bytes: gzip.into(),
        });
        self.put_if_absent(request)
            .await
            .with_context(|| format!("cannot write to {}", self.location))
    }

    async fn put_if_absent(&self, request: Request) -> Result<()> {
        let mut conditional = request.clone();
        conditional
            .headers
            .insert(IF_NONE_MATCH, HeaderValue::from_static("*"));
        let mut response = self.send(conditional).await?;
        match response.status {
            StatusCode::PRECONDITION_FAILED => return Ok(()),
            // Some servers have no conditional writes. An object is then replaced by its equal.
            StatusCode::NOT_IMPLEMENTED => response = self.send(request).await?,
            _ => {}
        }
        if !response.status.is_success() || error_field(&response, "Code").is_some() {
            return Err(self.describe(&response));
        }
        ensure!(response.headers.contains_key(ETAG), NOT_S3);
        Ok(())
    }

    /// Tests the login and the bucket's name. A login that may only write passes too.
    pub async fn probe(&self) -> Result<()> {
        let request = Request::without_body(Method::GET, self.location.listing_url());
        let result = self.send(request).await.and_then(|response| {
            let is_write_only =
                error_field(&response, "Code").is_some_and(|code| code == "AccessDenied");
            if is_write_only {
                return Ok(());
            }
            if !response.status.is_success() {
                return Err(self.describe(&response));
            }
            ensure!(
                String::from_utf8_lossy(&response.body).contains("<ListBucketResult"),
                NOT_S3
            );
            Ok(())
        });
        result.with_context(|| self.location.to_string())
    }

    async fn send(&self, request: Request) -> Result<Response> {
        let upload_seconds = request.body_bytes().len() as u64 / MIN_BYTES_PER_SECOND;
        let limit = BASE_TIMEOUT + Duration::from_secs(upload_seconds);
        match timeout(limit, self.client.fetch(request)).await {
            Ok(result) => result.map_err(|error| anyhow!("{}", error.text())),
            Err(_) => Err(anyhow!(
                "timed out: no answer within {}",
                text::duration(limit)
            )),
        }
    }

    /// Returns the error for a refusal. Of S3's own errors it quotes only the code and the message,
    /// since the rest repeats what was signed.
    fn describe(&self, response: &Response) -> Error {
        let status = response.status;
        let Some(code) = error_field(response, "Code") else {
            return anyhow!(
                "the server answered {status}{}",
                response.quote(&self.secrets)
            );
        };
        let message = error_field(response, "Message").unwrap_or_default();
        let detail = self.secrets.redact(&format!("{code}: {message}"));
        let detail = text::excerpt(&detail, MAX_MESSAGE_BYTES);
        match (code.as_str(), response.header("x-amz-bucket-region")) {
            (
                "InvalidAccessKeyId" | "SignatureDoesNotMatch" | "InvalidToken" | "ExpiredToken",
                _,
            ) => LoginRefused(format!("the credentials are refused ({detail})")).into(),
            ("AccessDenied", _) => anyhow!(
                "the login lacks `s3:PutObject` there, or the bucket's name is wrong ({detail})"
            ),
            ("NoSuchBucket", _) => anyhow!("the bucket does not exist; create it ({detail})"),
            ("PermanentRedirect" | "AuthorizationHeaderMalformed", Some(region)) => {
                anyhow!("the bucket is in another region; set `region = {region:?}`")
            }
            _ => anyhow!("the server answered {status} ({detail})"),
        }
    }
}

/// Returns the text of one element of S3's error document.
fn error_field(response: &Response, name: &str) -> Option<String> {
    let body = String::from_utf8_lossy(&response.body);
    let (_, error) = body.split_once("<Error")?;
    let (_, rest) = error.split_once(&format!("<{name}>"))?;
    let (text, _) = rest.split_once('<')?;
    Some(quick_xml::escape::unescape(text).ok()?.into_owned())
}
