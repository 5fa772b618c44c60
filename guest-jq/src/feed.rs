//! RSS, Atom and JSON Feed in one shape.

use feed_rs::model::{Entry, Link, Text};
use jaq_json::Val;
use poller_sdk::{Result, ensure};
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::json;

#[derive(Serialize)]
struct Feed {
    title: Option<String>,
    link: Option<String>,
    entries: Vec<Item>,
}

#[derive(Serialize)]
struct Item {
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

pub fn read(text: &str, url: &str) -> Result<Val> {
    // The text is UTF-8 by now, whatever its declaration says.
    let text = text.trim();
    let text = text
        .strip_prefix("<?xml ")
        .and_then(|rest| rest.split_once("?>"))
        .map_or(text, |(_, rest)| rest);
    // The library's own fallback for an id is random.
    let parser = feed_rs::parser::Builder::new()
        .base_uri(url.starts_with("http").then_some(url))
        .id_generator(|_, _, _| String::new())
        .build();
    let feed = parser.parse(text.as_bytes())?;
    let is_whole = text.starts_with('{')
        || ["rss>", "feed>", "RDF>"]
            .iter()
            .any(|end| text.rsplit("</").next().is_some_and(|last| last.contains(end)));
    ensure!(is_whole, "it ends before its root is closed");
    let feed = Feed {
        title: content(feed.title),
        link: page(&feed.links),
        entries: feed.entries.into_iter().map(item).collect(),
    };
    json::read_valid(&serde_json::to_string(&feed)?)
}

fn item(entry: Entry) -> Item {
    let [published, updated] = [entry.published, entry.updated.or(entry.published)]
        .map(|time| Some(time?.format("%FT%T%.fZ").to_string()));
    let media = entry
        .media
        .iter()
        .flat_map(|media| &media.content)
        .filter_map(|content| Some(content.url.as_ref()?.to_string()));
    let attached = entry
        .links
        .iter()
        .filter(|link| link.rel.as_deref() == Some("enclosure"))
        .map(|link| link.href.clone());
    let mut item = Item {
        enclosures: media.chain(attached).collect(),
        link: page(&entry.links),
        id: entry.id,
        title: content(entry.title),
        published,
        updated,
        summary: content(entry.summary),
        content: entry.content.and_then(|content| content.body),
        authors: entry
            .authors
            .into_iter()
            .filter_map(|author| author.name.or(author.email))
            .collect(),
        categories: entry.categories.into_iter().map(|category| category.term).collect(),
    };
    if item.id.is_empty() {
        // Some feeds give all entries one link. The text counts only where there is nothing else.
        let text = item
            .summary
            .as_ref()
            .or(item.content.as_ref())
            .filter(|_| item.link.is_none() && item.title.is_none());
        let identity = poller_sdk::json!([item.link, item.title, item.published, text]).to_string();
        item.id = format!("{:.32x}", Sha256::digest(identity));
    }
    item
}

fn page(links: &[Link]) -> Option<String> {
    links
        .iter()
        .find(|link| link.rel.as_deref().is_none_or(|rel| rel == "alternate"))
        .map(|link| link.href.clone())
}

fn content(text: Option<Text>) -> Option<String> {
    text.map(|text| text.content)
}
