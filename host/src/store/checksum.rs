//! SQLite checks the shape of its file, not the bytes in it. One changed digit in a watermark would
//! skip items without a sign, so each blob carries a checksum.

use anyhow::{Result, bail};

pub const LENGTH: u64 = 4;

pub fn seal(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

pub fn unseal(mut sealed: Vec<u8>) -> Result<Vec<u8>> {
    match sealed.split_last_chunk() {
        Some((bytes, checksum)) if crc32fast::hash(bytes).to_le_bytes() == *checksum => {
            sealed.truncate(bytes.len())
        }
        _ => bail!("it is damaged: a record does not match its checksum"),
    }
    Ok(sealed)
}
