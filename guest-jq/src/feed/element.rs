//! The tree of a feed's XML: an [`Element`] holds [`Node`]s, which are texts or further elements.

use std::rc::Rc;

use quick_xml::escape::escape;
use url::Url;

use super::entities::write_escaped;

/// The URI of XHTML's namespace.
pub const XHTML_NAMESPACE: &str = "http://www.w3.org/1999/xhtml";
/// The elements of HTML that have no end tag.
pub const VOID_ELEMENTS: [&str; 7] = ["area", "br", "col", "hr", "img", "input", "wbr"];

/// An XML element with all that it contains.
pub struct Element {
    /// The name as it is written, with its prefix.
    pub tag: String,
    /// The URI of the element's namespace, or its prefix if that is not declared.
    pub namespace: String,
    /// The name and the unescaped value of each attribute.
    pub attributes: Vec<(String, String)>,
    /// The URL against which the element's relative links are resolved.
    pub base: Option<Rc<Url>>,
    pub nodes: Vec<Node>,
}

/// One piece of an element's content.
pub enum Node {
    Element(Element),
    /// A run of text, which has been unescaped.
    Text(String),
    /// A CDATA section. Beside elements it counts as markup, and so is never escaped.
    CData(String),
}

impl Element {
    /// Returns the namespace prefix of the element's tag.
    pub fn prefix(&self) -> Option<&str> {
        self.tag.split_once(':').map(|(prefix, _)| prefix)
    }

    /// Returns the element's name without the prefix.
    pub fn name(&self) -> &str {
        self.tag.split_once(':').map_or(&self.tag, |(_, name)| name)
    }

    /// Returns the value of an attribute, whose `name` includes any prefix.
    pub fn attribute(&self, name: &str) -> Option<&str> {
        let (_, value) = self.attributes.iter().find(|(other, _)| other == name)?;
        Some(value)
    }

    /// Returns the elements that stand directly in this one.
    pub fn children(&self) -> impl DoubleEndedIterator<Item = &Self> {
        self.nodes.iter().filter_map(|node| match node {
            Node::Element(child) => Some(child),
            _ => None,
        })
    }

    /// Returns whether any element stands in this one.
    pub fn has_children(&self) -> bool {
        self.children().next().is_some()
    }

    /// Returns the text before the first child, or `None` if there is no such text.
    pub fn leading_text(&self) -> Option<String> {
        let pieces = self.nodes.iter().map_while(|node| match node {
            Node::Text(text) | Node::CData(text) => Some(text.as_str()),
            Node::Element(_) => None,
        });
        let text: String = pieces.collect();
        if text.is_empty() { None } else { Some(text) }
    }

    /// Returns the only child, if nothing but whitespace stands beside it.
    pub fn only_child(&self) -> Option<&Self> {
        let is_blank = |node: &Node| matches!(node, Node::Text(text) if text.trim().is_empty());
        let mut significant = self.nodes.iter().filter(|node| !is_blank(node));
        match (significant.next(), significant.next()) {
            (Some(Node::Element(child)), None) => Some(child),
            _ => None,
        }
    }

    /// Returns all that is between the element's tags, as markup.
    pub fn inner_markup(&self) -> String {
        let mut markup = String::new();
        self.write_nodes(&mut markup);
        markup
    }

    fn write_nodes(&self, markup: &mut String) {
        for node in &self.nodes {
            match node {
                Node::Text(text) => write_escaped(text, markup),
                Node::CData(text) => *markup += text,
                Node::Element(child) => child.write(markup),
            }
        }
    }

    /// Writes XHTML as plain HTML, without its prefix and the declaration of its namespace.
    fn write(&self, markup: &mut String) {
        let tag = if self.namespace == XHTML_NAMESPACE {
            self.name()
        } else {
            &self.tag
        };
        *markup += &format!("<{tag}");
        for (name, value) in &self.attributes {
            if value != XHTML_NAMESPACE {
                *markup += &format!(" {name}=\"{}\"", escape(value));
            }
        }
        if VOID_ELEMENTS.contains(&tag) {
            *markup += "/>";
        } else {
            *markup += ">";
            self.write_nodes(markup);
            *markup += &format!("</{tag}>");
        }
    }
}
