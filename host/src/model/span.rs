//! A [`Span`] is the place of a key in the config file, so that an error which shows only later can
//! still name its line.

use std::fmt::Display;
use std::sync::Arc;

use anyhow::{Error, anyhow};

/// The file, the line and the path of one key in the config.
#[derive(Debug, Clone, PartialEq)]
pub struct Span {
    pub file: Arc<str>,
    pub line: usize,
    /// The key's whole path, like `sources.orders.every`.
    pub key: String,
}

impl Span {
    /// Returns the key's whole path.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Returns the file and the line, like `poller.toml:12`.
    pub fn describe_line(&self) -> String {
        format!("{}:{}", self.file, self.line)
    }

    /// Returns an error that names this place and then the cause. The line itself is not quoted,
    /// since it may hold a credential.
    pub fn error(&self, cause: impl Display) -> Error {
        match self.key.as_str() {
            "" => anyhow!("{}: {cause}", self.describe_line()),
            key => anyhow!("{}: {key}: {cause}", self.describe_line()),
        }
    }
}
