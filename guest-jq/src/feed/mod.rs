//! RSS, Atom and JSON Feed in one shape, a [`Feed`] of [`Entry`]s.
//!
//! Publishers mix the dialects and break the rules of XML. So `markup` reads any document that is
//! whole into a tree, and `xml` takes each field from whichever element has it.

mod dates;
mod identity;
mod json;
mod markup;
mod xml;

use jaq_json::Val;
use poller_sdk::Result;
use serde::Serialize;
use url::Url;

use dates::Dates;
use identity::Identity;

#[derive(Serialize)]
struct Feed {
    title: Option<String>,
    link: Option<String>,
    entries: Vec<Entry>,
}

#[derive(Serialize)]
struct Entry {
    id: String,
    title: Option<String>,
    link: Option<String>,
    published: Option<String>,
    updated: Option<String>,
    summary: Option<String>,
    content: Option<String>,
    authors: Vec<String>,
    categories: Vec<String>,
    enclosures: Vec<String>,
}

/// A date without a zone is in `timezone`, or else in UTC.
pub fn read(text: &str, url: &str, timezone: Option<&str>) -> Result<Val> {
    let (text, dates) = (text.trim(), Dates::new(timezone)?);
    let base = Url::parse(url).ok().filter(|url| url.scheme().starts_with("http"));
    let feed = if text.starts_with('{') {
        json::read(text, base.as_ref(), &dates)?
    } else {
        xml::read(&markup::read(text, base)?, &dates)?
    };
    dates.report_unread();
    crate::json::read_valid(&serde_json::to_string(&feed)?)
}

/// Returns a link as an absolute URL if it can be one, and else as it is written.
fn resolve(link: &str, base: Option<&Url>) -> String {
    Url::options().base_url(base).parse(link).map_or_else(|_| link.trim().into(), String::from)
}

/// Returns the name in a text like `ann@news.example (Ann)`, or else all of it.
fn name_of_person(text: &str) -> String {
    let is_address = |word: &&str| {
        word.split_once('@').is_some_and(|(user, host)| !user.is_empty() && host.contains('.'))
    };
    let Some(address) = text.split_whitespace().find(is_address) else { return text.trim().into() };
    let rest = text.replacen(address, "", 1);
    let name = rest.trim_matches(|c: char| c.is_whitespace() || "()<>[]\"".contains(c));
    if name.is_empty() { address.trim_start_matches("mailto:") } else { name }.into()
}

#[cfg(test)]
mod tests;
