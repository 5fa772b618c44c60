//! A response from a file: just the body, or with its head as `curl -i` saves it.

use std::path::Path;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use http::StatusCode;
use http::header::{CONTENT_TYPE, HeaderMap, HeaderValue};

use crate::model::response::Response;

pub fn response(path: &Path, url: url::Url) -> Result<Response> {
    let about = || format!("cannot read the response {}", path.display());
    let body = std::fs::read(path).with_context(about)?.into();
    let mut response = Response::new(url, StatusCode::OK, HeaderMap::new(), body);
    let extension = path
        .extension()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    let content_type = match extension.as_str() {
        "xml" => "application/xml",
        "rss" | "atom" => "application/rss+xml",
        "csv" | "tsv" => "text/csv",
        "ndjson" | "jsonl" => "application/x-ndjson",
        "txt" => "text/plain",
        "html" | "htm" => "text/html",
        "json" | "" | "http" | "body" => "application/json",
        _ => "application/octet-stream",
    };
    // After a redirect there are several heads, and the last one counts.
    while response.body.starts_with(b"HTTP/") {
        take_head(&mut response).with_context(about)?;
    }
    response
        .headers
        .entry(CONTENT_TYPE)
        .or_insert(HeaderValue::from_static(content_type));
    Ok(response)
}

fn take_head(response: &mut Response) -> Result<()> {
    let Response {
        status,
        headers,
        body,
        ..
    } = response;
    let whole = Bytes::clone(body);
    // httparse knows no `HTTP/2` status line.
    let (status_line, rest) = whole.split_at(
        whole
            .iter()
            .position(|byte| *byte == b'\n')
            .map_or(whole.len(), |at| at + 1),
    );
    let code = status_line
        .trim_ascii()
        .split(|byte| *byte == b' ')
        .nth(1)
        .unwrap_or_default();
    *status = StatusCode::from_bytes(code).context("its first line has no status")?;
    let mut room = [httparse::EMPTY_HEADER; 200];
    let httparse::Status::Complete((length, parsed)) = httparse::parse_headers(rest, &mut room)?
    else {
        bail!("no empty line ends its headers");
    };
    let parsed = parsed
        .iter()
        .map(|header| Ok((header.name.parse()?, HeaderValue::from_bytes(header.value)?)));
    *headers = parsed.collect::<Result<_>>()?;
    *body = whole.slice(status_line.len() + length..);
    Ok(())
}
