//! `kind = "jwt"`: a signed JWT, which is exchanged for a token (RFC 7523) or sent as one.
//!
//! [`Jwt`] makes a new one for each renewal, and signs it with a [`SigningKey`].

use std::time::Duration;

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, RSA_PKCS1_SHA256, RsaKeyPair,
};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::header::AUTHORIZATION;
use indexmap::IndexMap;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;
use url::Url;

use super::header::{FixedHeader, TokenHeader};
use super::nonce::new_nonce;
use super::token_endpoint::{Tokens, token_request};
use crate::base::json::Json;
use crate::base::time::clock;
use crate::config::{AuthKind, AuthReader, ConfigKey, ConfigValue, Purpose, Shape};
use crate::model::auth::{AuthScheme, Grant, Renewal, RenewalPolicy, renewal_time};
use crate::model::connection::FetchError;
use crate::model::request::Request;

const DEFAULT_LIFETIME: Duration = Duration::from_secs(3600);
/// A JWT is dated back by up to this much, since a server whose clock is a little behind refuses a
/// token from its future.
const MAX_BACKDATING: Duration = Duration::from_secs(10);
const GRANT_TYPE: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";

/// Declares the `jwt` kind and its config keys.
pub const KIND: AuthKind = AuthKind {
    name: "jwt",
    keys: &[&[
        ConfigKey(
            "key",
            Shape::Text,
            "An RSA or P-256 key, or a service account's file.",
        ),
        ConfigKey("token_url", Shape::Text, "Where the JWT is exchanged."),
        ConfigKey("key_id", Shape::Text, "The key's name."),
        ConfigKey("claims", Shape::Map(&Shape::Any), "What is signed."),
        ConfigKey(
            "lifetime",
            Shape::Duration,
            "How long the JWT is valid (1h).",
        ),
        ConfigKey(
            "jti",
            Shape::Boolean,
            "Whether each JWT has a random id, and is sent only once (false).",
        ),
    ]],
    read,
};

fn read(reader: &mut AuthReader) -> Result<Box<dyn AuthScheme>> {
    let key = reader.table.get("key");
    let token_url = reader.url("token_url")?;
    let key_id = reader.text("key_id")?;
    let mut claims = reader
        .table
        .read("claims", read_claims)?
        .unwrap_or_default();
    let lifetime = reader.table.read("lifetime", ConfigValue::duration)?;
    let has_id = reader.table.read("jti", ConfigValue::boolean)?;
    reader.finish()?;

    let key = reader.table.require("key", key)?;
    let contents = match key.pem() {
        Ok(contents) => contents,
        // Offline, nothing is signed, so the key may be missing.
        Err(_) if key.document.reading.purpose == Purpose::Offline => {
            return Ok(Box::new(FixedHeader {
                name: AUTHORIZATION,
                value: String::new(),
            }));
        }
        Err(error) => return Err(error),
    };
    reader.add_to_digest(&hex::encode(&contents));
    let file = KeyFile::parse(&contents);
    if let Some(email) = file.client_email {
        claims.entry("iss".into()).or_insert(Json::of(&email));
    }
    let jwt = Jwt {
        key: SigningKey::from_pem(&file.private_key).map_err(|error| key.span.error(error))?,
        key_id: key_id.or(file.private_key_id),
        claims,
        lifetime: lifetime.unwrap_or(DEFAULT_LIFETIME),
        has_id: has_id.unwrap_or(false),
        token_url: token_url.or(file.token_uri),
    };
    if jwt.has_id && jwt.token_url.is_none() {
        Ok(Box::new(SingleUseJwt(jwt)))
    } else {
        Ok(Box::new(jwt))
    }
}

fn read_claims(claims: &ConfigValue) -> Result<IndexMap<String, Json>> {
    claims
        .table()?
        .entries()
        .map(|(name, value)| Ok((name.to_owned(), value.json()?)))
        .collect()
}

/// Sends a JWT as the bearer token, or the token that `token_url` gives for one.
struct Jwt {
    key: SigningKey,
    key_id: Option<String>,
    /// The claims that are the same in every JWT.
    claims: IndexMap<String, Json>,
    lifetime: Duration,
    /// Whether each JWT has a `jti` of its own, by which a server refuses a replay.
    has_id: bool,
    token_url: Option<Url>,
}

#[async_trait]
impl AuthScheme for Jwt {
    fn renewal_policy(&self) -> RenewalPolicy {
        RenewalPolicy::Token
    }

    async fn renew(&self, renewal: Renewal<'_>) -> Result<Grant, FetchError> {
        let assertion = self.new_assertion()?;
        let Some(url) = &self.token_url else {
            let renew_at = renewal_time(self.time_left());
            return Ok(TokenHeader::bearer().grant(&assertion, Some(renew_at)));
        };
        let mut secrets = renewal.secrets.clone();
        secrets.add_credential("assertion", &assertion, None);
        let fields = [("grant_type", GRANT_TYPE), ("assertion", &assertion)];
        let response = renewal.server.send(token_request(url, &fields)).await?;
        Ok(Tokens::from_response(&response, &secrets)?.to_grant(&TokenHeader::bearer()))
    }
}

/// Sends a new JWT as the bearer token of each request.
struct SingleUseJwt(Jwt);

