//! Undoes a body's compression. reqwest's own stops after the first member of a gzip stream.

use std::io::{self, Read};

use bytes::Bytes;
use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use http::header;

use crate::model::connection::{FetchError, HttpConfig};
use crate::model::response::Response;

pub const ACCEPTED: &str = "gzip, br, zstd";

/// Outermost last, as in the header.
pub fn layers(response: &Response) -> Vec<String> {
    let is_gzip_file = response
        .content_type()
        .is_some_and(|mime| matches!(mime.subtype().as_str(), "gzip" | "x-gzip"));
    let is_gzip_file = is_gzip_file
        || (response.url.path().ends_with(".gz") && response.body.starts_with(&[0x1f, 0x8b]));
    let declared = response
        .header("content-encoding")
        .unwrap_or_default()
        .to_lowercase();
    // S3 keeps `aws-chunked` from an object's upload, and serves the object without those chunks.
    let declared = declared
        .split(',')
        .map(str::trim)
        .filter(|name| !matches!(*name, "" | "identity" | "none" | "utf-8" | "aws-chunked"));
    is_gzip_file
        .then_some("file")
        .into_iter()
        .chain(declared)
        .filter(|_| !response.body.is_empty())
        .map(Into::into)
        .collect()
}

pub fn unpack(
    mut response: Response,
    layers: &[String],
    http: &HttpConfig,
) -> Result<Response, FetchError> {
    for layer in layers.iter().rev() {
        let packed = &response.body[..];
        let broken = |error: io::Error| {
            FetchError::Transient(format!(
                "the compressed body is cut off or damaged: {error}"
            ))
        };
        let reader: Box<dyn Read> = match layer.as_str() {
            // Some servers name one layer of gzip in both headers.
            "file" if layers.len() > 1 && !packed.starts_with(&[0x1f, 0x8b]) => continue,
            "gzip" | "x-gzip" | "file" => Box::new(MultiGzDecoder::new(packed)),
            "deflate" if has_zlib_header(packed) => Box::new(ZlibDecoder::new(packed)),
            // RFC 9110 notes that some servers leave the wrapper out.
            "deflate" => Box::new(DeflateDecoder::new(packed)),
            "br" => Box::new(brotli_decompressor::Decompressor::new(packed, 1 << 16)),
            "zstd" => Box::new(zstd::Decoder::with_buffer(packed).map_err(broken)?),
            other => {
                return Err(FetchError::Permanent(format!(
                    "the body has the unknown Content-Encoding {other:?}"
                )));
            }
        };
        let mut body = Vec::new();
        reader
            .take(http.max_body.as_u64().saturating_add(1))
            .read_to_end(&mut body)
            .map_err(broken)?;
        http.check_size(body.len() as u64)?;
        response.body = Bytes::from(body);
    }
    // They describe bytes that nobody sees from here on.
    response.headers.remove(header::CONTENT_ENCODING);
    response.headers.remove(header::CONTENT_LENGTH);
    Ok(response)
}

fn has_zlib_header(packed: &[u8]) -> bool {
    matches!(packed, &[method, flags, ..] if method & 0x0f == 8 && u16::from_be_bytes([method, flags]) % 31 == 0)
}
