//! A source's config, completed by what its modules turned out to export.

use anyhow::Result;
use http::StatusCode;
use sha2::{Digest, Sha256};

use super::SourceState;
use super::state::Bookmark;
use crate::config::{Dedupe, Emit, Source, Waiting};
use crate::json::Json;
use crate::logic::{AskUntil, Hook, Next, spell_time};
use crate::request::{Context, Request};

pub struct Rules {
    pub source: Source,
    pub is_split: bool,
    pub has_item_watermarks: bool,
    pub dedupe: Dedupe,
    /// Present if the source has `until`.
    pub waiting: Option<Waiting>,
}

impl Rules {
    pub fn new(source: Source, has: impl Fn(Hook) -> bool) -> Result<Self> {
        if let Some(place) = source.waiting_place.as_ref().filter(|_| !has(Hook::Until)) {
            return Err(place.error("this is for a source that waits, and this one has no `until`"));
        }
        let default_dedupe =
            if has(Hook::Key) || has(Hook::Watermark) { Dedupe::Changes } else { Dedupe::Off };
        Ok(Self {
            is_split: has(Hook::Split),
            has_item_watermarks: has(Hook::Watermark),
            dedupe: source.dedupe.unwrap_or(default_dedupe),
            waiting: has(Hook::Until).then_some(source.waiting),
            source,
        })
    }

    pub fn watermark<'a>(&'a self, state: &'a SourceState) -> Option<&'a Json> {
        state.watermark.as_ref().or(self.source.initial_watermark.as_ref())
    }

    pub fn accepts(&self, status: StatusCode) -> bool {
        self.source.route.success.contains(status) || status == StatusCode::NOT_MODIFIED
    }

    pub fn ask_until(&self, wait_is_over: bool) -> AskUntil {
        match self.waiting.filter(|_| !wait_is_over).map(|rules| rules.emit) {
            None => AskUntil::No,
            Some(Emit::Final) => AskUntil::BeforeItems,
            Some(Emit::Every) => AskUntil::AlongWithItems,
        }
    }

    pub(super) fn request(&self, state: &SourceState, bookmark: &Bookmark) -> Result<Request> {
        let context = Context::new(
            self.watermark(state),
            bookmark.cursor(),
            bookmark.page,
            &spell_time(bookmark.started),
        );
        match &bookmark.next {
            Some(Next::Url(url)) => self.source.request.render_to(url.clone(), &context),
            _ => self.source.request.render(&context),
        }
    }

    /// See [`Bookmark::requests`].
    pub(super) fn digest_requests(&self, state: &SourceState, bookmark: &Bookmark) -> String {
        let mut digest = Sha256::new_with_prefix([u8::from(self.source.atomic)]);
        let first_page = Bookmark::first_page(String::new(), bookmark.started);
        for request in
            [&first_page, bookmark].into_iter().flat_map(|page| self.request(state, page))
        {
            let mut headers: Vec<_> = request
                .headers
                .iter()
                .map(|(name, value)| (name.as_str(), value.as_bytes()))
                .collect();
            headers.sort_unstable();
            let body = request.body.as_ref().map(|body| &*body.bytes);
            digest.update(Json::of(&(request.method.as_str(), &request.url, headers, body)).text());
        }
        hex::encode(&digest.finalize()[..16])
    }
}
