//! Failover among the addresses of a `base_url`, which is a list or a DNS SRV record.
//!
//! [`Endpoints`] turns a request's URL into a [`Candidate`] for each address, and tries them in
//! order.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use url::Url;

use super::dns::DnsResolver;
use crate::model::connection::{BaseUrls, FetchError, HttpConfig};
use crate::model::request::Request;
use crate::model::response::Response;

/// An address that has failed is tried last for this long, and then has its old rank again.
const FAILURE_COOLDOWN: Duration = Duration::from_secs(60);

/// The addresses of one source or sink, and which of them have failed lately.
pub struct Endpoints {
    config: Arc<HttpConfig>,
    resolver: Option<Box<DnsResolver>>,
    /// The time of each base URL's last failure.
    failed_at: Mutex<HashMap<Url, Instant>>,
}

/// One URL that a request can be sent to.
pub struct Candidate {
    pub url: Url,
    /// The base URL that `url` was moved to, or `None` if there was nothing to choose from.
    base: Option<Url>,
}

impl Endpoints {
    /// Returns the endpoints of a config. An SRV record is looked up with `resolver`.
    pub fn new(config: Arc<HttpConfig>, resolver: Option<DnsResolver>) -> Self {
        Self {
            config,
            resolver: resolver.map(Box::new),
            failed_at: Mutex::default(),
        }
    }

    /// Calls `send` for the best address, and goes on to the next while one cannot be reached.
    pub async fn send_with_failover<Sent>(
        &self,
        request: Request,
        send: impl Fn(Request) -> Sent,
    ) -> Result<Response, FetchError>
    where
        Sent: Future<Output = Result<Response, FetchError>>,
    {
        let mut result = Err(FetchError::Permanent("there is no address".into()));
        for Candidate { url, base } in self.candidates(&request.url).await? {
            let request = Request {
                url,
                ..request.clone()
            };
            result = send(request).await;
            let has_failed = match &result {
                Ok(response) => response.status.is_server_error(),
                Err(error) => error.is_retryable(),
            };
            if has_failed && let Some(base) = base {
                self.note_failure(base);
            }
            if !matches!(result, Err(FetchError::Unreachable(_))) {
                break;
            }
        }
        result
    }

    /// Returns the URLs that a request for `url` can be sent to, best first.
    pub async fn candidates(&self, url: &Url) -> Result<Vec<Candidate>, FetchError> {
        let Some(mut bases) = self.failover_bases(url).await? else {
            return Ok(vec![Candidate::unchanged(url)]);
        };
        // A link from one address is as good at another.
        let mut same_origin = bases
            .iter()
            .chain(self.config.bases.written())
            .filter(|base| base.origin() == url.origin())
            .peekable();
        if same_origin.peek().is_none() {
            return Ok(vec![Candidate::unchanged(url)]);
        }
        let relative_path = same_origin.find_map(|base| path_below(base, url));
        self.sort_failed_last(&mut bases);
        let candidates = bases
            .into_iter()
            .map(|base| Candidate::moved_to(base, url, relative_path));
        Ok(candidates.collect())
    }

    /// Returns the base URLs to choose from for `url`, or `None` if there is no choice.
    async fn failover_bases(&self, url: &Url) -> Result<Option<Vec<Url>>, FetchError> {
        let origins = &self.config.origins;
        match (&self.config.bases, &self.resolver) {
            (BaseUrls::Service { url: service }, Some(resolver)) if origins.is_home(url) => {
                let bases = resolver.lookup_service(service).await?;
                origins.add_discovered(bases.iter().map(Url::origin));
                Ok(Some(bases))
            }
            (BaseUrls::List(bases), _) if bases.len() > 1 => Ok(Some(bases.clone())),
            _ => Ok(None),
        }
    }

    /// Moves the bases that have failed lately to the end, with the latest failure last.
    fn sort_failed_last(&self, bases: &mut [Url]) {
        let failed_at = self.failed_at.lock().expect("no holder panics");
        bases.sort_by_key(|base| {
            let last_failure = failed_at.get(base).copied();
            last_failure.filter(|time| time.elapsed() < FAILURE_COOLDOWN)
        });
    }

    /// Returns whether an address is being tried last because it has failed.
    pub fn has_recent_failure(&self) -> bool {
        let failed_at = self.failed_at.lock().expect("no holder panics");
        failed_at
            .values()
            .any(|time| time.elapsed() < FAILURE_COOLDOWN)
    }

    fn note_failure(&self, base: Url) {
        let mut failed_at = self.failed_at.lock().expect("no holder panics");
        failed_at.insert(base, Instant::now());
    }
}

impl Candidate {
    fn unchanged(url: &Url) -> Self {
        Self {
            url: url.clone(),
            base: None,
        }
    }

    /// Moves `url` to `base`. Without a `relative_path` to append, it keeps its whole path.
    fn moved_to(base: Url, url: &Url, relative_path: Option<&str>) -> Self {
        let mut moved = base.clone();
        match relative_path {
            Some(relative_path) => moved.set_path(&format!("{}{relative_path}", base_path(&base))),
            None => moved.set_path(url.path()),
        }
        moved.set_query(url.query());
        Self {
            url: moved,
            base: Some(base),
        }
    }
}

/// Returns the rest of the path of `url`, if that starts with the whole segments of `base`.
fn path_below<'a>(base: &Url, url: &'a Url) -> Option<&'a str> {
    url.path()
        .strip_prefix(base_path(base))
        .filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn base_path(base: &Url) -> &str {
    base.path().trim_end_matches('/')
}
