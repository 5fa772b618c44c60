//! A source's config, completed by what its modules turned out to export.

use std::sync::Arc;

use anyhow::{Result, ensure};
use http::header::{IF_NONE_MATCH, RANGE};
use http::{Method, StatusCode};
use sha2::{Digest, Sha256};

use super::state::Bookmark;
use super::{Parent, SourceState, Watermark};
use crate::config::{Dedupe, Emit, HookKind, Source, Waiting};
use crate::fetch::auth;
use crate::json::Json;
use crate::logic::{AskUntil, Hook, Next, StatusMeaning, spell_time};
use crate::request::kept::{Kept, KeptValues};
use crate::request::{Context, Request};

pub struct Rules {
    pub source: Arc<Source>,
    has_watermark: bool,
    has_keys: bool,
    pub is_split: bool,
    pub has_item_watermarks: bool,
    /// Whether the request asks for the items from the watermark on.
    pub(super) uses_watermark: bool,
    pub(super) paging: Paging,
    pub dedupe: Dedupe,
    /// Present if the source has `until`.
    pub waiting: Option<Waiting>,
    /// See [`crate::logic::Logic::digest`].
    logic: String,
}

/// Where the paging hook finds the next page.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Paging {
    None,
    InBody,
    /// In a header, which an ETag does not cover. A module may look there too.
    Anywhere,
}

impl Paging {
    fn of(source: &Source, has: &impl Fn(Hook) -> bool) -> Self {
        if !has(Hook::NextUrl) && !has(Hook::NextCursor) {
            return Self::None;
        }
        let is_paging = |hook| matches!(hook, Hook::NextUrl | Hook::NextCursor | Hook::CountRows);
        let is_in_body = |kind: &HookKind| match kind {
            HookKind::Jq { code, .. } => {
                !["$links", "$headers", "$now"].iter().any(|name| code.contains(name))
            }
            HookKind::Module(_) => false,
        };
        let mut choices = source.hooks.iter().filter(|choice| is_paging(choice.hook));
        let is_jq = choices.clone().any(|choice| choice.hook != Hook::CountRows);
        if is_jq && choices.all(|choice| is_in_body(&choice.kind)) {
            Self::InBody
        } else {
            Self::Anywhere
        }
    }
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
        let has_watermark = has(Hook::Watermark) || has(Hook::ResponseWatermark);
        Ok(Self {
            uses_watermark: has_watermark && source.request.mentions("watermark"),
            paging: Paging::of(&source, &has),
            is_split: has(Hook::Split),
            has_keys: has(Hook::Key),
            has_watermark,
            has_item_watermarks: has(Hook::Watermark),
            dedupe: source.dedupe.unwrap_or(default_dedupe),
            waiting: has(Hook::Until).then_some(source.waiting),
            logic,
            source,
        })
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

    /// Whether sources below it in a chain keep state for each of its keys.
    pub(super) fn is_keyed_parent(&self) -> bool {
        self.has_keys && !self.source.descendants.is_empty()
    }

    pub fn remembers_anything(&self) -> bool {
        self.has_watermark || self.dedupe != Dedupe::Off || self.is_keyed_parent()
    }

    pub fn meaning_of(&self, status: StatusCode) -> StatusMeaning {
        if self.source.empty.as_ref().is_some_and(|empty| empty.contains(status)) {
            StatusMeaning::Empty
        } else if self.source.route.success.contains(status) || status == StatusCode::NOT_MODIFIED {
            StatusMeaning::Success
        } else {
            StatusMeaning::Refusal
        }
    }

    /// Whether the config expects a 206.
    pub(super) fn asks_for_a_part(&self) -> bool {
        self.source.request.headers.iter().any(|(name, _)| name == RANGE)
            || self.source.route.success.names(StatusCode::PARTIAL_CONTENT)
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
        let kept = (!state.kept.is_empty()).then(|| KeptValues::new(&state.kept));
        self.render(state, bookmark, parent, kept)
    }

    /// Returns what the templates of a first request have to keep, now that there is no watermark.
    pub(super) fn values_to_keep(
        &self,
        state: &SourceState,
        bookmark: &Bookmark,
        parent: Option<&Parent>,
    ) -> Result<Kept> {
        let kept = KeptValues::new(&state.kept);
        match &self.source.initial_watermark {
            Some(initial) => {
                drop(initial.value(kept.clone(), bookmark.started, self.source.times)?)
            }
            None => drop(self.render(state, bookmark, parent, Some(kept.clone()))?),
        }
        Ok(kept.used())
    }

    fn render(
        &self,
        state: &SourceState,
        bookmark: &Bookmark,
        parent: Option<&Parent>,
        kept: Option<Arc<KeptValues>>,
    ) -> Result<Request> {
        let watermark = self.watermark_to_send(state)?;
        let mut context = Context::new(
            watermark.as_ref(),
            bookmark.cursor(),
            bookmark.page,
            &spell_time(bookmark.started),
            self.source.times,
        );
        if let Some(parent) = parent {
            context = parent.add_to(context);
        }
        if let Some(kept) = kept {
            context = context.with_kept(kept);
        }
        match &bookmark.next {
            Some(Next::Url(url)) => self.source.request.render_to(url.clone(), &context),
            _ => self.source.request.render(&context),
        }
    }

    fn watermark_to_send(&self, state: &SourceState) -> Result<Option<Json>> {
        let Some(watermark) = self.source.watermark(state) else { return Ok(None) };
        let Some(lookback) = self.source.lookback else { return Ok(Some(watermark)) };
        let set_back = Watermark::read(&watermark, self.source.times)
            .set_back(lookback.as_secs_f64().ceil() as i64);
        ensure!(
            set_back.is_some() || state.watermark.is_none(),
            "`lookback` needs a time, and the watermark is {watermark}; a number is one only with `watermark_unit`"
        );
        Ok(set_back.or(Some(watermark)))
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
        let is_eligible = self.source.etag
            && self.dedupe != Dedupe::Off
            && self.waiting.is_none()
            && request.method == Method::GET;
        let auth = self.source.route.auth.as_ref().map_or("", |auth| &auth.digest);
        let rest = format!(
            "{} {} {auth} {} {}",
            self.logic,
            self.dedupe == Dedupe::Key,
            Json::of(&parent.map(|parent| &parent.context.outputs)),
            self.paging == Paging::Anywhere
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
