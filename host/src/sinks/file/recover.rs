//! Finds out how much of a batch is in the file already, from a try that was never acknowledged.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

use rustix::fs::{OFlags, fcntl_setfl};

const REWRITE_BUFFER_SIZE: usize = 64 << 10;

/// Returns how many bytes of `lines` the file has after the offset `start`, once a torn line is
/// completed. The file's next sync makes them durable.
pub fn recover_written(file: &File, start: u64, lines: &[u8]) -> io::Result<usize> {
    let written = match_and_complete_lines(file, start, lines)?;
    if written > 0 {
        rewrite_from(file, start)?;
    }
    Ok(written)
}

/// Looks for each of `lines` in turn after `start`, and returns the length of those that are there.
/// If a crash has torn the last of them, it appends the rest of that line.
fn match_and_complete_lines(mut file: &File, start: u64, lines: &[u8]) -> io::Result<usize> {
    file.seek(SeekFrom::Start(start))?;
    let mut reader = BufReader::new(file);
    let mut buffer = Vec::new();
    let mut written = 0;
    for line in lines.split_inclusive(|&byte| byte == b'\n') {
        let Some(found_length) = find_line(&mut reader, line, &mut buffer)? else {
            break;
        };
        written += line.len();
        if found_length < line.len() {
            file.write_all(&line[found_length..])?;
            break;
        }
    }
    Ok(written)
}

/// Reads past other people's lines until it finds `line`, or the start of it at the end of the
/// file. Returns how many of its bytes are there, or `None` if the file ends first.
fn find_line(
    reader: &mut impl BufRead,
    line: &[u8],
    buffer: &mut Vec<u8>,
) -> io::Result<Option<usize>> {
    loop {
        buffer.clear();
        // A foreign line may be of any length; no more of it is kept than could match.
        let mut limited = reader.by_ref().take(line.len() as u64);
        let length = limited.read_until(b'\n', buffer)?;
        if length == 0 {
            return Ok(None);
        }
        if line.starts_with(buffer) {
            return Ok(Some(length));
        }
        if !buffer.ends_with(b"\n") {
            reader.skip_until(b'\n')?;
        }
    }
}

/// Writes the bytes after `start` over themselves. After a sync has failed, Linux still shows the
/// bytes but takes them for saved, so no later sync would write them.
fn rewrite_from(file: &File, start: u64) -> io::Result<()> {
    // Writing in place needs `O_APPEND` off. A file that is marked append-only does not allow that.
    if fcntl_setfl(file, OFlags::empty()).is_err() {
        return Ok(());
    }
    let mut buffer = vec![0; REWRITE_BUFFER_SIZE];
    let end = file.metadata()?.len();
    let mut offset = start;
    while offset < end {
        let length = file.read_at(&mut buffer, offset)?;
        if length == 0 {
            break;
        }
        file.write_all_at(&buffer[..length], offset)?;
        offset += length as u64;
    }
    fcntl_setfl(file, OFlags::APPEND)?;
    Ok(())
}
