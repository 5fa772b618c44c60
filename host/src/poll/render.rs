//! Renders a source's [`Request`] for the page of a [`Bookmark`], and makes digests of requests.
//! The digests are stored, to show later whether a request has changed, so their input must stay
//! as it is.

use std::slice;
use std::sync::Arc;

use anyhow::{Result, ensure};
use http::Method;
use http::header::IF_NONE_MATCH;
use sha2::{Digest, Sha256};

use super::rules::{Pagination, PollRules};
use crate::base::json::Json;
use crate::base::time::format_time;
use crate::model::event::Parent;
use crate::model::hook::PollPosition;
use crate::model::page::NextPage;
use crate::model::request::kept::{Kept, KeptValues};
use crate::model::request::{IDEMPOTENCY_KEY, Request, TemplateContext};
use crate::model::source::DedupeMode;
use crate::model::state::{Bookmark, SourceState};

/// A digest keeps this many bytes of its SHA-256.
const DIGEST_BYTES: usize = 16;

impl PollRules {
    /// Renders the request for the page of `bookmark`.
    pub(super) fn request(
        &self,
        state: &SourceState,
        bookmark: &Bookmark,
        parent: Option<&Parent>,
    ) -> Result<Request> {
        let kept = if state.kept.is_empty() {
            None
        } else {
            Some(KeptValues::new(&state.kept))
        };
        self.render(state, bookmark, parent, kept)
    }

    /// Gives a request that submits something an `Idempotency-Key`, unless it has one.
    pub(super) fn add_idempotency_key(
        &self,
        state: &SourceState,
        bookmark: &Bookmark,
        request: &mut Request,
    ) {
        if !self.source.fetch.request.is_submission() {
            return;
        }
        let submission = state.submission.as_ref().unwrap_or(&bookmark.poll_id);
        // Under the same key, a server would give the first reading's response again.
        let suffix = if bookmark.is_second_reading() {
            " again"
        } else {
            ""
        };
        let prefix = format!("{submission} {}{suffix}", bookmark.page);
        let key = digest(&prefix, slice::from_ref(request));
        request
            .headers
            .entry(IDEMPOTENCY_KEY)
            .or_insert(key.parse().expect("it is hex"));
    }

    /// Returns what the hooks know of the poll when they read the page of `bookmark`.
    pub(super) fn position(
        &self,
        state: &SourceState,
        bookmark: &Bookmark,
        parent: Option<&Parent>,
    ) -> PollPosition {
        PollPosition {
            watermark: self.start_of(state, bookmark),
            cursor: bookmark.cursor().cloned(),
            page: bookmark.page,
            total: bookmark.total(),
            has_paged: state.full_page.is_some() || bookmark.page > 1,
            started: bookmark.started,
            parent: parent.cloned(),
            until: self.ask_until(bookmark.wait_is_over),
            window: bookmark.window.as_ref().map(|window| window.bounds.clone()),
        }
    }

    /// Returns what the templates of a first request have to keep while there is no watermark.
    pub(super) fn values_to_keep(
        &self,
        state: &SourceState,
        bookmark: &Bookmark,
        parent: Option<&Parent>,
    ) -> Result<Kept> {
        // The templates are rendered only so that `kept` records the values which they use.
        let kept = KeptValues::new(&state.kept);
        if let Some(initial) = &self.source.watermark.initial {
            initial.value(kept.clone(), bookmark.started, self.source.times)?;
        } else if self.mentions_watermark {
            self.render(state, bookmark, parent, Some(kept.clone()))?;
        }
        Ok(kept.used())
    }

