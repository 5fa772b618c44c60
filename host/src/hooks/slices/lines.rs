//! Finds the records of NDJSON, which stand one to a line.

use memchr::memchr;

use super::Uncut;
use super::layout::Layout;
use super::window::Window;

/// Adds each line that is not blank to the `layout`.
pub fn find_records(window: &mut Window, layout: &mut Layout) -> Result<(), Uncut> {
    while window.skip_white_space()?.is_some() {
        let length = window.peek_token(|bytes| memchr(b'\n', bytes))?.len();
        layout.add_record(window.advance(length));
    }
    Ok(())
}
