//! A [`Span`] is the place of a key in the config file, so that a late error can still name its line.

use std::fmt::Display;
use std::sync::Arc;

use anyhow::{Error, anyhow};

/// A key in the config, for errors that show only later.
#[derive(Debug, Clone)]
pub struct Span {
    pub file: Arc<str>,
    pub line: usize,
    /// Like `sources.orders.every`.
    pub key: String,
}

impl Span {
    pub fn key(&self) -> &str {
        &self.key
    }
    /// The line itself is not quoted, since it may hold a credential.
    pub fn error(&self, cause: impl Display) -> Error {
        match self.key.as_str() {
            "" => anyhow!("{}:{}: {cause}", self.file, self.line),
            key => anyhow!("{}:{}: {key}: {cause}", self.file, self.line),
        }
    }
}
