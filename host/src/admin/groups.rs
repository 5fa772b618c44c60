//! Sums up the copies of one definition in a single [`SourceView`] or [`ConsumerView`], so that
//! neither the web page nor the metrics grow with their number.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexMap;
use indexmap::map::Entry;

use super::view::{ConsumerView, SourceView};
use crate::model::ids::{ConsumerId, definition_of};
use crate::runtime::Plan;

/// Says which definitions have their copies summed up.
pub(super) struct Grouping<'a> {
    copy_counts: HashMap<&'a str, usize>,
    max_copies: usize,
}

impl<'a> Grouping<'a> {
    /// Returns the grouping for the definitions that have more than `max_copies`.
    pub fn new(plan: &'a Plan, max_copies: usize) -> Self {
        let mut copy_counts = HashMap::new();
        for name in plan.sources().map(|runner| runner.name()) {
            if definition_of(name) != name {
                *copy_counts.entry(definition_of(name)).or_default() += 1;
            }
        }
        Self {
            copy_counts,
            max_copies,
        }
    }

    /// Returns the name under which a source is shown: its own, or that of its group.
    fn name_for<'n>(&self, source: &'n str) -> &'n str {
        let copies = self.copy_counts.get(definition_of(source));
        if copies.is_some_and(|copies| *copies > self.max_copies) {
            definition_of(source)
        } else {
            source
        }
    }

    /// Returns the views, with one for each group in place of its copies'.
    pub fn sources<'v>(&self, views: impl Iterator<Item = SourceView<'v>>) -> Vec<SourceView<'v>> {
        let mut grouped = IndexMap::<_, SourceView>::new();
        for mut view in views {
            let name = self.name_for(view.name);
            if name != view.name {
                view.stand_for_group(name);
            }
            match grouped.entry(name) {
                Entry::Occupied(group) => group.into_mut().add(view),
                Entry::Vacant(place) => drop(place.insert(view)),
            }
        }
        grouped.into_values().collect()
    }

    /// Does the same for sinks and chains.
    pub fn consumers<'v>(
        &self,
        views: impl Iterator<Item = ConsumerView<'v>>,
    ) -> Vec<ConsumerView<'v>> {
        let mut grouped = IndexMap::<_, ConsumerView>::new();
        for mut view in views {
            if let ConsumerId::Chain(name) = &mut view.name {
                let length = self.name_for(name).len();
                name.truncate(length);
            }
            match grouped.entry(view.name.clone()) {
                Entry::Occupied(group) => group.into_mut().add(view),
                Entry::Vacant(place) => drop(place.insert(view)),
            }
        }
        grouped.into_values().collect()
    }
}

impl<'a> SourceView<'a> {
    /// Turns the view of a copy into that of a group which has only this copy.
    fn stand_for_group(&mut self, name: &'a str) {
        let health = &mut self.health;
        let error = health.error.take();
        health.error = error.map(|error| format!("{}: {error}", self.name));
        health.hold = None;
        health.progress.clear();
        health.running_page = None;
        self.name = name;
        self.for_each = self.for_each.map(definition_of);
        self.copies = Some(BTreeMap::from([(health.status, 1)]));
        self.watermark = None;
        self.resync = None;
        self.node = None;
        // A copy that is paused or finished must not make the group look stale.
        if self.interval_seconds.is_none() && self.for_each.is_none() {
            health.last_success = None;
            self.lag_seconds = None;
        }
    }

    /// Adds another such group. Counts add up, and of anything else the worst remains.
    fn add(&mut self, other: Self) {
        *self
            .copies
            .get_or_insert_default()
            .entry(other.health.status)
            .or_default() += 1;
        self.paused &= other.paused;
        self.lag_seconds = greater(self.lag_seconds, other.lag_seconds);
        // One that has never succeeded is the worst, and then the group has no last success.
        let last_success = &mut self.health.last_success;
        *last_success = match (self.interval_seconds, other.interval_seconds) {
            (Some(_), Some(_)) => other.health.last_success.min(*last_success),
            _ => other.health.last_success.max(*last_success),
        };
        self.health.add(other.health);
        self.interval_seconds = greater(self.interval_seconds, other.interval_seconds);
        let resyncs = self.last_resync.into_iter().chain(other.last_resync);
        self.last_resync = resyncs.min_by_key(|resync| resync.ended);
        self.next_poll = self.next_poll.into_iter().chain(other.next_poll).min();
        self.failures += other.failures;
        self.undelivered += other.undelivered;
        self.waiting_runs += other.waiting_runs;
        self.live.totals.add(&other.live.totals);
        self.live.delay = greater(self.live.delay, other.live.delay);
    }
}

impl ConsumerView<'_> {
    fn add(&mut self, other: Self) {
        self.backlog += other.backlog;
        self.dead_letters += other.dead_letters;
        self.delivered += other.delivered;
        self.failures += other.failures;
        self.health.error = self.health.error.take().or(other.health.error);
        self.node = None;
    }
}

fn greater(one: Option<f64>, other: Option<f64>) -> Option<f64> {
    one.into_iter().chain(other).reduce(f64::max)
}
