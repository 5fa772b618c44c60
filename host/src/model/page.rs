//! A [`Page`] is what the hooks have found in one response: its [`Item`]s, and the [`NextPage`].

use std::time::Duration;

use serde::Deserialize;
use serde::Serialize;

use crate::base::json::{Fingerprint, Json};

#[derive(Default, Clone)]
pub struct Page {
    pub items: Vec<Item>,
    pub rows: RowCount,
    pub response_watermark: Option<Json>,
    pub next: Option<NextPage>,
    /// `next` as the hook spelt it, if it is a URL.
    pub link: Option<String>,
    pub progress: Option<WaitProgress>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Item {
    pub data: Json,
    /// What is compared with earlier items.
    pub content: Fingerprint,
    /// The error makes the item a dead letter.
    pub labels: Result<Labels, String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Labels {
    pub key: Option<String>,
    pub watermark: Option<Json>,
}

/// A number of the API's rows. The two differ where it is unclear which list is paged.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct RowCount {
    pub least: u64,
    pub most: u64,
}

impl RowCount {
    pub fn exactly(count: u64) -> Self {
        Self {
            least: count,
            most: count,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NextPage {
    Url(url::Url),
    Cursor(Json),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum WaitProgress {
    Pending(Option<Duration>),
    Done,
}
