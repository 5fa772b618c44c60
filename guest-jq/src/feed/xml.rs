//! Builds a [`Feed`] from the [`Element`]s of RSS, Atom and their usual extensions.
//!
//! [`Fields`] gives the children of a channel or an entry names that do not depend on the
//! document's own prefixes. Each field is then read from the first of several names that has it.

use base64::prelude::{BASE64_STANDARD, Engine};
use poller_sdk::{Result, bail, ensure};

use super::dates::{self, DateReader};
use super::element::{Element, XHTML_NAMESPACE};
use super::identity::{Identity, stable_markup};
use super::{Entry, Feed, person_name, resolve_link};

const ATOM_NAMESPACE: &str = "http://www.w3.org/2005/Atom";
/// The usual prefix of each extension, and a part of its namespace's URI in lower case.
const EXTENSIONS: [(&str, &str); 8] = [
    ("atom", "www.w3.org/2005/atom"),
    ("content", "purl.org/rss/1.0/modules/content"),
    ("dc", "purl.org/dc/elements"),
    ("dcterms", "purl.org/dc/terms"),
    ("itunes", "itunes.com/dtds/podcast"),
    ("media", "search.yahoo.com/mrss"),
    ("wfw", "wellformedweb.org/commentapi"),
    ("xhtml", XHTML_NAMESPACE),
];
const ENTRY_ELEMENTS: [&str; 2] = ["item", "entry"];
/// An `item` inside one of these elements is a part of a text, and not an entry.
const TEXT_ELEMENTS: [&str; 6] = [
    "title",
    "description",
    "summary",
    "content",
    "encoded",
    "body",
];

// These are the names under which an entry may have each field, best first.
const TITLE_NAMES: &[&str] = &["title", "dc:title", "atom:title"];
const PUBLISHED_NAMES: &[&str] = &[
    "published",
    "pubDate",
    "issued",
    "dcterms:issued",
    "atom:published",
    "dc:date",
];
const UPDATED_NAMES: &[&str] = &["updated", "modified", "atom:updated", "dcterms:modified"];
const SUMMARY_NAMES: &[&str] = &["description", "summary", "dc:description", "atom:summary"];
const CONTENT_NAMES: &[&str] = &["content", "atom:content", "xhtml:body", "fullitem"];

/// Returns the feed under a `root` element, and fails if that is neither RSS nor Atom.
pub fn read(root: &Element, dates: &DateReader) -> Result<Feed> {
    let is_feed = matches!(root.name(), "rss" | "feed" | "RDF" | "channel");
    ensure!(is_feed, "its root is `{}`", root.name());
    let channel = root
        .children()
        .find(|child| child.name() == "channel")
        .unwrap_or(root);
    let mut entries = Vec::new();
    find_entries(root, channel, &mut entries);
    if entries.is_empty()
        && let Some(element) = channel.children().find(|child| resembles_entry(child))
    {
        bail!("`{}` is no entry of RSS or Atom", element.name());
    }
    let fields = Fields::of(channel);
    Ok(Feed {
        title: fields.text(&["title"]),
        link: fields.link(),
        entries: entries
            .into_iter()
            .map(|entry| Fields::of(entry).into_entry(dates))
            .collect(),
    })
}

/// Collects the entries at every depth, since an entry may stand beside the channel, or inside an
/// unclosed entry.
fn find_entries<'a>(parent: &'a Element, channel: &Element, entries: &mut Vec<&'a Element>) {
    for child in parent.children() {
        if TEXT_ELEMENTS.contains(&child.name()) {
            continue;
        }
        if is_entry(child, channel) {
            entries.push(child);
        }
        find_entries(child, channel, entries);
    }
}

fn is_entry(element: &Element, channel: &Element) -> bool {
    ENTRY_ELEMENTS.contains(&element.name())
        && (element.prefix() == channel.prefix()
            || element.namespace == channel.namespace
            || element.namespace == ATOM_NAMESPACE)
}

/// Returns whether an element has the name of an entry in any case, such as `Item`.
fn resembles_entry(element: &Element) -> bool {
    ENTRY_ELEMENTS.contains(&element.name().to_lowercase().as_str())
}

/// The children of an entry or a channel, each under a name like `title` or `dc:date`.
struct Fields<'a> {
    parent: &'a Element,
    children: Vec<(String, &'a Element)>,
}

impl<'a> Fields<'a> {
    fn of(parent: &'a Element) -> Self {
        let mut children = Vec::new();
        for child in parent.children() {
            if let Some(name) = field_name(child, parent) {
                children.push((name, child));
            }
        }
        Self { parent, children }
    }

