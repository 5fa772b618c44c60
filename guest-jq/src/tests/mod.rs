//! Tests that run hooks as the host does, and the helpers that the other test modules share.

mod fast_paths;
mod formats;
mod hooks;
mod rows;

use poller_sdk::{Logic, Page, json};

use crate::Jq;

/// Returns the settings of a source that has only this hook.
fn jq(hook: &str, expression: &str) -> Jq {
    serde_json::from_value(json!({ hook: expression })).unwrap()
}

/// Runs an expression as `split`, and returns the items with spaces between them, or the error.
pub(crate) fn split(expression: &str, page: &Page) -> String {
    match jq("split", expression).split(page) {
        Ok(items) => {
            let texts: Vec<_> = items.iter().map(|item| item.get()).collect();
            texts.join(" ")
        }
        Err(error) => format!("error: {error:#}"),
    }
}

/// Calls [`check_as`] with a body that is XML if it starts with `<`, and else JSON.
#[track_caller]
pub(crate) fn check(expression: &str, body: &str, expected: &str) {
    let format = if body.trim_start().starts_with('<') {
        "xml"
    } else {
        "json"
    };
    check_as(format, expression, body, expected);
}

/// Checks what [`split`] returns for a body. An `expected` text like `error: cause` asks for an
/// error that contains the cause.
#[track_caller]
pub(crate) fn check_as(format: &str, expression: &str, body: &str, expected: &str) {
    let mut page = Page::new(body);
    page.format = format.into();
    let actual = split(expression, &page);
    match expected.strip_prefix("error: ") {
        Some(part) => assert!(
            actual.starts_with("error: ") && actual.contains(part),
            "{actual}"
        ),
        None => assert_eq!(actual, expected),
    }
}
