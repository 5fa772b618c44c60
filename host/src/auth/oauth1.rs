//! OAuth 1.0a signatures (RFC 5849).

use anyhow::Result;
use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::base::text::percent_encode;
use crate::config::{AuthKind, AuthReader, ConfigKey, Shape};
use crate::model::auth::{AuthScheme, Grant};
use crate::model::connection::FetchError;
use crate::model::request::Request;

pub const KIND: AuthKind = AuthKind {
    name: "oauth1",
    keys: &[&[
        ConfigKey("consumer_key", Shape::Text, "The client's name."),
        ConfigKey("consumer_secret", Shape::Text, "The client's secret."),
        ConfigKey("token", Shape::Text, "The user's token."),
        ConfigKey("token_secret", Shape::Text, "Its secret."),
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
    Ok(Box::new(OAuth1 {
        consumer_key: reader.need("consumer_key", AuthReader::name)?,
        consumer_secret: reader.need("consumer_secret", AuthReader::secret)?,
        token: reader.secret("token")?,
        token_secret: reader.secret("token_secret")?.unwrap_or_default(),
        realm: reader.plain("realm")?,
        method: reader
            .table
            .read("signature_method", |value| {
                value.one_of(&SignatureMethod::NAMES)
            })?
            .unwrap_or(SignatureMethod::HmacSha1),
    }))
}

struct OAuth1 {
    pub consumer_key: String,
    pub consumer_secret: String,
    pub token: Option<String>,
    pub token_secret: String,
    pub realm: Option<String>,
    pub method: SignatureMethod,
}

#[derive(Clone, Copy)]
pub enum SignatureMethod {
    HmacSha1,
    HmacSha256,
}

impl SignatureMethod {
    pub const NAMES: [(&str, Self); 2] = [
        ("HMAC-SHA1", Self::HmacSha1),
        ("HMAC-SHA256", Self::HmacSha256),
    ];
}

impl AuthScheme for OAuth1 {
    fn sign(&self, request: &mut Request, _: &Grant) -> Result<(), FetchError> {
        let value = self.authorization(request);
        request.set_credential(http::header::AUTHORIZATION, &value)
    }
}

fn encode(text: &str) -> String {
    percent_encode(text).into_owned()
}

impl OAuth1 {
    /// With a new time and nonce on every call: servers refuse a nonce that they have seen.
    pub fn authorization(&self, request: &Request) -> String {
        let (time, nonce) = (
            chrono::Utc::now().timestamp().to_string(),
            format!("{:030x}", fastrand::u128(..) >> 8),
        );
        self.header(
            request,
            &[
                ("oauth_timestamp", &time),
                ("oauth_nonce", &nonce),
                ("oauth_version", "1.0"),
            ],
        )
    }

    fn header(&self, request: &Request, extra: &[(&str, &str)]) -> String {
        let mut protocol = vec![
            ("oauth_consumer_key", &*self.consumer_key),
            (
                "oauth_signature_method",
                SignatureMethod::NAMES[self.method as usize].0,
            ),
        ];
        protocol.extend(self.token.as_deref().map(|token| ("oauth_token", token)));
        protocol.extend(extra);

        let form = request.body.as_ref().filter(|body| {
            body.content_type
                .as_bytes()
                .starts_with(b"application/x-www-form-urlencoded")
        });
        let given = request.url.query_pairs().chain(url::form_urlencoded::parse(
            form.map_or(&[], |form| &form.bytes),
        ));
        let mut pairs: Vec<_> = given
            .map(|(name, value)| (encode(&name), encode(&value)))
            .collect();
        pairs.extend(
            protocol
                .iter()
                .map(|(name, value)| (encode(name), encode(value))),
        );
        pairs.sort();
        let pairs = pairs
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect::<Vec<_>>()
            .join("&");
        let address = request.url.origin().ascii_serialization() + request.url.path();
        let base = [request.method.as_str(), &address, &pairs]
            .map(encode)
            .join("&");

        let algorithm =
            [hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, hmac::HMAC_SHA256][self.method as usize];
        let key = hmac::Key::new(
            algorithm,
            [&*self.consumer_secret, &self.token_secret]
                .map(encode)
                .join("&")
                .as_bytes(),
        );
        let signature = BASE64_STANDARD.encode(hmac::sign(&key, base.as_bytes()));
        let realm = self.realm.iter().map(|realm| format!("realm={realm:?}"));
        let fields = protocol
            .into_iter()
            .chain([("oauth_signature", &*signature)])
            .map(|(name, value)| format!("{name}=\"{}\"", encode(value)));
        format!(
            "OAuth {}",
            realm.chain(fields).collect::<Vec<_>>().join(", ")
        )
    }
}

/// The examples of RFC 5849: the three of section 1.2, and that of 3.1 with its erratum 2550.
#[test]
fn the_published_signatures() {
    let photos = ("dpf43f3p2l4k3l03", "kd94hf93k423kf44");
    for (request, consumer, token, (time, nonce), extra, expected) in [
        (
            ("POST", "https://photos.example.net/initiate", ""),
            photos,
            None,
            ("137131200", "wIjqoS"),
            Some(("oauth_callback", "http://printer.example.com/ready")),
            "74KNZJeDHnMBp0EMJ9ZHt/XKycU=",
        ),
        (
            ("POST", "https://photos.example.net/token", ""),
            photos,
            Some(("hh5s93j4hdidpola", "hdhd0244k9j7ao03")),
            ("137131201", "walatlh"),
            Some(("oauth_verifier", "hfdp7dh39dks9884")),
            "gKgrFCywp7rO0OXSjdot/IHF7IU=",
        ),
        (
            (
                "GET",
                "http://photos.example.net/photos?file=vacation.jpg&size=original",
                "",
            ),
            photos,
            Some(("nnch734d00sl2jdk", "pfkkdhi9sl3r4s00")),
            ("137131202", "chapoH"),
            None,
            "MdpQcU8iPSUjWoN/UDMsK2sui9I=",
        ),
        (
            (
                "POST",
                "http://example.com/request?b5=%3D%253D&a3=a&c%40=&a2=r%20b",
                "c2&a3=2+q",
            ),
            ("9djdj82h48djs9d2", "j49sk3j29djd"),
            Some(("kkk9d7dh3k39sjv7", "dh893hdasih9")),
            ("137131201", "7d8f3e4a"),
            None,
            "r6/TJjbCOr97/+UU0NsvSne7s5g=",
        ),
    ] {
        let oauth = OAuth1 {
            consumer_key: consumer.0.into(),
            consumer_secret: consumer.1.into(),
            token: token.map(|token| token.0.into()),
            token_secret: token.unwrap_or_default().1.into(),
            realm: Some("Photos".into()),
            method: SignatureMethod::HmacSha1,
        };
        let request = Request {
            method: request.0.parse().unwrap(),
            ..Request::form(request.1.parse().unwrap(), request.2.into())
        };
        let extra: Vec<_> = [("oauth_timestamp", time), ("oauth_nonce", nonce)]
            .into_iter()
            .chain(extra)
            .collect();
        assert!(
            oauth
                .header(&request, &extra)
                .ends_with(&format!("oauth_signature=\"{}\"", encode(expected))),
            "{expected}"
        );
    }
}
