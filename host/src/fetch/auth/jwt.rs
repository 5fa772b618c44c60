//! A signed JWT, exchanged for a token (RFC 7523) or sent as one.

use std::time::Duration;

use anyhow::{Result, anyhow};
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, RSA_PKCS1_SHA256, RsaKeyPair,
};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use indexmap::IndexMap;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use url::Url;

use super::Grant;
use super::grant::renewal_time;
use super::oauth2::{Tokens, token_request};
use crate::fetch::FetchError;
use crate::fetch::transport::Transport;
use crate::json::Json;

pub struct Jwt {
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
        (RsaKeyPair::from_pkcs8(der).or_else(|_| RsaKeyPair::from_der(der)).map(Self::Rsa))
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
                key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), message, &mut signature)
                    .ok()
                    .map(|()| signature)
            }
            Self::P256(key) => Some(key.sign(&SystemRandom::new(), message).ok()?.as_ref().into()),
        }
    }
}

impl Jwt {
    pub async fn renew(&self, transport: &Transport) -> Result<Grant, FetchError> {
        let assertion = self
            .assertion()
            .ok_or_else(|| FetchError::Lasting("the JWT cannot be signed".into()))?;
        let Some(url) = &self.token_url else {
            return Ok(Grant::bearer(&assertion, Some(renewal_time(self.lifetime))));
        };
        let mut secrets = transport.route.secrets.clone();
        secrets.add_credential("assertion", &assertion, None);
        let request = token_request(
            url,
            &[
                ("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"),
                ("assertion", &assertion),
            ],
        );
        Ok(Tokens::read(&transport.send(request).await?, &secrets)?.into_grant())
    }

    fn assertion(&self) -> Option<String> {
        let algorithm = if matches!(self.key, SigningKey::Rsa(_)) { "RS256" } else { "ES256" };
        let header: IndexMap<_, _> = [("alg", algorithm), ("typ", "JWT")]
            .into_iter()
            .chain(self.key_id.as_deref().map(|id| ("kid", id)))
            .collect();
        // A server whose clock is a little behind refuses a token from its future.
        let issued = chrono::Utc::now().timestamp() - 10;
        let mut claims = self.claims.clone();
        claims.extend(
            [("iat", issued), ("exp", issued + self.lifetime.as_secs() as i64)]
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
