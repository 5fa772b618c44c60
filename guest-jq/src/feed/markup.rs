//! Reads a feed's XML into a tree of [`Element`]s. It forgives what publishers get wrong, such as
//! a bare `&`, an unclosed `<br>` or a script after the end, but not a document that is cut off.

use std::rc::Rc;

use poller_sdk::{Result, bail};
use quick_xml::Reader;
use quick_xml::escape::{escape, partial_escape, unescape};
use quick_xml::events::{BytesStart, Event};
use url::Url;

pub const XHTML: &str = "http://www.w3.org/1999/xhtml";

pub struct Element {
    /// As it is written, with its prefix.
    tag: String,
    /// The URI of its namespace, or its prefix if that is not declared.
    pub namespace: String,
    attributes: Vec<(String, String)>,
    /// What its relative links start from.
    pub base: Option<Rc<Url>>,
    nodes: Vec<Node>,
}

enum Node {
    Element(Element),
    Text(String),
    /// Beside elements, a CDATA section is markup too.
    CData(String),
}

pub fn read(text: &str, base: Option<Url>) -> Result<Element> {
    let mut document = Element {
        tag: String::new(),
        namespace: String::new(),
        attributes: Vec::new(),
        base: base.map(Rc::new),
        nodes: Vec::new(),
    };
    let (mut open, mut rest) = (Vec::<Element>::new(), text);
    let mut reader = lenient_reader(rest);
    loop {
        let position = reader.buffer_position() as usize;
        if starts_with_bare_less_than(&rest[position..]) {
            open.last_mut().unwrap_or(&mut document).nodes.push(Node::Text("<".into()));
            rest = &rest[position + 1..];
            reader = lenient_reader(rest);
            continue;
        }
        let node = match reader.read_event()? {
            Event::Start(start) => {
                open.push(Element::new(&start, &open, &document));
                crate::json::check_depth(open.len())?;
                continue;
            }
            Event::End(end) => {
                let Some(depth) =
                    open.iter().rposition(|element| element.tag == end.name().as_ref())
                else {
                    continue;
                };
                let closed = open.drain(depth..).rev().reduce(|inner, mut outer| {
                    outer.nodes.push(Node::Element(inner));
                    outer
                });
                match closed.expect("the element at that depth is drained") {
                    root if depth == 0 => return Ok(root),
                    element => Node::Element(element),
                }
            }
            Event::Text(text) => Node::Text(text.to_string()),
            Event::CData(text) => Node::CData(text.to_string()),
            Event::GeneralRef(name) => Node::Text(unescape_if_valid(&format!("&{};", &*name))),
            Event::Eof => bail!("it ends before its root is closed"),
            _ => continue,
        };
        open.last_mut().unwrap_or(&mut document).nodes.push(node);
    }
}

fn lenient_reader(text: &str) -> Reader<&[u8]> {
    let mut reader = Reader::from_str(text);
    let config = reader.config_mut();
    config.allow_dangling_amp = true;
    config.allow_unmatched_ends = true;
    config.check_end_names = false;
    config.expand_empty_elements = true;
    reader
}

/// Whether a text starts as in `< 5`, which cannot begin a tag.
fn starts_with_bare_less_than(text: &str) -> bool {
    let after = text.strip_prefix('<');
    after.is_some_and(|after| !after.starts_with(|c: char| c.is_alphabetic() || "/!?_".contains(c)))
}

/// An entity of HTML, like `&nbsp;`, stays as it is. The text around it is mostly HTML too.
fn unescape_if_valid(text: &str) -> String {
    unescape(text).map_or_else(|_| text.replace("&amp;", "&"), String::from)
}

impl Element {
    fn new(start: &BytesStart, ancestors: &[Self], document: &Self) -> Self {
        let attributes = start.html_attributes().flatten();
        let mut element = Self {
            tag: start.name().as_ref().into(),
            namespace: String::new(),
            attributes: attributes
                .map(|attribute| {
                    (attribute.key.as_ref().into(), unescape_if_valid(&attribute.value))
                })
                .collect(),
            base: ancestors.last().unwrap_or(document).base.clone(),
            nodes: Vec::new(),
        };
        let declaration =
            element.prefix().map_or("xmlns".into(), |prefix| format!("xmlns:{prefix}"));
        let inherited = || ancestors.iter().rev().find_map(|scope| scope.attribute(&declaration));
        let declared = element.attribute(&declaration).or_else(inherited);
        element.namespace = declared.or(element.prefix()).unwrap_or_default().into();
        if let Some(base) = element.attribute("xml:base")
            && let Ok(base) = Url::options().base_url(element.base.as_deref()).parse(base)
        {
            element.base = Some(Rc::new(base));
        }
        element
    }

    pub fn prefix(&self) -> Option<&str> {
        Some(self.tag.split_once(':')?.0)
    }

    /// Returns its name without the prefix.
    pub fn name(&self) -> &str {
        self.tag.split_once(':').map_or(&self.tag, |(_, name)| name)
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    pub fn children(&self) -> impl DoubleEndedIterator<Item = &Self> {
        self.nodes.iter().filter_map(|node| match node {
            Node::Element(child) => Some(child),
            _ => None,
        })
    }

    /// Returns the text before its first child, if there is any.
    pub fn leading_text(&self) -> Option<String> {
        let texts = self.nodes.iter().map_while(|node| match node {
            Node::Text(text) | Node::CData(text) => Some(text.as_str()),
            Node::Element(_) => None,
        });
        Some(String::from_iter(texts)).filter(|text| !text.is_empty())
    }

    /// Returns its only child, if no text stands beside that.
    pub fn only_child(&self) -> Option<&Self> {
        let is_blank = |node: &&Node| matches!(node, Node::Text(text) if text.trim().is_empty());
        match Vec::from_iter(self.nodes.iter().filter(|node| !is_blank(node)))[..] {
            [Node::Element(child)] => Some(child),
            _ => None,
        }
    }

    /// Returns all that is between its tags, as markup.
    pub fn inner_markup(&self) -> String {
        let mut markup = String::new();
        self.write_nodes(&mut markup);
        markup
    }

    fn write_nodes(&self, markup: &mut String) {
        for node in &self.nodes {
            match node {
                Node::Text(text)
                    if text.len() > 1 && text.starts_with('&') && text.ends_with(';') =>
                {
                    *markup += text;
                }
                Node::Text(text) => *markup += &partial_escape(text),
                Node::CData(text) => *markup += text,
                Node::Element(child) => child.write(markup),
            }
        }
    }

    fn write(&self, markup: &mut String) {
        const VOID: [&str; 8] = ["area", "br", "col", "hr", "img", "input", "source", "wbr"];
        let tag = if self.namespace == XHTML { self.name() } else { &self.tag };
        *markup += &format!("<{tag}");
        for (name, value) in self.attributes.iter().filter(|(_, value)| value != XHTML) {
            *markup += &format!(" {name}=\"{}\"", escape(value));
        }
        // What seems to be inside an unclosed `<br>` comes after it.
        let is_void = VOID.contains(&tag);
        *markup += if is_void { "/>" } else { ">" };
        self.write_nodes(markup);
        if !is_void {
            *markup += &format!("</{tag}>");
        }
    }
}
