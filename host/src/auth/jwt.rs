//! A signed JWT, exchanged for a token (RFC 7523) or sent as one.

use std::time::Duration;

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, RSA_PKCS1_SHA256, RsaKeyPair,
};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use indexmap::IndexMap;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;
use url::Url;

use super::header::FixedHeader;
use super::token_endpoint::{Tokens, token_request};
use crate::base::json::Json;
use crate::config::{AuthKind, AuthReader, ConfigKey, ConfigValue, Purpose, Shape};
use crate::model::auth::{AuthScheme, Grant, Renewal, RenewalPolicy, renewal_time};
use crate::model::connection::FetchError;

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
        ConfigKey("claims", Shape::Named(&Shape::Any), "What is signed."),
        ConfigKey("lifetime", Shape::Duration, "Of the JWT (1h)."),
    ]],
    read,
};

/// The file that Google gives for a service account.
#[derive(Default, Deserialize)]
struct KeyFile {
    private_key: String,
    private_key_id: Option<String>,
    client_email: Option<String>,
    token_uri: Option<Url>,
}

fn read(reader: &mut AuthReader) -> Result<Box<dyn AuthScheme>> {
    let key = reader.table.get("key");
    let (token_url, key_id) = (reader.url("token_url")?, reader.plain("key_id")?);
    let claims = reader.table.read("claims", |value| {
        value
            .table()?
            .entries()
            .map(|(name, value)| Ok((name.to_owned(), value.json()?)))
            .collect()
    })?;
    let lifetime = reader
        .table
        .read("lifetime", ConfigValue::duration)?
        .unwrap_or(Duration::from_secs(3600));
    reader.finish()?;
    let value = reader.table.require("key", key)?;
    let pem = match value.pem() {
        // Offline, nothing is signed.
        Err(_) if value.document.purpose == Purpose::Offline => {
            return Ok(Box::new(FixedHeader {
                name: http::header::AUTHORIZATION,
                value: String::new(),
            }));
        }
        pem => pem?,
    };
    reader.add_to_digest(&hex::encode(&pem));
    let text = String::from_utf8_lossy(&pem).into_owned();

    let file = serde_json::from_str(&text).unwrap_or(KeyFile {
        private_key: text,
        ..KeyFile::default()
    });
    let mut claims: IndexMap<_, _> = claims.unwrap_or_default();
    claims.extend(
        file.client_email
            .filter(|_| !claims.contains_key("iss"))
            .map(|email| ("iss".into(), Json::of(&email))),
    );
    Ok(Box::new(Jwt {
        key: SigningKey::from_pem(&file.private_key).map_err(|error| value.span.error(error))?,
        key_id: key_id.or(file.private_key_id),
        claims,
        lifetime,
        token_url: token_url.or(file.token_uri),
    }))
}

struct Jwt {
    pub key: SigningKey,
    pub key_id: Option<String>,
    pub claims: IndexMap<String, Json>,
    pub lifetime: Duration,
    pub token_url: Option<Url>,
}

pub enum SigningKey {
    Rsa(RsaKeyPair),
    P256(EcdsaKeyPair),
}

impl SigningKey {
    pub fn from_pem(pem: &str) -> Result<Self> {
        let der = PrivateKeyDer::from_pem_slice(pem.as_bytes())
            .map_err(|_| anyhow!("it holds no unencrypted private key in PEM"))?;
        let der = der.secret_der();
        (RsaKeyPair::from_pkcs8(der)
            .or_else(|_| RsaKeyPair::from_der(der))
            .map(Self::Rsa))
        .or_else(|_| {
            EcdsaKeyPair::from_private_key_der(&ECDSA_P256_SHA256_FIXED_SIGNING, der)
                .map(Self::P256)
        })
        .map_err(|_| anyhow!("the key is neither RSA of 2048 bits or more, nor P-256"))
    }

    fn sign(&self, message: &[u8]) -> Option<Vec<u8>> {
        match self {
            Self::Rsa(key) => {
                let mut signature = vec![0; key.public_modulus_len()];
                key.sign(
                    &RSA_PKCS1_SHA256,
                    &SystemRandom::new(),
                    message,
                    &mut signature,
                )
                .ok()
                .map(|()| signature)
            }
            Self::P256(key) => Some(
                key.sign(&SystemRandom::new(), message)
                    .ok()?
                    .as_ref()
                    .into(),
            ),
        }
    }
}

#[async_trait]
impl AuthScheme for Jwt {
    fn renewal_policy(&self) -> RenewalPolicy {
        RenewalPolicy::Token
    }

    async fn renew(&self, renewal: Renewal<'_>) -> Result<Grant, FetchError> {
        let assertion = self
            .assertion()
            .ok_or_else(|| FetchError::Permanent("the JWT cannot be signed".into()))?;
        let Some(url) = &self.token_url else {
            return Ok(Grant::bearer(&assertion, Some(renewal_time(self.lifetime))));
        };
        let mut secrets = renewal.secrets.clone();
        secrets.add_credential("assertion", &assertion, None);
        let request = token_request(
            url,
            &[
                ("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"),
                ("assertion", &assertion),
            ],
        );
        Ok(Tokens::read(&renewal.server.send(request).await?, &secrets)?.into_grant())
    }
}

impl Jwt {
    fn assertion(&self) -> Option<String> {
        let algorithm = if matches!(self.key, SigningKey::Rsa(_)) {
            "RS256"
        } else {
            "ES256"
        };
        let header: IndexMap<_, _> = [("alg", algorithm), ("typ", "JWT")]
            .into_iter()
            .chain(self.key_id.as_deref().map(|id| ("kid", id)))
            .collect();
        // A server whose clock is a little behind refuses a token from its future.
        let issued = chrono::Utc::now().timestamp() - 10;
        let mut claims = self.claims.clone();
        claims.extend(
            [
                ("iat", issued),
                ("exp", issued + self.lifetime.as_secs() as i64),
            ]
            .map(|(name, time)| (name.into(), Json::of(&time))),
        );
        if let Some(url) = &self.token_url {
            claims.entry("aud".into()).or_insert_with(|| Json::of(url));
        }
        let message = [Json::of(&header), Json::of(&claims)]
            .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.text()))
            .join(".");
        Some(format!(
            "{message}.{}",
            BASE64_URL_SAFE_NO_PAD.encode(self.key.sign(message.as_bytes())?)
        ))
    }
}
