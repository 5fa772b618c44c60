//! Converts XML to JSON.
//!
//! An element with only text becomes a string. Any other becomes an object, with `@name` for an
//! attribute and `#text` for its own text. Such an object always stands in an array, so that one
//! expression reads a document with one of these elements and a document with many.

use std::borrow::Cow;

use memchr::memchr_iter;
use poller_sdk::Result;
use quick_xml::events::Event;
use roxmltree::{Document, Node, ParsingOptions};

use crate::json;

/// Returns an object whose only member is the root element. The document must be well-formed.
pub fn to_json(text: &str) -> Result<Vec<u8>> {
    check_depth(text)?;
    // With no resolver given, an external entity is an error.
    let options = ParsingOptions {
        allow_dtd: true,
        ..Default::default()
    };
    let document = Document::parse_with_options(text.trim_start(), options)?;
    let root = document.root_element();
    let mut out = Vec::with_capacity(text.len());
    out.push(b'{');
    write_name(qualified_name(root), &mut out);
    // An empty listing must still be an object, or `.list.file[]?` could not look into it.
    if is_text_only(root) && own_text(root).trim().is_empty() {
        out.extend_from_slice(b"{}");
    } else {
        write_element(root, &mut out);
    }
    out.push(b'}');
    Ok(out)
}

/// Fails if the document is nested too deeply. This uses quick-xml, which does not recurse.
fn check_depth(text: &str) -> Result<()> {
    if estimate_depth(text).is_some_and(|depth| json::check_depth(depth).is_ok()) {
        return Ok(());
    }
    let mut reader = quick_xml::Reader::from_str(text);
    let mut depth = 0_usize;
    loop {
        match reader.read_event() {
            Ok(Event::Start(_)) => depth += 1,
            Ok(Event::End(_)) => depth = depth.saturating_sub(1),
            // Any other fault is for roxmltree to report.
            Ok(Event::Eof) | Err(_) => return Ok(()),
            Ok(_) => {}
        }
        json::check_depth(depth)?;
    }
}

/// Returns a number that the depth does not exceed, unless a comment or the like may hide tags.
fn estimate_depth(text: &str) -> Option<usize> {
    let after_declaration = match text.strip_prefix("<?") {
        Some(rest) => rest.split_once("?>")?.1.as_bytes(),
        None => text.as_bytes(),
    };
    let mut depth = 0_usize;
    let mut deepest = 0;
    for start in memchr_iter(b'<', after_declaration) {
        match after_declaration.get(start + 1)? {
            b'!' | b'?' => return None,
            b'/' => depth = depth.saturating_sub(1),
            _ => depth += 1,
        }
        deepest = deepest.max(depth);
    }
    Some(deepest)
}

fn write_element(element: Node, out: &mut Vec<u8>) {
    let text = own_text(element);
    if is_text_only(element) {
        json::append_string(&text, out);
        return;
    }
    out.push(b'{');
    for attribute in element.attributes() {
        let name = &element.document().input_text()[attribute.range_qname()];
        write_name(&format!("@{name}"), out);
        json::append_string(attribute.value(), out);
    }
    write_children(element, out);
    if !text.trim().is_empty() {
        write_name("#text", out);
        json::append_string(&text, out);
    }
    out.push(b'}');
}

/// Writes one member for each name that the children have, in the order of their first use. The
/// member is an array, unless it is a single text.
fn write_children(element: Node, out: &mut Vec<u8>) {
    let children = element.children().filter(Node::is_element);
    let mut named: Vec<_> = children
        .map(|child| (qualified_name(child), child))
        .collect();
    named.sort_by_key(|(name, _)| (name.len(), *name));
    let mut groups: Vec<_> = named.chunk_by(|a, b| a.0 == b.0).collect();
    groups.sort_unstable_by_key(|group| group[0].1.id().get());
    for group in groups {
        let (name, first) = group[0];
        write_name(name, out);
        if group.len() == 1 && is_text_only(first) {
            json::append_string(&own_text(first), out);
            continue;
        }
        for (index, (_, child)) in group.iter().enumerate() {
            out.push(if index == 0 { b'[' } else { b',' });
            write_element(*child, out);
        }
        out.push(b']');
    }
}

/// Writes the name of the next member of the object that is open.
fn write_name(name: &str, out: &mut Vec<u8>) {
    if out.last() != Some(&b'{') {
        out.push(b',');
    }
    json::append_string(name, out);
    out.push(b':');
}

fn is_text_only(element: Node) -> bool {
    element.attributes().len() == 0 && element.first_element_child().is_none()
}

/// Returns the text that stands directly in an element, and not in one of its children.
fn own_text<'a>(element: Node<'a, '_>) -> Cow<'a, str> {
    let mut text = Cow::Borrowed("");
    for child in element.children().filter(Node::is_text) {
        text += child.text().unwrap_or_default();
    }
    text
}

/// Returns the name of an element as the document writes it, with its prefix.
fn qualified_name<'input>(element: Node<'_, 'input>) -> &'input str {
    let tag = &element.document().input_text()[element.range().start + "<".len()..];
    let is_end = |byte: u8| byte.is_ascii_whitespace() || matches!(byte, b'/' | b'>');
    &tag[..tag.bytes().position(is_end).unwrap_or(tag.len())]
}
