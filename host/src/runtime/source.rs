//! One source's task: waits until a poll is due, and carries out its steps.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Result, bail};
use chrono::Utc;
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, error, info, warn};

use super::{Mode, ReadySource, Shared};
use crate::Timestamp;
use crate::fetch::Client;
use crate::logic::{Logic, Question, Reading};
use crate::poll::{Commit, Memory, Poll, Report, Rules, SourceState, Status, Step};
use crate::recording::Entry;
use crate::schedule::{Schedule, after, between};
use crate::wording::{self, count};

/// After the store has failed, as when the disk is full.
const STORE_PAUSE: Duration = Duration::from_secs(5);
/// Cron follows the wall clock, which can be set or jump after a suspend.
const CLOCK_CHECK: Duration = Duration::from_secs(60);

pub(super) struct Runner {
    rules: Arc<Rules>,
    logic: Arc<Logic>,
    client: Client,
    shared: Arc<Shared>,
}

impl Runner {
    pub fn new(
        ReadySource { rules, logic, .. }: ReadySource,
        client: Client,
        shared: Arc<Shared>,
    ) -> Self {
        Self { rules: rules.into(), logic, client, shared }
    }

    /// `stagger` is the part of `every` by which a poll that is due at start-up is put off.
    pub async fn run(self, stagger: f64) {
        // An error leaves the memory ahead of the store, so each round loads it afresh.
        while let Err(error) = self.poll_until_finished(stagger).await {
            error!(source = self.name(), "{error:#}\nThe watermark is unchanged.");
            if self.is_once() {
                return self.note_failure();
            }
            sleep(STORE_PAUSE).await;
        }
    }

    async fn poll_until_finished(&self, stagger: f64) -> Result<()> {
        let mut memory = self.shared.store.load(self.name()).await?;
        let mut due = self.first_due(&mut memory.state, stagger).await?;
        while let Some(time) = due {
            self.sleep_until(time).await;
            let (started, watermark) = (Instant::now(), memory.state.watermark.clone());
            let report = self.poll(&mut memory).await?;
            self.log(
                &report,
                &memory.state,
                memory.state.watermark != watermark,
                started.elapsed(),
            );
            let is_last =
                self.is_once() && (report.failure.is_some() || self.rules.waiting.is_none());
            if report.dead > 0 || (is_last && report.failure.is_some()) {
                self.note_failure();
            }
            if is_last && !self.rules.is_finished(&memory.state) {
                return Ok(());
            }
            due = self.rules.next_due(&memory.state, Utc::now());
        }
        let name = self.name();
        match memory.state.status {
            _ if !self.rules.is_finished(&memory.state) => {
                info!(source = name, "its `cron` has no more runs")
            }
            Status::Failed => {
                error!(
                    source = name,
                    "the wait has failed; `poller state reset {name}` starts it again"
                );
                self.note_failure();
            }
            _ => info!(source = name, "done"),
        }
        Ok(())
    }

    async fn first_due(&self, state: &mut SourceState, stagger: f64) -> Result<Option<Timestamp>> {
        let now = Utc::now();
        if self.is_once() {
            return Ok((!self.rules.is_finished(state)).then_some(now));
        }
        let due = self.rules.first_due(state, now);
        match self.rules.source.schedule {
            Schedule::Every(every) => {
                return Ok(
                    due.map(|due| if due > now { due } else { after(now, every.mul_f64(stagger)) })
                );
            }
            // From now on, a run that is missed while stopped can be made up.
            Schedule::Cron(_) if state.scheduled_from.is_none() => {
                state.scheduled_from = Some(now);
                self.shared
                    .store
                    .commit(self.name(), &[], Commit { state: state.clone(), ..Commit::default() })
                    .await?;
            }
            Schedule::Cron(_) => {}
        }
        Ok(due)
    }

    async fn sleep_until(&self, due: Timestamp) {
        let left = || between(Utc::now(), due);
        match self.rules.source.schedule {
            Schedule::Every(_) => pause(left()).await,
            Schedule::Cron(_) => {
                while !left().is_zero() {
                    sleep(left().min(CLOCK_CHECK)).await;
                }
            }
        }
    }

    async fn poll(&self, memory: &mut Memory) -> Result<Report> {
        let (source, shared) = (&self.rules.source, &*self.shared);
        let mut backlog = self.wait_for_room(shared.store.backlog(self.name()).await?).await?;
        let (mut poll, mut step) = Poll::start(&self.rules, memory, Utc::now(), getrandom::u64()?);
        loop {
            step = match step {
                Step::Fetch { after, request } => {
                    backlog = self.wait_for_room(backlog).await?;
                    pause(after).await;
                    let result = self.client.fetch(request).await;
                    poll.fetched(result, Utc::now())
                }
                Step::Read(question) => {
                    let response = question.response.clone();
                    let reading = self.read(question).await?;
                    // Hashing a large page takes long enough to make other sources late.
                    tokio::task::block_in_place(|| poll.read(&response, reading, Utc::now()))
                }
                Step::Commit(commit) => {
                    backlog = shared.store.commit(self.name(), &source.sinks, *commit).await?;
                    if backlog > 0 {
                        source.sinks.iter().for_each(|sink| shared.bells[sink].notify_one());
                    }
                    poll.committed(Utc::now())
                }
                Step::Unspool => {
                    let items = shared.store.top_of_spool(self.name()).await?;
                    tokio::task::block_in_place(|| poll.unspooled(items, Utc::now()))
                }
                Step::Finish(report) => return Ok(report),
            };
        }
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
            if matches!(self.shared.mode, Mode::Once { drain } if shrank.elapsed() > drain) {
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

    fn log(&self, report: &Report, state: &SourceState, has_moved: bool, took: Duration) {
        let name = self.name();
        if let Some(failure) = &report.failure {
            let watermark = if has_moved { "" } else { "\nThe watermark is unchanged." };
            let stored = state.bookmark.as_ref().filter(|_| state.status == Status::Active);
            let resume =
                stored.map(|stored| format!(" The pages before {} are stored.", stored.page));
            return error!(source = name, "{failure}{watermark}{}", resume.unwrap_or_default());
        }
        let mut parts = vec![match &state.wait {
            Some(wait) if state.status == Status::Active && report.new == 0 => {
                format!("not yet, after {}", count(wait.polls, "poll"))
            }
            _ => format!("{} new", report.new),
        }];
        parts.extend((report.repeated > 0).then(|| format!("{} seen before", report.repeated)));
        parts.extend((report.dead > 0).then(|| format!("{} set aside", report.dead)));
        let mut summary = format!(
            "{} ({} in {})",
            parts.join(", "),
            count(report.pages, "page"),
            wording::duration(took)
        );
        if let Some(watermark) = state.watermark.as_ref().filter(|_| has_moved) {
            let watermark = self.rules.source.route.secrets.hide_in_json(watermark);
            summary += &format!("; watermark {}", wording::excerpt(watermark.text(), 80));
        }
        // A quiet source would otherwise fill the log.
        if report.new > 0 || self.is_once() || state.wait.is_some() {
            info!(source = name, "{summary}");
        } else {
            debug!(source = name, "{summary}");
        }
    }

    fn name(&self) -> &str {
        &self.rules.source.name
    }

    fn is_once(&self) -> bool {
        matches!(self.shared.mode, Mode::Once { .. })
    }

    fn note_failure(&self) {
        self.shared.has_failed.store(true, Ordering::Relaxed);
    }
}

/// tokio rounds even no time up to its next millisecond, which adds up over many pages.
async fn pause(time: Duration) {
    if !time.is_zero() {
        sleep(time).await;
    }
}
