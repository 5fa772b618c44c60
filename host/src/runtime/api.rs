//! An API as a poll meets it: what it answers, and what the hooks make of that.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use tracing::{debug, info};

use super::readers::{Readers, TURN};
use super::runner::LARGE_PAGE;
use crate::fetch::{Client, FetchError, Response};
use crate::logic::{Call, Logic, Question, Reading};
use crate::poll::Rules;
use crate::recording::{Entry, Recorder};
use crate::request::Request;

/// The simulation has the other one.
pub trait Api: Send + Sync + 'static {
    fn fetch(&self, request: Request) -> impl Future<Output = Result<Response, FetchError>> + Send;

    fn read(&self, question: Question)
    -> impl Future<Output = Result<(Reading, Vec<Call>)>> + Send;
}

pub struct LiveApi {
    pub rules: Arc<Rules>,
    pub logic: Arc<Logic>,
    pub client: Client,
    pub readers: Arc<Readers>,
    pub recorder: Option<Arc<Recorder>>,
    /// While a page is read in place its poll stores nothing, so the hooks must have been quick.
    pub was_quick: AtomicBool,
}

impl Api for LiveApi {
    async fn fetch(&self, request: Request) -> Result<Response, FetchError> {
        self.client.fetch(request).await
    }

    async fn read(&self, question: Question) -> Result<(Reading, Vec<Call>)> {
        let (rules, logic, recorder) =
            (self.rules.clone(), self.logic.clone(), self.recorder.clone());
        let is_large = question.page > 2
            && question.response.body.len() > LARGE_PAGE
            && self.was_quick.load(Relaxed);
        let room =
            self.readers.instances.clone().acquire_many_owned(logic.modules() as u32).await?;
        let read = async move || {
            let _room = room;
            let (reading, calls) = logic.read(&question).await;
            if let Some(recorder) = recorder {
                recorder.save(
                    &rules.source.name,
                    &Entry::record(&question, &reading, &rules, &logic).await?,
                )?;
            }
            anyhow::Ok((reading, calls))
        };
        let (reading, calls) = if is_large {
            self.readers.run_large(read).await
        } else {
            self.readers.run(read).await
        }??;
        let (source, milliseconds) =
            (&self.rules.source.name, calls.iter().map(|call| call.milliseconds).sum::<f64>());
        self.was_quick.store(milliseconds < TURN.as_secs_f64() * 1000.0, Relaxed);
        for call in calls.iter().filter(|call| !call.log.is_empty()) {
            info!(source, "{} printed: {}", call.hook, call.log);
        }
        debug!(source, "hooks took {milliseconds:.3} ms");
        Ok((reading, calls))
    }
}
