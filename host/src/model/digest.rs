//! Keys and contents are remembered as short SHA-256 digests, whatever their length: a
//! [`KeyDigest`] identifies an item, and a [`ContentDigest`] shows whether it has changed. Both are
//! stored formats.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::base::json::Fingerprint;

/// What a [`KeyDigest`] is a digest of. The numbers are stored.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum KeyNamespace {
    /// The key of an item.
    Key = 0,
    /// The content of an item that has no key.
    Content = 1,
    /// An item that has become a dead letter.
    DeadLetter = 2,
    /// With dedupe off, a key that is remembered only until the poll finishes.
    KeyInPoll = 3,
    /// With dedupe off, the content of an item without a key, remembered just as long.
    ContentInPoll = 4,
    /// With dedupe off, a key whose children in a chain have state of their own.
    Parent = 5,
    /// The key of an item, for the part of it that `compare` has returned.
    Compared = 6,
}

impl KeyNamespace {
    const ALL: [Self; 7] = [
        Self::Key,
        Self::Content,
        Self::DeadLetter,
        Self::KeyInPoll,
        Self::ContentInPoll,
        Self::Parent,
        Self::Compared,
    ];
    /// These bits of a digest's first byte hold the namespace.
    const MASK: u8 = 0b111;

    /// Returns whether digests of this namespace are kept after their poll has finished.
    pub fn outlives_its_poll(self) -> bool {
        !matches!(self, Self::KeyInPoll | Self::ContentInPoll)
    }
}

/// Identifies an item within its scope. It holds 93 bits of digest and the [`KeyNamespace`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct KeyDigest([u8; 12]);

impl KeyDigest {
    /// Returns the digest of `text` in a namespace.
    pub fn new(namespace: KeyNamespace, text: &[u8]) -> Self {
        let hash = Sha256::digest(text);
        let prefix = hash.first_chunk().expect("it has 32 bytes");
        Self::of_content(namespace, Fingerprint(*prefix))
    }

    /// Returns the digest of an item's key.
    pub fn of_key(key: &str) -> Self {
        Self::new(KeyNamespace::Key, key.as_bytes())
    }

    /// Returns the digest of a content that has been hashed already.
    pub fn of_content(namespace: KeyNamespace, Fingerprint(mut bytes): Fingerprint) -> Self {
        bytes[0] = (bytes[0] & !KeyNamespace::MASK) | namespace as u8;
        Self(bytes)
    }

    /// Returns the namespace that the digest was made in.
    pub fn namespace(self) -> KeyNamespace {
        let number = self.0[0] & KeyNamespace::MASK;
        KeyNamespace::ALL
            .into_iter()
            .find(|namespace| *namespace as u8 == number)
            .unwrap_or(KeyNamespace::Key)
    }

    /// Returns the twelve bytes of the digest.
    pub fn to_bytes(self) -> Vec<u8> {
        self.0.into()
    }
}

/// A digest of an item's content. It is compared only with other contents of the same key, so 64
/// bits are plenty.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ContentDigest([u8; 8]);

impl ContentDigest {
    /// Stands for the content where only the key matters.
    pub const NONE: Self = Self([0; 8]);
    /// Stands for the content of a key that has been deleted.
    pub const DELETED: Self = Self([0xFF; 8]);

    /// Returns the first 64 bits of the fingerprint.
    pub fn new(Fingerprint(bytes): Fingerprint) -> Self {
        Self(*bytes.first_chunk().expect("it has twelve"))
    }
}
