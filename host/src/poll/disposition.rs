//! A [`Decision`] says what becomes of one item: its [`Disposition`], and the change that its event
//! reports.

use super::dedupe::{Observation, Verdict};
use super::rules::PollRules;
use crate::model::event::Change;
use crate::model::page::Item;
use crate::model::source::DedupeMode;

/// What a poll has decided about one item.
#[derive(Debug, Clone, Copy)]
pub struct Decision {
    pub disposition: Disposition,
    /// The `change` of the item's event, if it has an event and that has one.
    pub change: Option<Change>,
}

impl Decision {
    /// Returns the decision for an item that gives no event, or one without a `change`.
    pub fn plain(disposition: Disposition) -> Self {
        Self {
            disposition,
            change: None,
        }
    }

    /// Returns what follows from the dedupe index's `observation` of an item.
    pub(super) fn of(item: &Item, observation: &Observation, rules: &PollRules) -> Self {
        let is_repeat = observation.verdict == Verdict::Repeat;
        let Ok(labels) = &item.labels else {
            return Self::plain(if is_repeat {
                Disposition::SetAsideBefore
            } else {
                Disposition::SetAside
            });
        };
        if is_repeat {
            let goes_by_key = labels.key.is_some() && rules.dedupe == DedupeMode::Key;
            return Self::plain(if goes_by_key {
                Disposition::KeySeen
            } else {
                Disposition::Unchanged
            });
        }
        let (disposition, change) = if labels.is_deleted {
            (Disposition::Deleted, Some(Change::Deleted))
        } else if rules.dedupe == DedupeMode::Off {
            (Disposition::NotCompared, None)
        } else if labels.key.is_none() {
            (Disposition::New, None)
        } else if observation.is_known_key && !observation.was_deleted {
            (Disposition::Changed, Some(Change::Updated))
        } else {
            (Disposition::New, Some(Change::Created))
        };
        Self {
            disposition,
            change,
        }
    }
}

/// What becomes of an item.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Disposition {
    /// The item is delivered, because it has not been seen before.
    New,
    /// The item is delivered, because its key is known but its content is new.
    Changed,
    /// The item is delivered as a deletion, because it is a tombstone or its key is gone.
    Deleted,
    /// The item is delivered although it is unchanged, because an operator has asked for that.
    Resent,
    /// The item is delivered, because dedupe is off.
    NotCompared,
    /// The item is delivered at the poll's end, unless a later item has the same key.
    Deferred,
    /// The item is in the spool of a `reverse` poll, and is classified after the last page.
    Spooled,
    /// The item is skipped, because it has been seen with the same content.
    Unchanged,
    /// The item is skipped, because its key has been seen and `dedupe` is `key`.
    KeySeen,
    /// The item is skipped, because a later window has had its key.
    Superseded,
    /// The item goes to no sink, because of `skip_existing`.
    Existing,
    /// The item becomes a dead letter, because a hook failed on it.
    SetAside,
    /// The item is skipped, because it has already become a dead letter.
    SetAsideBefore,
}

impl Disposition {
    /// Returns whether the item becomes an event for the source's sinks at once.
    pub(super) fn is_delivered(self) -> bool {
        matches!(
            self,
            Self::New | Self::Changed | Self::Deleted | Self::Resent | Self::NotCompared
        )
    }

    /// Returns what is done with the item, and the reason, in words for the user.
    pub fn action_and_reason(self) -> (&'static str, &'static str) {
        match self {
            Self::New => ("deliver", "new"),
            Self::Changed => ("deliver", "changed"),
            Self::Deleted => ("deliver", "deleted"),
            Self::Resent => ("deliver", "sent again on request"),
            Self::Existing => ("skip", "`skip_existing` only learns it"),
            Self::NotCompared => ("deliver", "dedupe is off"),
            Self::Deferred => ("hold", "new if it stays its key's last in this poll"),
            Self::Spooled => ("hold", "`reverse` waits for the last page"),
            Self::Unchanged => ("skip", "seen before, unchanged"),
            Self::KeySeen => ("skip", "its key has been seen"),
            Self::Superseded => ("skip", "a later window has had its key"),
            Self::SetAside => ("set aside", "a hook failed on it"),
            Self::SetAsideBefore => ("skip", "already set aside"),
        }
    }
}
