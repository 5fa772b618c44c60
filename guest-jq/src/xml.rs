//! Parses XML into a jq value.
//!
//! An element with only text becomes a string. Any other becomes an object, with `@name` for an
//! attribute and `#text` for its own text. Such an object always stands in an array, so that one
//! expression reads a document with one of these elements and a document with many.

use std::rc::Rc;

use jaq_json::{Map, Val};
use poller_sdk::Result;
use quick_xml::events::Event;
use roxmltree::{Document, Node, ParsingOptions};

use crate::json;

/// Returns an object whose only member is the root element. The document must be well-formed.
pub fn read(text: &str) -> Result<Val> {
    check_depth(text)?;
    // With no resolver given, an external entity is an error.
    let options = ParsingOptions {
        allow_dtd: true,
        ..Default::default()
    };
    let document = Document::parse_with_options(text.trim_start(), options)?;
    let root = document.root_element();
    // An empty listing must still be an object, or `.list.file[]?` could not look into it.
    let is_blank = is_text_only(root) && own_text(root).trim().is_empty();
    let value = if is_blank {
        Val::obj(Map::default())
    } else {
        to_value(root)
    };
    Ok(Val::obj(Map::from_iter([(qualified_name(root), value)])))
}

/// Fails if the document is nested too deeply. This uses quick-xml, which does not recurse.
fn check_depth(text: &str) -> Result<()> {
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

fn to_value(element: Node) -> Val {
    let text = own_text(element);
    if is_text_only(element) {
        return text.into();
    }
    let mut members = Map::default();
    for attribute in element.attributes() {
        let name = &element.document().input_text()[attribute.range_qname()];
        members.insert(
            format!("@{name}").into(),
            attribute.value().to_owned().into(),
        );
    }
    for child in element.children().filter(Node::is_element) {
        add_child(&mut members, child);
    }
    if !text.trim().is_empty() {
        members.insert("#text".to_owned().into(), text.into());
    }
    Val::obj(members)
}

/// Adds a child under its name. The member is an array, unless it is a single text.
fn add_child(members: &mut Map, child: Node) {
    let value = to_value(child);
    let member = members.entry(qualified_name(child)).or_insert(Val::Null);
    match member {
        Val::Arr(siblings) => Rc::make_mut(siblings).push(value),
        Val::Null if is_text_only(child) => *member = value,
        Val::Null => *member = Val::from_iter([value]),
        _ => {
            let first = std::mem::take(member);
            *member = Val::from_iter([first, value]);
        }
    }
}

fn is_text_only(element: Node) -> bool {
    element.attributes().len() == 0 && element.first_element_child().is_none()
}

/// Returns the text that stands directly in an element, and not in one of its children.
fn own_text(element: Node) -> String {
    element
        .children()
        .filter(Node::is_text)
        .filter_map(|node| node.text())
        .collect()
}

/// Returns the name of an element as the document writes it, with its prefix.
fn qualified_name(element: Node) -> Val {
    let tag = &element.document().input_text()[element.range().start + "<".len()..];
    let end = tag.find(|c: char| c.is_ascii_whitespace() || matches!(c, '/' | '>'));
    tag[..end.unwrap_or(tag.len())].to_owned().into()
}
