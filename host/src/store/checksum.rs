//! The CRC at the end of every blob in a column named `sealed`.
//!
//! SQLite checks the shape of its file, not the bytes in it. Without a checksum, one changed digit
//! in a watermark would skip items without a sign.

use anyhow::{Result, bail};

/// Returns the bytes followed by their CRC.
pub fn append_crc(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

/// Verifies a stored blob, and returns the part before its CRC.
pub fn verify_crc(blob: &[u8]) -> Result<&[u8]> {
    match blob.split_last_chunk() {
        Some((bytes, crc)) if crc32fast::hash(bytes).to_le_bytes() == *crc => Ok(bytes),
        _ => bail!("it is damaged: a record does not match its checksum"),
    }
}

/// Verifies a stored blob, and cuts its CRC off.
pub fn strip_crc(mut blob: Vec<u8>) -> Result<Vec<u8>> {
    let length = verify_crc(&blob)?.len();
    blob.truncate(length);
    Ok(blob)
}
