//! Reads a [`Response`] from a file that holds just the body, or also the head as `curl -i` saves
//! it.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use http::StatusCode;
use http::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use httparse::{EMPTY_HEADER, Status};
use url::Url;

use crate::model::response::Response;

const MAX_HEADERS: usize = 200;

/// Returns the file's content as the response from `url`. Without a head, its status is 200.
pub(super) fn read_response(path: &Path, url: Url) -> Result<Response> {
    let cannot_read = || format!("cannot read the response {}", path.display());
    let content = fs::read(path).with_context(cannot_read)?;
    let mut response = Response::new(url, StatusCode::OK, HeaderMap::new(), content.into());
    // After a redirect there are several heads, and the last one counts.
    while response.body.starts_with(b"HTTP/") {
        take_head(&mut response).with_context(cannot_read)?;
    }
    let default_type = HeaderValue::from_static(guess_content_type(path));
    response.headers.entry(CONTENT_TYPE).or_insert(default_type);
    Ok(response)
}

fn guess_content_type(path: &Path) -> &'static str {
    let extension = path.extension().unwrap_or_default();
    match extension.to_string_lossy().to_lowercase().as_str() {
        "xml" => "application/xml",
        "rss" | "atom" => "application/rss+xml",
        "csv" | "tsv" => "text/csv",
        "ndjson" | "jsonl" => "application/x-ndjson",
        "txt" => "text/plain",
        "html" | "htm" => "text/html",
        "json" | "" | "http" | "body" => "application/json",
        _ => "application/octet-stream",
    }
}

/// Moves the head at the start of the body into the response's status and headers.
fn take_head(response: &mut Response) -> Result<()> {
    let content = response.body.clone();
    let status_line_length = match content.iter().position(|byte| *byte == b'\n') {
        Some(newline) => newline + 1,
        None => content.len(),
    };
    let (status_line, rest) = content.split_at(status_line_length);
    response.status = parse_status(status_line)?;

    let mut buffer = [EMPTY_HEADER; MAX_HEADERS];
    let parsed = httparse::parse_headers(rest, &mut buffer)?;
    let Status::Complete((headers_length, headers)) = parsed else {
        bail!("no empty line ends its headers");
    };
    response.headers = HeaderMap::new();
    for header in headers {
        let name: HeaderName = header.name.parse()?;
        let value = HeaderValue::from_bytes(header.value)?;
        response.headers.append(name, value);
    }
    response.body = content.slice(status_line_length + headers_length..);
    Ok(())
}

/// Returns the code in a status line. httparse cannot do this, as it knows no `HTTP/2` line.
fn parse_status(line: &[u8]) -> Result<StatusCode> {
    let mut words = line.trim_ascii().split(|byte| *byte == b' ');
    let code = words.nth(1).unwrap_or_default();
    StatusCode::from_bytes(code).context("its first line has no status")
}
