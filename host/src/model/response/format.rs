//! [`BodyFormat`] lists the formats that a body can be read as.

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum BodyFormat {
    Json,
    Ndjson,
    Xml,
    Feed,
    Csv,
    Text,
}

impl BodyFormat {
    pub const NAMES: [(&str, Self); 6] = [
        ("json", Self::Json),
        ("ndjson", Self::Ndjson),
        ("xml", Self::Xml),
        ("feed", Self::Feed),
        ("csv", Self::Csv),
        ("text", Self::Text),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }

    pub fn accept(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Ndjson => "application/x-ndjson, application/jsonl, */*;q=0.1",
            Self::Xml => "application/xml, text/xml",
            Self::Feed => {
                "application/atom+xml, application/rss+xml, application/feed+json, application/xml;q=0.9, */*;q=0.1"
            }
            Self::Csv => "text/csv, */*;q=0.1",
            Self::Text => "text/plain, */*",
        }
    }

    /// By a media type's subtype or a file's extension.
    pub fn named(name: &str) -> Option<Self> {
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
