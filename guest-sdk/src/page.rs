//! [`Page`] is what every hook reads: one response, and the state of the poll that fetched it.

use std::any::Any;
use std::cell::{LazyCell, RefCell};
use std::rc::Rc;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{Context, Error, Result};

/// A value that is fetched from the host when it is first used.
type Lazy<T> = LazyCell<T, Box<dyn FnOnce() -> T>>;

/// One response, and its position in the poll.
///
/// In tests, make one with [`Page::new`] and set the fields that matter.
#[derive(Debug)]
pub struct Page {
    /// The URL that answered, after redirects.
    pub url: String,
    /// The HTTP status.
    pub status: u16,
    /// Whether the source's `success` accepts the status. Only `check_response` sees `false`.
    pub success: bool,
    /// The headers, with lower-case names. [`Page::header`] finds one by name.
    pub headers: Vec<(String, String)>,
    /// The entries of the Link header, as (rel, URL). [`Page::link`] finds one by rel.
    pub links: Vec<(String, String)>,
    /// The body's format, such as `json` or `csv`. It comes from the source's `format`, or else
    /// from the Content-Type.
    pub format: String,
    /// The page's number, from 1.
    pub number: u64,
    /// The number of rows on the poll's earlier pages.
    pub total: u64,
    /// Whether `next_page` has ever given this source a page.
    pub has_paged: bool,
    /// The time when the poll started, in RFC 3339.
    pub now: String,
    // These five are JSON text, which the methods of the same names parse.
    pub(crate) watermark: Option<String>,
    pub(crate) cursor: Option<String>,
    pub(crate) item: Option<String>,
    pub(crate) outputs: Option<String>,
    pub(crate) window: Option<String>,
    // These two are lazy because most modules want only one of them, and a body can be large.
    pub(crate) bytes: Lazy<Vec<u8>>,
    pub(crate) text: Lazy<Result<String, String>>,
    /// The value that [`Page::parsed`] returned last.
    pub(crate) parsed: RefCell<Option<Rc<dyn Any>>>,
}

impl Page {
    /// Returns the first page of a first poll, with status 200 and this body.
    pub fn new(body: impl Into<Vec<u8>>) -> Self {
        let bytes = body.into();
        let text = String::from_utf8(bytes.clone()).map_err(|error| error.to_string());
        Self {
            url: "https://api.example/".into(),
            status: 200,
            success: true,
            headers: Vec::new(),
            links: Vec::new(),
            format: "json".into(),
            number: 1,
            total: 0,
            has_paged: false,
            now: "2026-01-01T00:00:00Z".into(),
            watermark: None,
            cursor: None,
            item: None,
            outputs: None,
            window: None,
            bytes: LazyCell::new(Box::new(|| bytes)),
            text: LazyCell::new(Box::new(|| text)),
            parsed: RefCell::default(),
        }
    }

    /// Sets the status, which is a success if it is 2xx.
    pub fn with_status(mut self, status: u16) -> Self {
        self.status = status;
        self.success = (200..300).contains(&status);
        self
    }

    /// Adds a header.
    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_ascii_lowercase(), value.into()));
        self
    }

    /// Sets the stored watermark.
    pub fn with_watermark(mut self, watermark: impl Into<crate::Value>) -> Self {
        self.watermark = Some(watermark.into().to_string());
        self
    }

    /// Sets the cursor that led to this page.
    pub fn with_cursor(mut self, cursor: impl Into<crate::Value>) -> Self {
        self.cursor = Some(cursor.into().to_string());
        self
    }

    /// Sets the parent's item, as in a chain.
    pub fn with_item(mut self, item: impl Into<crate::Value>) -> Self {
        self.item = Some(item.into().to_string());
        self
    }

    /// Sets the window that the request asked for.
    pub fn with_window(
        mut self,
        start: impl Into<crate::Value>,
        end: impl Into<crate::Value>,
    ) -> Self {
        self.window = Some(format!(
            r#"{{"start":{},"end":{}}}"#,
            start.into(),
            end.into()
        ));
        self
    }

    /// Returns an object with the `start` and `end` of the stretch of time that the request asked
    /// for, if the source has `window`.
    pub fn window<'page, T: Deserialize<'page>>(&'page self) -> Result<Option<T>> {
        parse(&self.window).context("the window is not of the type expected")
    }

    /// Returns the data of the parent's event, if the source is in a chain.
    pub fn item<'page, T: Deserialize<'page>>(&'page self) -> Result<Option<T>> {
        parse(&self.item).context("the parent's item is not of the type expected")
    }

    /// Returns the data of every ancestor's event by source name, if the source is in a chain.
    pub fn outputs<'page, T: Deserialize<'page>>(&'page self) -> Result<Option<T>> {
        parse(&self.outputs).context("the outputs are not of the type expected")
    }

    /// Returns the body's bytes, decompressed.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Returns the body, decoded from its charset.
    pub fn text(&self) -> Result<&str> {
        self.text
            .as_deref()
            .map_err(|reason| Error::msg(reason.clone()))
    }

    /// Parses the body as JSON.
    pub fn json<'page, T: Deserialize<'page>>(&'page self) -> Result<T> {
        serde_json::from_str(self.text()?).context("the body is not the JSON expected")
    }

    /// Parses the body as JSON, but only once for all hooks that ask for the same type.
    pub fn parsed<T: DeserializeOwned + 'static>(&self) -> Result<Rc<T>> {
        let cached = self.parsed.borrow().clone();
        if let Some(cached) = cached
            && let Ok(parsed) = cached.downcast()
        {
            return Ok(parsed);
        }
        let parsed = Rc::new(self.json::<T>()?);
        self.parsed.replace(Some(parsed.clone()));
        Ok(parsed)
    }

    /// Returns the value of a header, whatever the case of its name.
    pub fn header(&self, name: &str) -> Option<&str> {
        find(&self.headers, name)
    }

    /// Returns the URL that the Link header gives for `rel`.
    pub fn link(&self, rel: &str) -> Option<&str> {
        find(&self.links, rel)
    }

    /// Returns the stored watermark, if there is one yet.
    pub fn watermark<'page, T: Deserialize<'page>>(&'page self) -> Result<Option<T>> {
        parse(&self.watermark).context("the watermark is not of the type expected")
    }

    /// Returns the cursor that led to this page. The first page has none.
    pub fn cursor<'page, T: Deserialize<'page>>(&'page self) -> Result<Option<T>> {
        parse(&self.cursor).context("the cursor is not of the type expected")
    }
}

/// Returns the value of the first pair with the wanted name, ignoring case.
fn find<'a>(pairs: &'a [(String, String)], wanted: &str) -> Option<&'a str> {
    let (_, value) = pairs
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
    Some(value)
}

fn parse<'a, T: Deserialize<'a>>(json: &'a Option<String>) -> serde_json::Result<Option<T>> {
    json.as_deref().map(serde_json::from_str).transpose()
}
