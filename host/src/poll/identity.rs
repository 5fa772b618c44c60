//! An [`Identity`] is what the dedupe index knows an item by.

use super::dedupe::{DedupeIndex, Observation, Rule};
use super::rules::PollRules;
use crate::model::digest::{ContentDigest, KeyDigest, KeyNamespace};
use crate::model::page::Item;
use crate::model::source::DedupeMode;
use crate::model::state::Comparison;

/// What the dedupe index knows an item by, and the rule that it compares it with.
pub(super) struct Identity {
    pub key: KeyDigest,
    content: ContentDigest,
    rule: Rule,
}

impl Identity {
    /// Returns the identity of an item as a whole.
    pub fn of(item: &Item, rules: &PollRules) -> Self {
        let Ok(labels) = &item.labels else {
            return Self::by_content(item, KeyNamespace::DeadLetter, Rule::Once);
        };
        match (&labels.key, rules.dedupe) {
            // Windows overlap by `lookback`, and a whole response is about its own window only.
            (_, DedupeMode::Off) | (None, _) if rules.source.has_windows() => {
                Self::by_content(item, KeyNamespace::Content, Rule::Copies)
            }
            (_, DedupeMode::Off) => {
                Self::by_content(item, KeyNamespace::ContentInPoll, Rule::Copies)
            }
            (Some(key), DedupeMode::Key) => Self::by_key(item, key, Rule::Once),
            (Some(key), DedupeMode::Changes) => Self::by_key(item, key, Rule::Changes),
            // All responses are about one thing, so a page that changes back has changed.
            (None, DedupeMode::Changes) if !rules.is_split => Self {
                key: KeyDigest::new(KeyNamespace::Content, b""),
                content: ContentDigest::new(item.fingerprint()),
                rule: Rule::Changes,
            },
            (None, _) => Self::by_content(item, KeyNamespace::Content, Rule::Copies),
        }
    }

    /// Returns the identity of an item that polls from the watermark may have read long ago.
    pub fn read_again_by_resync(mut self) -> Self {
        if self.rule == Rule::Changes && self.key.namespace() == KeyNamespace::Key {
            self.rule = Rule::ChangesSinceDelivered;
        }
        self
    }

    /// Shows the item to the index. With `compare` it is recorded twice, as a whole and by its
    /// compared part, so that setting, editing or removing that hook repeats no unchanged item.
    pub fn observe(
        &self,
        item: &Item,
        comparison: Option<&Comparison>,
        index: &mut DedupeIndex,
        item_time: u32,
    ) -> Observation {
        let Some(part) = comparison.and_then(|comparison| self.of_part(item, comparison)) else {
            return index.observe(self.key, self.content, self.rule, item_time);
        };
        let by_part = index.observe(part.key, part.content, part.rule, 0);
        // Without a key, each reading of a field that keeps changing would add an entry.
        if self.rule == Rule::Copies && by_part.is_from_earlier_poll {
            return by_part;
        }
        let by_whole = index.observe(self.key, self.content, self.rule, item_time);
        let is_update = by_whole.is_known_key
            && !by_whole.was_deleted
            && self.content != ContentDigest::DELETED;
        if is_update && by_part.is_from_earlier_poll {
            by_part
        } else {
            Observation {
                supersedes_deferred: by_whole.supersedes_deferred || by_part.supersedes_deferred,
                ..by_whole
            }
        }
    }

    /// Returns whether the current poll has had the item, or with `compare` its compared part.
    pub fn is_in_this_poll(
        &self,
        item: &Item,
        comparison: Option<&Comparison>,
        index: &DedupeIndex,
    ) -> bool {
        let part = comparison.and_then(|comparison| self.of_part(item, comparison));
        let Self { key, content, .. } = part.as_ref().unwrap_or(self);
        index.has_in_this_poll(*key, *content)
    }

    /// Returns the identity of the part of an item that `compare` has returned, if it has.
    fn of_part(&self, item: &Item, comparison: &Comparison) -> Option<Self> {
        let labels = item.labels.as_ref().ok()?;
        let (name, content) = match (labels.compared, self.rule) {
            _ if labels.is_deleted => (self.key.to_bytes(), ContentDigest::DELETED),
            (Some(part), Rule::Copies) => (part.0.into(), ContentDigest::NONE),
            (Some(part), _) => (self.key.to_bytes(), ContentDigest::new(part)),
            (None, _) => return None,
        };
        let salted_name = [comparison.salt.as_bytes(), &name].concat();
        Some(Self {
            key: KeyDigest::new(KeyNamespace::Compared, &salted_name),
            content,
            rule: self.rule,
        })
    }

    fn by_key(item: &Item, key: &str, rule: Rule) -> Self {
        let content = match &item.labels {
            Ok(labels) if labels.is_deleted => ContentDigest::DELETED,
            _ => ContentDigest::new(item.fingerprint()),
        };
        Self {
            key: KeyDigest::of_key(key),
            content,
            rule,
        }
    }

    /// Returns an identity in which the item's content serves as its key.
    fn by_content(item: &Item, namespace: KeyNamespace, rule: Rule) -> Self {
        Self {
            key: KeyDigest::of_content(namespace, item.fingerprint()),
            content: ContentDigest::NONE,
            rule,
        }
    }
}
