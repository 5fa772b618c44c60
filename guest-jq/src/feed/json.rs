//! Builds a [`Feed`] from a JSON Feed, with an [`Entry`] for each of its items.

use poller_sdk::{Context, Json, Result, Value, ensure};
use serde::Deserialize;
use url::Url;

use super::dates::{self, DateReader};
use super::identity::Identity;
use super::{Entry, Feed, person_name, resolve_link};

/// The ids of a feed's items as they are written, since a [`Value`] would round a long number.
#[derive(Deserialize)]
struct Ids {
    items: Vec<Id>,
}

/// The id of one item as it is written.
#[derive(Deserialize)]
struct Id {
    id: Option<Json>,
}

/// Returns the feed in a JSON text, and fails if that is not a JSON Feed.
pub fn read(text: &str, base: Option<&Url>, dates: &DateReader) -> Result<Feed> {
    let feed: Value = serde_json::from_str(text)?;
    let is_feed = feed["version"]
        .as_str()
        .is_some_and(|version| version.contains("jsonfeed.org"));
    ensure!(is_feed, "it has no `version` of JSON Feed");
    let items = feed["items"]
        .as_array()
        .context("it has no list of `items`")?;
    ensure!(
        items.iter().all(Value::is_object),
        "one of its `items` is not an object"
    );
    let raw_ids = serde_json::from_str::<Ids>(text)?.items;
    let entries = items
        .iter()
        .zip(raw_ids)
        .map(|(item, raw_id)| to_entry(item, raw_id, base, dates));
    Ok(Feed {
        title: text_of(&feed["title"]),
        link: link_of(&feed["home_page_url"]).or_else(|| link_of(&feed["feed_url"])),
        entries: entries.collect(),
    })
}

fn to_entry(item: &Value, raw_id: Id, base: Option<&Url>, dates: &DateReader) -> Entry {
    let html = text_of(&item["content_html"]);
    let plain_text = text_of(&item["content_text"]);
    let mut summary = text_of(&item["summary"]);
    // An item that has both forms of its content can spare the plain one as its summary.
    if summary.is_none() && html.is_some() {
        summary = plain_text.clone();
    }
    let content = html.or(plain_text);
    let title = text_of(&item["title"]);
    let link = link_of(&item["url"]).or_else(|| link_of(&item["external_url"]));
    let enclosures: Vec<_> = elements(&item["attachments"])
        .filter_map(|file| link_of(&file["url"]))
        .collect();

    let id = publisher_id(item, raw_id).unwrap_or_else(|| {
        let identity = Identity {
            link: link.as_ref().or(enclosures.first()).cloned(),
            title: title.clone(),
            published: item["date_published"]
                .as_str()
                .and_then(dates::read_standard),
            text: summary.as_ref().or(content.as_ref()).cloned(),
        };
        identity.into_id()
    });
    let date = |name: &str| dates.read(item[name].as_str()?);
    let published = date("date_published");
    let updated = date("date_modified").or_else(|| published.clone());
    Entry {
        id,
        title,
        link: link.map(|link| resolve_link(&link, base)),
        published,
        updated,
        summary,
        content,
        authors: authors(item),
        categories: elements(&item["tags"]).filter_map(text_of).collect(),
        enclosures: enclosures
            .iter()
            .map(|url| resolve_link(url, base))
            .collect(),
    }
}

/// Returns the id that the publisher has given an item. A number keeps all of its digits.
fn publisher_id(item: &Value, raw_id: Id) -> Option<String> {
    match &item["id"] {
        Value::String(id) if !id.is_empty() => Some(id.clone()),
        Value::Number(_) => Some(raw_id.id?.get().into()),
        _ => None,
    }
}

/// Returns the names in `author`, from JSON Feed 1.0, and in `authors`, from 1.1.
fn authors(item: &Value) -> Vec<String> {
    let people = [&item["author"]]
        .into_iter()
        .chain(elements(&item["authors"]));
    let mut names: Vec<_> = people
        .filter_map(|person| person["name"].as_str())
        .map(person_name)
        .collect();
    names.dedup();
    names
}

/// Returns the elements of an array, or none for any other value.
fn elements(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().into()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

/// Returns a link in its normal form. A relative link stays relative.
fn link_of(value: &Value) -> Option<String> {
    Some(resolve_link(value.as_str()?, None))
}
