//! Turns the keys that are gone into events.
//!
//! The index has only their digests, so the poll goes through the stored texts of all keys, a few
//! blocks in each commit. On the way it drops the texts of keys that are forgotten.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::listing::NO_DELETION;
use super::{Poll, Step};
use crate::base::json::Json;
use crate::base::time::Timestamp;
use crate::model::commit::Commit;
use crate::model::digest::KeyDigest;
use crate::model::event::attributes::encode_subject;
use crate::model::event::{Change, Parent};
use crate::model::key_texts::{KeyTextBlocks, KeyTexts};
use crate::model::listing::{KeyTextScan, KeyTextUsage};
use crate::model::page::WaitProgress;
use crate::poll::absence;
use crate::poll::dedupe::{DedupeIndex, MarkSet};
use crate::poll::disposition::Disposition;

/// Texts that weigh no more than this are not worth a scan of their own.
const MIN_WEIGHT_TO_SCAN: u64 = 1000;
/// Blocks that have fewer texts than this on average are merged.
const MIN_TEXTS_PER_BLOCK: usize = 64;

impl Poll<'_> {
    /// Returns whether this run of a chain is for the deletion of its parent's key.
    pub(super) fn is_parent_deleted(&self) -> bool {
        self.parent.is_some_and(Parent::is_deletion)
    }

    /// Starts or resumes the run for a deleted parent, which sends no request. Its last commit
    /// removes the state.
    pub(super) fn delete_all_keys(&mut self, now: Timestamp) -> Step {
        if let Some(step) = self.stored_step() {
            return step;
        }
        self.rewind(now);
        self.loaded.state.listings.held = None;
        let index = &mut self.loaded.dedupe_index;
        if self.loaded.state.listings.key_texts.is_none() {
            // With no key left, the sweep removes the state of all sources below.
            *index = DedupeIndex::default();
            self.report.is_sweep_due = true;
            return self.succeed(Commit::default(), Some(WaitProgress::Done), now);
        }
        index.finish_poll(Duration::ZERO, Duration::MAX);
        // No deletion reaches the sources below for a key that is dropped, or was reset.
        let was_reset = self.loaded.state.last_success.is_none();
        let dropped = self.drop_marked_keys(MarkSet::Unnamed, NO_DELETION);
        self.report.is_sweep_due = was_reset || dropped > 0;
        absence::confirm_all(&mut self.loaded.dedupe_index);
        self.pass.bookmark.wait_is_over = true;
        self.begin_key_text_scan(Commit::default())
    }

    /// If this is the run for a deleted parent and the state below it has to be swept, returns the
    /// keys whose state stays.
    pub fn keys_for_early_sweep(&self) -> Option<&DedupeIndex> {
        let is_due =
            self.report.is_sweep_due && self.parent.is_some_and(|parent| parent.is_deletion());
        is_due.then_some(&self.loaded.dedupe_index)
    }

    /// Returns whether the stored texts have doubled beyond what the known keys need.
    pub(super) fn has_stale_key_texts(&self) -> bool {
        self.loaded.state.listings.key_texts.is_some_and(|usage| {
            let keys = self.loaded.dedupe_index.len() as u64;
            usage.weight > 2 * keys.max(usage.weight_after_scan) + MIN_WEIGHT_TO_SCAN
        })
    }

    /// Stores `commit`, and makes the poll go on with the texts of its keys.
    pub(super) fn begin_key_text_scan(&mut self, commit: Commit) -> Step {
        self.pass.bookmark.key_text_scan = Some(KeyTextScan::default());
        self.store_bookmark();
        self.commit(commit)
    }

    /// Takes the blocks that a [`Step::LoadKeyTexts`] has asked for, and returns the next step. It
    /// fails if they are damaged.
    pub fn key_texts_loaded(&mut self, blocks: &KeyTextBlocks, now: Timestamp) -> Result<Step> {
        let mut scan = self.pass.bookmark.key_text_scan.unwrap_or_default();
        let Some(last_id) = blocks.ids.last() else {
            return Ok(self.end_key_text_scan(scan, now));
        };
        let keys = blocks.keys()?;
        let envelope = self.envelope(now);
        let mut commit = Commit {
            // Without `deletes`, only the sources below are to learn of a parent's deletion.
            is_for_chains_only: !self.rules.source.changes.deletes,
            ..Commit::default()
        };
        let mut kept = KeyTexts::default();
        let index = &mut self.loaded.dedupe_index;
        for &key in &keys {
            let digest = KeyDigest::of_key(key);
            if absence::delete_if_confirmed(index, digest) {
                let data = Json::of(&json!({"key": encode_subject(key)}));
                let batch = commit.open_batch(|| 0);
                let change = Some(Change::Deleted);
                envelope.write(batch, &mut self.pass.bookmark, change, Some(key), &data);
                self.report.count(Some(key), Disposition::Deleted);
            }
            if index.knows(digest) {
                kept.push(key);
            }
        }

        scan.after = *last_id;
        scan.weight += kept.weight();
        let are_small = blocks.ids.len() > 1 && keys.len() < MIN_TEXTS_PER_BLOCK * blocks.ids.len();
        if are_small || kept.count < keys.len() as u64 {
            self.key_texts.merged = Some((blocks.ids.clone(), kept));
        }
        self.pass.bookmark.key_text_scan = Some(scan);
        self.event_context = self.event_context_of(None);
        self.store_bookmark();
        Ok(self.commit(commit))
    }

    fn end_key_text_scan(&mut self, scan: KeyTextScan, now: Timestamp) -> Step {
        if let Some(usage) = &mut self.loaded.state.listings.key_texts {
            *usage = KeyTextUsage {
                weight: scan.weight,
                weight_after_scan: scan.weight,
            };
        }
        self.pass.bookmark.key_text_scan = None;
        let progress = self
            .pass
            .bookmark
            .wait_is_over
            .then_some(WaitProgress::Done);
        self.succeed(Commit::default(), progress, now)
    }
}
