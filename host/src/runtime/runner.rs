//! Carries out the steps of one poll.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use chrono::Utc;
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, info, warn};

use super::{Mode, Shared};
use crate::fetch::Client;
use crate::logic::{Logic, Question, Reading};
use crate::poll::{Memory, Parent, Poll, Report, Rules, Step};
use crate::recording::Entry;
use crate::store::Target;

/// Hashing a page of more bytes than this takes long enough to make other sources late.
const LARGE_PAGE: usize = 1 << 20;

pub(super) struct Runner {
    pub rules: Arc<Rules>,
    pub logic: Arc<Logic>,
    pub client: Client,
    pub shared: Arc<Shared>,
}

impl Runner {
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
        let mut backlog = self.wait_for_room(memory.backlog).await?;
        let (mut poll, mut step) =
            Poll::start(&self.rules, memory, parent, Utc::now(), getrandom::u64()?);
        // A page is stored while the next is fetched and read. No other commit starts before it has ended.
        let mut storing = None;
        let report = loop {
            step = match step {
                Step::Fetch { after, request } => {
                    pause(after).await;
                    let fetch = async { Ok(self.client.fetch(request).await) };
                    poll.fetched(beside(&mut storing, &mut backlog, fetch).await?, Utc::now())
                }
                Step::Read(question) => {
                    let response = question.response.clone();
                    let reading = beside(&mut storing, &mut backlog, self.read(*question)).await?;
                    let read = || poll.read(&response, reading, Utc::now());
                    if response.body.len() > LARGE_PAGE {
                        tokio::task::block_in_place(read)
                    } else {
                        read()
                    }
                }
                Step::Unspool => {
                    let page = store.top_of_spool(&target.scope).await?;
                    tokio::task::block_in_place(|| poll.unspooled(page, Utc::now()))
                }
                Step::Commit(commit) => {
                    if let Some(earlier) = storing.take() {
                        backlog = earlier.await?;
                    }
                    let may_overlap = poll.may_go_on_before_commit()
                        && backlog + commit.size() < self.shared.max_outbox.as_u64();
                    let mut stored = Box::pin(async move {
                        let has_events = !commit.events.is_empty() || commit.finish_poll;
                        let backlog = store.commit(target, *commit).await?;
                        self.shared.ring(if has_events && backlog > 0 {
                            &target.readers
                        } else {
                            &[]
                        });
                        Ok(backlog)
                    });
                    match may_overlap.then(|| poll.committed(Utc::now())) {
                        Some(next @ Step::Fetch { .. }) => {
                            storing = Some(stored);
                            next
                        }
                        next => {
                            backlog = (&mut stored).await?;
                            let next = next.unwrap_or_else(|| poll.committed(Utc::now()));
                            if matches!(next, Step::Fetch { .. }) {
                                backlog = self.wait_for_room(backlog).await?;
                            }
                            next
                        }
                    }
                }
                Step::Finish(report) => break report,
            };
        };
        memory.backlog = backlog;
        Ok(report)
    }

    async fn read(&self, question: Question) -> Result<Reading> {
        let (rules, logic, shared) = (self.rules.clone(), self.logic.clone(), self.shared.clone());
        let read = async move || {
            let (reading, calls) = logic.read(&question).await;
            if let Some(recorder) = &shared.recorder {
                recorder.save(
                    &rules.source.name,
                    &Entry::record(&question, &reading, &rules, &logic).await?,
                )?;
            }
            anyhow::Ok((reading, calls))
        };
        let (reading, calls) = self.shared.readers.run(read).await??;
        for call in calls.iter().filter(|call| !call.log.is_empty()) {
            info!(source = self.name(), "{} printed: {}", call.hook, call.log);
        }
        debug!(
            source = self.name(),
            "hooks took {:.3} ms",
            calls.iter().map(|call| call.milliseconds).sum::<f64>()
        );
        Ok(reading)
    }

    /// Pauses while the source's undelivered events fill `max_outbox`. Returns their size.
    async fn wait_for_room(&self, mut backlog: u64) -> Result<u64> {
        let limit = self.shared.max_outbox;
        let (mut shrank, mut has_warned) = (Instant::now(), false);
        while backlog >= limit.as_u64() {
            let progress = self.shared.progress.notified();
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

/// Does `work`, and meanwhile lets the commit that is under way go on.
async fn beside<T>(
    storing: &mut Option<impl Future<Output = Result<u64>> + Unpin>,
    backlog: &mut u64,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let mut work = Box::pin(work);
    if let Some(commit) = storing {
        tokio::select! {
            biased;
            stored = commit => (*backlog, *storing) = (stored?, None),
            done = &mut work => return done,
        }
    }
    work.await
}

/// tokio rounds even no time up to its next millisecond, which adds up over many pages.
pub async fn pause(time: Duration) {
    if !time.is_zero() {
        sleep(time).await;
    }
}
