//! A [`PollReport`] tells a poll's caller what became of the items, and if the poll has failed,
//! with which [`FailureKind`].

use std::collections::BTreeMap;

use crate::base::json::Json;
use crate::base::text::excerpt;
use crate::model::page::{Item, Labels};
use crate::poll::classify::Disposition;

const MAX_SAMPLES_PER_DISPOSITION: u64 = 10;
const MAX_SAMPLE_KEY_LENGTH: usize = 80;

/// What kind of failure has ended a poll.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub enum FailureKind {
    /// A later poll may succeed, as after a timeout or a 503.
    Transient,
    /// The server has answered, and its status or a hook has rejected the response.
    Refusal,
    /// The rejected response was a 401, which says nothing about the request itself.
    Unauthorized,
    /// The request cannot be made, the pagination goes in a circle, or the wait has failed.
    #[default]
    Permanent,
}

/// What a poll has done, summed over all of its passes.
#[derive(Debug, Default, Clone)]
pub struct PollReport {
    pub pages: u64,
    /// The number of items that became events.
    pub new: u64,
    /// The number of items that were skipped as duplicates.
    pub repeated: u64,
    /// The number of items that became dead letters.
    pub dead: u64,
    /// The number of items that had each disposition.
    pub dispositions: BTreeMap<Disposition, u64>,
    /// The keys of the first few items of each disposition.
    pub samples: Vec<(String, Disposition)>,
    /// The error message, if the poll has failed.
    pub failure: Option<String>,
    /// The kind of the failure. It means nothing unless `failure` is set.
    pub cause: FailureKind,
    /// The response that refused a chain's run.
    pub reply: Option<Json>,
    /// Whether it is time to remove the state of the children whose parent key is forgotten.
    pub is_sweep_due: bool,
}

impl PollReport {
    /// Adds one item to the counts, and perhaps to the samples.
    pub(super) fn count(&mut self, item: &Item, disposition: Disposition) {
        let count = self.dispositions.entry(disposition).or_default();
        *count += 1;
        if *count <= MAX_SAMPLES_PER_DISPOSITION
            && let Ok(Labels { key: Some(key), .. }) = &item.labels
        {
            let key = excerpt(key, MAX_SAMPLE_KEY_LENGTH);
            self.samples.push((key, disposition));
        }
        match disposition {
            Disposition::New | Disposition::Changed | Disposition::NotCompared => self.new += 1,
            Disposition::SetAside => self.dead += 1,
            Disposition::Deferred => {}
            Disposition::Spooled
            | Disposition::Unchanged
            | Disposition::KeySeen
            | Disposition::SetAsideBefore => self.repeated += 1,
        }
    }
}
