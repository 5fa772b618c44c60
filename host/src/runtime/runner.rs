//! Carries out the steps of one poll.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::api::Api;
use super::storing::Storing;
use super::{Mode, Shared};
use crate::logic::Reading;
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
}

impl<A: Api> Runner<A> {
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
        let store = &self.shared.store;
        let mut storing =
            Storing::new(&self.shared, target, self.wait_for_room(memory.backlog).await?);
        let (mut poll, mut step) =
            Poll::start(&self.rules, memory, parent, clock::now(), fastrand::u64(..));
        // While a large page is sorted, the next is fetched.
        let mut ahead = JoinSet::new();
        let report = loop {
            step = match step {
                Step::Fetch { after, request } => {
                    let fetch = async {
                        pause(after).await;
                        match ahead.join_next().await {
                            Some(result) => Ok(result?),
                            None => Ok(self.api.fetch(request).await),
                        }
                    };
                    poll.fetched(storing.beside(fetch).await?, clock::now())
                }
                Step::Read(question) => {
                    let response = question.response.clone();
                    let reading = storing.beside(self.api.read(*question)).await?;
                    if response.body.len() <= LARGE_PAGE {
                        poll.read(&response, reading, clock::now())
                    } else {
                        let has_room = storing.backlog + 4 * (response.body.len() as u64)
                            < self.shared.max_outbox.as_u64();
                        blocking::in_place(|| {
                            if let Reading::Page(page) = &reading
                                && let Some(request) =
                                    poll.look_ahead(page, &response).filter(|_| has_room)
                            {
                                let api = self.api.clone();
                                ahead.spawn(async move { api.fetch(request).await });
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
                    if !poll.may_go_on_before_commit()
                        || storing.backlog >= self.shared.max_outbox.as_u64()
                    {
                        storing.finish().await?;
                    }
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
        Ok(report)
    }

    /// Pauses while the source's undelivered events fill `max_outbox`. Returns their size.
    async fn wait_for_room(&self, mut backlog: u64) -> Result<u64> {
        let limit = self.shared.max_outbox;
        let (mut shrank, mut has_warned) = (Instant::now(), false);
        while backlog >= limit.as_u64() {
            let progress = self.shared.desks.progress.notified();
            let latest = self.shared.store.backlog(self.name()).await?;
            if std::mem::replace(&mut backlog, latest) > latest {
                shrank = Instant::now();
                continue;
            }

            let has_waited =
                matches!(self.shared.mode, Mode::Once { drain } if shrank.elapsed() > drain);
            if has_waited
                && !self.shared.expects_progress(shrank, &self.rules.source.readers).await
                && self.shared.store.backlog(self.name()).await? >= latest
            {
                bail!("stopped, because its undelivered events fill `max_outbox` ({limit})");
            }
            if shrank.elapsed() >= Duration::from_secs(1)
                && !std::mem::replace(&mut has_warned, true)
            {
                warn!(
                    source = self.name(),
                    "paused while its undelivered events fill `max_outbox` ({limit})"
                );
            }
            let _ = timeout(Duration::from_secs(1), progress).await;
        }
        Ok(backlog)
    }
}

/// tokio rounds even no time up to its next millisecond, which adds up over many pages.
pub async fn pause(time: Duration) {
    if !time.is_zero() {
        sleep(time).await;
    }
}