    /// Returns the children that have any of the `names`, in the document's order.
    fn all(&self, names: &[&str]) -> impl DoubleEndedIterator<Item = &'a Element> {
        let found = self
            .children
            .iter()
            .filter(|(name, _)| names.contains(&name.as_str()));
        found.map(|(_, child)| *child)
    }

    /// Returns the first value that `read` gives. It tries the `names` in their order, and the
    /// children of one name from last to first.
    fn find<T>(&self, names: &[&str], read: impl Fn(&Element) -> Option<T>) -> Option<T> {
        names
            .iter()
            .find_map(|name| self.all(&[name]).rev().find_map(&read))
    }

    fn is_atom(&self) -> bool {
        matches!(self.parent.name(), "entry" | "feed")
    }

    fn into_entry(self, dates: &DateReader) -> Entry {
        let published = self.date(PUBLISHED_NAMES, dates);
        let updated = self.date(UPDATED_NAMES, dates).or(published.clone());
        let html = self.find(&["content:encoded"], |html| self.text_of(html));
        Entry {
            id: self.id().unwrap_or_else(|| self.identity().into_id()),
            title: self.text(TITLE_NAMES),
            link: self.link(),
            published,
            updated,
            summary: self.text(SUMMARY_NAMES),
            content: html.or_else(|| self.text(CONTENT_NAMES)),
            authors: self
                .all(&["author", "dc:creator"])
                .filter_map(author)
                .collect(),
            categories: self.all(&["category"]).filter_map(category).collect(),
            enclosures: self.enclosures(),
        }
    }

    fn date(&self, names: &[&str], dates: &DateReader) -> Option<String> {
        self.find(names, |element| dates.read(&element.leading_text()?))
    }

    /// Returns the trimmed text of a field.
    fn text(&self, names: &[&str]) -> Option<String> {
        self.find(names, |element| self.text_of(element)).map(trim)
    }

    /// Returns the whole content of an element: as markup if it has any, and else as plain text.
    fn text_of(&self, element: &Element) -> Option<String> {
        if element.attribute("src").is_some() {
            return None;
        }
        if is_xhtml(element) {
            // Atom's wrapper is no part of the text.
            let wrapper = element.only_child().filter(|child| child.name() == "div");
            return Some(wrapper.unwrap_or(element).inner_markup());
        }
        if element.has_children() {
            return Some(element.inner_markup());
        }
        if is_base64(element) {
            let text = element.leading_text()?;
            return Some(decode_base64(&text).unwrap_or(text));
        }
        match element.leading_text() {
            None if self.is_atom() => Some(String::new()),
            text => text,
        }
    }

    /// Returns the URL of the entry's or the channel's own page.
    fn link(&self) -> Option<String> {
        self.link_named("link")
            .or_else(|| self.link_named("atom:link"))
            .or_else(|| self.permalink())
    }

    fn link_named(&self, name: &str) -> Option<String> {
        self.all(&[name])
            .filter(|link| !is_blank_link(link))
            .find_map(page_link)
    }

    /// Returns the `guid` of RSS, if it is a URL and is not marked as a mere id.
    fn permalink(&self) -> Option<String> {
        let guid = self
            .all(&["guid"])
            .find(|guid| guid.attribute("isPermaLink") != Some("false"))?;
        let is_url = guid.leading_text()?.trim().starts_with("http");
        if is_url { page_link(guid) } else { None }
    }

    /// Returns the id that the publisher has given the entry.
    fn id(&self) -> Option<String> {
        let atom_id = if self.is_atom() {
            self.find(&["id"], Element::leading_text)
        } else {
            None
        };
        atom_id
            .or_else(|| self.find(&["guid"], Element::leading_text).map(trim))
            .or_else(|| self.parent.attribute("rdf:about").map(str::to_owned))
            .filter(|id| !id.is_empty())
    }

    /// Returns the fields from which an entry without an id gets one. They are read by rules of
    /// their own, which must never change.
    fn identity(&self) -> Identity {
        let text = |names| self.find(names, |element| self.identity_text_of(element));
        let summary = text(&["description", "summary", "content"]).map(trim);
        let link_names = ["link", "comments", "wfw:commentRss", "wfw:commentRSS"];
        let date_names = if self.is_atom() {
            ["published", "pubDate"]
        } else {
            ["pubDate", "dc:date"]
        };
        let date = self
            .all(&date_names)
            .next_back()
            .and_then(Element::leading_text);
        Identity {
            link: self.all(&link_names).find_map(page_link),
            title: text(&["title"]).map(trim),
            published: date.and_then(|date| dates::read_standard(&date)),
            text: summary.or_else(|| text(&["content:encoded"])),
        }
    }

    /// Returns the text of an element as it goes into an [`Identity`]. That is the text before any
    /// markup. The markup itself counts only in Atom, if it is XHTML or has no text before it.
    fn identity_text_of(&self, element: &Element) -> Option<String> {
        match element.leading_text() {
            Some(text) if !is_xhtml(element) => Some(text),
            _ if !self.is_atom() || element.attribute("src").is_some() => None,
            None if !element.has_children() => self.text_of(element),
            _ => Some(stable_markup(element)),
        }
    }

    /// Returns the URLs of the attached files, from Media RSS, RSS and Atom in that order.
    fn enclosures(&self) -> Vec<String> {
        let grouped_media = self
            .all(&["media:group"])
            .flat_map(Element::children)
            .filter(|child| child.name() == "content");
        let files = grouped_media
            .chain(self.all(&["media:content"]))
            .chain(self.all(&["enclosure"]));
        let mut urls: Vec<_> = files.filter_map(|file| url_in(file, "url")).collect();
        let links = self
            .all(&["link"])
            .filter(|link| link.attribute("rel") == Some("enclosure"));
        urls.extend(links.filter_map(|link| url_in(link, "href")));
        urls.dedup();
        urls
    }
}

