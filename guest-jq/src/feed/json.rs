//! Takes the fields of a feed from a JSON Feed.

use poller_sdk::{Context, Json, Result, Value, ensure};
use serde::Deserialize;
use url::Url;

use super::dates::Dates;
use super::{Entry, Feed, Identity, name_of_person, resolve};

/// The items' ids as they are written, since a [`Value`] would round a long number.
#[derive(Deserialize)]
struct Ids {
    items: Vec<Id>,
}

#[derive(Deserialize)]
struct Id {
    id: Option<Json>,
}

pub fn read(text: &str, base: Option<&Url>, dates: &Dates) -> Result<Feed> {
    let feed: Value = serde_json::from_str(text)?;
    let is_feed = feed["version"].as_str().is_some_and(|version| version.contains("jsonfeed.org"));
    ensure!(is_feed, "it has no `version` of JSON Feed");
    let items = feed["items"].as_array().context("it has no list of `items`")?;
    ensure!(items.iter().all(Value::is_object), "one of its `items` is not an object");
    let ids = serde_json::from_str::<Ids>(text)?.items;
    Ok(Feed {
        title: text_of(&feed["title"]),
        link: link_of(&feed["home_page_url"]).or_else(|| link_of(&feed["feed_url"])),
        entries: items.iter().zip(ids).map(|(item, id)| entry(item, id, base, dates)).collect(),
    })
}

fn entry(item: &Value, written: Id, base: Option<&Url>, dates: &Dates) -> Entry {
    let (html, plain) = (text_of(&item["content_html"]), text_of(&item["content_text"]));
    let (content, other_content) = if html.is_some() { (html, plain) } else { (plain, None) };
    let summary = text_of(&item["summary"]).or(other_content);
    let link = link_of(&item["url"]).or_else(|| link_of(&item["external_url"]));
    let enclosures: Vec<_> =
        list(&item["attachments"]).filter_map(|file| link_of(&file["url"])).collect();
    let identity = Identity {
        link: link.clone().or_else(|| enclosures.first().cloned()),
        title: text_of(&item["title"]),
        published: item["date_published"].as_str().and_then(Dates::read_standard),
        text: summary.clone().or(content.clone()),
    };
    let id = match (&item["id"], written.id) {
        (Value::String(id), _) if !id.is_empty() => id.clone(),
        (Value::Number(_), Some(digits)) => digits.get().into(),
        _ => identity.into_id(),
    };
    let date = |name: &str| dates.read(item[name].as_str()?);
    let people = [&item["author"]].into_iter().chain(list(&item["authors"]));
    let mut authors: Vec<_> =
        people.filter_map(|person| person["name"].as_str()).map(name_of_person).collect();
    authors.dedup();
    Entry {
        id,
        title: text_of(&item["title"]),
        link: link.map(|link| resolve(&link, base)),
        published: date("date_published"),
        updated: date("date_modified").or_else(|| date("date_published")),
        summary,
        content,
        authors,
        categories: list(&item["tags"]).filter_map(text_of).collect(),
        enclosures: enclosures.iter().map(|url| resolve(url, base)).collect(),
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().into()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

fn link_of(value: &Value) -> Option<String> {
    Some(resolve(value.as_str()?, None))
}
