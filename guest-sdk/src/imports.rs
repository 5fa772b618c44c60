//! Fetches the settings and the [`Page`] from the host, through the WIT interface `page`.

use std::cell::LazyCell;

use crate::{Logic, Page, Result};

wit_bindgen::generate!({
    path: "wit",
    inline: "package poller:sdk; world imports { import poller:logic/page@0.1.0; }",
    generate_all,
});

pub use poller::logic::page as host;

/// Returns the module's logic, deserialised from the source's `settings`.
pub fn settings<L: Logic>() -> Result<L> {
    let settings = host::settings();
    match serde_json::from_str(&settings) {
        Ok(logic) => Ok(logic),
        // The logic may be a unit struct, which serde reads only from `null`.
        Err(error) if settings == "{}" => Ok(serde_json::from_str("null").map_err(|_| error)?),
        Err(error) => Err(error.into()),
    }
}

/// Returns the page that this instance is for. Its body is fetched when a hook first reads it.
pub fn page() -> Page {
    let response = host::response();
    let position = host::position();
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
        window: host::window(),
        bytes: LazyCell::new(Box::new(host::body)),
        text: LazyCell::new(Box::new(host::text)),
        parsed: Default::default(),
    }
}
