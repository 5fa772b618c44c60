//! Parses RSS, Atom and JSON Feed into one shape, a [`Feed`] of [`Entry`]s.
//!
//! Publishers mix the dialects and break the rules of XML. So `parser` reads any complete document
//! into a tree of `Element`s, and `xml` takes each field from whichever element has it. `json` does
//! the same for a JSON Feed.

mod dates;
mod element;
mod entities;
mod identity;
mod json;
mod parser;
mod xml;
mod zones;

use jaq_json::Val;
use poller_sdk::Result;
use serde::Serialize;
use url::Url;

use dates::DateReader;

/// A feed as hooks see it.
#[derive(Serialize)]
struct Feed {
    title: Option<String>,
    link: Option<String>,
    entries: Vec<Entry>,
}

/// One entry of a feed as hooks see it. Its dates are RFC 3339 in UTC.
#[derive(Serialize)]
struct Entry {
    /// The publisher's id, or else a digest of the entry's `Identity`.
    id: String,
    title: Option<String>,
    /// The URL of the entry's own page.
    link: Option<String>,
    published: Option<String>,
    /// The date of the last change, or else the date of publication.
    updated: Option<String>,
    summary: Option<String>,
    content: Option<String>,
    authors: Vec<String>,
    categories: Vec<String>,
    /// The URLs of attached files.
    enclosures: Vec<String>,
}

/// Returns a [`Feed`] as a jq value. Relative links are resolved against `url`. A date without a
/// zone is in `timezone`, or else in UTC.
pub fn read(text: &str, url: &str, timezone: Option<&str>) -> Result<Val> {
    let text = text.trim();
    let dates = DateReader::new(timezone)?;
    let base = Url::parse(url)
        .ok()
        .filter(|url| url.scheme().starts_with("http"));
    let feed = if text.starts_with('{') {
        json::read(text, base.as_ref(), &dates)?
    } else {
        let root = parser::parse(text, base)?;
        xml::read(&root, &dates)?
    };
    dates.log_first_failure();
    crate::json::read_valid(&serde_json::to_string(&feed)?)
}

/// Returns a link as an absolute URL if it can be one, and else as it is written.
fn resolve_link(link: &str, base: Option<&Url>) -> String {
    match Url::options().base_url(base).parse(link) {
        Ok(url) => url.into(),
        Err(_) => link.trim().into(),
    }
}

/// Returns the name in a text like `ann@news.example (Ann)`, or the address if it has no name.
fn person_name(text: &str) -> String {
    let Some(address) = text.split_whitespace().find(|word| is_email_address(word)) else {
        return text.trim().into();
    };
    let without_address = text.replacen(address, "", 1);
    let name = without_address.trim_matches(|c: char| c.is_whitespace() || "()<>[]\"".contains(c));
    if name.is_empty() {
        address.trim_start_matches("mailto:").into()
    } else {
        name.into()
    }
}

fn is_email_address(word: &str) -> bool {
    word.split_once('@')
        .is_some_and(|(user, host)| !user.is_empty() && host.contains('.'))
}

#[cfg(test)]
mod tests;
