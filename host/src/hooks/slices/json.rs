//! Finds the elements of the array at a path of a JSON body.

use std::ops::Range;

use super::Uncut;
use super::layout::Layout;
use super::window::Window;
use crate::base::json::scan;

/// Adds each element of the array under the names in `path` to the `layout`.
pub fn find_records(
    window: &mut Window,
    path: &[String],
    layout: &mut Layout,
) -> Result<(), Uncut> {
    let Some((wanted, inner_path)) = path.split_first() else {
        return for_each_child(window, *b"[]", |window| {
            layout.add_record(skip_value(window)?);
            Ok(())
        });
    };
    let mut is_found = false;
    for_each_child(window, *b"{}", |window| {
        let name = read_name(window)?;
        if name.as_ref() != Some(wanted) {
            skip_value(window)?;
            return Ok(());
        }
        if is_found {
            return Err(Uncut::Unsuitable(format!("it has `{wanted}` twice")));
        }
        is_found = true;
        find_records(window, inner_path, layout)
    })
}

/// Moves through an array or an object, and calls `read_child` at each element or member.
fn for_each_child(
    window: &mut Window,
    [opening, closing]: [u8; 2],
    mut read_child: impl FnMut(&mut Window) -> Result<(), Uncut>,
) -> Result<(), Uncut> {
    if window.skip_white_space()? != Some(opening) {
        return Err(Uncut::Unsuitable(
            "it has no list where the hooks look for one".into(),
        ));
    }
    window.advance(1);
    if window.skip_white_space()? != Some(closing) {
        read_child(window)?;
        while window.skip_white_space()? == Some(b',') {
            window.advance(1);
            read_child(window)?;
        }
    }
    expect(window, closing)
}

/// Moves past a member's name and its colon. Returns the name, unless that is no valid string.
fn read_name(window: &mut Window) -> Result<Option<String>, Uncut> {
    window.skip_white_space()?;
    let text = window.peek_token(end_of_value)?;
    let name = serde_json::from_slice(text).ok();
    let length = text.len();
    window.advance(length);
    expect(window, b':')?;
    Ok(name)
}

/// Moves past a value, and returns where it is.
fn skip_value(window: &mut Window) -> Result<Range<u64>, Uncut> {
    window.skip_white_space()?;
    match window.peek_token(end_of_value)?.len() {
        0 => Err(syntax_error(window, "a value")),
        length => Ok(window.advance(length)),
    }
}

/// Returns the length of the value at the start of `bytes`, if another byte follows it.
fn end_of_value(bytes: &[u8]) -> Option<usize> {
    let end = scan::end_of_value(bytes, 0);
    (end < bytes.len()).then_some(end)
}

fn expect(window: &mut Window, byte: u8) -> Result<(), Uncut> {
    if window.skip_white_space()? != Some(byte) {
        return Err(syntax_error(window, &format!("`{}`", char::from(byte))));
    }
    window.advance(1);
    Ok(())
}

fn syntax_error(window: &mut Window, expected: &str) -> Uncut {
    let fault = match window.skip_white_space() {
        Ok(None) => "it ends too early".into(),
        _ => format!("expected {expected} at byte {}", window.offset()),
    };
    Uncut::Unreadable(format!("the body is not valid JSON ({fault})"))
}
