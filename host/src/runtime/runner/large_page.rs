//! Takes the steps for a page whose body is large, and so is on disk.
//!
//! If the hooks allow it, they read the body in slices, several at a time, and the poll stores each
//! slice in its order. Otherwise the body is loaded whole, once there is room for it in memory.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};

use super::steps::StepExecutor;
use crate::base::blocking;
use crate::base::time::clock;
use crate::hooks::Part;
use crate::hooks::slices::{Reading, SlicedBody, describe_disk_error};
use crate::model::hook::{HookCall, HookInput, HookOutcome};
use crate::model::page::{Page, RowCount};
use crate::model::slice::Slice;
use crate::poll::dropped_rows::{DroppedRows, Finder};
use crate::poll::{Poll, Step};
use crate::runtime::api::SourceApi;

/// No more slices of one page than this are read at a time, however many cores there are.
const MAX_PARALLEL_SLICES: usize = 8;
/// This many slices are loaded from the store at once, since each load waits for a sync.
const SLICES_PER_LOAD: u64 = 4;

/// What the hooks have made of one slice.
struct ReadSlice {
    page: Page,
    /// The page's items, encoded for the store.
    slice: Slice,
    /// The rows that `split` has dropped. They are looked for only if the poll has given a [`Finder`].
    dropped_rows: DroppedRows,
}

impl StepExecutor<'_, '_> {
    /// Runs the hooks on a large body, and returns the poll's next step.
    pub async fn read_large_page(&mut self, poll: &mut Poll<'_>, input: HookInput) -> Result<Step> {
        let planning = self.api.plan_reading(&input);
        let outcome = match self.pipeline.run_while(planning).await? {
            Ok(Reading::Whole) => return self.load_and_read(poll, input).await,
            Ok(Reading::InSlices(body)) => self.read_in_slices(poll, body.into()).await?,
            Err(reason) => HookOutcome::Broken(reason),
        };
        if self.runner.rules.source.paging.parallel > 1 {
            self.fetch_next_pages(poll, &outcome, &input.response);
        }
        Ok(blocking::in_place(|| {
            poll.read(&input.response, outcome, clock::now())
        }))
    }

    async fn load_and_read(&mut self, poll: &mut Poll<'_>, mut input: HookInput) -> Result<Step> {
        self.reserve(input.response.body_length()).await?;
        let loaded = blocking::in_place(|| input.response.into_memory());
        input.response = loaded
            .map_err(describe_disk_error)
            .map_err(anyhow::Error::msg)?;
        self.read_whole(poll, input).await
    }

    /// Stores the items of each slice, and returns what the hooks make of the page as a whole.
    async fn read_in_slices(
        &mut self,
        poll: &mut Poll<'_>,
        body: Arc<SlicedBody>,
    ) -> Result<HookOutcome> {
        let begins_recheck = poll.may_begin_recheck() && self.may_have_next_page(&body).await?;
        let finder = poll.begin_staging(begins_recheck);
        let staged = self.stage_slices(poll, &body, finder).await?;

        let reading = read_rest(self.api, &body, staged.clone().unwrap_or_default());
        let (outcome, calls) = self.pipeline.run_while(reading).await?;
        self.trace.note_calls(calls);
        Ok(outcome.after_slices(staged.map(|_| body.count() as u64)))
    }

    /// Asks the paging hook ahead of its turn. The poll needs less memory for a page without a next.
    async fn may_have_next_page(&mut self, body: &SlicedBody) -> Result<bool> {
        let reading = read_rest(self.api, body, RowCount::exactly(body.records()));
        let (outcome, _) = self.pipeline.run_while(reading).await?;
        Ok(!matches!(outcome, HookOutcome::Page(page) if page.next.is_none()))
    }

