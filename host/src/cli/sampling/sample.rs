//! A [`Sample`] is what one poll has read, up to a number of pages.

use std::collections::HashSet;

use crate::base::json::Json;
use crate::model::hook::HookInput;
use crate::model::page::{Item, NextPage, Page};
use crate::model::response::Response;

/// The pages of one poll, and how it has ended.
#[derive(Default, Clone)]
pub struct Sample {
    pub pages: Vec<SampledPage>,
    pub end: End,
    /// The last response, even if it has given no page.
    pub last_input: Option<HookInput>,
}

/// Why a [`Sample`] has no more pages.
#[derive(Default, Clone, PartialEq)]
pub enum End {
    /// The poll has come to its end.
    #[default]
    Complete,
    /// The poll would have gone on, or a large body has more items than are kept.
    Cut,
    Failed(String),
}

/// One page that the hooks have accepted.
#[derive(Clone)]
pub struct SampledPage {
    pub input: HookInput,
    /// The items that have passed the hooks, apart from tombstones.
    pub items: Vec<SampledItem>,
    /// The errors of the items that have not.
    pub item_errors: Vec<String>,
    /// The number of rows, and the greatest number that there may be if that is unclear.
    pub rows: u64,
    pub most_rows: u64,
    pub next: Option<NextPage>,
    pub response_watermark: Option<Json>,
}

/// One item, with what the hooks have said of it.
#[derive(Clone)]
pub struct SampledItem {
    pub data: Json,
    pub key: Option<String>,
    pub watermark: Option<Json>,
    /// The fingerprint by which dedupe compares it.
    pub content: [u8; 12],
}

/// What an item is recognised by in another response.
#[derive(PartialEq, Eq, Hash)]
pub enum Identity<'a> {
    Key(&'a str),
    Content([u8; 12]),
}

impl SampledItem {
    /// Returns the item's key, or else its content.
    pub fn identity(&self) -> Identity<'_> {
        match &self.key {
            Some(key) => Identity::Key(key),
            None => Identity::Content(self.content),
        }
    }
}

impl SampledPage {
    /// Returns what the hooks have made of the `input`.
    pub fn new(input: HookInput, page: &Page) -> Self {
        let sampled = |item: &Item| {
            let labels = item
                .labels
                .as_ref()
                .ok()
                .filter(|labels| !labels.is_deleted)?;
            Some(SampledItem {
                data: item.data.clone(),
                key: labels.key.clone(),
                watermark: labels.watermark.clone(),
                content: labels.compared.unwrap_or_else(|| item.fingerprint()).0,
            })
        };
        Self {
            input,
            items: page.items.iter().filter_map(sampled).collect(),
            item_errors: page
                .items
                .iter()
                .filter_map(|item| item.labels.clone().err())
                .collect(),
            rows: page.rows.least,
            most_rows: page.rows.most,
            next: page.next.clone(),
            response_watermark: page.response_watermark.clone(),
        }
    }

    /// Returns whether most of the items, and at least one, are among these.
    pub fn is_mostly_among(&self, known: &HashSet<Identity>) -> bool {
        let repeated = self
            .items
            .iter()
            .filter(|item| known.contains(&item.identity()));
        repeated.count() * 2 > self.items.len()
    }

    /// Returns the identities of the items.
    pub fn identities(&self) -> HashSet<Identity<'_>> {
        self.items.iter().map(SampledItem::identity).collect()
    }
}

impl Sample {
    /// Returns the items of all pages, in their order.
    pub fn items(&self) -> impl Iterator<Item = &SampledItem> {
        self.pages.iter().flat_map(|page| &page.items)
    }

    /// Returns the identities of all items.
    pub fn identities(&self) -> HashSet<Identity<'_>> {
        self.items().map(SampledItem::identity).collect()
    }

    /// Returns the number of rows on all pages.
    pub fn rows(&self) -> u64 {
        self.pages.iter().map(|page| page.rows).sum()
    }

    /// Returns how many of the last pages have no rows.
    pub fn empty_pages_at_end(&self) -> usize {
        self.pages
            .iter()
            .rev()
            .take_while(|page| page.rows == 0)
            .count()
    }

    /// Returns the poll's error, if it has failed.
    pub fn error(&self) -> Option<&str> {
        match &self.end {
            End::Failed(error) => Some(error),
            End::Complete | End::Cut => None,
        }
    }

    /// Returns the last response, even if it has given no page.
    pub fn last_response(&self) -> Option<&Response> {
        Some(&self.last_input.as_ref()?.response)
    }
}
