//! A [`ModuleSpec`] names a WebAssembly module, and its [`ModuleLimits`] say what it may use.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;

use super::span::Span;

/// The name under which the bundled module's limits are set.
pub const JQ_MODULE: &str = "jq";

/// One module that the config names, read and checked. Its file has not been loaded yet.
pub struct ModuleSpec {
    pub name: String,
    pub span: Span,
    pub path: PathBuf,
    /// The checksum that the file must have, if the config pins one.
    pub sha256: Option<String>,
    pub limits: ModuleLimits,
}

/// The resources that a module may use.
#[derive(Debug, Clone, Copy, Hash, PartialEq)]
pub struct ModuleLimits {
    /// The limit on all of an instance's memories and tables together.
    pub memory: ByteSize,
    /// How long one call may run.
    pub timeout: Duration,
    /// The limit on what one call may return.
    pub max_reply: ByteSize,
}

impl Default for ModuleLimits {
    fn default() -> Self {
        Self {
            memory: ByteSize::gib(1),
            timeout: Duration::from_secs(10),
            max_reply: ByteSize::mib(256),
        }
    }
}
