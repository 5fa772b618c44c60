//! A [`SourceSpec`] is one `[sources.NAME]` table, read and checked. Its keys are grouped by the
//! part of poller that reads them.

use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use encoding_rs::Encoding;
use serde::Serialize;

use super::commit::CommitTarget;
use super::connection::HttpConfig;
use super::copy_inputs::CopyInputsCell;
use super::hook::Hook;
use super::ids::{ConsumerId, Scope, WorkId};
use super::initial_watermark::InitialWatermark;
use super::request::kept::KeptValues;
use super::request::{Request, RequestTemplate};
use super::response::{BodyFormat, Statuses};
use super::retry::RetryPolicy;
use super::slice::SliceLimits;
use super::span::Span;
use super::state::{SourceState, WaitStatus};
use super::window::Progress;
use crate::base::json::Json;
use crate::base::schedule::{Backoff, Schedule};
use crate::base::secrets::Secrets;
use crate::base::time::{TimeSettings, Timestamp};

/// Everything that the config says about one source. Copies may share the parts that are in an `Arc`.
#[derive(Clone)]
pub struct SourceSpec {
    pub name: String,
    /// The source's table in the config file.
    pub span: Span,
    pub schedule: Schedule,
    /// How the source's times are read and written.
    pub times: TimeSettings,
    pub fetch: FetchSpec,
    pub hooks: Arc<HooksSpec>,
    pub watermark: Arc<WatermarkSpec>,
    pub dedupe: DedupeSpec,
    pub changes: ChangesSpec,
    pub paging: PagingSpec,
    pub wait: Arc<WaitSpec>,
    pub output: Arc<OutputSpec>,
    /// This is present if the source has `for_each`.
    pub chain: Option<Box<ChainSpec>>,
    /// This is filled if `each` has made the source.
    pub copy_inputs: CopyInputsCell,
}

/// What a source requests, and how.
#[derive(Clone)]
pub struct FetchSpec {
    pub request: RequestTemplate,
    /// The first request, as far as that is known before there is any state. Only a config that is
    /// read for probing keeps it.
    pub sample: Option<Box<Request>>,
    pub http: Arc<HttpConfig>,
    pub retry: RetryPolicy,
    /// Whether `If-None-Match` may be sent.
    pub etag: bool,
    /// The statuses that mean "no items and no next page".
    pub empty: Option<Statuses>,
    /// A digest of what the request asks for. A wait for another subject is another wait.
    pub subject: String,
    /// A digest of the request's body and headers as the config has them, credentials aside.
    pub written_digest: u64,
}

/// Which code reads a source's responses, and what it is told.
#[derive(Clone, PartialEq)]
pub struct HooksSpec {
    /// The hooks that are set one by one. They take precedence over those of `module`.
    pub choices: Vec<HookChoice>,
    /// The module that answers every other hook that it exports.
    pub module: Option<String>,
    /// The value that the hooks get as their settings.
    pub settings: Json,
    pub settings_span: Span,
    /// When the config is read offline, the error for a variable that the hooks need and lack.
    pub unset_variable: Option<String>,
    /// The format to read each body as. `None` leaves that to the response.
    pub format: Option<BodyFormat>,
    pub csv: Option<Box<CsvDialect>>,
    /// The charset of each body, in place of the one that the response declares.
    pub charset: Option<&'static Encoding>,
    /// No config key sets these. The simulation makes them small.
    pub slice_limits: SliceLimits,
}

impl HooksSpec {
    /// Returns the config's choice for a hook, if it sets that one by itself.
    pub fn choice(&self, hook: Hook) -> Option<&HookChoice> {
        self.choices.iter().find(|choice| choice.hook == hook)
    }

    /// Returns the expression of a hook, if it is written in jq.
    pub fn jq_code(&self, hook: Hook) -> Option<&str> {
        match &self.choice(hook)?.kind {
            HookKind::Jq { code, .. } => Some(code),
            HookKind::Module(_) => None,
        }
    }

    /// Returns whether the source may have a hook. What its `module` exports is not known here.
    pub fn may_have(&self, hook: Hook) -> bool {
        self.module.is_some() || self.choice(hook).is_some()
    }

    /// Returns whether any hook comes from one of the user's modules.
    pub fn uses_module(&self) -> bool {
        let is_module = |choice: &HookChoice| matches!(choice.kind, HookKind::Module(_));
        self.module.is_some() || self.choices.iter().any(is_module)
    }
}