    /// Returns the value of [`Bookmark::requests`]: a digest of the poll's first request and of the
    /// one for the page of `bookmark`.
    pub(super) fn digest_requests(
        &self,
        state: &SourceState,
        bookmark: &Bookmark,
        parent: Option<&Parent>,
    ) -> String {
        let first_page = bookmark.at_first_page();
        let requests: Vec<_> = [&first_page, bookmark]
            .into_iter()
            .filter_map(|page| self.request(state, page, parent).ok())
            .collect();
        // A stored link may hold an API key that goes in the query.
        let auth_digest = match &self.source.fetch.http.auth {
            Some(auth) if auth.scheme.is_in_url() => auth.digest.as_str(),
            _ => "",
        };
        let paging = &self.source.paging;
        let prefix = format!("{} {}{}", paging.atomic, paging.reverse, auth_digest);
        digest(&prefix, &requests)
    }

    /// Returns a digest of what must stay the same for an ETag to hold, or `None` if the request
    /// cannot use an ETag.
    pub(super) fn etag_conditions(
        &self,
        request: &Request,
        parent: Option<&Parent>,
    ) -> Option<String> {
        // With dedupe off, the same response is new events. A wait may turn on more than the body.
        let is_eligible = self.source.fetch.etag
            && self.dedupe != DedupeMode::Off
            && self.waiting.is_none()
            && !self.source.has_windows()
            && request.method == Method::GET
            && !request.headers.contains_key(IF_NONE_MATCH);
        if !is_eligible {
            return None;
        }
        let auth = self.source.fetch.http.auth.as_ref();
        let auth_digest = auth.map_or("", |auth| &auth.digest);
        let prefix = format!(
            "{} {} {auth_digest} {} {}",
            self.hooks_digest,
            self.dedupe == DedupeMode::Key,
            Json::of(&parent.map(|parent| &parent.context.outputs)),
            self.pagination == Pagination::Anywhere
        );
        Some(digest(&prefix, slice::from_ref(request)))
    }

    fn render(
        &self,
        state: &SourceState,
        bookmark: &Bookmark,
        parent: Option<&Parent>,
        kept: Option<Arc<KeptValues>>,
    ) -> Result<Request> {
        let watermark = self.watermark_to_send(state, bookmark)?;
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
        if let Some(window) = &bookmark.window {
            context = context.with_window(&window.bounds);
        }
        if let Some(kept) = kept {
            context = context.with_kept(kept);
        }
        let template = &self.source.fetch.request;
        match &bookmark.next {
            Some(NextPage::Url(url)) => template.render_with_url(url.clone(), &context),
            _ => template.render(&context),
        }
    }

    /// Returns the watermark of the pass, set back by `lookback`. An initial watermark that is no time
    /// is sent as it is.
    fn watermark_to_send(&self, state: &SourceState, bookmark: &Bookmark) -> Result<Option<Json>> {
        let Some(watermark) = self.start_of(state, bookmark) else {
            return Ok(None);
        };
        if self.source.watermark.lookback.is_none() || bookmark.continuation().is_some() {
            return Ok(Some(watermark));
        }
        let set_back = self.set_back_by_lookback(&watermark);
        ensure!(
            set_back.is_some() || state.watermark.is_none() || bookmark.is_resync(),
            "`lookback` needs a time, and the watermark is {watermark}; a number is one only with \
             `watermark_unit`"
        );
        Ok(Some(set_back.unwrap_or(watermark)))
    }

    /// Returns the watermark less `lookback`, if the source has that and the watermark is a time.
    pub fn set_back_by_lookback(&self, watermark: &Json) -> Option<Json> {
        let seconds = self.source.watermark.lookback?.as_secs_f64().ceil() as i64;
        self.read_watermark(watermark).set_back(seconds)
    }
}

/// Returns a digest in hex of `prefix` and the `requests`. The order of headers does not count.
fn digest(prefix: &str, requests: &[Request]) -> String {
    let mut hasher = Sha256::new_with_prefix(prefix);
    for request in requests {
        let mut headers: Vec<_> = request
            .headers
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_bytes()))
            .collect();
        headers.sort_unstable();
        let body = request.body.as_ref().map(|body| &*body.bytes);
        let summary = Json::of(&(request.method.as_str(), &request.url, headers, body));
        hasher.update(summary.text());
    }
    hex::encode(&hasher.finalize()[..DIGEST_BYTES])
}
