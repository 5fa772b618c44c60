//! A [`Trail`] records what a pass has requested and received, to notice pagination that repeats
//! itself.

use std::collections::HashSet;
use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::quality::RandomState;

use crate::model::page::{Labels, Page};
use crate::model::request::Request;
use crate::model::response::Response;

/// The requests of one pass and the pages that they gave, as hashes.
#[derive(Default)]
pub(super) struct Trail {
    requests: HashSet<u64>,
    pages: HashSet<u64>,
    hasher: RandomState,
}

impl Trail {
    /// Records that `request` has given `page`.
    pub fn add(&mut self, request: &Request, page: &Page, response: &Response) {
        self.requests.insert(self.hash_request(request));
        self.pages.insert(self.hash_page(request, page, response));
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