/// Where a source's watermark starts, and how it is sent.
#[derive(Clone, PartialEq)]
pub struct WatermarkSpec {
    pub initial: Option<InitialWatermark>,
    /// How far each request sets the watermark back. With a `window`, that has it instead.
    pub lookback: Option<Duration>,
    pub window: Option<WindowSpec>,
}

/// How a source asks for one stretch of time after another.
#[derive(Clone, Copy, PartialEq)]
pub struct WindowSpec {
    /// The length of the longest window.
    pub length: Duration,
    /// A time is read again until it has been read this long after it has passed.
    pub lookback: Duration,
}

/// Which of a source's items are skipped as duplicates.
#[derive(Clone)]
pub struct DedupeSpec {
    /// The configured mode. `None` leaves it to the hooks that the source's modules turn out to
    /// export.
    pub mode: Option<DedupeMode>,
    /// How long a key is kept that no poll returns.
    pub remember: Duration,
}

/// How a source finds what an incremental poll cannot see, and what it leaves out at first.
#[derive(Clone)]
pub struct ChangesSpec {
    /// Whether a key that a whole listing lacks is deleted.
    pub deletes: bool,
    /// The share of its keys, in percent, that one listing may delete.
    pub max_deletes: f64,
    /// How often a poll starts from `initial_watermark`.
    pub resync: Option<Duration>,
    /// Whether the first poll delivers nothing, if the source says.
    pub skip_existing: Option<bool>,
    /// Whether that is so for its parent, which then holds for a child that does not say.
    pub parent_skips_existing: bool,
}

/// How a poll of several pages is read and delivered.
#[derive(Clone)]
pub struct PagingSpec {
    /// Whether the events are held until the last page is in.
    pub atomic: bool,
    /// Whether the events are delivered from last to first. This implies `atomic`.
    pub reverse: bool,
    pub max_pages: u64,
    /// The most that one poll may hold back or spool.
    pub max_held: ByteSize,
    /// Whether several pages are read in two passes. By default that depends on how they are
    /// requested.
    pub recheck: Option<bool>,
    /// How many requests one poll may have under way at once.
    pub parallel: usize,
}

/// Where a source's events go.
#[derive(Clone, Default, PartialEq)]
pub struct OutputSpec {
    /// The source's sinks, and the sources that run for each of its events.
    pub consumers: Vec<ConsumerId>,
    /// The sources below this one in its chains, at any depth.
    pub descendants: Vec<String>,
    /// Those of the `descendants` that have `revisit`.
    pub revisitors: Vec<String>,
    /// The children through which the `revisitors` learn of this source's keys.
    pub revisit_paths: Vec<ConsumerId>,
    /// Whether one of the `descendants` has `skip_existing`.
    pub has_skipping_descendant: bool,
    /// Whether the source is a parent or a child.
    pub is_in_chain: bool,
    /// Whether a consumer has a use for the headers of the source's responses.
    pub keeps_headers: bool,
}

/// How a source with `for_each` runs for the events of its parent.
#[derive(Clone)]
pub struct ChainSpec {
    /// The name of the source that `for_each` names.
    pub parent: String,
    pub span: Span,
    /// How many runs may be in progress at once.
    pub concurrency: usize,
    /// How long the run for one event is retried.
    pub expire: Duration,
    /// How often the source runs again for every key of its parent.
    pub revisit: Option<Duration>,
}

/// One hook that the config sets by itself, and the code that answers it.
#[derive(Clone, PartialEq)]
pub struct HookChoice {
    pub hook: Hook,
    pub span: Span,
    pub kind: HookKind,
}

/// The code that answers a hook.
#[derive(Clone, PartialEq)]
pub enum HookKind {
    /// A jq expression. `code` is run, and messages show it as `written`, without the values of
    /// variables.
    Jq { code: String, written: String },
    /// The module of this name.
    Module(String),
}

/// The value of `dedupe`, which says when an item is skipped.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DedupeMode {
    /// An item is skipped if it is unchanged since it was last seen.
    Changes,
    /// An item is skipped if its key has been seen, whatever its content.
    Key,
    /// No item is skipped for having come in an earlier poll.
    Off,
}

/// How a source polls until its `until` hook is true.
#[derive(Debug, Clone, PartialEq)]
pub struct WaitSpec {
    /// How the interval between polls grows, up to `max_interval`.
    pub backoff: Backoff,
    pub max_interval: Option<Duration>,
    pub max_polls: Option<u64>,
    /// The wait fails when this much time has passed since its first poll.
    pub deadline: Option<Duration>,
    pub emit: Emit,
    /// Whether the final events are held until `poller complete` releases them.
    pub await_signal: bool,
    /// The first of these keys that the config sets. Each of them needs an `until` hook.
    pub span: Option<Span>,
}

