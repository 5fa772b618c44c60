//! What a poll tells its caller when it has ended.

use std::collections::BTreeMap;

use crate::base::json::Json;
use crate::base::text::excerpt;
use crate::model::page::{Item, Labels};
use crate::poll::classify::Disposition;

const SAMPLES_OF_EACH_FATE: u64 = 10;

/// What kind of failure has ended a poll.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub enum FailureKind {
    /// Time may mend it, as with a time-out or a 503.
    Transient,
    /// The server has answered, and its status or a hook has rejected the answer.
    Refusal,
    /// The same with a 401, which says nothing about the request itself.
    Unauthorized,
    /// The request cannot be made, or the wait has failed.
    #[default]
    Permanent,
}

#[derive(Debug, Default, Clone)]
pub struct PollReport {
    pub pages: u64,
    pub new: u64,
    pub repeated: u64,
    pub dead: u64,
    /// How many items met each fate.
    pub dispositions: BTreeMap<Disposition, u64>,
    /// The keys of the first few that did.
    pub samples: Vec<(String, Disposition)>,
    pub failure: Option<String>,
    pub cause: FailureKind,
    /// The response that refused a chain's run.
    pub reply: Option<Json>,
    /// Whether it is time to remove the state of the children whose parent key is forgotten.
    pub is_sweep_due: bool,
}

impl PollReport {
    pub(super) fn count(&mut self, item: &Item, disposition: Disposition) {
        let count = self.dispositions.entry(disposition).or_default();
        *count += 1;
        if *count <= SAMPLES_OF_EACH_FATE
            && let Ok(Labels { key: Some(key), .. }) = &item.labels
        {
            self.samples.push((excerpt(key, 80), disposition));
        }
        match disposition {
            Disposition::New | Disposition::Changed | Disposition::NotCompared => self.new += 1,
            Disposition::SetAside => self.dead += 1,
            Disposition::Deferred => {}
            _ => self.repeated += 1,
        }
    }
}
