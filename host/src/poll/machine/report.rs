//! A [`PollReport`] tells a poll's caller what became of the items, and if the poll has failed,
//! with which [`FailureKind`].

use std::collections::BTreeMap;

use crate::base::json::Json;
use crate::base::text::excerpt;
use crate::model::window::Progress;
use crate::poll::disposition::Disposition;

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
    /// The poll has done all but the deletions, which `max_deletes` holds back.
    DeletionsHeld,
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
    /// The number of new items that polls from the watermark had missed, if this was a resync.
    pub missed: Option<u64>,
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
    /// How far the history, resync or backfill has come that the poll is reading in windows.
    pub progress: Option<Progress>,
}

impl PollReport {
    /// Returns how many items had this disposition.
    pub fn count_of(&self, disposition: Disposition) -> u64 {
        self.dispositions.get(&disposition).copied().unwrap_or(0)
    }

    /// Returns whether the poll has given an event, or has had items of which none failed a hook.
    pub(super) fn shows_working_hooks(&self) -> bool {
        let failed_items = self.dead + self.count_of(Disposition::SetAsideBefore);
        self.new > 0 || (self.repeated > 0 && failed_items == 0)
    }

    /// Adds one item to the counts, and perhaps to the samples.
    pub(super) fn count(&mut self, key: Option<&str>, disposition: Disposition) {
        let count = self.dispositions.entry(disposition).or_default();
        *count += 1;
        if *count <= MAX_SAMPLES_PER_DISPOSITION
            && let Some(key) = key
        {
            let key = excerpt(key, MAX_SAMPLE_KEY_LENGTH);
            self.samples.push((key, disposition));
        }
        match disposition {
            Disposition::New
            | Disposition::Changed
            | Disposition::Deleted
            | Disposition::Resent
            | Disposition::NotCompared => self.new += 1,
            Disposition::SetAside => self.dead += 1,
            Disposition::Deferred => {}
            Disposition::Spooled
            | Disposition::Unchanged
            | Disposition::KeySeen
            | Disposition::Superseded
            | Disposition::Existing
            | Disposition::SetAsideBefore => self.repeated += 1,
        }
    }
}