/// The value of `emit`, which says which responses of a wait are delivered.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Emit {
    /// Only the response that ends the wait is delivered.
    Final,
    /// Every response is delivered.
    Every,
}

/// The `csv` table of a source. The jq module gets it among its settings.
#[derive(Clone, Serialize, PartialEq)]
pub struct CsvDialect {
    pub delimiter: Option<u8>,
    pub quote: Option<Quote>,
    /// The number of lines to skip at the start.
    pub skip: u64,
    /// The names of the columns, if the config gives them.
    pub columns: Option<Vec<String>>,
}

/// The character that quotes a CSV field, or that there is none.
#[derive(Clone, Serialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Quote {
    None,
    Byte(u8),
}

impl SourceSpec {
    /// Returns the stored watermark, with the current value of each secret that it holds.
    pub fn watermark_with_current_secrets(&self, state: &SourceState) -> Option<Json> {
        let stored = state.watermark.as_ref()?;
        Some(
            self.secrets()
                .renew_in_watermark(stored, &state.secrets_in_watermark),
        )
    }

    /// Returns the stored watermark, or else the initial one. `now` counts only for a template whose
    /// value the state has not kept yet.
    pub fn watermark(&self, state: &SourceState, now: Timestamp) -> Option<Json> {
        match &state.watermark {
            Some(stored) => Some(stored.clone()),
            None => self.initial_watermark(state, now),
        }
    }

    /// Returns the watermark from which the source's first poll and its resyncs start.
    pub fn initial_watermark(&self, state: &SourceState, now: Timestamp) -> Option<Json> {
        let initial = self.watermark.initial.as_ref()?;
        let kept = KeptValues::new(&state.kept);
        // The template was tried when the config was read, so its errors have been reported.
        initial.value(kept, now, self.times).ok().flatten()
    }

    /// Returns the stored watermark, or else the initial one, with its secrets redacted.
    pub fn redacted_watermark(&self, state: &SourceState, now: Timestamp) -> Option<Json> {
        let watermark = self
            .watermark_with_current_secrets(state)
            .or_else(|| self.watermark(state, now))?;
        Some(self.secrets().redact_json(&watermark))
    }

    /// Returns whether the stored wait was for something other than what the source requests now.
    pub fn has_new_subject(&self, state: &SourceState) -> bool {
        state
            .wait_subject
            .as_ref()
            .is_some_and(|subject| *subject != self.fetch.subject)
    }

    /// Returns the stored status, unless that is of a wait for something else.
    pub fn status(&self, state: &SourceState) -> WaitStatus {
        match state.status {
            WaitStatus::Done | WaitStatus::Failed if self.has_new_subject(state) => {
                WaitStatus::Active
            }
            status => status,
        }
    }

    /// Returns how often the source runs again for every key of its parent, if it does.
    pub fn revisit(&self) -> Option<Duration> {
        self.chain.as_ref()?.revisit
    }

    /// Returns whether the source has `window`.
    pub fn has_windows(&self) -> bool {
        self.watermark.window.is_some()
    }

    /// Returns how far the source's history, resync and backfills have come.
    pub fn progress(&self, state: &SourceState, now: Timestamp) -> Vec<Progress> {
        match &state.windows {
            Some(windows) if self.has_windows() => windows.progress(now),
            _ => Vec::new(),
        }
    }

    /// Returns whether the source's first poll delivers nothing.
    pub fn skips_existing(&self) -> bool {
        let changes = &self.changes;
        changes
            .skip_existing
            .unwrap_or(changes.parent_skips_existing)
    }

    /// Returns the values of the source's config that must not be shown.
    pub fn secrets(&self) -> &Secrets {
        &self.fetch.http.secrets
    }

    /// Returns the identity of the source's task, and of its lease.
    pub fn work_id(&self) -> WorkId {
        match self.chain {
            Some(_) => WorkId::Consume(ConsumerId::Chain(self.name.clone())),
            None => WorkId::Poll(self.name.clone()),
        }
    }

    /// Returns the scope of a source that has no `for_each`.
    pub fn scope(&self) -> Scope {
        Scope::of_source(&self.name)
    }

    /// Returns where the commits of a source that has no `for_each` go.
    pub fn target(&self) -> CommitTarget {
        CommitTarget {
            scope: self.scope(),
            consumers: self.output.consumers.clone(),
            revisit_paths: self.output.revisit_paths.clone(),
            run: None,
        }
    }
}
