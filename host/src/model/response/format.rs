//! [`BodyFormat`] lists the formats that a body can be read as, and [`Response::format`] tells
//! which of them a response has.

use super::Response;

/// A format that a response's body can be parsed as.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum BodyFormat {
    Json,
    Ndjson,
    Xml,
    /// An RSS, Atom or JSON feed.
    Feed,
    Csv,
    Text,
}

impl BodyFormat {
    /// Lists each format with its name in the config. The order must be that of the variants.
    pub const NAMES: [(&str, Self); 6] = [
        ("json", Self::Json),
        ("ndjson", Self::Ndjson),
        ("xml", Self::Xml),
        ("feed", Self::Feed),
        ("csv", Self::Csv),
        ("text", Self::Text),
    ];

    /// Returns the format's name in the config.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }

    /// Returns the value of the `Accept` header that asks for this format.
    pub fn accept(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Ndjson => "application/x-ndjson, application/jsonl, */*;q=0.1",
            Self::Xml => "application/xml, text/xml",
            Self::Feed => {
                "application/atom+xml, application/rss+xml, application/feed+json, \
                 application/xml;q=0.9, */*;q=0.1"
            }
            Self::Csv => "text/csv, */*;q=0.1",
            Self::Text => "text/plain, */*",
        }
    }

    /// Returns the format that a media type's subtype or a file's extension stands for.
    fn from_subtype_or_extension(name: &str) -> Option<Self> {
        Some(match name.to_ascii_lowercase().trim_start_matches("x-") {
            "json" => Self::Json,
            "ndjson" | "jsonl" | "jsonlines" | "json-seq" => Self::Ndjson,
            "xml" => Self::Xml,
            "rss" | "atom" | "feed" => Self::Feed,
            "csv" | "tsv" | "comma-separated-values" | "tab-separated-values" => Self::Csv,
            _ => return None,
        })
    }
}

impl Response {
    /// Returns the format of the body. Unless one is `configured`, it goes by the media type and else
    /// by the URL's file extension. The default is JSON.
    pub fn format(&self, configured: Option<BodyFormat>) -> BodyFormat {
        let format = configured.or_else(|| self.detect_format());
        format.unwrap_or(BodyFormat::Json)
    }

    fn detect_format(&self) -> Option<BodyFormat> {
        let media_type = self
            .content_type()
            .unwrap_or(mime::APPLICATION_OCTET_STREAM);
        match media_type.subtype().as_str() {
            // A login page must not pass for data.
            "xhtml" => None,
            // File hosts say little about what they serve.
            "plain" if !self.looks_like_json() => {
                self.format_by_extension().or(Some(BodyFormat::Text))
            }
            "plain" | "octet-stream" | "gzip" | "x-gzip" | "download" | "force-download" => {
                self.format_by_extension()
            }
            // Windows has this type for `.csv`. A real workbook is no text, and fails.
            "vnd.ms-excel" => match self.format_by_extension() {
                None if self.has_csv_delimiter() => Some(BodyFormat::Csv),
                format => format,
            },
            subtype => BodyFormat::from_subtype_or_extension(subtype)
                .or_else(|| BodyFormat::from_subtype_or_extension(media_type.suffix()?.as_str())),
        }
    }

    fn format_by_extension(&self) -> Option<BodyFormat> {
        let path = self.url.path().trim_end_matches(".gz");
        let (_, extension) = path.rsplit_once('.')?;
        BodyFormat::from_subtype_or_extension(extension)
    }

    fn looks_like_json(&self) -> bool {
        matches!(
            self.body_without_bom().trim_ascii_start(),
            [b'{' | b'[', ..]
        )
    }

    fn has_csv_delimiter(&self) -> bool {
        self.body.iter().any(|byte| b",;\t".contains(byte))
    }
}