/// Returns the name of a child: bare if it has no namespace or that of its parent, and with the
/// usual prefix if it belongs to an extension. Returns `None` for an unknown namespace.
fn field_name(child: &Element, parent: &Element) -> Option<String> {
    if child.namespace == parent.namespace || child.namespace.is_empty() {
        return Some(child.name().into());
    }
    let namespace = child.namespace.to_lowercase();
    let (prefix, _) = EXTENSIONS
        .iter()
        .find(|(prefix, uri_part)| namespace == *prefix || namespace.contains(uri_part))?;
    Some(format!("{prefix}:{}", child.name()))
}

fn is_xhtml(element: &Element) -> bool {
    element.attribute("type") == Some("xhtml")
}

/// Returns whether an element's text is Base64, by its `mode` or because its media type is binary.
fn is_base64(element: &Element) -> bool {
    let media_type = element.attribute("type").unwrap_or("text");
    let is_binary = media_type.contains('/')
        && !media_type.starts_with("text/")
        && !media_type.ends_with("xml");
    is_binary || element.attribute("mode") == Some("base64")
}

/// Returns the decoded text, or `None` if it is not Base64 of UTF-8.
fn decode_base64(text: &str) -> Option<String> {
    let compact: String = text.split_whitespace().collect();
    let bytes = BASE64_STANDARD.decode(compact).ok()?;
    String::from_utf8(bytes).ok()
}

/// Returns whether a link has no `href`, and only whitespace as its text.
fn is_blank_link(link: &Element) -> bool {
    link.attribute("href").is_none()
        && link
            .leading_text()
            .is_some_and(|text| text.trim().is_empty())
}

/// Returns the URL of a link, unless that leads to something other than the entry's own page.
fn page_link(link: &Element) -> Option<String> {
    if link
        .attribute("rel")
        .is_some_and(|relation| relation != "alternate")
    {
        return None;
    }
    let url = attribute_or_text(link, "href")?;
    Some(resolve_link(&url, link.base.as_deref()))
}

/// Returns the URL in an attribute, resolved against the element's base.
fn url_in(element: &Element, attribute: &str) -> Option<String> {
    let url = element.attribute(attribute)?;
    Some(resolve_link(url, element.base.as_deref()))
}

fn author(person: &Element) -> Option<String> {
    if person.has_children() {
        Fields::of(person).find(&["name", "email"], Element::leading_text)
    } else {
        Some(person_name(&person.leading_text()?))
    }
}

fn category(category: &Element) -> Option<String> {
    attribute_or_text(category, "term").map(trim)
}

/// Returns a value that Atom keeps in an attribute, and RSS in the element's text.
fn attribute_or_text(element: &Element, attribute: &str) -> Option<String> {
    match element.attribute(attribute) {
        Some(value) => Some(value.to_owned()),
        None => element.leading_text(),
    }
}

fn trim(text: String) -> String {
    text.trim().to_owned()
}
