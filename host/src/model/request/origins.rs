//! Where a source's requests may go, and where its credentials may.

use std::collections::HashSet;
use std::sync::{Arc, RwLock};

use anyhow::{Result, ensure};
use url::{Origin, Url};

#[derive(Debug, Clone)]
pub struct Origins {
    /// Those that the config names as `base_url` or `url`.
    home: Vec<Origin>,
    /// Those that an SRV record has named since.
    discovered: Arc<RwLock<HashSet<Origin>>>,
    allowed: Vec<OriginPattern>,
}

impl Origins {
    pub fn new(home: Vec<Origin>, allowed: Vec<OriginPattern>) -> Self {
        Self {
            home,
            discovered: Arc::default(),
            allowed,
        }
    }

    pub fn add_discovered(&self, origins: impl Iterator<Item = Origin>) {
        self.discovered
            .write()
            .expect("no holder panics")
            .extend(origins);
    }

    /// Whether credentials and the configured headers go along to this URL.
    pub fn is_home(&self, url: &Url) -> bool {
        let origin = url.origin();
        self.home.contains(&origin)
            || self
                .discovered
                .read()
                .expect("no holder panics")
                .contains(&origin)
    }

    /// Whether a hook or a value in a template may send a request to this URL.
    pub fn permit(&self, url: &Url) -> Result<()> {
        ensure!(
            self.is_home(url) || self.allowed.iter().any(|pattern| pattern.matches(url)),
            "the request would go to another origin; if that is meant, set `allow_origins = [\"{}\"]`",
            url.origin().ascii_serialization()
        );
        Ok(())
    }
}

/// `https://files.example`, or `https://*.cdn.example` for every name below that one.
#[derive(Debug, Clone)]
pub struct OriginPattern {
    origin: Url,
    is_wildcard: bool,
}

impl OriginPattern {
    pub fn parse(text: &str) -> Option<Self> {
        let plain = text.replacen("://*.", "://", 1);
        let origin = Url::parse(&plain).ok()?;
        let is_bare =
            origin.as_str().trim_end_matches('/') == origin.origin().ascii_serialization();
        (is_bare && !plain.contains('*')).then_some(Self {
            origin,
            is_wildcard: plain != text,
        })
    }

    fn matches(&self, url: &Url) -> bool {
        if !self.is_wildcard {
            return url.origin() == self.origin.origin();
        }
        let subdomain = url
            .domain()
            .zip(self.origin.domain())
            .and_then(|(name, parent)| name.strip_suffix(parent));
        subdomain.is_some_and(|subdomain| subdomain.ends_with('.'))
            && (url.scheme(), url.port()) == (self.origin.scheme(), self.origin.port())
    }
}
