//! [`Items`] holds a page's items as JSON text, and runs `key` or `watermark` on each of them.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::__exports::{WitResult, format_error};
use crate::Result;

/// Parsed items can take many times the memory of their text. If a page's items have more bytes
/// than this, each hook parses them anew.
const MAX_CACHED_BYTES: usize = 4 << 20;

/// The items of one page, which hooks read as `T`.
pub struct Items<T> {
    /// The items that are not in `cache`.
    texts: Vec<String>,
    /// The length of all the texts that were pushed.
    total_bytes: usize,
    /// Each item as a hook has parsed it, or the reason why it is not a `T`.
    cache: Vec<WitResult<T>>,
}

impl<T: DeserializeOwned> Items<T> {
    /// Returns an empty list.
    pub fn new() -> Self {
        Self {
            texts: Vec::new(),
            total_bytes: 0,
            cache: Vec::new(),
        }
    }

    /// Adds an item, and returns its JSON text.
    pub fn push(&mut self, item: &impl Serialize) -> Result<&str> {
        let text = serde_json::to_string(item)?;
        self.total_bytes += text.len();
        Ok(self.texts.push_mut(text))
    }

    /// Returns the hook's result for each item. Unless the page is large, the parsed items are kept
    /// for the next hook.
    pub fn map(&mut self, hook: impl Fn(&T) -> Result<String>) -> Vec<WitResult<String>> {
        if self.total_bytes > MAX_CACHED_BYTES {
            return map_texts(&self.texts, hook);
        }
        let parsed = self.texts.drain(..).map(|text| parse(&text));
        self.cache.extend(parsed);
        self.cache.iter().map(|item| call(&hook, item)).collect()
    }
}

/// Returns the hook's result for each item, and keeps no parsed item.
pub fn map_texts<T: DeserializeOwned>(
    texts: &[String],
    hook: impl Fn(&T) -> Result<String>,
) -> Vec<WitResult<String>> {
    texts.iter().map(|text| call(&hook, &parse(text))).collect()
}

fn parse<T: DeserializeOwned>(text: &str) -> WitResult<T> {
    crate::__members::read(text).map_err(|error| error.to_string())
}

fn call<T>(hook: impl Fn(&T) -> Result<String>, item: &WitResult<T>) -> WitResult<String> {
    hook(item.as_ref()?).map_err(format_error)
}