    /// Reads and stores the slices. Returns the rows of them all, or the first slice's error.
    async fn stage_slices(
        &mut self,
        poll: &mut Poll<'_>,
        body: &Arc<SlicedBody>,
        finder: Option<Finder>,
    ) -> Result<Result<RowCount, String>> {
        let runner = self.runner;
        let api = self.api;
        let reserve = |index| async move {
            let reservation = runner.shared.page_memory.reserve(body.size_of(index)).await;
            (index, reservation)
        };
        let start_reading = |(index, reservation)| {
            let reading = read_slice(api.clone(), body.clone(), index, finder.clone());
            let reading = tokio::spawn(reading);
            async move { (index, reading.await, reservation) }
        };
        let parallel = api.hook_pool.cores().min(MAX_PARALLEL_SLICES) + 1;
        let indexes = stream::iter(0..body.count());
        let mut readings = indexes
            .then(reserve)
            .map(start_reading)
            .buffered(parallel)
            .boxed();

        let mut rows = RowCount::default();
        while let Some(reading) = self
            .pipeline
            .run_while(async { Ok(readings.next().await) })
            .await?
        {
            let (index, result, _reservation) = reading;
            let (outcome, calls) = result??;
            self.trace.note_calls(calls);
            let read = match outcome {
                Ok(read) => read,
                Err(reason) => return Ok(Err(body.locate_error(index, &reason))),
            };
            rows.add(read.page.rows);
            let commit = poll.stage(index as u64, read.page.items, read.slice, read.dropped_rows);
            self.pipeline.add(commit).await?;
        }
        Ok(Ok(rows))
    }

    /// Hands the poll the stored slice of this `number`.
    pub async fn load_slice(&mut self, poll: &mut Poll<'_>, number: u64) -> Result<Step> {
        if number == 0 {
            // The slices may still be on their way to the store.
            self.pipeline.finish().await?;
        }
        if self.loaded_slices.is_empty() {
            let limits = self.runner.rules.source.hooks.slice_limits;
            self.reserve(SLICES_PER_LOAD * limits.slice_bytes).await?;
            let store = &self.runner.shared.store;
            let loading = store.slices(&self.target.scope, number, SLICES_PER_LOAD);
            self.loaded_slices = self.pipeline.run_while(loading).await?.into();
        }
        let slice = self.loaded_slices.pop_front();
        let slice = slice.context("the state is damaged: a slice of a page is missing")?;
        blocking::in_place(|| Ok(poll.slice_loaded(slice.items()?, clock::now())))
    }

    /// Gives up the room that the poll has, so that others get their turn, and waits for new room.
    async fn reserve(&mut self, bytes: u64) -> Result<()> {
        self.reservation = None;
        let memory = &self.runner.shared.page_memory;
        let reserving = async { Ok(memory.reserve(bytes).await) };
        self.reservation = Some(self.pipeline.run_while(reserving).await?);
        Ok(())
    }
}

/// Runs the hooks for items on the slice at `index`.
async fn read_slice(
    api: Arc<SourceApi>,
    body: Arc<SlicedBody>,
    index: usize,
    finder: Option<Finder>,
) -> Result<(Result<ReadSlice, String>, Vec<HookCall>)> {
    let input = match blocking::in_place(|| body.load(index)) {
        Ok(input) => input,
        Err(error) => return Ok((Err(describe_disk_error(error)), Vec::new())),
    };
    let finder = finder.map(|finder| (finder, input.response.clone()));
    let (outcome, calls) = api.read(input, Part::Slice).await?;
    let outcome = outcome.into_slice().map(|page| ReadSlice {
        slice: Slice::of(&page.items),
        dropped_rows: finder
            .map(|(finder, response)| finder.find(&page, &response))
            .unwrap_or_default(),
        page,
    });
    Ok((outcome, calls))
}

/// Runs the hooks for the page as a whole, which has so many `rows`, on its last slice.
async fn read_rest(
    api: &SourceApi,
    body: &SlicedBody,
    rows: RowCount,
) -> Result<(HookOutcome, Vec<HookCall>)> {
    match blocking::in_place(|| body.load(body.count() - 1)) {
        Ok(input) => api.read(input, Part::Rest(rows)).await,
        Err(error) => Ok((HookOutcome::Broken(describe_disk_error(error)), Vec::new())),
    }
}
