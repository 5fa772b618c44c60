//! Makes an id for an entry that has none, as a digest of its [`Identity`].
//!
//! Sources store ids as keys, and an entry whose id changes is delivered again. So what goes into
//! the digest must never change, even where the entry's visible fields are read with more care.

use quick_xml::escape::minimal_escape;
use sha2::{Digest, Sha256};

use super::element::{Element, Node};

/// The fields that identify an entry without an id.
pub struct Identity {
    pub link: Option<String>,
    pub title: Option<String>,
    pub published: Option<String>,
    /// The summary, or else the content.
    pub text: Option<String>,
}

impl Identity {
    /// Returns the digest of the fields, as 32 hexadecimal digits.
    pub fn into_id(self) -> String {
        // Some feeds give all entries one link. The text counts only where there is nothing else.
        let text = if self.link.is_none() && self.title.is_none() {
            self.text
        } else {
            None
        };
        let parts = poller_sdk::json!([self.link, self.title, self.published, text]);
        format!("{:.32x}", Sha256::digest(parts.to_string()))
    }
}

/// Returns the markup inside an Atom text element, in the form that goes into an [`Identity`].
///
/// Stored ids rest on the form that feed-rs 3.0 writes: every element has an end tag, as in
/// `<br></br>`, and no prefix; attributes are not escaped; and text escapes only `<` and `&`.
pub fn stable_markup(element: &Element) -> String {
    let mut markup = String::new();
    write_nodes(xhtml_wrapper(element).unwrap_or(element), &mut markup);
    markup
}

/// Returns the `div` that wraps an XHTML text, if only ASCII whitespace stands beside it.
fn xhtml_wrapper(element: &Element) -> Option<&Element> {
    if element.attribute("type") != Some("xhtml") {
        return None;
    }
    let mut significant = element.nodes.iter().filter(|node| match node {
        Node::Text(text) | Node::CData(text) => !text.trim_ascii().is_empty(),
        Node::Element(_) => true,
    });
    match (significant.next(), significant.next()) {
        (Some(Node::Element(child)), None) if child.name() == "div" => Some(child),
        _ => None,
    }
}

fn write_nodes(parent: &Element, markup: &mut String) {
    for node in &parent.nodes {
        match node {
            Node::Text(text) | Node::CData(text) => *markup += &minimal_escape(text),
            Node::Element(child) => write_element(child, markup),
        }
    }
}

fn write_element(element: &Element, markup: &mut String) {
    *markup += &format!("<{}", element.name());
    for (name, value) in &element.attributes {
        *markup += &format!(" {name}=\"{value}\"");
    }
    *markup += ">";
    write_nodes(element, markup);
    *markup += &format!("</{}>", element.name());
}
