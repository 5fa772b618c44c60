//! Where a source's requests may go, and where its credentials may. [`Origins`] knows the home
//! origins, which get both, and an [`OriginPattern`] for each other one that may get requests.

use std::collections::HashSet;
use std::sync::RwLock;

use anyhow::{Result, ensure};
use url::{Origin, Url};

/// The origins that one source or sink may send requests to.
#[derive(Debug)]
pub struct Origins {
    /// The origins that the config names in `base_url` or `url`.
    home: Vec<Origin>,
    /// The origins that an SRV record has named since. They count as home.
    discovered: RwLock<HashSet<Origin>>,
    /// The entries of `allow_origins`.
    allowed: Vec<OriginPattern>,
}

impl PartialEq for Origins {
    /// Compares what the configs say. Equal ones will discover the same.
    fn eq(&self, other: &Self) -> bool {
        self.home == other.home && self.allowed == other.allowed
    }
}

impl Origins {
    /// Returns the origins of a config, with none discovered yet.
    pub fn new(home: Vec<Origin>, allowed: Vec<OriginPattern>) -> Self {
        Self {
            home,
            discovered: RwLock::default(),
            allowed,
        }
    }

    /// Adds the targets of an SRV record to the home origins.
    pub fn add_discovered(&self, origins: impl Iterator<Item = Origin>) {
        let mut discovered = self.discovered.write().expect("no holder panics");
        discovered.extend(origins);
    }

    /// Returns whether credentials and the configured headers go along to this URL.
    pub fn is_home(&self, url: &Url) -> bool {
        let origin = url.origin();
        if self.home.contains(&origin) {
            return true;
        }
        let discovered = self.discovered.read().expect("no holder panics");
        discovered.contains(&origin)
    }

    /// Fails unless a hook or a value in a template may send a request to this URL.
    pub fn permit(&self, url: &Url) -> Result<()> {
        ensure!(
            self.is_home(url) || self.allowed.iter().any(|pattern| pattern.matches(url)),
            "the request would go to another origin; if that is meant, \
             set `allow_origins = [\"{}\"]`",
            url.origin().ascii_serialization()
        );
        Ok(())
    }
}

/// One entry of `allow_origins`. It is an origin like `https://files.example`, or a wildcard like
/// `https://*.cdn.example` for every name below that one.
#[derive(Debug, Clone, PartialEq)]
pub struct OriginPattern {
    /// The entry without its `*.`.
    origin: Url,
    is_wildcard: bool,
}

impl OriginPattern {
    /// Parses an entry. It returns `None` if that is more than an origin, or has any other `*`.
    pub fn parse(text: &str) -> Option<Self> {
        let without_wildcard = text.replacen("://*.", "://", 1);
        let origin = Url::parse(&without_wildcard).ok()?;
        let is_only_an_origin =
            origin.as_str().trim_end_matches('/') == origin.origin().ascii_serialization();
        if !is_only_an_origin || without_wildcard.contains('*') {
            return None;
        }
        Some(Self {
            origin,
            is_wildcard: without_wildcard != text,
        })
    }

    fn matches(&self, url: &Url) -> bool {
        if !self.is_wildcard {
            return url.origin() == self.origin.origin();
        }
        is_subdomain(url, &self.origin)
            && url.scheme() == self.origin.scheme()
            && url.port() == self.origin.port()
    }
}

fn is_subdomain(url: &Url, parent: &Url) -> bool {
    match (url.domain(), parent.domain()) {
        (Some(name), Some(parent_name)) => name
            .strip_suffix(parent_name)
            .is_some_and(|labels| labels.ends_with('.')),
        _ => false,
    }
}
