//! [`PollRules`] are a source's config, completed by the hooks that its modules turned out to
//! export. This file builds them and answers simple questions. `render.rs`, `timing.rs` and
//! `advance.rs` add the methods for requests, schedules and watermarks.

use std::sync::Arc;

use anyhow::Result;
use http::header::RANGE;
use http::{Method, StatusCode};

use super::watermark::Watermark;
use crate::base::json::Json;
use crate::model::hook::{Hook, StatusMeaning, UntilMode};
use crate::model::source::{DedupeMode, Emit, HookKind, SourceSpec, WaitSpec};

/// The jq variables through which a hook can depend on more than the body.
const NON_BODY_VARIABLES: [&str; 3] = ["$links", "$headers", "$now"];

/// All that decides how one source is polled. It is the same for each of the source's polls.
pub struct PollRules {
    pub source: Arc<SourceSpec>,
    /// Whether the source has `window`, or a `watermark` or a `response_watermark` hook.
    pub(super) has_watermark: bool,
    /// Whether the source has a `key` hook.
    pub has_keys: bool,
    /// Whether the source has a `deleted_when` hook.
    pub(super) has_tombstones: bool,
    /// Whether the source has a `split` hook. Without one, each response is one item.
    pub is_split: bool,
    /// Whether the source has a `watermark` hook.
    pub has_item_watermarks: bool,
    /// Whether a template of the request has the variable `watermark` or `window`.
    pub(super) mentions_watermark: bool,
    /// Whether the request asks for the items from the watermark on.
    pub uses_watermark: bool,
    /// Whether a poll that starts from the watermark may see only a part of the API's list.
    pub is_incremental: bool,
    pub(super) pagination: Pagination,
    /// The mode from the config, or else the default for the source's hooks.
    pub dedupe: DedupeMode,
    /// The settings of the wait, if the source has an `until` hook.
    pub waiting: Option<Arc<WaitSpec>>,
    /// A digest that changes when the hooks could answer differently.
    pub hooks_digest: Arc<str>,
    /// The same for the `compare` hook alone, if dedupe goes by one.
    pub(super) comparison_id: Option<String>,
}

/// Where the pagination hook finds the next page.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pagination {
    /// The source has no pagination hook.
    None,
    /// The hook reads only the body.
    InBody,
    /// The hook may read a header, which an ETag does not cover. Any module may do so.
    Anywhere,
}

impl Pagination {
    fn of(source: &SourceSpec, has_hook: &impl Fn(Hook) -> bool) -> Self {
        if !has_hook(Hook::NextUrl) && !has_hook(Hook::NextCursor) {
            return Self::None;
        }
        let finds_next_page = |hook| matches!(hook, Hook::NextUrl | Hook::NextCursor);
        let choices = &source.hooks.choices;
        // A hook that is not among the choices comes from the source's `module`.
        let is_chosen = choices.iter().any(|choice| finds_next_page(choice.hook));
        let all_read_only_body = choices
            .iter()
            .filter(|choice| finds_next_page(choice.hook) || choice.hook == Hook::CountRows)
            .all(|choice| reads_only_body(&choice.kind));
        if is_chosen && all_read_only_body {
            Self::InBody
        } else {
            Self::Anywhere
        }
    }
}

/// Returns whether a hook may leave items out, or end the paging, by the watermark.
fn hooks_use_watermark(source: &SourceSpec) -> bool {
    let mut expressions = Hook::ALL
        .into_iter()
        .filter_map(|hook| source.hooks.jq_code(hook));
    // What a module does is unknown, and `resync` is the user's way to say that it does.
    expressions.any(|code| code.contains("$watermark"))
        || (source.hooks.uses_module() && source.changes.resync.is_some())
}

fn reads_only_body(hook: &HookKind) -> bool {
    match hook {
        HookKind::Jq { code, .. } => !NON_BODY_VARIABLES.iter().any(|name| code.contains(name)),
        HookKind::Module(_) => false,
    }
}

impl PollRules {
    /// Returns the rules of `source`, whose hooks are those for which `has_hook` is true. It fails
    /// if a setting needs a hook that the source lacks.
    pub fn new(
        source: Arc<SourceSpec>,
        has_hook: impl Fn(Hook) -> bool,
        hooks_digest: Arc<str>,
        comparison_id: Option<String>,
    ) -> Result<Self> {
        let has_windows = source.has_windows();
        let has_watermark =
            has_windows || has_hook(Hook::Watermark) || has_hook(Hook::ResponseWatermark);
        if has_windows && has_hook(Hook::Until) {
            let message = "windows go on for ever, so `window` does not go with `until`";
            return Err(source.span.error(message));
        }
        if source.watermark.lookback.is_some() && !has_watermark {
            let message = "`lookback` sets a watermark back, and this source has no `watermark`";
            return Err(source.span.error(message));
        }
        if let Some(span) = &source.wait.span
            && !has_hook(Hook::Until)
        {
            return Err(span.error("this is for a source that waits, and this one has no `until`"));
        }
        let identifying_hooks = [Hook::Key, Hook::Watermark, Hook::Compare];
        let default_dedupe = if has_windows || identifying_hooks.into_iter().any(&has_hook) {
            DedupeMode::Changes
        } else {
            DedupeMode::Off
        };
        let mentions_watermark = has_windows || source.fetch.request.mentions("watermark");
        let dedupe = source.dedupe.mode.unwrap_or(default_dedupe);
        let rules = Self {
            is_incremental: has_watermark && (mentions_watermark || hooks_use_watermark(&source)),
            has_tombstones: has_hook(Hook::DeletedWhen),
            comparison_id: if dedupe == DedupeMode::Changes {
                comparison_id
            } else {
                None
            },
            mentions_watermark,
            uses_watermark: has_watermark && mentions_watermark,
            pagination: Pagination::of(&source, &has_hook),
            is_split: has_hook(Hook::Split),
            has_keys: has_hook(Hook::Key),
            has_watermark,
            has_item_watermarks: has_hook(Hook::Watermark),
            dedupe,
            waiting: has_hook(Hook::Until).then(|| source.wait.clone()),
            hooks_digest,
            source,
        };
        rules.check_change_capture()?;
        Ok(rules)
    }

