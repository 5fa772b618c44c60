//! Takes the fields of a feed from the elements of RSS, Atom and their usual extensions.

use base64::prelude::{BASE64_STANDARD, Engine};
use poller_sdk::{Result, bail, ensure};

use super::dates::Dates;
use super::identity::stable_markup;
use super::markup::{Element, XHTML};
use super::{Entry, Feed, Identity, name_of_person, resolve};

const ATOM: &str = "http://www.w3.org/2005/Atom";
/// The usual prefix of each extension, and a part of its namespace's URI.
const EXTENSIONS: [(&str, &str); 8] = [
    ("atom", "www.w3.org/2005/atom"),
    ("content", "purl.org/rss/1.0/modules/content"),
    ("dc", "purl.org/dc/elements"),
    ("dcterms", "purl.org/dc/terms"),
    ("itunes", "itunes.com/dtds/podcast"),
    ("media", "search.yahoo.com/mrss"),
    ("wfw", "wellformedweb.org/commentapi"),
    ("xhtml", XHTML),
];
/// An `item` inside one of these is a part of a text, and no entry.
const TEXTS: [&str; 6] = ["title", "description", "summary", "content", "encoded", "body"];

pub fn read(root: &Element, dates: &Dates) -> Result<Feed> {
    let is_feed = matches!(root.name(), "rss" | "feed" | "RDF" | "channel");
    ensure!(is_feed, "its root is `{}`", root.name());
    let channel = root.children().find(|child| child.name() == "channel").unwrap_or(root);
    let mut entries = Vec::new();
    find_entries(root, channel, &mut entries);
    if entries.is_empty() {
        let is_miscased =
            |child: &&Element| ["item", "entry"].contains(&&*child.name().to_lowercase());
        if let Some(entry) = channel.children().find(is_miscased) {
            bail!("`{}` is no entry of RSS or Atom", entry.name());
        }
    }
    let fields = Fields::of(channel);
    Ok(Feed {
        title: fields.text(&["title"]),
        link: fields.link(),
        entries: entries.into_iter().map(|entry| Fields::of(entry).into_entry(dates)).collect(),
    })
}

/// Looks at every depth, since an entry may stand beside the channel, or inside an unclosed entry.
fn find_entries<'a>(parent: &'a Element, channel: &Element, entries: &mut Vec<&'a Element>) {
    for child in parent.children().filter(|child| !TEXTS.contains(&child.name())) {
        let is_entry = matches!(child.name(), "item" | "entry")
            && (child.prefix() == channel.prefix()
                || child.namespace == channel.namespace
                || child.namespace == ATOM);
        if is_entry {
            entries.push(child);
        }
        find_entries(child, channel, entries);
    }
}

/// The children of an entry or a channel, each under a name like `title` or `dc:date`.
struct Fields<'a> {
    parent: &'a Element,
    children: Vec<(String, &'a Element)>,
}

impl<'a> Fields<'a> {
    fn of(parent: &'a Element) -> Self {
        let name_of = |child: &Element| {
            if child.namespace == parent.namespace || child.namespace.is_empty() {
                return Some(child.name().into());
            }
            let namespace = child.namespace.to_lowercase();
            let is_it =
                |(prefix, part): &&(&str, &str)| namespace == *prefix || namespace.contains(part);
            Some(format!("{}:{}", EXTENSIONS.iter().find(is_it)?.0, child.name()))
        };
        let children = parent.children().filter_map(|child| Some((name_of(child)?, child)));
        Self { parent, children: children.collect() }
    }

