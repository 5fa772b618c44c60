//! The stored progress of a second reading of shifting pages: a [`Recheck`] within a poll, and a
//! [`Stall`] across polls. `poll::recheck` has their logic.

use serde::Deserialize;
use serde::Serialize;

use super::digest::KeyDigest;
use crate::base::json::Json;
use crate::base::time::Timestamp;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Recheck {
    /// A digest of this reading's pages so far.
    pub pages: Option<KeyDigest>,
    /// The same with the rows known by their watermarks alone.
    pub dates: Option<KeyDigest>,
    /// The most rows that a page of either reading has had.
    pub largest_page: u64,
    /// The number and the rows of the first reading's last page that had any.
    pub last_rows: (u64, u64),
    /// Present once the first reading has ended.
    pub second: Option<SecondReading>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SecondReading {
    /// When the first reading began, by the server's clock if that is known.
    pub first_began: Timestamp,
    /// The number of the first reading's last page.
    pub last_page: u64,
    /// The gaps before this page of the first reading are closed.
    pub closed_up_to: u64,
    pub earliest_missed: Option<Json>,
    /// Whether the rows have no key, and a content that differs in every answer. They are then known
    /// by their watermarks.
    pub is_volatile: bool,
    /// Whether the pages so far have had exactly the first reading's watermarks, in the same order.
    #[serde(default)]
    pub has_same_dates: bool,
}

/// A run of polls whose second readings have all kept the watermark where it was.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stall {
    /// The watermark that the first of them came to. All of them have read up to there.
    pub goal: Json,
    pub polls: u64,
}
