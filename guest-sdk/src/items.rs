//! A page's items, kept from `split` for `key` and `watermark`.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::__exports::describe;
use crate::Result;

/// Parsed items can take many times the room of their text. On a page of more bytes than this, each
/// hook parses them anew.
const MOST_TO_KEEP: usize = 4 << 20;

pub struct Items<T> {
    texts: Vec<String>,
    size: usize,
    parsed: Vec<Result<T, String>>,
}

impl<T> From<Vec<String>> for Items<T> {
    fn from(texts: Vec<String>) -> Self {
        // The host sends them again for the next hook.
        Self {
            texts,
            size: usize::MAX,
            parsed: Vec::new(),
        }
    }
}

impl<T: DeserializeOwned> Items<T> {
    pub fn new() -> Self {
        Self {
            size: 0,
            ..Vec::new().into()
        }
    }

    /// Returns its JSON text.
    pub fn push(&mut self, item: &impl Serialize) -> Result<&str> {
        let text = serde_json::to_string(item)?;
        self.size += text.len();
        Ok(self.texts.push_mut(text))
    }

    pub fn ask(&mut self, hook: impl Fn(&T) -> Result<String>) -> Vec<Result<String, String>> {
        let parse = |text: &str| crate::__members::read(text).map_err(|error| error.to_string());
        let answer = |item: &Result<T, String>| hook(item.as_ref()?).map_err(describe);
        if self.size > MOST_TO_KEEP {
            return self.texts.iter().map(|text| answer(&parse(text))).collect();
        }
        self.parsed
            .extend(self.texts.drain(..).map(|text| parse(&text)));
        self.parsed.iter().map(answer).collect()
    }
}
