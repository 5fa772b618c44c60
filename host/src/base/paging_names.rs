//! The names by which APIs speak of a next page. The jq module includes this file too, so it uses
//! nothing but the standard library.

/// These words are in the error of a paging hook that has missed the next page.
pub const MISSED_PAGE: &str = "says that there is a next page";

/// The words that may follow `next` in the name of a link or token, in this order. A member like
/// `next_run` is data.
const NEXT_SUFFIXES: [&str; 13] = [
    "page",
    "records",
    "continuation",
    "url",
    "uri",
    "link",
    "href",
    "token",
    "cursor",
    "offset",
    "marker",
    "number",
    "path",
];
/// The normalised names of members that say whether there is another page.
const HAS_MORE_FLAGS: [&str; 8] = [
    "hasmore",
    "hasmorepages",
    "hasmoreresults",
    "hasnext",
    "hasnextpage",
    "more",
    "morepages",
    "istruncated",
];

/// Removes what naming conventions add, so that `X-Next-Page` and `nextPage` are both `nextpage`.
pub fn normalize_name(name: &str) -> String {
    let name = name.to_lowercase();
    let name = name.trim_start_matches("@odata.").trim_start_matches("x-");
    name.replace(['_', '-', '@'], "")
}

/// Returns whether a member with this normalised name says whether there is another page.
pub fn is_has_more_flag(name: &str) -> bool {
    HAS_MORE_FLAGS.contains(&name)
}

/// Returns whether a member with this normalised name holds a link or token for a next page.
pub fn is_next_page_name(name: &str) -> bool {
    let Some(mut rest) = name.strip_prefix("next") else {
        return false;
    };
    for suffix in NEXT_SUFFIXES {
        rest = rest.strip_prefix(suffix).unwrap_or(rest);
    }
    rest.is_empty()
}

/// Returns whether a value's text is one of those by which APIs say that there is no link or token.
pub fn is_blank(text: &str) -> bool {
    matches!(text, "" | "null" | "false" | "0" | "-1" | "{}" | "[]")
}
