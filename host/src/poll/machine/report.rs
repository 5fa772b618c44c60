//! What a poll tells its caller when it has ended.

use std::collections::BTreeMap;

use crate::json::Json;
use crate::logic::{Item, Labels};
use crate::poll::Fate;
use crate::wording::excerpt;

const SAMPLES_OF_EACH_FATE: u64 = 10;

/// What kind of failure has ended a poll.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub enum Cause {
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
pub struct Report {
    pub pages: u64,
    pub new: u64,
    pub repeated: u64,
    pub dead: u64,
    /// How many items met each fate.
    pub fates: BTreeMap<Fate, u64>,
    /// The keys of the first few that did.
    pub samples: Vec<(String, Fate)>,
    pub failure: Option<String>,
    pub cause: Cause,
    /// The response that refused a chain's run.
    pub reply: Option<Json>,
    /// Whether it is time to remove the state of the children whose parent key is forgotten.
    pub is_sweep_due: bool,
}

impl Report {
    pub(super) fn count(&mut self, item: &Item, fate: Fate) {
        let count = self.fates.entry(fate).or_default();
        *count += 1;
        if *count <= SAMPLES_OF_EACH_FATE
            && let Ok(Labels { key: Some(key), .. }) = &item.labels
        {
            self.samples.push((excerpt(key, 80), fate));
        }
        match fate {
            Fate::New | Fate::Changed | Fate::NotCompared => self.new += 1,
            Fate::SetAside => self.dead += 1,
            Fate::Deferred => {}
            _ => self.repeated += 1,
        }
    }
}
