//! Drives a [`Poll`] through one page, and records what happens in a [`TrialReport`]. The poll's
//! commits are dropped.

use std::path::Path;

use anyhow::Result;
use chrono::Utc;
use tracing::subscriber::{self, NoSubscriber};

use super::reading::TrialReading;
use super::report::{ShownItem, ShownNext, ShownRequest, ShownResponse, TrialReport};
use super::{hints, reading, saved};
use crate::http::Clients;
use crate::model::connection::HttpClient;
use crate::model::event::Parent;
use crate::model::hook::{HookInput, HookOutcome};
use crate::model::page::Page;
use crate::model::source::SourceSpec;
use crate::model::state::SourceState;
use crate::poll::{Decision, Disposition, FailureKind, Poll, PollReport, Step};
use crate::runtime::PreparedSource;
use crate::runtime::keys::load_state;
use crate::store::Store;

const FAILED_VERDICT: &str = "fail";
const RNG_SEED: u64 = 0;

/// Sends the request that the next poll would, unless there is a `saved_response`, and returns
/// what the hooks and the poll make of the response.
pub(super) async fn run(
    source: PreparedSource,
    store: &Store,
    clients: &mut Clients,
    parent: Option<Parent>,
    saved_response: Option<&Path>,
) -> Result<TrialReport> {
    let spec = &source.rules.source;
    let scope = match &parent {
        Some(parent) => parent.scope(&spec.name, "trial"),
        None => spec.scope(),
    };
    let mut loaded = load_state(store, &scope).await?;
    adapt_state(&mut loaded.state, saved_response);
    let now = Utc::now();
    let mut report = TrialReport {
        source: spec.name.clone(),
        watermark: spec.redacted_watermark(&loaded.state, Utc::now()),
        verdict: FAILED_VERDICT.into(),
        ..TrialReport::default()
    };

    let (mut poll, mut step) =
        without_log(|| Poll::start(&source.rules, &mut loaded, parent.as_ref(), now, RNG_SEED));
    poll.disable_retries();
    // A poll may store something before its first request. Here that is dropped.
    if matches!(&step, Step::Commit(_)) && poll.report().failure.is_none() {
        step = without_log(|| poll.committed(now));
    }
    report.page = poll.page();
    report.window = poll.window().map(|window| window.bounds.clone());
    if let Step::Fetch { request, .. } = step {
        let is_sent = saved_response.is_none();
        report.request = Some(ShownRequest::new(&request, spec.secrets(), is_sent));
        let result = match saved_response {
            Some(path) => Ok(saved::read_response(path, request.url)?),
            None => source.client(clients, true)?.fetch(request).await,
        };
        step = without_log(|| poll.fetched(result, Utc::now()));
    }
    if let Step::Read(input) = step {
        read_page(&source, &mut poll, &input, &mut report).await;
    }
    let PollReport { failure, cause, .. } = poll.report();
    if failure.is_some() && *cause != FailureKind::DeletionsHeld {
        record_failure(&mut report, failure.clone());
    }
    Ok(report)
}

/// Changes the loaded state so that the poll starts with a request whose response shows something.
fn adapt_state(state: &mut SourceState, saved_response: Option<&Path>) {
    // This request is no retry of a real one.
    state.submission = Some(format!("trial {}", Utc::now()));
    // A saved response is taken for a first page, and a poll with stored items fetches nothing.
    if let Some(bookmark) = &state.bookmark
        && (saved_response.is_some() || bookmark.has_stored_work())
    {
        state.bookmark = None;
    }
    // A 304 would show nothing.
    state.validator = None;
}

/// Runs the hooks on the response, and hands their outcome to the poll.
async fn read_page(
    source: &PreparedSource,
    poll: &mut Poll<'_>,
    input: &HookInput,
    report: &mut TrialReport,
) {
    let spec = &source.rules.source;
    let TrialReading {
        outcome,
        calls,
        hint,
    } = reading::read_response(source, input).await;
    report.response = Some(ShownResponse::new(&input.response, spec.secrets()));
    report.hooks = calls;
    report.verdict = outcome.verdict();
    let page = match &outcome {
        HookOutcome::Page(page) => Some(page.clone()),
        _ => None,
    };
    without_log(|| poll.read(&input.response, outcome, Utc::now()));
    if let Some(page) = page {
        report.hints = hints::for_page(&source.rules, &source.hooks, input, &page);
        report.hints.extend(hint);
        record_page(report, spec, page, poll.decisions());
    }
    let watermark = poll.watermark_so_far();
    report.next_watermark = watermark.map(|json| spec.secrets().redact_json(&json));
}

/// Records a page's items, in the order in which the poll has given them their `decisions`.
fn record_page(
    report: &mut TrialReport,
    source: &SourceSpec,
    mut page: Page,
    decisions: &[Decision],
) {
    report.rows = Some(page.rows.least);
    report.next = page.next.map(|next| ShownNext::new(next, source.secrets()));
    let mut default_decision = None;
    if source.paging.reverse {
        page.items.reverse();
        // The poll decides on the items of a reversed source only once it has the last page.
        if report.next.is_some() {
            default_decision = Some(Decision::plain(Disposition::Spooled));
        }
    }
    for (index, item) in page.items.into_iter().enumerate() {
        let decision = decisions.get(index).copied().or(default_decision);
        report.items.push(ShownItem::new(item, decision));
    }
}

/// Records that the poll has failed. A verdict of the hooks stays only if it explains that.
fn record_failure(report: &mut TrialReport, error: Option<String>) {
    report.error = error;
    let first_word = report.verdict.split(' ').next();
    if !matches!(first_word, Some("retry" | "refused")) {
        report.verdict = FAILED_VERDICT.into();
    }
}

/// Runs a step of the poll with the log turned off, since the poll logs as if it were real.
pub fn without_log<T>(step: impl FnOnce() -> T) -> T {
    subscriber::with_default(NoSubscriber::new(), step)
}
