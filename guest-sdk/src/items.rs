//! [`Items`] holds a page's items as JSON text, and runs an [`ItemHook`] on each of them.

use crate::__array::{Answers, Array, ArrayText, ItemHook};
use crate::__exports::WitResult;
use crate::{Error, Logic, Page, Result};

/// Parsed items can take many times the memory of their text. If a page's items have more bytes
/// than this, each hook parses them anew.
const MAX_CACHED_BYTES: usize = 4 << 20;

/// The items of one page.
pub struct Items<L: Logic> {
    texts: ArrayText,
    /// Each item as a hook has parsed it, or the reason why it is not an `L::Item`.
    cache: Vec<WitResult<L::Item>>,
}

impl<L: Logic> Items<L> {
    /// Returns the items of an array.
    pub fn new(array: Array) -> Self {
        Self {
            texts: array.finish(),
            cache: Vec::new(),
        }
    }

    /// Returns the items as a JSON array.
    pub fn texts(&self) -> &ArrayText {
        &self.texts
    }

    /// Returns the hook's result for each item. Unless the page is large, the parsed items are kept
    /// for the next hook.
    pub fn answer(&mut self, logic: &L, hook: ItemHook, page: &Page) -> Answers {
        if let Some(answers) = logic.__answer_from_text(hook, &self.texts, page) {
            return answers;
        }
        let mut answers = Answers::default();
        let mut add = |item: &WitResult<L::Item>| {
            answers.push_with(|text| write_answer(logic, hook, item, page, text));
        };
        if self.texts.text.len() > MAX_CACHED_BYTES {
            for text in self.texts.elements() {
                add(&parse::<L>(text));
            }
        } else {
            if self.cache.is_empty() {
                self.cache = self.texts.elements().map(parse::<L>).collect();
            }
            self.cache.iter().for_each(add);
        }
        answers
    }
}

fn parse<L: Logic>(text: &str) -> WitResult<L::Item> {
    crate::__members::read(text).map_err(|error| error.to_string())
}

/// Appends the hook's result for one item to `text`.
fn write_answer<L: Logic>(
    logic: &L,
    hook: ItemHook,
    item: &WitResult<L::Item>,
    page: &Page,
    text: &mut Vec<u8>,
) -> Result<()> {
    let item = item.as_ref().map_err(|reason| Error::msg(reason.clone()))?;
    match hook {
        ItemHook::Key => serde_json::to_writer(text, &logic.key(item, page)?)?,
        ItemHook::Watermark => serde_json::to_writer(text, &logic.watermark(item, page)?)?,
        ItemHook::Compare => serde_json::to_writer(text, &logic.compare(item, page)?)?,
        ItemHook::DeletedWhen => serde_json::to_writer(text, &logic.deleted_when(item, page)?)?,
    }
    Ok(())
}
