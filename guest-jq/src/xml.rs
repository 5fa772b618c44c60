//! XML as JSON, shaped so that one element reads like many.

use std::rc::Rc;

use jaq_json::{Map, Val};
use poller_sdk::Result;
use quick_xml::events::Event;
use roxmltree::{Document, Node, ParsingOptions};

pub fn read(text: &str) -> Result<Val> {
    let (mut reader, mut depth) = (quick_xml::Reader::from_str(text), 0_usize);
    // Any other fault is for the parser below to name.
    while let Some(event) = reader.read_event().ok().filter(|event| *event != Event::Eof) {
        match event {
            Event::Start(_) => depth += 1,
            Event::End(_) => depth = depth.saturating_sub(1),
            _ => {}
        }
        crate::json::check_depth(depth)?;
    }
    // With no resolver given, an external entity is an error.
    let options = ParsingOptions { allow_dtd: true, ..Default::default() };
    let document = Document::parse_with_options(text.trim_start(), options)?;
    let root = document.root_element();
    // An empty listing must still be an object, or `.list.file[]?` could not look into it.
    let is_blank = is_text_only(root) && own_text(root).trim().is_empty();
    let content = if is_blank { Val::obj(Map::default()) } else { content(root) };
    Ok(Val::obj(Map::from_iter([(element_name(root), content)])))
}

fn content(element: Node) -> Val {
    let text = own_text(element);
    if is_text_only(element) {
        return text.into();
    }
    let mut members = Map::default();
    for attribute in element.attributes() {
        let written = &element.document().input_text()[attribute.range_qname()];
        members.insert(format!("@{written}").into(), attribute.value().to_owned().into());
    }
    for child in element.children().filter(Node::is_element) {
        let value = content(child);
        match members.entry(element_name(child)).or_insert(Val::Null) {
            Val::Arr(earlier) => Rc::make_mut(earlier).push(value),
            slot @ Val::Null if is_text_only(child) => *slot = value,
            slot @ Val::Null => *slot = Val::from_iter([value]),
            slot => *slot = Val::from_iter([std::mem::take(slot), value]),
        }
    }
    if !text.trim().is_empty() {
        members.insert("#text".to_owned().into(), text.into());
    }
    Val::obj(members)
}

fn is_text_only(element: Node) -> bool {
    element.attributes().len() == 0 && element.first_element_child().is_none()
}

fn own_text(element: Node) -> String {
    element.children().filter(Node::is_text).filter_map(|node| node.text()).collect()
}

/// The name as the document spells it, with its prefix.
fn element_name(element: Node) -> Val {
    let tag = &element.document().input_text()[element.range().start + 1..];
    let end = tag.find(|c: char| c.is_ascii_whitespace() || matches!(c, '/' | '>'));
    tag[..end.unwrap_or(tag.len())].to_owned().into()
}
