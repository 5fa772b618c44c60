//! Decompresses a response's body: [`encodings`] lists its layers, and [`decode`] undoes them.
//!
//! reqwest's own decompression is not used, since it stops after the first member of a gzip stream.

use std::io::{self, Read};

use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use http::header;

use super::body::{BodyBuffer, BodyPolicy};
use crate::model::connection::FetchError;
use crate::model::response::Response;

/// The default value of the `Accept-Encoding` header.
pub const ACCEPT_ENCODING: &str = "gzip, br, zstd";

/// Stands among the encodings for a body that is itself a gzip file, like `export.csv.gz`.
const GZIP_FILE: &str = "file";
/// These values of `Content-Encoding` leave nothing to decode. S3 keeps `aws-chunked` from an
/// object's upload, and serves the object without those chunks.
const IGNORED_ENCODINGS: [&str; 5] = ["", "identity", "none", "utf-8", "aws-chunked"];
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
const BUFFER_BYTES: usize = 1 << 16;

/// Returns the encodings of the body with the outermost last, as `Content-Encoding` lists them.
pub fn encodings(response: &Response) -> Vec<String> {
    let mut encodings = Vec::new();
    if response.body.is_empty() {
        return encodings;
    }
    if is_gzip_file(response) {
        encodings.push(GZIP_FILE.into());
    }
    let header = response.header("content-encoding").unwrap_or_default();
    for name in header.to_lowercase().split(',').map(str::trim) {
        if !IGNORED_ENCODINGS.contains(&name) {
            encodings.push(name.into());
        }
    }
    encodings
}

/// Returns the response with its `encodings` undone. No layer may decode to more than `max_body`.
pub fn decode(
    mut response: Response,
    encodings: &[String],
    policy: &BodyPolicy,
) -> Result<Response, FetchError> {
    for encoding in encodings.iter().rev() {
        // Some servers name one layer of gzip in both `Content-Type` and `Content-Encoding`.
        let is_decoded_already =
            encoding == GZIP_FILE && encodings.len() > 1 && !response.body.starts_with(GZIP_MAGIC);
        if !is_decoded_already {
            decode_layer(&response, encoding, policy)?.finish(&mut response)?;
        }
    }
    // These headers describe bytes that nobody sees from here on.
    response.headers.remove(header::CONTENT_ENCODING);
    response.headers.remove(header::CONTENT_LENGTH);
    Ok(response)
}

fn decode_layer<'a>(
    response: &Response,
    encoding: &str,
    policy: &'a BodyPolicy,
) -> Result<BodyBuffer<'a>, FetchError> {
    let mut decoder = decoder(response, encoding)?;
    let mut decoded = BodyBuffer::new(policy, 0)?;
    let mut chunk = vec![0; BUFFER_BYTES];
    loop {
        match decoder.read(&mut chunk).map_err(damaged_body)? {
            0 => return Ok(decoded),
            length => decoded.push(&chunk[..length])?,
        }
    }
}

fn decoder<'a>(response: &'a Response, encoding: &str) -> Result<Box<dyn Read + 'a>, FetchError> {
    let encoded = response.body_reader();
    Ok(match encoding {
        "gzip" | "x-gzip" | GZIP_FILE => Box::new(MultiGzDecoder::new(encoded)),
        "deflate" if has_zlib_header(&response.body) => Box::new(ZlibDecoder::new(encoded)),
        // RFC 9110 notes that some servers leave the zlib wrapper out.
        "deflate" => Box::new(DeflateDecoder::new(encoded)),
        "br" => Box::new(brotli_decompressor::Decompressor::new(
            encoded,
            BUFFER_BYTES,
        )),
        "zstd" => Box::new(zstd::Decoder::new(encoded).map_err(damaged_body)?),
        unknown => {
            return Err(FetchError::Permanent(format!(
                "the body has the unknown Content-Encoding {unknown:?}"
            )));
        }
    })
}

fn damaged_body(error: io::Error) -> FetchError {
    FetchError::Transient(format!(
        "the compressed body is cut off or damaged: {error}"
    ))
}

fn is_gzip_file(response: &Response) -> bool {
    let has_gzip_type = response
        .content_type()
        .is_some_and(|mime| matches!(mime.subtype().as_str(), "gzip" | "x-gzip"));
    has_gzip_type || (response.url.path().ends_with(".gz") && response.body.starts_with(GZIP_MAGIC))
}

/// Returns whether the first two bytes name the deflate method and pass the check of RFC 1950.
fn has_zlib_header(encoded: &[u8]) -> bool {
    const METHOD_MASK: u8 = 0x0f;
    const DEFLATE_METHOD: u8 = 8;
    const CHECK_DIVISOR: u16 = 31;

    let &[method, flags, ..] = encoded else {
        return false;
    };
    method & METHOD_MASK == DEFLATE_METHOD
        && u16::from_be_bytes([method, flags]).is_multiple_of(CHECK_DIVISOR)
}
