//! Tests that each line reaches the file once, after crashes, rotations and other people's writes.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use super::append::{open_existing, write_batch};

const FIRST: &str = "{\"id\":1}\n";
const NEXT: &str = "{\"id\":2}\n{\"id\":3}\n";

/// A sink that writes to the file `out` in a directory of its own, and keeps its checkpoint.
struct TestSink {
    directory: tempfile::TempDir,
    checkpoint: Option<Vec<u8>>,
}

impl TestSink {
    fn after_first_write() -> Self {
        let mut sink = Self {
            directory: tempfile::tempdir().unwrap(),
            checkpoint: None,
        };
        sink.deliver(FIRST);
        sink
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn deliver(&mut self, lines: &str) {
        loop {
            let outcome = write_batch(
                &self.path("out"),
                self.checkpoint.as_deref(),
                lines.as_bytes(),
            )
            .unwrap();
            self.checkpoint = outcome.checkpoint;
            if !outcome.wants_batch_again {
                return;
            }
        }
    }

    fn append(&self, text: &str) {
        open_existing(&self.path("out"))
            .unwrap()
            .write_all(text.as_bytes())
            .unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }
}

#[test]
fn a_write_torn_at_any_byte_is_completed() {
    for torn in 0..=NEXT.len() {
        let mut sink = TestSink::after_first_write();
        sink.append(&NEXT[..torn]);
        sink.deliver(NEXT);
        assert_eq!(sink.read("out"), [FIRST, NEXT].concat());
    }
}

#[test]
fn a_torn_write_is_completed_when_the_file_is_rotated_before_the_restart() {
    for torn in 0..=NEXT.len() {
        let mut sink = TestSink::after_first_write();
        sink.append(&NEXT[..torn]);
        fs::rename(sink.path("out"), sink.path("out.1")).unwrap();
        sink.deliver(NEXT);
        assert!(sink.read("out.1").ends_with('\n'));
        assert_eq!(
            sink.read("out.1") + &sink.read("out"),
            [FIRST, NEXT].concat()
        );
    }
}

#[test]
fn what_others_wrote_stays() {
    let mut sink = TestSink::after_first_write();
    sink.append("a long note from someone else\n{\"id\":2}\nno line break");
    sink.deliver(NEXT);
    assert_eq!(
        sink.read("out"),
        [
            FIRST,
            "a long note from someone else\n{\"id\":2}\nno line break\n{\"id\":3}\n"
        ]
        .concat()
    );
}

#[test]
fn a_truncated_file_starts_afresh() {
    let mut sink = TestSink::after_first_write();
    fs::write(sink.path("out"), "").unwrap();
    sink.deliver(NEXT);
    assert_eq!(sink.read("out"), NEXT);
}
