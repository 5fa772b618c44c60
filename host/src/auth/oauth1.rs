//! `kind = "oauth1"`: [`OAuth1`] signs each request with an HMAC, as in OAuth 1.0a (RFC 5849).

use anyhow::Result;
use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::AUTHORIZATION;
use url::form_urlencoded;

use super::nonce::new_nonce;
use crate::base::text::percent_encode;
use crate::base::time::clock;
use crate::config::{AuthKind, AuthReader, ConfigKey, Shape};
use crate::model::auth::{AuthScheme, Grant};
use crate::model::connection::FetchError;
use crate::model::request::Request;

/// Declares the `oauth1` kind and its config keys.
pub const KIND: AuthKind = AuthKind {
    name: "oauth1",
    keys: &[&[
        ConfigKey("consumer_key", Shape::Text, "The client's name."),
        ConfigKey("consumer_secret", Shape::Text, "The client's secret."),
        ConfigKey("token", Shape::Text, "The user's token."),
        ConfigKey(
            "token_secret",
            Shape::Text,
            "The secret of the user's token.",
        ),
        ConfigKey("realm", Shape::Text, "The realm."),
        ConfigKey(
            "signature_method",
            Shape::Choice(&["HMAC-SHA1", "HMAC-SHA256"]),
            "How to sign (HMAC-SHA1).",
        ),
    ]],
    read,
};

fn read(reader: &mut AuthReader) -> Result<Box<dyn AuthScheme>> {
    let consumer_key = reader.required("consumer_key", AuthReader::login_name)?;
    let consumer_secret = reader.required("consumer_secret", AuthReader::secret)?;
    let token = reader.secret("token")?;
    let token_secret = reader.secret("token_secret")?.unwrap_or_default();
    let realm = reader.text("realm")?;
    let method = reader.table.read("signature_method", |value| {
        value.one_of(&SignatureMethod::ALL.map(|method| (method.name(), method)))
    })?;
    Ok(Box::new(OAuth1 {
        consumer_key,
        consumer_secret,
        token,
        token_secret,
        realm,
        method: method.unwrap_or(SignatureMethod::HmacSha1),
    }))
}

/// Signs each request's method, URL and form fields.
struct OAuth1 {
    consumer_key: String,
    consumer_secret: String,
    token: Option<String>,
    token_secret: String,
    realm: Option<String>,
    method: SignatureMethod,
}

impl AuthScheme for OAuth1 {
    fn sign(&self, request: &mut Request, _: &Grant) -> Result<(), FetchError> {
        // Each try has a new time and nonce, since servers refuse a nonce that they have seen.
        let timestamp = clock::now().timestamp().to_string();
        let nonce = new_nonce();
        let extra = [
            ("oauth_timestamp", timestamp.as_str()),
            ("oauth_nonce", nonce.as_str()),
            ("oauth_version", "1.0"),
        ];
        let authorization = self.authorization(request, &extra);
        request.set_credential(AUTHORIZATION, &authorization)
    }
}

impl OAuth1 {
    /// Returns the value of the `Authorization` header. `extra` has the protocol parameters that do
    /// not come from the config.
    fn authorization(&self, request: &Request, extra: &[(&str, &str)]) -> String {
        let mut parameters = vec![
            ("oauth_consumer_key", self.consumer_key.as_str()),
            ("oauth_signature_method", self.method.name()),
        ];
        if let Some(token) = &self.token {
            parameters.push(("oauth_token", token));
        }
        parameters.extend(extra);
        let signature = self.signature(&base_string(request, &parameters));
        parameters.push(("oauth_signature", &signature));

        let mut fields = Vec::new();
        if let Some(realm) = &self.realm {
            fields.push(format!("realm={realm:?}"));
        }
        for (name, value) in parameters {
            fields.push(format!("{name}=\"{}\"", encode(value)));
        }
        format!("OAuth {}", fields.join(", "))
    }

    /// Returns the HMAC of a base string, in Base64 (section 3.4.2).
    fn signature(&self, base_string: &str) -> String {
        let secret = format!(
            "{}&{}",
            encode(&self.consumer_secret),
            encode(&self.token_secret)
        );
        let key = hmac::Key::new(self.method.algorithm(), secret.as_bytes());
        BASE64_STANDARD.encode(hmac::sign(&key, base_string.as_bytes()))
    }
}

/// Returns the text that is signed (section 3.4.1).
fn base_string(request: &Request, protocol_parameters: &[(&str, &str)]) -> String {
    let uri = request.url.origin().ascii_serialization() + request.url.path();
    let parameters = normalized_parameters(request, protocol_parameters);
    [request.method.as_str(), &uri, &parameters]
        .map(encode)
        .join("&")
}

