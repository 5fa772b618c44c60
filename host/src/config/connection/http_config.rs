//! Turns [`ConnectionKeys`] into an [`HttpConfig`], with a default for each key that is not set.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use url::Url;

use super::{ConnectionKeys, request_limits};
use crate::base::secrets::Secrets;
use crate::config::{auth, digest};
use crate::model::connection::{HttpConfig, PoolConfig, Redirects};
use crate::model::request::{Origins, Request};
use crate::model::response::{BodyFormat, Statuses};

const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_READ_TIMEOUT: Duration = Duration::from_secs(60);
const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(90);
const DEFAULT_REQUEST_TIMEOUT: Duration = Duration::from_secs(10 * 60);
const DEFAULT_MAX_BODY: ByteSize = ByteSize::mib(64);
const DEFAULT_MAX_SLICED_BODY: ByteSize = ByteSize::gib(4);

impl ConnectionKeys<'_> {
    /// Reads `auth` and returns the finished HTTP config. Its own origins are those of `base_url`
    /// and that of the `sample` request, if one is known. `format` decides the `Accept` header.
    pub fn into_http_config(
        self,
        sample: Option<&Request>,
        mut secrets: Secrets,
        format: Option<BodyFormat>,
        success: Statuses,
    ) -> Result<HttpConfig> {
        if let Some(sample) = sample {
            sample.add_credentials_to(&mut secrets);
        }
        let auth = match &self.auth {
            Some(value) => Some(auth::read(value, &self, &mut secrets)?),
            None => None,
        };
        secrets.shrink_to_fit();
        let auth_digest = auth.as_ref().map(|auth| &auth.digest);
        let config_digest = digest((self.digest, &self.tls, auth_digest));

        let bases = self.base_urls()?;
        let sample_url = sample.map(|sample| &sample.url);
        let own_urls = bases.written().iter().chain(sample_url);
        let own_origins = own_urls.map(Url::origin).collect();

        let redirects = match self.follow_redirects {
            Some(false) => Redirects::None,
            Some(true) | None => Redirects::All,
        };
        let default_pause = self.retry_policy().delay_after(1, 1.0);
        let quota_account = if self.is_shared {
            0
        } else {
            digest(secrets.clone().credentials())
        };
        let limits = request_limits::with_implicit(self.limits, self.quota_owner);
        let pool = PoolConfig {
            connect_timeout: resolve_timeout(self.connect_timeout, DEFAULT_CONNECT_TIMEOUT),
            read_timeout: resolve_timeout(self.read_timeout, DEFAULT_READ_TIMEOUT),
            idle_timeout: resolve_timeout(self.idle_timeout, DEFAULT_IDLE_TIMEOUT),
            idle_per_host: request_limits::max_connections_per_host(&limits),
            tls: self.tls.unwrap_or_default(),
            dns: self.dns,
        };
        Ok(HttpConfig {
            digest: config_digest,
            bases,
            origins: Origins::new(own_origins, self.allow_origins.unwrap_or_default()).into(),
            secrets,
            auth: auth.map(Arc::new),
            event_signer: None,
            accept: format.unwrap_or(BodyFormat::Json).accept(),
            success,
            redirects,
            pool: pool.into(),
            limits: limits.into(),
            quota_account,
            default_pause,
            timeout: resolve_timeout(self.timeout, DEFAULT_REQUEST_TIMEOUT),
            max_body: self.max_body.unwrap_or(DEFAULT_MAX_BODY),
            max_sliced_body: self.max_body.unwrap_or(DEFAULT_MAX_SLICED_BODY),
        })
    }
}

/// Returns the configured timeout, or else the default. Zero turns the timeout off.
fn resolve_timeout(configured: Option<Duration>, default: Duration) -> Option<Duration> {
    let timeout = configured.unwrap_or(default);
    if timeout.is_zero() {
        None
    } else {
        Some(timeout)
    }
}
