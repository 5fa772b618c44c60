//! Carries out the steps of one poll.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::api::Api;
use super::shared::{Mode, Shared, Stop};
use super::storing::Storing;
use crate::logic::Reading;
use crate::monitor::{Journal, Now, Watch};
use crate::poll::{Memory, Parent, Poll, Report, Rules, Step};
use crate::store::Target;
use crate::{blocking, clock};

/// Sorting a page of more bytes than this takes long enough to make other sources late, and to be
/// worth fetching the next page meanwhile.
pub const LARGE_PAGE: usize = 64 << 10;

pub struct Runner<A> {
    pub rules: Arc<Rules>,
    pub api: Arc<A>,
    pub shared: Arc<Shared>,
    pub watch: Arc<Watch>,
}

impl<A: Api> Runner<A> {
    pub fn new(rules: Arc<Rules>, api: A, shared: Arc<Shared>) -> Self {
        Self { watch: shared.monitor.of(&rules.source.name), rules, api: api.into(), shared }
    }

    /// A poll that is retired is left to finish, unless it is stuck on what the new config may mend.
    pub async fn is_retired_while_stuck(&self, mut stop: Stop) {
        let _ = stop.wait_for(Option::is_some).await;
        let is_stuck = |now: &Now| {
            now.is_outbox_full
                || now.running.as_ref().is_some_and(|running| running.trouble.is_some())
        };
        while !is_stuck(&self.watch.now()) {
            sleep(Duration::from_millis(100)).await;
        }
    }

    pub fn name(&self) -> &str {
        &self.rules.source.name
    }

    /// After an error, `memory` is ahead of the store.
    pub async fn poll(
        &self,
        memory: &mut Memory,
        target: &Arc<Target>,
        parent: Option<&Parent>,
    ) -> Result<Report> {
        let mut journal = Journal::open(&self.shared.monitor, &self.watch, self.name(), parent);
        let before = memory.state.watermark.clone();
        let result = self.take_steps(memory, target, parent, &mut journal).await;
        let moved = memory
            .state
            .watermark
            .as_ref()
            .filter(|after| result.is_ok() && before.as_ref() != Some(after));
        journal.close(
            &result,
            moved.map(|watermark| self.rules.source.route.secrets.hide_in_json(watermark)),
        );
        result
    }

    async fn take_steps(
        &self,
        memory: &mut Memory,
        target: &Arc<Target>,
        parent: Option<&Parent>,
        journal: &mut Journal<'_>,
    ) -> Result<Report> {
        let store = &self.shared.store;
        let mut storing =
            Storing::new(&self.shared, target, self.wait_for_room(memory.backlog).await?);
        let (mut poll, mut step) =
            Poll::start(&self.rules, memory, parent, clock::now(), fastrand::u64(..));
        // While a large page is sorted, the next is fetched.
        let mut ahead = JoinSet::new();
        let report = loop {
            step = match step {
                Step::Fetch { after, request, rejected_at } => {
                    journal.note_next_try(poll.request_in_words().1, after);
                    let fetch = async {
                        pause(after).await;
                        ensure!(store.is_in_term(), "this node's lease has run out");
                        match ahead.join_next().await {
                            Some(result) => Ok(result?),
                            None => Ok(self.api.fetch(request, rejected_at).await),
                        }
                    };
                    let result = storing.beside(fetch).await?;
                    journal.note_request(poll.page(), poll.request_in_words(), &result);
                    poll.fetched(result, clock::now())
                }
                Step::Read(question) => {
                    let response = question.response.clone();
                    let (reading, calls) = storing.beside(self.api.read(*question)).await?;
                    journal.note_calls(calls);
                    if response.body.len() <= LARGE_PAGE && !poll.has_many_keys() {
                        poll.read(&response, reading, clock::now())
                    } else {
                        let has_room =
                            storing.backlog + 4 * (response.body.len() as u64) < self.room();
                        blocking::in_place(|| {
                            if let Reading::Page(page) = &reading
                                && let Some(request) =
                                    poll.look_ahead(page, &response).filter(|_| has_room)
                            {
                                let api = self.api.clone();
                                ahead.spawn(async move { api.fetch(request, None).await });
                            }
                            poll.read(&response, reading, clock::now())
                        })
                    }
                }
                Step::Unspool => {
                    let page = store.top_of_spool(&target.scope).await?;
                    blocking::in_place(|| poll.unspooled(page, clock::now()))
                }
                Step::Commit(commit) => {
                    storing.add(*commit, !ahead.is_empty()).await?;
                    if !poll.may_go_on_before_commit() || storing.backlog >= self.room() {
                        storing.finish().await?;
                    }
                    journal.note_progress(poll.report());
                    let next = poll.committed(clock::now());
                    if matches!(next, Step::Fetch { .. }) {
                        storing.backlog = self.wait_for_room(storing.backlog).await?;
                    }
                    next
                }
                Step::Finish(report) => break report,
            };
        };
        memory.backlog = storing.backlog;
        if report.is_sweep_due {
            let lineage = parent.map_or(&[][..], |parent| &parent.context.lineage);
            for child in &self.rules.source.descendants {
                store.sweep(child, lineage, |key| !memory.seen.knows_parent(key)).await?;
            }
        }
        Ok(report)
    }

    /// Events for a sink that is gone cannot be waited out, and do not grow.
    fn room(&self) -> u64 {
        self.shared.max_outbox().saturating_add(self.watch.now().orphaned)
    }

    /// Pauses while the source's undelivered events and dead letters fill `max_outbox`. Returns their size.
    async fn wait_for_room(&self, mut backlog: u64) -> Result<u64> {
        let limit = bytesize::ByteSize(self.shared.max_outbox());
        let (mut shrank, mut has_warned, mut has_looked) = (Instant::now(), false, false);
        while backlog >= self.room() {
            let progress = self.shared.desks.progress.notified();
            let latest = self.shared.store.backlog(self.name()).await?;
            if std::mem::replace(&mut backlog, latest) > latest {
                shrank = Instant::now();
                continue;
            }

            // Finding those takes a look at every event, so not while the backlog moves.
            if shrank.elapsed() >= Duration::from_secs(1)
                && !std::mem::replace(&mut has_looked, true)
            {
                let orphaned =
                    self.shared.store.orphaned(self.name(), self.shared.readers()).await?;
                self.watch.now().orphaned = orphaned;
                continue;
            }
            let has_waited =
                matches!(self.shared.mode, Mode::Once { drain } if shrank.elapsed() > drain);
            if has_waited
                && has_looked
                && !self.shared.expects_progress(shrank, &self.rules.source.readers).await
                && self.shared.store.backlog(self.name()).await? >= latest
            {
                bail!(
                    "stopped, because its undelivered events and dead letters fill `max_outbox` ({limit})"
                );
            }
            if shrank.elapsed() >= Duration::from_secs(1)
                && !std::mem::replace(&mut has_warned, true)
            {
                warn!(
                    source = self.name(),
                    "paused while its undelivered events and dead letters fill `max_outbox` ({limit})"
                );
            }
            self.watch.now().is_outbox_full = true;
            let _ = timeout(Duration::from_secs(1), progress).await;
        }
        self.watch.now().is_outbox_full = false;
        Ok(backlog)
    }
}

/// tokio rounds even no time up to its next millisecond, which adds up over many pages.
pub async fn pause(time: Duration) {
    if !time.is_zero() {
        sleep(time).await;
    }
}