/// Returns the parameters of the query, the form and the protocol, encoded, sorted and joined.
fn normalized_parameters(request: &Request, protocol_parameters: &[(&str, &str)]) -> String {
    let query = request.url.query_pairs();
    let form = form_urlencoded::parse(form_body(request));
    let mut pairs = Vec::new();
    for (name, value) in query.chain(form) {
        pairs.push((encode(&name), encode(&value)));
    }
    for (name, value) in protocol_parameters {
        pairs.push((encode(name), encode(value)));
    }
    pairs.sort();
    let pairs: Vec<_> = pairs
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    pairs.join("&")
}

/// Returns the request's body if it is a form, and else nothing. No other body is signed.
fn form_body(request: &Request) -> &[u8] {
    const FORM_TYPE: &[u8] = b"application/x-www-form-urlencoded";
    match &request.body {
        Some(body) if body.content_type.as_bytes().starts_with(FORM_TYPE) => &body.bytes,
        _ => &[],
    }
}

fn encode(text: &str) -> String {
    percent_encode(text).into_owned()
}

/// The value of `signature_method`.
#[derive(Clone, Copy)]
enum SignatureMethod {
    HmacSha1,
    HmacSha256,
}

impl SignatureMethod {
    const ALL: [Self; 2] = [Self::HmacSha1, Self::HmacSha256];

    /// Returns the name that both the config and the protocol use.
    fn name(self) -> &'static str {
        match self {
            Self::HmacSha1 => "HMAC-SHA1",
            Self::HmacSha256 => "HMAC-SHA256",
        }
    }

    fn algorithm(self) -> hmac::Algorithm {
        match self {
            Self::HmacSha1 => hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
            Self::HmacSha256 => hmac::HMAC_SHA256,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Example {
        method: &'static str,
        url: &'static str,
        form: &'static str,
        /// The consumer's key and secret.
        consumer: (&'static str, &'static str),
        /// The token and its secret.
        token: Option<(&'static str, &'static str)>,
        timestamp: &'static str,
        nonce: &'static str,
        extra: Option<(&'static str, &'static str)>,
        signature: &'static str,
    }

    fn check(example: Example) {
        let (consumer_key, consumer_secret) = example.consumer;
        let (token, token_secret) = example.token.unzip();
        let oauth = OAuth1 {
            consumer_key: consumer_key.into(),
            consumer_secret: consumer_secret.into(),
            token: token.map(Into::into),
            token_secret: token_secret.unwrap_or_default().into(),
            realm: Some("Photos".into()),
            method: SignatureMethod::HmacSha1,
        };
        let request = Request {
            method: example.method.parse().unwrap(),
            ..Request::form(example.url.parse().unwrap(), example.form.into())
        };
        let mut extra = vec![
            ("oauth_timestamp", example.timestamp),
            ("oauth_nonce", example.nonce),
        ];
        extra.extend(example.extra);
        let expected = example.signature;
        assert!(
            oauth
                .authorization(&request, &extra)
                .ends_with(&format!("oauth_signature=\"{}\"", encode(expected))),
            "{expected}"
        );
    }

    /// The examples of RFC 5849: the three of section 1.2, and that of 3.1 with its erratum 2550.
    #[test]
    fn the_published_signatures() {
        let photos = ("dpf43f3p2l4k3l03", "kd94hf93k423kf44");
        check(Example {
            method: "POST",
            url: "https://photos.example.net/initiate",
            form: "",
            consumer: photos,
            token: None,
            timestamp: "137131200",
            nonce: "wIjqoS",
            extra: Some(("oauth_callback", "http://printer.example.com/ready")),
            signature: "74KNZJeDHnMBp0EMJ9ZHt/XKycU=",
        });
        check(Example {
            method: "POST",
            url: "https://photos.example.net/token",
            form: "",
            consumer: photos,
            token: Some(("hh5s93j4hdidpola", "hdhd0244k9j7ao03")),
            timestamp: "137131201",
            nonce: "walatlh",
            extra: Some(("oauth_verifier", "hfdp7dh39dks9884")),
            signature: "gKgrFCywp7rO0OXSjdot/IHF7IU=",
        });
        check(Example {
            method: "GET",
            url: "http://photos.example.net/photos?file=vacation.jpg&size=original",
            form: "",
            consumer: photos,
            token: Some(("nnch734d00sl2jdk", "pfkkdhi9sl3r4s00")),
            timestamp: "137131202",
            nonce: "chapoH",
            extra: None,
            signature: "MdpQcU8iPSUjWoN/UDMsK2sui9I=",
        });
        check(Example {
            method: "POST",
            url: "http://example.com/request?b5=%3D%253D&a3=a&c%40=&a2=r%20b",
            form: "c2&a3=2+q",
            consumer: ("9djdj82h48djs9d2", "j49sk3j29djd"),
            token: Some(("kkk9d7dh3k39sjv7", "dh893hdasih9")),
            timestamp: "137131201",
            nonce: "7d8f3e4a",
            extra: None,
            signature: "r6/TJjbCOr97/+UU0NsvSne7s5g=",
        });
    }
}
