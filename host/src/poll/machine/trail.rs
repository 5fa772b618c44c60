//! A [`Trail`] records what a pass has requested and received, to notice pagination that repeats
//! itself, and a page that was fetched too early.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::quality::RandomState;

use crate::base::json::{Fingerprint, Json};
use crate::base::time::TimeSettings;
use crate::model::page::{Labels, Page};
use crate::model::request::Request;
use crate::model::response::Response;
use crate::poll::watermark::Watermark;

/// The requests of one pass and the pages that they gave, as hashes.
#[derive(Default)]
pub(super) struct Trail {
    requests: HashSet<u64>,
    pages: HashSet<u64>,
    /// With `parallel`, this has the last version of each key on the latest pages.
    versions: HashMap<u64, Version>,
    hasher: RandomState,
}

/// The item that a page has had for a key.
struct Version {
    page: u64,
    content: Fingerprint,
    watermark: Option<Json>,
}

impl Trail {
    /// Records that `request` has given `page`.
    pub fn add(&mut self, request: &Request, page: &Page, response: &Response) {
        self.add_request(request);
        self.pages.insert(self.hash_page(request, page, response));
    }

    /// Records that `request` has been answered.
    pub fn add_request(&mut self, request: &Request) {
        self.requests.insert(self.hash_request(request));
    }

    /// Records the items of the page of this `number`, and keeps them for `depth` more pages.
    pub fn add_versions(&mut self, page: &Page, number: u64, depth: u64) {
        if number.is_multiple_of(depth) {
            self.versions
                .retain(|_, version| version.page + depth > number);
        }
        for item in &page.items {
            if let Ok(Labels {
                key: Some(key),
                watermark,
                ..
            }) = &item.labels
            {
                let version = Version {
                    page: number,
                    content: item.fingerprint(),
                    watermark: watermark.clone(),
                };
                self.versions.insert(self.hasher.hash_one(key), version);
            }
        }
    }

    /// Returns whether a key of `page` has had another version on one of the latest pages, which may
    /// be the newer one.
    pub fn may_be_outdated(&self, page: &Page, times: TimeSettings) -> bool {
        page.items.iter().any(|item| {
            let earlier = item
                .key()
                .and_then(|key| self.versions.get(&self.hasher.hash_one(key)));
            let Some(earlier) = earlier else {
                return false;
            };
            let watermarks = Watermark::of_item(item, times).zip(earlier.watermark.as_ref());
            let is_newer =
                watermarks.is_some_and(|(own, other)| own.exceeds(&Watermark::read(other, times)));
            earlier.content.0 != item.fingerprint().0 && !is_newer
        })
    }

    /// Returns whether `next` is a recorded request, or the `current` one, which is not recorded
    /// yet.
    pub fn is_repeated(&self, next: &Request, current: Option<&Request>) -> bool {
        let hash = self.hash_request(next);
        self.requests.contains(&hash)
            || current.is_some_and(|current| self.hash_request(current) == hash)
    }

    /// Returns whether the same request has given the same items before.
    pub fn has_page(&self, request: &Request, page: &Page, response: &Response) -> bool {
        if !self.requests.contains(&self.hash_request(request)) {
            return false;
        }
        let hash = self.hash_page(request, page, response);
        self.pages.contains(&hash)
    }

    fn hash_request(&self, request: &Request) -> u64 {
        let headers: Vec<_> = request.headers.iter().collect();
        let body = request.body.as_ref().map(|body| &body.bytes);
        self.hasher.hash_one((&request.url, headers, body))
    }

    fn hash_page(&self, request: &Request, page: &Page, response: &Response) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        self.hash_request(request).hash(&mut hasher);
        for item in &page.items {
            // As in a second reading, the content counts only where there is no key.
            match &item.labels {
                Ok(Labels {
                    key: Some(key),
                    watermark,
                    ..
                }) => (key, watermark).hash(&mut hasher),
                _ => item.fingerprint().0.hash(&mut hasher),
            }
        }
        // Two pages whose rows were all left out differ only in their bodies.
        if page.items.is_empty() && page.rows.most > 0 {
            response.body.hash(&mut hasher);
        }
        hasher.finish()
    }
}
