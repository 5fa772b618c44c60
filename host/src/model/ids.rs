//! The identities of things that are stored or leased: a [`ConsumerId`] reads the outbox, a
//! [`WorkId`] runs as one task on one node, and a [`Scope`] has a watermark and keys.
//!
//! Each is displayed as the store and the admin API write it. A name in the config has no `:`, `@` or
//! `/`, so these forms cannot collide.

use std::fmt;

use serde::{Serialize, Serializer};

const CHAIN_PREFIX: &str = "source:";
const POLL_PREFIX: &str = "poll:";

/// Returns the name of the copy that `each` makes of a definition for one entry.
pub fn copy_name(definition: &str, entry: &str) -> String {
    format!("{definition}@{entry}")
}

/// Returns the name of the table that defines a source, which for a copy is not its own.
pub fn definition_of(source: &str) -> &str {
    source
        .split_once('@')
        .map_or(source, |(definition, _)| definition)
}

/// Returns whether a `name` in a command stands for a source. A definition's stands for all its copies.
pub fn is_selected_by(source: &str, name: &str) -> bool {
    source == name || definition_of(source) == name
}

/// Something that takes events from the outbox.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ConsumerId {
    /// The sink of this name.
    Sink(String),
    /// The source of this name, which has `for_each` and so runs for each event of its parent.
    Chain(String),
}

impl ConsumerId {
    /// Reads the form that the store holds.
    pub fn from_stored(text: &str) -> Self {
        match text.strip_prefix(CHAIN_PREFIX) {
            Some(source) => Self::Chain(source.into()),
            None => Self::Sink(text.into()),
        }
    }

    /// Returns the sink's name, if this is a sink.
    pub fn sink(&self) -> Option<&str> {
        match self {
            Self::Sink(name) => Some(name),
            Self::Chain(_) => None,
        }
    }

    /// Returns the source's name, if this is a source with `for_each`.
    pub fn source(&self) -> Option<&str> {
        match self {
            Self::Sink(_) => None,
            Self::Chain(name) => Some(name),
        }
    }

    /// Returns whether this is a source with `for_each`.
    pub fn is_chain(&self) -> bool {
        matches!(self, Self::Chain(_))
    }
}

impl fmt::Display for ConsumerId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Sink(name) => f.write_str(name),
            Self::Chain(name) => write!(f, "{CHAIN_PREFIX}{name}"),
        }
    }
}

impl Serialize for ConsumerId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A piece of work, which runs as one task and has one lease in a cluster.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum WorkId {
    /// Polling the source of this name on its schedule.
    Poll(String),
    /// Taking this consumer's events from the outbox.
    Consume(ConsumerId),
}

impl WorkId {
    /// Reads the form that the store holds.
    pub fn from_stored(text: &str) -> Self {
        match text.strip_prefix(POLL_PREFIX) {
            Some(source) => Self::Poll(source.into()),
            None => Self::Consume(ConsumerId::from_stored(text)),
        }
    }

    /// Returns whether this is the polling of a scheduled source.
    pub fn is_poll(&self) -> bool {
        matches!(self, Self::Poll(_))
    }

    /// Returns the consumer, unless this is a scheduled source.
    pub fn consumer(&self) -> Option<&ConsumerId> {
        match self {
            Self::Poll(_) => None,
            Self::Consume(consumer) => Some(consumer),
        }
    }
}

impl From<&ConsumerId> for WorkId {
    fn from(consumer: &ConsumerId) -> Self {
        Self::Consume(consumer.clone())
    }
}

impl fmt::Display for WorkId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Poll(source) => write!(f, "{POLL_PREFIX}{source}"),
            Self::Consume(consumer) => consumer.fmt(f),
        }
    }
}

/// The owner of one watermark and one set of keys. A scheduled source has one scope, and a source
/// with `for_each` has one for each parent.
#[derive(Debug, Clone)]
pub struct Scope {
    pub source: String,
    /// In a chain, this stands for the ancestors' keys, or for the event if it has no key.
    pub parent: Option<String>,
}

impl Scope {
    /// Returns the scope of a scheduled source.
    pub fn of_source(source: &str) -> Self {
        Self {
            source: source.into(),
            parent: None,
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.parent {
            Some(parent) => write!(f, "{}/{parent}", self.source),
            None => f.write_str(&self.source),
        }
    }
}
