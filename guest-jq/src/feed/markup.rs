//! Reads a feed's XML into a tree of [`Element`]s. It forgives what publishers get wrong, such as
//! a bare `&`, an unclosed `<br>` or a script after the end, but not a document that is cut off.

use std::rc::Rc;

use poller_sdk::{Result, ensure};
use quick_xml::Reader;
use quick_xml::escape::{escape, resolve_predefined_entity, unescape};
use quick_xml::events::{BytesStart, Event};
use url::Url;

pub const XHTML: &str = "http://www.w3.org/1999/xhtml";
/// HTML's elements that have no end tag.
const VOID: [&str; 7] = ["area", "br", "col", "hr", "img", "input", "wbr"];

pub struct Element {
    /// As it is written, with its prefix.
    tag: String,
    /// The URI of its namespace, or its prefix if that is not declared.
    pub namespace: String,
    pub attributes: Vec<(String, String)>,
    /// What its relative links start from.
    pub base: Option<Rc<Url>>,
    pub nodes: Vec<Node>,
}

pub enum Node {
    Element(Element),
    Text(String),
    /// Beside elements, a CDATA section is markup too.
    CData(String),
}

pub fn read(text: &str, base: Option<Url>) -> Result<Element> {
    let mut builder = Builder { open: Vec::new(), base: base.map(Rc::new), root: None };
    let mut rest = text;
    loop {
        if let Some(root) = builder.root {
            let has_more = ["</item>", "</entry>"].iter().any(|end| rest.contains(end));
            ensure!(!has_more, "it has entries after the end of its root");
            return Ok(root);
        }
        ensure!(!rest.is_empty(), "it ends before its root is closed");
        rest = &rest[builder.read_piece(rest)?..];
    }
}

struct Builder {
    /// The elements that have not been closed, outermost first.
    open: Vec<Element>,
    base: Option<Rc<Url>>,
    root: Option<Element>,
}

impl Builder {
    /// Reads one tag, comment, CDATA section or run of text, and returns its length.
    fn read_piece(&mut self, text: &str) -> Result<usize> {
        let is_section = text.starts_with("<!") || text.starts_with("<?");
        // A tag never holds a `<`. So a stray quote in one cannot swallow the entries that follow.
        let next =
            text.bytes().skip(1).position(|byte| byte == b'<').map_or(text.len(), |at| at + 1);
        let mut reader = Reader::from_str(if is_section { text } else { &text[..next] });
        reader.config_mut().allow_unmatched_ends = true;
        match text.starts_with('<').then(|| reader.read_event()) {
            Some(Ok(Event::Start(start))) if is_name(start.name().as_ref()) => {
                self.start(&start, false)?
            }
            Some(Ok(Event::Empty(start))) if is_name(start.name().as_ref()) => {
                self.start(&start, true)?
            }
            Some(Ok(Event::End(end))) => self.end(end.name().as_ref()),
            Some(Ok(Event::CData(section))) => {
                let is_unclosed = section.contains("<![CDATA[")
                    && (section.contains("</item>") || section.contains("</entry>"));
                ensure!(!is_unclosed, "a CDATA section is not closed before the next entry");
                self.add(Node::CData(section.to_string()));
            }
            Some(other) if is_section => drop(other?),
            _ => {
                self.add(Node::Text(unescape_where_valid(&text[..next])));
                return Ok(next);
            }
        }
        Ok(reader.buffer_position() as usize)
    }

    fn start(&mut self, start: &BytesStart, is_empty: bool) -> Result<()> {
        let element = Element::new(start, &self.open, self.base.as_ref());
        let is_empty = is_empty || VOID.contains(&element.tag.as_str());
        self.open.push(element);
        if is_empty {
            self.end(start.name().as_ref());
        }
        crate::json::check_depth(self.open.len())
    }

    fn end(&mut self, tag: &str) {
        let Some(depth) = self.open.iter().rposition(|element| element.tag == tag) else { return };
        while let Some(mut element) = self.open.pop() {
            let is_named = self.open.len() == depth;
            if is_named && depth == 0 {
                self.root = Some(element);
                return;
            }
            // An element that was never closed ends at its first child, unless it is a container.
            let is_container = matches!(element.name(), "channel" | "item" | "entry");
            let first_child =
                element.nodes.iter().position(|node| matches!(node, Node::Element(_)));
            let siblings = match first_child {
                Some(at) if !is_named && !is_container => element.nodes.split_off(at),
                _ => Vec::new(),
            };
            self.add(Node::Element(element));
            siblings.into_iter().for_each(|node| self.add(node));
            if is_named {
                return;
            }
        }
    }

    fn add(&mut self, node: Node) {
        if let Some(parent) = self.open.last_mut() {
            parent.nodes.push(node);
        }
    }
}

/// Tells a tag from a text like `< 5` or `<ann@news.example>`.
fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || "_-.:".contains(c))
}

/// Leaves a bare `&` as it is, and so an entity of HTML like `&nbsp;`, whose text is mostly HTML too.
fn unescape_where_valid(text: &str) -> String {
    let (mut plain, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(at) = rest.find('&') {
        plain += &rest[..at];
        let reference = reference_at(&rest[at..]).unwrap_or("&");
        plain += unescape(reference).as_deref().unwrap_or(reference);
        rest = &rest[at + reference.len()..];
    }
    plain + rest
}

/// Returns the reference like `&amp;` or `&#38;` that a text starts with.
fn reference_at(text: &str) -> Option<&str> {
    let length = text[1..].find(|c: char| !c.is_ascii_alphanumeric() && c != '#')?;
    (length > 0 && text[1 + length..].starts_with(';')).then(|| &text[..length + 2])
}

impl Element {
    fn new(start: &BytesStart, ancestors: &[Self], base: Option<&Rc<Url>>) -> Self {
        let attributes = start.html_attributes().flatten();
        let mut element = Self {
            tag: start.name().as_ref().into(),
            namespace: String::new(),
            attributes: attributes
                .map(|attribute| {
                    (attribute.key.as_ref().into(), unescape_where_valid(&attribute.value))
                })
                .collect(),
            base: ancestors.last().map_or(base, |parent| parent.base.as_ref()).cloned(),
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
                Node::Text(text) => write_text(text, markup),
                Node::CData(text) => *markup += text,
                Node::Element(child) => child.write(markup),
            }
        }
    }

    fn write(&self, markup: &mut String) {
        let tag = if self.namespace == XHTML { self.name() } else { &self.tag };
        *markup += &format!("<{tag}");
        for (name, value) in self.attributes.iter().filter(|(_, value)| value != XHTML) {
            *markup += &format!(" {name}=\"{}\"", escape(value));
        }
        if VOID.contains(&tag) {
            *markup += "/>";
        } else {
            *markup += ">";
            self.write_nodes(markup);
            *markup += &format!("</{tag}>");
        }
    }
}

/// Escapes a text again, but for the entities of HTML that were left in it.
fn write_text(text: &str, markup: &mut String) {
    for (at, character) in text.char_indices() {
        let is_html_entity = |reference: &str| {
            let name = reference.trim_matches(['&', ';']);
            !name.starts_with('#') && resolve_predefined_entity(name).is_none()
        };
        match character {
            '&' if !reference_at(&text[at..]).is_some_and(is_html_entity) => *markup += "&amp;",
            '<' => *markup += "&lt;",
            '>' => *markup += "&gt;",
            other => markup.push(other),
        }
    }
}
