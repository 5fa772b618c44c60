//! Finds the charset of a [`Response`], and decodes its body as text.

use std::borrow::Cow;

use anyhow::{Context, Result};
use encoding_rs::{Encoding, UTF_8};
use mime::Mime;

use super::Response;

/// An XML declaration is looked for only in this much of the body.
const MAX_XML_DECLARATION_BYTES: usize = 200;

impl Response {
    /// Returns the body as text. Its charset is the one that its byte order mark names, or else the
    /// `configured` one, or else the one that the response declares, or else UTF-8.
    pub fn text(&self, configured: Option<&'static Encoding>) -> Result<Cow<'_, str>> {
        let (encoding, bom_length) = self.charset(configured)?;
        encoding
            .decode_without_bom_handling_and_without_replacement(&self.body[bom_length..])
            .with_context(|| Self::describe_bad_text(encoding))
    }

    /// Returns the message for a body whose bytes are not valid in `encoding`.
    pub fn describe_bad_text(encoding: &'static Encoding) -> String {
        let name = encoding.name();
        format!("the body is not valid {name}; if it is in another charset, set `charset`")
    }

    /// Returns the body's charset, for a use that must go on even if that is unknown.
    pub fn charset_or_utf8(&self, configured: Option<&'static Encoding>) -> &'static Encoding {
        self.charset(configured)
            .map_or(UTF_8, |(encoding, _)| encoding)
    }

    /// Returns the body's charset and the length of its byte order mark.
    pub fn charset(
        &self,
        configured: Option<&'static Encoding>,
    ) -> Result<(&'static Encoding, usize)> {
        if let Some(marked) = Encoding::for_bom(&self.body) {
            return Ok(marked);
        }
        let encoding = match configured {
            Some(encoding) => encoding,
            None => self.declared_charset()?.unwrap_or(UTF_8),
        };
        Ok((encoding, 0))
    }

    /// Returns the charset that `Content-Type` or an XML declaration names. Fails if it is unknown.
    fn declared_charset(&self) -> Result<Option<&'static Encoding>> {
        let in_header = self.content_types().iter().rev().find_map(label_in_type);
        let Some(label) = in_header.or_else(|| label_in_xml_declaration(&self.body)) else {
            return Ok(None);
        };
        let encoding = Encoding::for_label(label.as_bytes()).with_context(|| {
            format!("the body is in the unknown charset {label:?}; set `charset`")
        })?;
        Ok(Some(encoding))
    }
}

fn label_in_type(media_type: &Mime) -> Option<String> {
    let label = media_type.get_param(mime::CHARSET)?;
    Some(label.as_str().replace('\'', ""))
}

/// Returns the `encoding` in a body that starts like `<?xml version="1.0" encoding="latin1"?>`.
fn label_in_xml_declaration(body: &[u8]) -> Option<String> {
    let rest = body.trim_ascii_start().strip_prefix(b"<?xml")?;
    let start = String::from_utf8_lossy(&rest[..rest.len().min(MAX_XML_DECLARATION_BYTES)]);
    let (declaration, _) = start.split_once("?>")?;
    let (_, attribute) = declaration.split_once("encoding")?;
    let label = attribute.split(['"', '\'']).nth(1)?.to_lowercase();
    // The declaration has just been read as ASCII, so it cannot be right about UTF-16.
    if label.starts_with("utf-16") {
        return None;
    }
    Some(label)
}
