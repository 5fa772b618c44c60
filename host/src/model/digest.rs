//! Keys and contents are remembered as short SHA-256 digests, whatever their length.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::base::json::Fingerprint;

/// What a [`KeyDigest`] is a digest of. The numbers are stored.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum KeyNamespace {
    Key = 0,
    /// An item that has no key.
    Content = 1,
    DeadLetter = 2,
    /// With dedupe off, these two last only until the poll finishes.
    KeyInPoll = 3,
    ContentInPoll = 4,
    /// With dedupe off, a key whose children in a chain have state of their own.
    Parent = 5,
}

impl KeyNamespace {
    const ALL: [Self; 6] = [
        Self::Key,
        Self::Content,
        Self::DeadLetter,
        Self::KeyInPoll,
        Self::ContentInPoll,
        Self::Parent,
    ];
    const MASK: u8 = 0b111;

    pub fn outlives_its_poll(self) -> bool {
        !matches!(self, Self::KeyInPoll | Self::ContentInPoll)
    }
}

/// 93 bits of digest and the [`KeyNamespace`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct KeyDigest([u8; 12]);

impl KeyDigest {
    pub fn new(space: KeyNamespace, text: &[u8]) -> Self {
        Self::of_content(
            space,
            Fingerprint(*Sha256::digest(text).first_chunk().expect("it has 32 bytes")),
        )
    }

    pub fn of_content(space: KeyNamespace, Fingerprint(mut bytes): Fingerprint) -> Self {
        bytes[0] = bytes[0] & !KeyNamespace::MASK | space as u8;
        Self(bytes)
    }

    pub fn space(self) -> KeyNamespace {
        KeyNamespace::ALL
            .into_iter()
            .find(|space| *space as u8 == self.0[0] & KeyNamespace::MASK)
            .unwrap_or(KeyNamespace::Key)
    }

    pub fn to_bytes(self) -> Vec<u8> {
        self.0.into()
    }
}

/// Compared only with other contents of one key, so 64 bits are plenty.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ContentDigest([u8; 8]);

impl ContentDigest {
    /// Where the key says it all.
    pub const NONE: Self = Self([0; 8]);

    pub fn new(Fingerprint(bytes): Fingerprint) -> Self {
        Self(*bytes.first_chunk().expect("it has twelve"))
    }
}
