//! The addresses behind a `base_url`: a list to fail over in, or a DNS SRV record.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use hickory_resolver::TokioResolver;
use hickory_resolver::config::{NameServerConfig, ResolverConfig};
use hickory_resolver::proto::rr::RData;
use url::Url;

use crate::model::connection::{BaseUrls, FetchError, HttpConfig};
use crate::model::request::Request;
use crate::model::response::Response;

/// After this long, an address that failed has its place in the order again.
const AVOID_FOR: Duration = Duration::from_secs(60);

pub struct Endpoints {
    http: Arc<HttpConfig>,
    dns: Option<Dns>,
    failed_at: Mutex<HashMap<Url, Instant>>,
}

impl Endpoints {
    pub fn new(http: Arc<HttpConfig>, dns: Option<Dns>) -> Self {
        Self {
            http,
            dns,
            failed_at: Mutex::default(),
        }
    }

    /// The places for `url`, best first, each with its base if it has one.
    pub async fn candidates(&self, url: &Url) -> Result<Vec<(Option<Url>, Url)>, FetchError> {
        let mut bases = match (&self.http.bases, &self.dns) {
            (BaseUrls::Service { url: service }, Some(dns)) if self.http.origins.is_home(url) => {
                let found = dns.addresses_of(service).await?;
                self.http
                    .origins
                    .add_discovered(found.iter().map(Url::origin));
                found
            }
            (BaseUrls::List(urls), _) if urls.len() > 1 => urls.clone(),
            _ => return Ok(vec![(None, url.clone())]),
        };
        // A link from one address is as good at another.
        let known = || {
            bases
                .iter()
                .chain(self.http.bases.written())
                .filter(|base| base.origin() == url.origin())
        };
        let below = |base: &Url| {
            url.path()
                .strip_prefix(base.path().trim_end_matches('/'))
                .filter(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let rest = known().find_map(below);
        if known().next().is_none() {
            return Ok(vec![(None, url.clone())]);
        }
        let failed_at = self.failed_at.lock().expect("no holder panics");
        bases.sort_by_key(|base| {
            failed_at
                .get(base)
                .copied()
                .filter(|time| time.elapsed() < AVOID_FOR)
        });
        let moved = |base: Url| {
            let mut moved = base.clone();
            moved.set_path(&rest.map_or(url.path().into(), |rest| {
                format!("{}{rest}", base.path().trim_end_matches('/'))
            }));
            moved.set_query(url.query());
            (Some(base), moved)
        };
        Ok(bases.into_iter().map(moved).collect())
    }

    /// Goes on to the next address if one cannot be reached.
    pub async fn first_to_answer<Sent>(
        &self,
        request: Request,
        send: impl Fn(Request) -> Sent,
    ) -> Result<Response, FetchError>
    where
        Sent: Future<Output = Result<Response, FetchError>>,
    {
        let mut result = Err(FetchError::Permanent("there is no address".into()));
        for (base, url) in self.candidates(&request.url).await? {
            result = send(Request {
                url,
                ..request.clone()
            })
            .await;
            if result
                .as_ref()
                .map_or_else(FetchError::is_retryable, |response| {
                    response.status.is_server_error()
                })
            {
                self.failed_at
                    .lock()
                    .expect("no holder panics")
                    .extend(base.map(|base| (base, Instant::now())));
            }
            if !matches!(result, Err(FetchError::Unreachable(_))) {
                break;
            }
        }
        result
    }
}

#[derive(Clone)]
pub struct Dns(TokioResolver);

impl Dns {
    pub fn new(server: Option<SocketAddr>) -> anyhow::Result<Self> {
        let Some(server) = server else {
            return Ok(Self(TokioResolver::builder_tokio()?.build()?));
        };
        let mut config = NameServerConfig::udp_and_tcp(server.ip());
        config
            .connections
            .iter_mut()
            .for_each(|connection| connection.port = server.port());
        Ok(Self(
            TokioResolver::builder_with_config(
                ResolverConfig::from_name_servers(vec![config]),
                Default::default(),
            )
            .build()?,
        ))
    }

    /// By priority, and within one at random by weight, as RFC 2782 has it.
    async fn addresses_of(&self, service: &Url) -> Result<Vec<Url>, FetchError> {
        let name = service.host_str().unwrap_or_default();
        let failed = |why: String| {
            FetchError::Transient(format!("cannot look up the SRV record {name}: {why}"))
        };
        let lookup = self.0.srv_lookup(name).await.map_err(|error| {
            failed(if error.is_no_records_found() {
                "there is none".into()
            } else {
                error.to_string()
            })
        })?;
        let records = lookup.answers().iter().filter_map(|record| {
            if let RData::SRV(record) = &record.data {
                Some(record)
            } else {
                None
            }
        });
        let mut ranked: Vec<_> = records
            .map(|record| {
                (
                    record.priority,
                    -fastrand::f64().ln() / (f64::from(record.weight) + 0.01),
                    record,
                )
            })
            .collect();
        ranked.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        let addresses = ranked.into_iter().filter_map(|(_, _, record)| {
            let mut url = service.clone();
            url.set_host(Some(record.target.to_ascii().trim_end_matches('.')))
                .ok()?;
            url.set_port(Some(record.port)).ok().map(|()| url)
        });
        Some(Vec::from_iter(addresses))
            .filter(|addresses| !addresses.is_empty())
            .ok_or_else(|| failed("it names no host".into()))
    }
}

impl reqwest::dns::Resolve for Dns {
    fn resolve(&self, name: reqwest::dns::Name) -> reqwest::dns::Resolving {
        let resolver = self.0.clone();
        Box::pin(async move {
            let addresses: Vec<_> = resolver
                .lookup_ip(name.as_str())
                .await?
                .iter()
                .map(|ip| SocketAddr::new(ip, 0))
                .collect();
            Ok(Box::new(addresses.into_iter()) as reqwest::dns::Addrs)
        })
    }
}
