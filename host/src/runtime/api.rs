//! An API as a poll meets it: what it answers, and what the hooks make of that.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use tracing::{debug, info};

use super::readers::{Pace, Readers};
use super::runner::LARGE_PAGE;
use crate::Timestamp;
use crate::fetch::{Client, FetchError, Response};
use crate::logic::{Call, Logic, Question, Reading};
use crate::poll::Rules;
use crate::recording::{Entry, Recorder};
use crate::request::Request;

/// The simulation has the other one.
pub trait Api: Send + Sync + 'static {
    /// See [`crate::poll::Step::Fetch`] for `rejected_at`.
    fn fetch(
        &self,
        request: Request,
        rejected_at: Option<Timestamp>,
    ) -> impl Future<Output = Result<Response, FetchError>> + Send;

    fn read(&self, question: Question)
    -> impl Future<Output = Result<(Reading, Vec<Call>)>> + Send;
}

pub struct LiveApi {
    pub rules: Arc<Rules>,
    pub logic: Arc<Logic>,
    pub client: Client,
    pub readers: Arc<Readers>,
    pub recorder: Option<Arc<Recorder>>,
    pub pace: Mutex<Pace>,
}

impl Api for LiveApi {
    async fn fetch(
        &self,
        request: Request,
        rejected_at: Option<Timestamp>,
    ) -> Result<Response, FetchError> {
        if let Some(time) = rejected_at {
            self.client.doubt_token(time).await;
        }
        self.client.fetch(request).await
    }

    async fn read(&self, question: Question) -> Result<(Reading, Vec<Call>)> {
        let (rules, logic, recorder) =
            (self.rules.clone(), self.logic.clone(), self.recorder.clone());
        let pace = *self.pace.lock().expect("no holder panics");
        // While a page is read in place its poll stores nothing, so the hooks must have been quick.
        let may_stay =
            question.page > 2 && question.response.body.len() > LARGE_PAGE && pace == Pace::Quick;
        let read = async move |overtime| {
            let (reading, calls) = logic.read_paced(&question, Some(overtime)).await;
            if let Some(recorder) = recorder {
                recorder.save(
                    &rules.source.name,
                    &Entry::record(&question, &reading, &rules, &logic).await?,
                )?;
            }
            anyhow::Ok((reading, calls))
        };
        let instances = self.logic.instances();
        let (reading, calls) = self.readers.run(pace, instances, may_stay, read).await??;
        *self.pace.lock().expect("no holder panics") = Pace::of(&calls);
        if matches!(reading, Reading::Page(_) | Reading::Pending(_)) {
            self.client.note_accepted();
        }
        let (source, milliseconds) =
            (&self.rules.source.name, calls.iter().map(|call| call.milliseconds).sum::<f64>());
        for call in calls.iter().filter(|call| !call.log.is_empty()) {
            info!(source, "{} printed: {}", call.hook, call.log);
        }
        debug!(source, "hooks took {milliseconds:.3} ms");
        Ok((reading, calls))
    }
}
