//! The hooks for an API that answers like sample.json.

use poller_sdk::{Json, Logic, Next, Page, Result};
use serde::Deserialize;

/// The source's `settings`. Add a field for each.
#[derive(Deserialize)]
struct Module {}

/// The body of a response.
#[derive(Deserialize)]
struct Listing {
    /// `Json` passes an item on exactly as it came.
    items: Vec<Json>,
    next: Option<String>,
}

/// The fields of an item that `key` and `watermark` need.
#[derive(Deserialize)]
struct Item {
    id: Json,
    updated: Json,
}

#[poller_sdk::module]
impl Logic for Module {
    type Item = Item;

    fn split(&self, page: &Page) -> Result<Vec<Json>> {
        Ok(page.parsed::<Listing>()?.items.clone())
    }

    fn key(&self, item: &Item, _: &Page) -> Result<Json> {
        Ok(item.id.clone())
    }

    fn watermark(&self, item: &Item, _: &Page) -> Result<Json> {
        Ok(item.updated.clone())
    }

    fn next_page(&self, page: &Page, _count: u64) -> Result<Next> {
        Ok(Next::url(page.parsed::<Listing>()?.next.clone()))
    }
}

#[test]
fn the_sample_has_two_items_and_a_next_page() -> Result<()> {
    let module = Module {};
    let page = Page::new(include_str!("../sample.json"));
    let items = module.split(&page)?;
    let last = serde_json::from_str(items[1].get())?;
    assert_eq!(items.len(), 2);
    assert_eq!(module.key(&last, &page)?.get(), r#""b""#);
    let updated = module.watermark(&last, &page)?;
    assert_eq!(updated.get(), r#""2026-01-03T08:00:00Z""#);
    let next = module.next_page(&page, 2)?;
    assert_eq!(next, Next::Url("/items?page=2".into()));
    Ok(())
}