impl AuthScheme for SingleUseJwt {
    fn sign(&self, request: &mut Request, _: &Grant) -> Result<(), FetchError> {
        request.set_credential(
            AUTHORIZATION,
            &format!("Bearer {}", self.0.new_assertion()?),
        )
    }
}

impl Jwt {
    /// Returns a JWT that is valid from now.
    fn new_assertion(&self) -> Result<String, FetchError> {
        let header = BASE64_URL_SAFE_NO_PAD.encode(self.header().text());
        let payload = BASE64_URL_SAFE_NO_PAD.encode(self.payload().text());
        let message = format!("{header}.{payload}");
        let Some(signature) = self.key.sign(message.as_bytes()) else {
            return Err(FetchError::Permanent("the JWT cannot be signed".into()));
        };
        Ok(format!(
            "{message}.{}",
            BASE64_URL_SAFE_NO_PAD.encode(signature)
        ))
    }

    /// Returns by how much a new JWT is dated back, which is never most of a short lifetime.
    fn backdating(&self) -> Duration {
        MAX_BACKDATING.min(self.lifetime / 4)
    }

    /// Returns for how long a new JWT is sure to be valid. Its times are rounded down to seconds.
    fn time_left(&self) -> Duration {
        self.lifetime
            .saturating_sub(self.backdating() + Duration::from_secs(1))
    }

    fn header(&self) -> Json {
        let mut header = IndexMap::from([("alg", self.key.algorithm()), ("typ", "JWT")]);
        if let Some(key_id) = &self.key_id {
            header.insert("kid", key_id);
        }
        Json::of(&header)
    }

    /// Returns the configured claims with the current times, and by default `token_url` as `aud`.
    fn payload(&self) -> Json {
        let issued_at = (clock::now() - self.backdating()).timestamp();
        let expires_at = issued_at + self.lifetime.as_secs() as i64;
        let mut claims = self.claims.clone();
        claims.insert("iat".into(), Json::of(&issued_at));
        claims.insert("exp".into(), Json::of(&expires_at));
        if self.has_id {
            claims.insert("jti".into(), Json::of(&new_nonce()));
        }
        if let Some(url) = &self.token_url {
            claims.entry("aud".into()).or_insert_with(|| Json::of(url));
        }
        Json::of(&claims)
    }
}

/// The contents of `key`, in the form of the JSON file that Google gives for a service account.
#[derive(Default, Deserialize)]
struct KeyFile {
    private_key: String,
    private_key_id: Option<String>,
    client_email: Option<String>,
    token_uri: Option<Url>,
}

impl KeyFile {
    /// Parses a service account's file. Anything else is taken to be a bare key in PEM.
    fn parse(contents: &[u8]) -> Self {
        let text = String::from_utf8_lossy(contents).into_owned();
        serde_json::from_str(&text).unwrap_or(Self {
            private_key: text,
            ..Self::default()
        })
    }
}

/// A private key, whose type decides the JWT's algorithm.
enum SigningKey {
    Rsa(RsaKeyPair),
    P256(EcdsaKeyPair),
}

impl SigningKey {
    fn from_pem(pem: &str) -> Result<Self> {
        let key = PrivateKeyDer::from_pem_slice(pem.as_bytes())
            .map_err(|_| anyhow!("it holds no unencrypted private key in PEM"))?;
        let der = key.secret_der();
        if let Ok(key) = RsaKeyPair::from_pkcs8(der).or_else(|_| RsaKeyPair::from_der(der)) {
            return Ok(Self::Rsa(key));
        }
        EcdsaKeyPair::from_private_key_der(&ECDSA_P256_SHA256_FIXED_SIGNING, der)
            .map(Self::P256)
            .map_err(|_| anyhow!("the key is neither RSA of 2048 bits or more, nor P-256"))
    }

    /// Returns the value of `alg` in the JWT's header.
    fn algorithm(&self) -> &'static str {
        match self {
            Self::Rsa(_) => "RS256",
            Self::P256(_) => "ES256",
        }
    }

    fn sign(&self, message: &[u8]) -> Option<Vec<u8>> {
        let rng = SystemRandom::new();
        match self {
            Self::Rsa(key) => {
                let mut signature = vec![0; key.public_modulus_len()];
                key.sign(&RSA_PKCS1_SHA256, &rng, message, &mut signature)
                    .ok()?;
                Some(signature)
            }
            Self::P256(key) => {
                let signature = key.sign(&rng, message).ok()?;
                Some(signature.as_ref().into())
            }
        }
    }
}

#[test]
fn a_jwt_is_renewed_before_it_expires_however_short_its_lifetime() {
    for seconds in [2, 5, 11, 39, 3600] {
        let key = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
        let jwt = Jwt {
            key: SigningKey::P256(key),
            key_id: None,
            claims: IndexMap::new(),
            lifetime: Duration::from_secs(seconds),
            has_id: false,
            token_url: None,
        };
        let renew_at = renewal_time(jwt.time_left());
        let claims: serde_json::Value = serde_json::from_str(jwt.payload().text()).unwrap();
        assert!(
            renew_at.timestamp() < claims["exp"].as_i64().unwrap(),
            "{seconds}"
        );
    }
}
