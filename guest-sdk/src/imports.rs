//! Fetches the settings and the page from the host.

use std::cell::LazyCell;

use crate::{Logic, Page, Result};

wit_bindgen::generate!({
    path: "wit",
    inline: "package poller:sdk; world imports { import poller:logic/page@0.1.0; }",
    generate_all,
});

pub use poller::logic::page as host;

pub fn settings<L: Logic>() -> Result<L> {
    let settings = host::settings();
    match serde_json::from_str(&settings) {
        Ok(logic) => Ok(logic),
        // serde reads a unit struct from `null` alone.
        Err(error) if settings == "{}" => Ok(serde_json::from_str("null").map_err(|_| error)?),
        Err(error) => Err(error.into()),
    }
}

pub fn page() -> Page {
    let (response, position) = (host::response(), host::position());
    Page {
        url: response.url,
        status: response.status,
        success: response.success,
        headers: response.headers,
        links: response.links,
        format: response.format,
        number: position.number,
        total: position.total,
        has_paged: host::has_paged(),
        now: position.now,
        watermark: position.watermark,
        cursor: position.cursor,
        item: position.item,
        outputs: position.outputs,
        bytes: LazyCell::new(Box::new(host::body)),
        text: LazyCell::new(Box::new(host::text)),
        parsed: Default::default(),
    }
}
