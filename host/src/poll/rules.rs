//! A source's config, completed by what its modules turned out to export.

use std::sync::Arc;

use anyhow::{Result, ensure};
use http::header::{IF_NONE_MATCH, RANGE};
use http::{Method, StatusCode};
use sha2::{Digest, Sha256};

use super::watermark::Watermark;
use crate::base::json::Json;
use crate::base::time::format_time;
use crate::model::event::Parent;
use crate::model::hook::{AskUntil, Hook, StatusMeaning};
use crate::model::page::NextPage;
use crate::model::request::kept::{Kept, KeptValues};
use crate::model::request::{Request, TemplateContext};
use crate::model::source::{DedupeMode, Emit, HookKind, SourceSpec, WaitSpec};
use crate::model::state::{Bookmark, SourceState};

pub struct PollRules {
    pub source: Arc<SourceSpec>,
    has_watermark: bool,
    has_keys: bool,
    pub is_split: bool,
    pub has_item_watermarks: bool,
    /// Whether the request asks for the items from the watermark on.
    pub(super) uses_watermark: bool,
    pub(super) paging: Paging,
    pub dedupe: DedupeMode,
    /// Present if the source has `until`.
    pub waiting: Option<WaitSpec>,
    /// See [`crate::logic::Logic::digest`].
    hooks_digest: String,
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
    fn of(source: &SourceSpec, has: &impl Fn(Hook) -> bool) -> Self {
        if !has(Hook::NextUrl) && !has(Hook::NextCursor) {
            return Self::None;
        }
        let is_paging = |hook| matches!(hook, Hook::NextUrl | Hook::NextCursor | Hook::CountRows);
        let is_in_body = |kind: &HookKind| match kind {
            HookKind::Jq { code, .. } => !["$links", "$headers", "$now"]
                .iter()
                .any(|name| code.contains(name)),
            HookKind::Module(_) => false,
        };
        let mut choices = source
            .hooks
            .choices
            .iter()
            .filter(|choice| is_paging(choice.hook));
        let is_jq = choices.clone().any(|choice| choice.hook != Hook::CountRows);
        if is_jq && choices.all(|choice| is_in_body(&choice.kind)) {
            Self::InBody
        } else {
            Self::Anywhere
        }
    }
}

impl PollRules {
    pub fn new(
        source: Arc<SourceSpec>,
        has: impl Fn(Hook) -> bool,
        hooks_digest: String,
    ) -> Result<Self> {
        if source.watermark.lookback.is_some()
            && !has(Hook::Watermark)
            && !has(Hook::ResponseWatermark)
        {
            return Err(source
                .span
                .error("`lookback` sets a watermark back, and this source has no `watermark`"));
        }
        if let Some(span) = source.wait.span.as_ref().filter(|_| !has(Hook::Until)) {
            return Err(span.error("this is for a source that waits, and this one has no `until`"));
        }
        let default_dedupe = if has(Hook::Key) || has(Hook::Watermark) {
            DedupeMode::Changes
        } else {
            DedupeMode::Off
        };
        let has_watermark = has(Hook::Watermark) || has(Hook::ResponseWatermark);
        Ok(Self {
            uses_watermark: has_watermark && source.fetch.request.mentions("watermark"),
            paging: Paging::of(&source, &has),
            is_split: has(Hook::Split),
            has_keys: has(Hook::Key),
            has_watermark,
            has_item_watermarks: has(Hook::Watermark),
            dedupe: source.dedupe.mode.unwrap_or(default_dedupe),
            waiting: has(Hook::Until).then(|| source.wait.clone()),
            hooks_digest,
            source,
        })
    }

    /// Whether a poll that is given up has delivered nothing.
    pub(super) fn holds_events(&self) -> bool {
        self.source.paging.atomic
            || self
                .waiting
                .as_ref()
                .is_some_and(|rules| rules.await_signal && rules.emit == Emit::Final)
    }

    /// A GET can be sent again if a commit fails; any other request must not get ahead of the store.
    pub(super) fn can_repeat_requests(&self) -> bool {
        self.source.fetch.request.method == Method::GET
    }

    /// Whether dedupe knows items by their keys.
    pub fn keeps_keys(&self) -> bool {
        self.has_keys && self.dedupe != DedupeMode::Off
    }

    /// Whether sources below it in a chain keep state for each of its keys.
    pub(super) fn is_keyed_parent(&self) -> bool {
        self.has_keys && !self.source.output.descendants.is_empty()
    }

    pub fn remembers_anything(&self) -> bool {
        self.has_watermark || self.dedupe != DedupeMode::Off || self.is_keyed_parent()
    }

    pub fn meaning_of(&self, status: StatusCode) -> StatusMeaning {
        if self
            .source
            .fetch
            .empty
            .as_ref()
            .is_some_and(|empty| empty.contains(status))
        {
            StatusMeaning::Empty
        } else if self.source.fetch.http.success.contains(status)
            || status == StatusCode::NOT_MODIFIED
        {
            StatusMeaning::Success
        } else {
            StatusMeaning::Refusal
        }
    }

    /// Whether the config expects a 206.
    pub(super) fn asks_for_a_part(&self) -> bool {
        self.source
            .fetch
            .request
            .headers
            .iter()
            .any(|(name, _)| name == RANGE)
            || self
                .source
                .fetch
                .http
                .success
                .names(StatusCode::PARTIAL_CONTENT)
    }

    pub fn ask_until(&self, wait_is_over: bool) -> AskUntil {
        match self
            .waiting
            .as_ref()
            .filter(|_| !wait_is_over)
            .map(|rules| rules.emit)
        {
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
        match &self.source.watermark.initial {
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
        let mut context = TemplateContext::new(
            watermark.as_ref(),
            bookmark.cursor(),
            bookmark.page,
            &format_time(bookmark.started),
            self.source.times,
        );
        if let Some(parent) = parent {
            context = parent.add_to(context);
        }
        if let Some(kept) = kept {
            context = context.with_kept(kept);
        }
        match &bookmark.next {
            Some(NextPage::Url(url)) => self.source.fetch.request.render_to(url.clone(), &context),
            _ => self.source.fetch.request.render(&context),
        }
    }

    fn watermark_to_send(&self, state: &SourceState) -> Result<Option<Json>> {
        let Some(watermark) = self.source.watermark(state) else {
            return Ok(None);
        };
        let Some(lookback) = self.source.watermark.lookback else {
            return Ok(Some(watermark));
        };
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
            .fetch
            .http
            .auth
            .as_ref()
            .filter(|auth| auth.scheme.is_in_url());
        digest(
            &format!(
                "{} {}{}",
                self.source.paging.atomic,
                self.source.paging.reverse,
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
        let is_eligible = self.source.fetch.etag
            && self.dedupe != DedupeMode::Off
            && self.waiting.is_none()
            && request.method == Method::GET;
        let auth = self
            .source
            .fetch
            .http
            .auth
            .as_ref()
            .map_or("", |auth| &auth.digest);
        let rest = format!(
            "{} {} {auth} {} {}",
            self.hooks_digest,
            self.dedupe == DedupeMode::Key,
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
