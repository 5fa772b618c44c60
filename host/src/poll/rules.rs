//! A source's config, completed by what its modules turned out to export.

use std::sync::Arc;

use anyhow::{Result, ensure};
use http::header::IF_NONE_MATCH;
use http::{Method, StatusCode};
use sha2::{Digest, Sha256};
use tracing::warn;

use super::state::Bookmark;
use super::{Parent, SourceState, Watermark};
use crate::Timestamp;
use crate::config::{Dedupe, Emit, Source, Waiting};
use crate::fetch::auth;
use crate::json::Json;
use crate::logic::{AskUntil, Hook, Next, spell_time};
use crate::request::{Context, Request};

pub struct Rules {
    pub source: Arc<Source>,
    has_watermark: bool,
    has_keys: bool,
    pub is_split: bool,
    pub has_item_watermarks: bool,
    pub dedupe: Dedupe,
    /// Present if the source has `until`.
    pub waiting: Option<Waiting>,
    /// See [`crate::logic::Logic::digest`].
    logic: String,
}

impl Rules {
    pub fn new(source: Arc<Source>, has: impl Fn(Hook) -> bool, logic: String) -> Result<Self> {
        if source.lookback.is_some() && !has(Hook::Watermark) && !has(Hook::ResponseWatermark) {
            return Err(source
                .place
                .error("`lookback` sets a watermark back, and this source has no `watermark`"));
        }
        if let Some(place) = source.waiting_place.as_ref().filter(|_| !has(Hook::Until)) {
            return Err(place.error("this is for a source that waits, and this one has no `until`"));
        }
        let default_dedupe =
            if has(Hook::Key) || has(Hook::Watermark) { Dedupe::Changes } else { Dedupe::Off };
        Ok(Self {
            is_split: has(Hook::Split),
            has_keys: has(Hook::Key),
            has_watermark: has(Hook::Watermark) || has(Hook::ResponseWatermark),
            has_item_watermarks: has(Hook::Watermark),
            dedupe: source.dedupe.unwrap_or(default_dedupe),
            waiting: has(Hook::Until).then_some(source.waiting),
            logic,
            source,
        })
    }

    pub fn watermark<'a>(&'a self, state: &'a SourceState) -> Option<&'a Json> {
        state.watermark.as_ref().or(self.source.initial_watermark.as_ref())
    }

    /// Whether a poll that is given up has delivered nothing.
    pub(super) fn holds_events(&self) -> bool {
        self.source.atomic
            || self.waiting.is_some_and(|rules| rules.await_signal && rules.emit == Emit::Final)
    }

    /// A GET can be sent again if a commit fails; any other request must not get ahead of the store.
    pub(super) fn can_repeat_requests(&self) -> bool {
        self.source.request.method == Method::GET
    }

    /// Whether dedupe knows items by their keys.
    pub fn keeps_keys(&self) -> bool {
        self.has_keys && self.dedupe != Dedupe::Off
    }