    /// Returns advice if the request asks for a stretch that starts at the watermark and has an end.
    /// The watermark would never get past the first such stretch without an item.
    pub fn hand_made_window_advice(&self) -> Option<&'static str> {
        let source = &self.source;
        let is_hand_made =
            self.has_item_watermarks && source.fetch.request.has_window_from_watermark();
        is_hand_made.then_some(
            "the request ends a fixed time after the watermark, so polling stalls at the first \
             stretch without items; set `window` in place of `watermark`, and use `window.start` \
             and `window.end`",
        )
    }

    /// Returns whether dedupe knows items by their keys.
    pub fn keeps_keys(&self) -> bool {
        self.has_keys && self.dedupe != DedupeMode::Off
    }

    /// Returns whether a poll leaves a watermark or keys that a later poll uses.
    pub fn remembers_anything(&self) -> bool {
        self.has_watermark || self.dedupe != DedupeMode::Off || self.is_keyed_parent()
    }

    /// Returns what the source's `empty` and `success` settings make of a status.
    pub fn status_meaning(&self, status: StatusCode) -> StatusMeaning {
        let success = &self.source.fetch.http.success;
        if self.means_empty(status) {
            StatusMeaning::Empty
        } else if success.contains(status) || status == StatusCode::NOT_MODIFIED {
            StatusMeaning::Success
        } else {
            StatusMeaning::Refusal
        }
    }

    /// Returns whether and when the `until` hook runs on a page. `wait_is_over` says that an
    /// earlier page has ended the wait.
    pub fn ask_until(&self, wait_is_over: bool) -> UntilMode {
        match &self.waiting {
            Some(wait) if !wait_is_over => match wait.emit {
                Emit::Final => UntilMode::BeforeItems,
                Emit::Every => UntilMode::AlongWithItems,
            },
            _ => UntilMode::No,
        }
    }

    /// Returns whether the status is listed under `empty`.
    pub(super) fn means_empty(&self, status: StatusCode) -> bool {
        let empty = self.source.fetch.empty.as_ref();
        empty.is_some_and(|statuses| statuses.contains(status))
    }

    /// Returns whether the config expects a 206, by a `Range` header or by naming the status.
    pub(super) fn expects_partial_content(&self) -> bool {
        let fetch = &self.source.fetch;
        let has_range = fetch.request.headers.iter().any(|(name, _)| name == RANGE);
        has_range || fetch.http.success.names(StatusCode::PARTIAL_CONTENT)
    }

    /// Returns whether events are held until the poll's end, so that an abandoned poll has
    /// delivered nothing.
    pub(super) fn holds_events(&self) -> bool {
        let holds_final_events = |wait: &WaitSpec| wait.await_signal && wait.emit == Emit::Final;
        self.source.paging.atomic || self.waiting.as_deref().is_some_and(holds_final_events)
    }

    /// Returns whether a request can be sent again if a commit fails, as a GET can. Any other
    /// request must not get ahead of the store.
    pub(super) fn can_repeat_requests(&self) -> bool {
        self.source.fetch.request.method == Method::GET
    }

    /// Returns whether the pages have to be read twice. `is_by_position` is called only if the
    /// config leaves that open.
    pub(super) fn needs_recheck(&self, is_by_position: impl FnOnce() -> bool) -> bool {
        self.uses_watermark && self.source.paging.recheck.unwrap_or_else(is_by_position)
    }

    /// Returns whether the server is sure to answer this `page` before the next.
    pub(super) fn reads_in_order(&self, page: u64) -> bool {
        page == 1 || self.source.paging.parallel == 1
    }

    /// Returns whether the sources below this one in a chain keep state for each of its keys.
    pub(super) fn is_keyed_parent(&self) -> bool {
        self.has_keys && !self.source.output.descendants.is_empty()
    }

    /// Reads a watermark with the source's time zone and unit.
    pub fn read_watermark<'a>(&self, json: &'a Json) -> Watermark<'a> {
        Watermark::read(json, self.source.times)
    }
}