    /// Returns the children that have any of the `names`, in the document's order.
    fn all(&self, names: &[&str]) -> impl DoubleEndedIterator<Item = &'a Element> {
        let found = self.children.iter().filter(|(name, _)| names.contains(&name.as_str()));
        found.map(|(_, child)| *child)
    }

    /// Reads the last child of the first of the `names` that has anything to `read`.
    fn first<T>(&self, names: &[&str], read: impl Fn(&Element) -> Option<T>) -> Option<T> {
        names.iter().find_map(|name| self.all(&[name]).rev().find_map(&read))
    }

    fn text(&self, names: &[&str]) -> Option<String> {
        self.first(names, |element| Some(self.text_of(element)?.trim().into()))
    }

    fn is_atom(&self) -> bool {
        matches!(self.parent.name(), "entry" | "feed")
    }

    fn text_of(&self, element: &Element) -> Option<String> {
        let kind = element.attribute("type").unwrap_or("text");
        let is_binary = kind.contains('/') && !kind.starts_with("text/") && !kind.ends_with("xml");
        if element.attribute("src").is_some() {
            None
        } else if kind == "xhtml" {
            // Atom's wrapper is no part of the text.
            let wrapper = element.only_child().filter(|child| child.name() == "div");
            Some(wrapper.unwrap_or(element).inner_markup())
        } else if element.children().next().is_some() {
            Some(element.inner_markup())
        } else if element.attribute("mode") == Some("base64") || is_binary {
            let text = element.leading_text()?;
            let decoded = BASE64_STANDARD.decode(String::from_iter(text.split_whitespace()));
            decoded.ok().and_then(|bytes| String::from_utf8(bytes).ok()).or(Some(text))
        } else {
            element.leading_text().or_else(|| self.is_atom().then(String::new))
        }
    }

    fn link(&self) -> Option<String> {
        let permalink = || {
            let guid =
                self.all(&["guid"]).find(|guid| guid.attribute("isPermaLink") != Some("false"))?;
            page_link(guid)
                .filter(|_| guid.leading_text().is_some_and(|text| text.trim().starts_with("http")))
        };
        let is_blank =
            |link: &Element| link.leading_text().is_some_and(|text| text.trim().is_empty());
        let is_given = |link: &&Element| link.attribute("href").is_some() || !is_blank(link);
        let first = |name| self.all(&[name]).filter(is_given).find_map(page_link);
        first("link").or_else(|| first("atom:link")).or_else(permalink)
    }

    fn into_entry(self, dates: &Dates) -> Entry {
        let date = |names| self.first(names, |element| dates.read(&element.leading_text()?));
        let published = date(&[
            "published",
            "pubDate",
            "issued",
            "dcterms:issued",
            "atom:published",
            "dc:date",
        ]);
        let updated = date(&["updated", "modified", "atom:updated", "dcterms:modified"]);
        let html = self.first(&["content:encoded"], |html| self.text_of(html));
        Entry {
            id: self.id().unwrap_or_else(|| self.identity().into_id()),
            title: self.text(&["title", "dc:title", "atom:title"]),
            link: self.link(),
            updated: updated.or(published.clone()),
            published,
            summary: self.text(&["description", "summary", "dc:description", "atom:summary"]),
            content: html
                .or_else(|| self.text(&["content", "atom:content", "xhtml:body", "fullitem"])),
            authors: self.all(&["author", "dc:creator"]).filter_map(author).collect(),
            categories: self.all(&["category"]).filter_map(category).collect(),
            enclosures: self.enclosures(),
        }
    }

    fn id(&self) -> Option<String> {
        let id = self.first(&["id"], Element::leading_text).filter(|_| self.is_atom());
        let guid = || self.first(&["guid"], |guid| Some(guid.leading_text()?.trim().to_owned()));
        let about = || self.parent.attribute("rdf:about").map(str::to_owned);
        id.or_else(guid).or_else(about).filter(|id| !id.is_empty())
    }

    fn identity(&self) -> Identity {
        let text = |names| {
            self.first(names, |element| match element.leading_text() {
                Some(text) if element.attribute("type") != Some("xhtml") => Some(text),
                _ if !self.is_atom() || element.attribute("src").is_some() => None,
                None if element.children().next().is_none() => self.text_of(element),
                _ => Some(stable_markup(element)),
            })
        };
        let trimmed = |names| text(names).map(|text| text.trim().to_owned());
        let dates = if self.is_atom() { ["published", "pubDate"] } else { ["pubDate", "dc:date"] };
        let date = self.all(&dates).next_back().and_then(Element::leading_text);
        Identity {
            link: self
                .all(&["link", "comments", "wfw:commentRss", "wfw:commentRSS"])
                .find_map(page_link),
            title: trimmed(&["title"]),
            published: date.and_then(|date| Dates::read_standard(&date)),
            text: trimmed(&["description", "summary", "content"])
                .or_else(|| text(&["content:encoded"])),
        }
    }

    fn enclosures(&self) -> Vec<String> {
        let in_groups = self.all(&["media:group"]).flat_map(Element::children);
        let media =
            in_groups.filter(|child| child.name() == "content").chain(self.all(&["media:content"]));
        let files = media.chain(self.all(&["enclosure"])).map(|file| (file, "url"));
        let links = self.all(&["link"]).filter(|link| link.attribute("rel") == Some("enclosure"));
        let mut urls = Vec::new();
        for (file, attribute) in files.chain(links.map(|link| (link, "href"))) {
            urls.extend(file.attribute(attribute).map(|url| resolve(url, file.base.as_deref())));
        }
        urls.dedup();
        urls
    }
}

/// Returns the URL of a link, unless that leads to something other than the entry's own page.
fn page_link(link: &Element) -> Option<String> {
    if link.attribute("rel").is_some_and(|relation| relation != "alternate") {
        return None;
    }
    let url = link.attribute("href").map(str::to_owned).or_else(|| link.leading_text())?;
    Some(resolve(&url, link.base.as_deref()))
}

fn author(person: &Element) -> Option<String> {
    if person.children().next().is_none() {
        return Some(name_of_person(&person.leading_text()?));
    }
    Fields::of(person).first(&["name", "email"], Element::leading_text)
}

fn category(category: &Element) -> Option<String> {
    let term = category.attribute("term").map(str::to_owned).or_else(|| category.leading_text())?;
    Some(term.trim().into())
}
