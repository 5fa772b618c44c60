//! A [`DnsResolver`] looks up SRV records, and host names for a pool with its own name server.

use std::net::SocketAddr;

use anyhow::Result;
use hickory_resolver::TokioResolver;
use hickory_resolver::config::{NameServerConfig, ResolverConfig};
use hickory_resolver::proto::rr::RData;
use hickory_resolver::proto::rr::rdata::SRV;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::Url;

use crate::model::connection::FetchError;

/// This is added to each SRV weight, so that a target of weight 0 has a small chance too.
const MIN_WEIGHT: f64 = 0.01;

/// A DNS client. Its clones share one cache.
#[derive(Clone)]
pub struct DnsResolver(TokioResolver);

impl DnsResolver {
    /// Returns a resolver that asks `name_server`, or else the system's name servers.
    pub fn new(name_server: Option<SocketAddr>) -> Result<Self> {
        let Some(address) = name_server else {
            return Ok(Self(TokioResolver::builder_tokio()?.build()?));
        };
        let mut server = NameServerConfig::udp_and_tcp(address.ip());
        for connection in &mut server.connections {
            connection.port = address.port();
        }
        let config = ResolverConfig::from_name_servers(vec![server]);
        let builder = TokioResolver::builder_with_config(config, Default::default());
        Ok(Self(builder.build()?))
    }

    /// Looks up the SRV record that the host of `service` names. Returns a copy of `service` for
    /// each target, with that target's host and port, in the order in which to try them.
    pub async fn lookup_service(&self, service: &Url) -> Result<Vec<Url>, FetchError> {
        let name = service.host_str().unwrap_or_default();
        let failure = |reason: &str| {
            FetchError::Transient(format!("cannot look up the SRV record {name}: {reason}"))
        };
        let lookup = match self.0.srv_lookup(name).await {
            Ok(lookup) => lookup,
            Err(error) if error.is_no_records_found() => return Err(failure("there is none")),
            Err(error) => return Err(failure(&error.to_string())),
        };
        let records = lookup
            .answers()
            .iter()
            .filter_map(|answer| match &answer.data {
                RData::SRV(record) => Some(record),
                _ => None,
            });
        let urls: Vec<_> = rank(records)
            .filter_map(|record| target_url(service, record))
            .collect();
        if urls.is_empty() {
            return Err(failure("it names no host"));
        }
        Ok(urls)
    }
}

/// Orders the records by priority, and within one priority at random by weight (RFC 2782).
fn rank<'a>(records: impl Iterator<Item = &'a SRV>) -> impl Iterator<Item = &'a SRV> {
    let mut drawn: Vec<_> = records
        .map(|record| (record, weighted_draw(record.weight)))
        .collect();
    drawn.sort_by(|(left, left_draw), (right, right_draw)| {
        let by_priority = left.priority.cmp(&right.priority);
        by_priority.then(left_draw.total_cmp(right_draw))
    });
    drawn.into_iter().map(|(record, _)| record)
}

/// Returns a random number. Its chance of being the least of several is proportional to `weight`.
fn weighted_draw(weight: u16) -> f64 {
    -fastrand::f64().ln() / (f64::from(weight) + MIN_WEIGHT)
}

/// Returns `service` with the record's host and port, unless a URL cannot have them.
fn target_url(service: &Url, record: &SRV) -> Option<Url> {
    let host = record.target.to_ascii();
    let mut url = service.clone();
    url.set_host(Some(host.trim_end_matches('.'))).ok()?;
    url.set_port(Some(record.port)).ok()?;
    Some(url)
}

impl Resolve for DnsResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let resolver = self.0.clone();
        Box::pin(async move {
            let lookup = resolver.lookup_ip(name.as_str()).await?;
            // reqwest replaces port 0 with that of the URL.
            let addresses: Vec<_> = lookup.iter().map(|ip| SocketAddr::new(ip, 0)).collect();
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}