    pub fn remembers_anything(&self) -> bool {
        self.has_watermark || self.dedupe != Dedupe::Off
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

    pub(super) fn request(
        &self,
        state: &SourceState,
        bookmark: &Bookmark,
        parent: Option<&Parent>,
    ) -> Result<Request> {
        let watermark = self.watermark_to_send(state)?;
        let context = Context::new(
            watermark.as_ref(),
            bookmark.cursor(),
            bookmark.page,
            &spell_time(bookmark.started),
            self.source.times,
        );
        let context = if let Some(parent) = parent { parent.add_to(context) } else { context };
        match &bookmark.next {
            Some(Next::Url(url)) => self.source.request.render_to(url.clone(), &context),
            _ => self.source.request.render(&context),
        }
    }

    /// What is stored as the watermark when the poll ends.
    pub(super) fn next_watermark(&self, state: &SourceState, bookmark: &Bookmark) -> Option<Json> {
        let read = |json| Watermark::read(json, self.source.times);
        let greatest = bookmark.greatest_watermark.as_ref().and_then(|json| {
            match (bookmark.ceiling, read(json).time()) {
                (None, _) => Some(json.clone()),
                (Some(0), _) | (_, None) => None,
                (Some(ceiling), Some(time)) => {
                    let excess = time - Timestamp::from_timestamp(ceiling.into(), 0)?;
                    read(json).set_back((excess.as_seconds_f64().ceil() as i64).max(0))
                }
            }
        });
        let moves = |new: &Json| {
            let (new, Some(old)) =
                (Watermark::read(new, self.source.times), self.watermark(state).map(read))
            else {
                return true;
            };
            // An `initial_watermark` of 0 is just a way to say "everything".
            let is_placeholder =
                state.watermark.is_none() && !(new.is_text() && old.time().is_some());
            let moves = new.exceeds(&old) || (!new.is_like(&old) && is_placeholder);
            if !moves && !new.is_like(&old) {
                let [new, old] =
                    [new.json, old.json].map(|json| self.source.route.secrets.hide_in_json(json));
                warn!(
                    source = self.source.name,
                    "the watermark stays {old}, since {new} is of another kind; `poller state set` moves it"
                );
            }
            moves
        };
        bookmark.response_watermark.clone().or(greatest.filter(moves)).or(state.watermark.clone())
    }

    fn watermark_to_send(&self, state: &SourceState) -> Result<Option<Json>> {
        let (Some(watermark), Some(lookback)) = (self.watermark(state), self.source.lookback)
        else {
            return Ok(self.watermark(state).cloned());
        };
        let set_back = Watermark::read(watermark, self.source.times)
            .set_back(lookback.as_secs_f64().ceil() as i64);
        ensure!(
            set_back.is_some() || state.watermark.is_none(),
            "`lookback` needs a time, and the watermark is {watermark}; a number is one only with `watermark_unit`"
        );
        Ok(set_back.or(Some(watermark.clone())))
    }

    /// See [`Bookmark::requests`].
    pub(super) fn digest_requests(
        &self,
        state: &SourceState,
        bookmark: &Bookmark,
        parent: Option<&Parent>,
    ) -> String {
        let first_page = Bookmark::first_page(String::new(), bookmark.started);
        let requests: Vec<_> = [&first_page, bookmark]
            .into_iter()
            .flat_map(|page| self.request(state, page, parent))
            .collect();
        // A stored link may hold a key that goes in the query.
        let key = self
            .source
            .route
            .auth
            .as_ref()
            .filter(|auth| matches!(auth.method, auth::Method::Query { .. }));
        digest(
            &format!(
                "{} {}{}",
                self.source.atomic,
                self.source.reverse,
                key.map_or("", |auth| &auth.digest)
            ),
            &requests,
        )
    }

    /// What must stay the same for an ETag to hold; `None` if the request cannot use one.
    pub(super) fn etag_conditions(
        &self,
        request: &Request,
        parent: Option<&Parent>,
    ) -> Option<String> {
        // With dedupe off, the same answer is new events; and a wait may turn on more than the body.
        let is_eligible =
            self.dedupe != Dedupe::Off && self.waiting.is_none() && request.method == Method::GET;
        let auth = self.source.route.auth.as_ref().map_or("", |auth| &auth.digest);
        let rest = format!(
            "{} {} {auth} {}",
            self.logic,
            self.dedupe == Dedupe::Key,
            Json::of(&parent.map(|parent| &parent.context.outputs))
        );
        (is_eligible && !request.headers.contains_key(IF_NONE_MATCH))
            .then(|| digest(&rest, std::slice::from_ref(request)))
    }
}

pub(super) fn digest(prefix: &str, requests: &[Request]) -> String {
    let mut digest = Sha256::new_with_prefix(prefix);
    for request in requests {
        let mut headers: Vec<_> =
            request.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())).collect();
        headers.sort_unstable();
        let body = request.body.as_ref().map(|body| &*body.bytes);
        digest.update(Json::of(&(request.method.as_str(), &request.url, headers, body)).text());
    }
    hex::encode(&digest.finalize()[..16])
}
