//! SQLite checks the shape of its file, not the bytes in it. One changed digit in a watermark would
//! skip items without a sign, so each blob carries a checksum.

use anyhow::{Result, bail};

pub fn append_crc(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

pub fn verified(sealed: &[u8]) -> Result<&[u8]> {
    match sealed.split_last_chunk() {
        Some((bytes, checksum)) if crc32fast::hash(bytes).to_le_bytes() == *checksum => Ok(bytes),
        _ => bail!("it is damaged: a record does not match its checksum"),
    }
}

pub fn strip_crc(mut sealed: Vec<u8>) -> Result<Vec<u8>> {
    sealed.truncate(verified(&sealed)?.len());
    Ok(sealed)
}
