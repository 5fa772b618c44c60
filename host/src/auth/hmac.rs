//! `kind = "hmac"`: [`Hmac`] signs a message that the config describes, and sends the signature in
//! headers that the config describes too.

use anyhow::Result;
use aws_lc_rs::hmac::{self, Algorithm, Key};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::HeaderName;
use sha2::{Digest, Sha256};
use url::Position;

use super::nonce::new_nonce;
use crate::base::json::Json;
use crate::base::text::decode_base64;
use crate::base::time::clock;
use crate::config::{
    AuthKind, AuthReader, ConfigKey, ConfigValue, Purpose, Shape, TemplateCompiler, read_headers,
};
use crate::model::auth::{AuthScheme, Grant};
use crate::model::connection::FetchError;
use crate::model::request::{EncodeContext, Request, Template, TemplateContext};

/// Both `message` and `headers` see these variables.
const VARIABLES: [&str; 9] = [
    "method",
    "host",
    "path",
    "query",
    "body",
    "body_sha256",
    "timestamp",
    "nonce",
    "now",
];
/// Only `headers` sees this one.
const SIGNATURE: &str = "signature";

/// Declares the `hmac` kind and its config keys.
pub const KIND: AuthKind = AuthKind {
    name: "hmac",
    keys: &[&[
        ConfigKey("secret", Shape::Text, "The key that signs."),
        ConfigKey(
            "secret_encoding",
            Shape::Choice(&["text", "base64", "hex"]),
            "How the secret is written (text).",
        ),
        ConfigKey("message", Shape::Text, "A template for what is signed."),
        ConfigKey(
            "headers",
            Shape::Map(&Shape::Any),
            "Templates for the headers that carry the signature.",
        ),
        ConfigKey(
            "algorithm",
            Shape::Choice(&["sha256", "sha1", "sha384", "sha512"]),
            "The hash function (sha256).",
        ),
        ConfigKey(
            "encoding",
            Shape::Choice(&["hex", "base64", "base64url"]),
            "How the signature is written (hex).",
        ),
    ]],
    read,
};

type Encode = fn(&[u8]) -> String;
type Decode = fn(&str) -> Option<Vec<u8>>;

fn read(reader: &mut AuthReader) -> Result<Box<dyn AuthScheme>> {
    let secret = reader.required("secret", AuthReader::secret)?;
    let decode = reader.table.read("secret_encoding", read_decoder)?;
    let message = reader.table.get("message");
    let headers = reader.table.read("headers", read_headers)?;
    let algorithm = reader.table.read("algorithm", read_algorithm)?;
    let encode = reader.table.read("encoding", read_encoder)?;
    reader.finish()?;

    let message = reader.table.require("message", message)?;
    let mut compiler = TemplateCompiler::new(&VARIABLES);
    let message = compiler.text(&message, EncodeContext::Plain)?;
    reader.secrets.extend(&compiler.into_secrets());
    let headers = compile_headers(reader.table.require("headers", headers)?, reader)?;
    let key = match decode.map_or(Some(secret.as_bytes().into()), |decode| decode(&secret)) {
        Some(key) if !key.is_empty() => key,
        // Offline, nothing is signed, and the secret may be a placeholder.
        _ if reader.table.purpose() == Purpose::Offline => Vec::new(),
        _ => {
            let span = reader.table.span_of("secret");
            return Err(span.error("`secret` is empty, or not written as `secret_encoding` says"));
        }
    };
    let uses_body_hash = |template: &Template| template.mentions("body_sha256");
    let needs_body_hash =
        uses_body_hash(&message) || headers.iter().any(|(_, template)| uses_body_hash(template));
    Ok(Box::new(Hmac {
        key: Key::new(algorithm.unwrap_or(hmac::HMAC_SHA256), &key),
        encode: encode.unwrap_or(|bytes| hex::encode(bytes)),
        needs_body_hash,
        message,
        headers,
    }))
}

fn compile_headers(
    headers: Vec<(HeaderName, ConfigValue)>,
    reader: &mut AuthReader,
) -> Result<Vec<(HeaderName, Template)>> {
    let variables = [&VARIABLES[..], &[SIGNATURE]].concat();
    let mut compiler = TemplateCompiler::new(&variables);
    let mut compiled = Vec::new();
    for (name, value) in headers {
        compiler.record_if_credential(name.as_str(), &value, None)?;
        compiled.push((name, compiler.text(&value, EncodeContext::Plain)?));
    }
    reader.secrets.extend(&compiler.into_secrets());
    if !compiled
        .iter()
        .any(|(_, template)| template.mentions(SIGNATURE))
    {
        let span = reader.table.span_of("headers");
        return Err(
            span.error("no header has `{{ signature }}`, so the signature would not be sent")
        );
    }
    Ok(compiled)
}

fn read_algorithm(value: &ConfigValue) -> Result<Algorithm> {
    value.one_of(&[
        ("sha256", hmac::HMAC_SHA256),
        ("sha1", hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY),
        ("sha384", hmac::HMAC_SHA384),
        ("sha512", hmac::HMAC_SHA512),
    ])
}

fn read_encoder(value: &ConfigValue) -> Result<Encode> {
    value.one_of::<Encode>(&[
        ("hex", |bytes| hex::encode(bytes)),
        ("base64", |bytes| BASE64_STANDARD.encode(bytes)),
        ("base64url", |bytes| BASE64_URL_SAFE_NO_PAD.encode(bytes)),
    ])
}

fn read_decoder(value: &ConfigValue) -> Result<Decode> {
    value.one_of::<Decode>(&[
        ("text", |text| Some(text.into())),
        ("base64", decode_base64),
        ("hex", |text| hex::decode(text.trim()).ok()),
    ])
}

/// Signs each request with a new timestamp and nonce.
struct Hmac {
    key: Key,
    encode: Encode,
    message: Template,
    headers: Vec<(HeaderName, Template)>,
    /// Whether a template uses `body_sha256`.
    needs_body_hash: bool,
}

impl AuthScheme for Hmac {
    fn sign(&self, request: &mut Request, _: &Grant) -> Result<(), FetchError> {
        let unrendered =
            |error| FetchError::Denied(format!("the request cannot be signed: {error:#}"));
        let context = self.context_for(request);
        let message = self.message.render(&context).map_err(unrendered)?;
        let tag = hmac::sign(&self.key, message.unwrap_or_default().as_bytes());
        let signature = Json::of(&(self.encode)(tag.as_ref()));
        let context = context.with_variables([(SIGNATURE, signature)]);
        for (name, template) in &self.headers {
            if let Some(value) = template.render(&context).map_err(unrendered)? {
                request.set_credential(name.clone(), &value)?;
            }
        }
        Ok(())
    }
}

impl Hmac {
    /// Returns the [`VARIABLES`], with each part of the request exactly as it is sent.
    fn context_for(&self, request: &Request) -> TemplateContext {
        let now = clock::now();
        let url = &request.url;
        let body = request.body_bytes();
        let mut variables = vec![
            ("method", Json::of(request.method.as_str())),
            (
                "host",
                Json::of(&url[Position::BeforeHost..Position::AfterPort]),
            ),
            ("path", Json::of(url.path())),
            ("query", Json::of(url.query().unwrap_or_default())),
            ("body", Json::of(&String::from_utf8_lossy(body))),
            ("timestamp", Json::of(&now.timestamp())),
            ("nonce", Json::of(&new_nonce())),
        ];
        if self.needs_body_hash {
            variables.push(("body_sha256", Json::of(&hex::encode(Sha256::digest(body)))));
        }
        TemplateContext::at(now).with_variables(variables)
    }
}
