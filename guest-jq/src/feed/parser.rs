//! Parses a feed's XML into a tree of [`Element`]s.
//!
//! The [`TreeBuilder`] forgives what publishers get wrong, such as a bare `&`, an unclosed `<br>`
//! or a script after the end. It refuses a document that is cut off or that would lose entries.

use std::rc::Rc;

use poller_sdk::{Result, ensure};
use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};
use url::Url;

use super::element::{Element, Node, VOID_ELEMENTS};
use super::entities::unescape_leniently;
use crate::json::check_depth;

/// Returns the root element of a document whose own URL is `base`.
pub fn parse(text: &str, base: Option<Url>) -> Result<Element> {
    let mut builder = TreeBuilder {
        open: Vec::new(),
        base: base.map(Rc::new),
        root: None,
    };
    let mut rest = text;
    loop {
        if let Some(root) = builder.root {
            ensure!(
                !has_entry_end_tag(rest),
                "it has entries after the end of its root"
            );
            return Ok(root);
        }
        ensure!(!rest.is_empty(), "it ends before its root is closed");
        let length = builder.read_token(rest)?;
        rest = &rest[length..];
    }
}

/// Builds the tree from one token after another.
struct TreeBuilder {
    /// The elements that have not been closed, outermost first.
    open: Vec<Element>,
    /// The URL of the document.
    base: Option<Rc<Url>>,
    /// The root element, once it has been closed.
    root: Option<Element>,
}

impl TreeBuilder {
    /// Reads the tag, comment, CDATA section or run of text that `text` starts with, and returns
    /// its length.
    fn read_token(&mut self, text: &str) -> Result<usize> {
        // A tag never holds a `<`. So a stray quote in one cannot swallow the entries that follow.
        let until_next_tag = until_next_tag(text);
        if !text.starts_with('<') {
            return Ok(self.read_text(until_next_tag));
        }
        // A comment, a CDATA section, a doctype or a processing instruction may hold a `<`.
        let is_section = text.starts_with("<!") || text.starts_with("<?");
        let mut reader = Reader::from_str(if is_section { text } else { until_next_tag });
        reader.config_mut().allow_unmatched_ends = true;
        match reader.read_event() {
            Ok(Event::Start(tag)) if is_name(tag.name().as_ref()) => {
                self.open_element(&tag);
                if VOID_ELEMENTS.contains(&tag.name().as_ref()) {
                    self.close_element(tag.name().as_ref());
                }
            }
            Ok(Event::Empty(tag)) if is_name(tag.name().as_ref()) => {
                self.open_element(&tag);
                self.close_element(tag.name().as_ref());
            }
            Ok(Event::End(tag)) => self.close_element(tag.name().as_ref()),
            Ok(Event::CData(section)) => {
                let is_unclosed = section.contains("<![CDATA[") && has_entry_end_tag(&section);
                ensure!(
                    !is_unclosed,
                    "a CDATA section is not closed before the next entry"
                );
                self.append(Node::CData(section.to_string()));
            }
            Ok(_) if is_section => {}
            Err(error) if is_section => return Err(error.into()),
            _ => return Ok(self.read_text(until_next_tag)),
        }
        check_depth(self.open.len())?;
        Ok(reader.buffer_position() as usize)
    }

    /// Appends a run of text, and returns its length.
    fn read_text(&mut self, text: &str) -> usize {
        self.append(Node::Text(unescape_leniently(text)));
        text.len()
    }

    fn open_element(&mut self, tag: &BytesStart) {
        let attributes = tag.html_attributes().flatten().map(|attribute| {
            (
                attribute.key.as_ref().into(),
                unescape_leniently(&attribute.value),
            )
        });
        let mut element = Element {
            tag: tag.name().as_ref().into(),
            namespace: String::new(),
            attributes: attributes.collect(),
            base: None,
            nodes: Vec::new(),
        };
        element.namespace = self.namespace_of(&element);
        element.base = self.base_of(&element);
        self.open.push(element);
    }

    /// Returns the namespace of an element that is about to be opened.
    fn namespace_of(&self, element: &Element) -> String {
        let declaration = match element.prefix() {
            Some(prefix) => format!("xmlns:{prefix}"),
            None => "xmlns".into(),
        };
        let mut scopes = [element].into_iter().chain(self.open.iter().rev());
        let declared = scopes.find_map(|scope| scope.attribute(&declaration));
        declared.or(element.prefix()).unwrap_or_default().into()
    }

    /// Returns the base URL of an element that is about to be opened.
    fn base_of(&self, element: &Element) -> Option<Rc<Url>> {
        let inherited = match self.open.last() {
            Some(parent) => &parent.base,
            None => &self.base,
        };
        if let Some(declared) = element.attribute("xml:base")
            && let Ok(base) = Url::options()
                .base_url(inherited.as_deref())
                .parse(declared)
        {
            return Some(Rc::new(base));
        }
        inherited.clone()
    }

    /// Closes the innermost open element with this `tag`, and all that are still open inside it.
    /// An end tag that matches no open element is ignored.
    fn close_element(&mut self, tag: &str) {
        if !self.open.iter().rev().any(|element| element.tag == tag) {
            return;
        }
        while let Some(element) = self.open.pop() {
            if element.tag != tag {
                self.append_unclosed(element);
                continue;
            }
            if self.open.is_empty() {
                self.root = Some(element);
            } else {
                self.append(Node::Element(element));
            }
            return;
        }
    }

    /// Appends an element that has no end tag. Unless it is a channel or an entry, it ends at its
    /// first child, and the rest of its content becomes its siblings.
    fn append_unclosed(&mut self, mut element: Element) {
        let is_container = matches!(element.name(), "channel" | "item" | "entry");
        let first_child = element
            .nodes
            .iter()
            .position(|node| matches!(node, Node::Element(_)));
        let siblings = match first_child {
            Some(index) if !is_container => element.nodes.split_off(index),
            _ => Vec::new(),
        };
        self.append(Node::Element(element));
        for sibling in siblings {
            self.append(sibling);
        }
    }

    /// Appends a node to the innermost open element. A node before the root is dropped.
    fn append(&mut self, node: Node) {
        if let Some(parent) = self.open.last_mut() {
            parent.nodes.push(node);
        }
    }
}

/// Returns the text up to the first `<` that is not its first character.
fn until_next_tag(text: &str) -> &str {
    match text.bytes().skip(1).position(|byte| byte == b'<') {
        Some(position) => &text[..position + 1],
        None => text,
    }
}

fn has_entry_end_tag(text: &str) -> bool {
    text.contains("</item>") || text.contains("</entry>")
}

/// Returns whether a `name` can be a tag's. This tells a tag from a text like `< 5` or
/// `<ann@news.example>`.
fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name
            .chars()
            .all(|c| c.is_alphanumeric() || "_-.:".contains(c))
}
