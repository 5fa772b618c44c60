//! Runs the hooks for a trial. They read every slice of a large body, as they would in a poll, but
//! the [`TrialReading`] keeps only the items of the first.

use crate::hooks::slices::{Reading, SlicedBody, describe_disk_error};
use crate::hooks::{Hooks, Part};
use crate::model::hook::{HookCall, HookInput, HookOutcome};
use crate::model::page::{Item, RowCount};
use crate::runtime::PreparedSource;

/// What the hooks have made of a response.
pub struct TrialReading {
    pub outcome: HookOutcome,
    pub calls: Vec<HookCall>,
    /// Says that not all items are shown, if that is so.
    pub hint: Option<String>,
}

/// What the slices of a body hold.
#[derive(Default)]
struct Slices {
    /// The items of the first slice that has any.
    shown_items: Vec<Item>,
    item_count: usize,
    rows: RowCount,
    /// The calls for the slice that is shown, or for the one that has failed.
    calls: Vec<HookCall>,
}

/// Returns what the hooks of the `source` make of a response.
pub async fn read_response(source: &PreparedSource, input: &HookInput) -> TrialReading {
    let result = try_to_read(source, input).await;
    result.unwrap_or_else(|reason| TrialReading {
        outcome: HookOutcome::Broken(reason),
        calls: Vec::new(),
        hint: None,
    })
}

async fn try_to_read(source: &PreparedSource, input: &HookInput) -> Result<TrialReading, String> {
    let spec = &source.rules.source;
    if input.response.body_length() > spec.hooks.slice_limits.max_small_body
        && let Reading::InSlices(body) = source.hooks.plan_reading(input, spec)?
    {
        return read_in_slices(&source.hooks, &body).await;
    }
    let mut input = input.clone();
    input.response = input.response.into_memory().map_err(describe_disk_error)?;
    let (outcome, calls) = source.hooks.read(&input).await;
    Ok(TrialReading {
        outcome,
        calls,
        hint: None,
    })
}

async fn read_in_slices(hooks: &Hooks, body: &SlicedBody) -> Result<TrialReading, String> {
    let mut slices = Slices::default();
    let result = slices.read(hooks, body).await;
    let last = body.load(body.count() - 1).map_err(describe_disk_error)?;
    let (outcome, calls) = hooks.read_part(&last, Part::Rest(slices.rows), None).await;
    slices.calls.extend(calls);
    let hint = format!(
        "The body is read in {} slices, and has {} items. Only the first {} are tried here.",
        body.count(),
        slices.item_count,
        slices.shown_items.len()
    );
    // No slice is in the store, so the poll takes the shown items for the page's own.
    let mut outcome = outcome.after_slices(result.map(|()| 0));
    if let HookOutcome::Page(page) = &mut outcome {
        page.items = slices.shown_items;
    }
    Ok(TrialReading {
        outcome,
        calls: slices.calls,
        hint: Some(hint),
    })
}

impl Slices {
    async fn read(&mut self, hooks: &Hooks, body: &SlicedBody) -> Result<(), String> {
        for index in 0..body.count() {
            let input = body.load(index).map_err(describe_disk_error)?;
            let (outcome, calls) = hooks.read_part(&input, Part::Slice, None).await;
            let result = outcome.into_slice();
            if self.shown_items.is_empty() || result.is_err() {
                self.calls = calls;
            }
            let page = result.map_err(|reason| body.locate_error(index, &reason))?;
            self.rows.add(page.rows);
            self.item_count += page.items.len();
            if self.shown_items.is_empty() {
                self.shown_items = page.items;
            }
        }
        Ok(())
    }
}
