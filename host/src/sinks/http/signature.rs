//! The key `sign`: a [`WebhookSigner`] signs each try of a request as Standard Webhooks specifies.

use anyhow::Result;
use aws_lc_rs::hmac::{Context, HMAC_SHA256, Key};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderName, HeaderValue};

use crate::base::secrets::Secrets;
use crate::base::text::decode_base64;
use crate::base::time::clock;
use crate::config::{ConfigKey, ConfigValue, Shape};
use crate::model::auth::{AuthScheme, Grant};
use crate::model::connection::FetchError;
use crate::model::request::{Request, WEBHOOK_ID};

const KIND: &str = "standard-webhooks";
const SECRET_PREFIX: &str = "whsec_";

/// The keys of `sign`.
pub const SIGN: Shape = Shape::Table(&[&[
    ConfigKey("kind", Shape::Choice(&[KIND]), "The way of signing."),
    ConfigKey(
        "secret",
        Shape::OneOrMany(&Shape::Text),
        "A secret like whsec_…, or several during a rotation.",
    ),
]]);

/// Signs a request's id, time and body with each secret.
pub struct WebhookSigner {
    keys: Vec<Key>,
}

impl WebhookSigner {
    /// Reads the table `sign`, and adds its secrets to `secrets`.
    pub fn read(value: &ConfigValue, secrets: &mut Secrets) -> Result<Self> {
        let mut table = value.table()?;
        let kind = table.get("kind");
        let list = table.get("secret");
        table.finish()?;
        table.require("kind", kind)?.one_of(&[(KIND, ())])?;
        let list = table.require("secret", list)?;
        list.check(!list.list().is_empty(), "the list is empty")?;
        let keys = list.list_of(|secret| read_key(secret, secrets))?;
        Ok(Self { keys })
    }

    /// Returns the value of `webhook-signature`.
    fn signatures(&self, id: &[u8], timestamp: i64, body: &[u8]) -> String {
        let sign = |key| {
            let mut context = Context::with_key(key);
            context.update(id);
            context.update(format!(".{timestamp}.").as_bytes());
            context.update(body);
            format!("v1,{}", BASE64_STANDARD.encode(context.sign()))
        };
        self.keys.iter().map(sign).collect::<Vec<_>>().join(" ")
    }
}

impl AuthScheme for WebhookSigner {
    fn sign(&self, request: &mut Request, _: &Grant) -> Result<(), FetchError> {
        let Some(id) = request.headers.get(WEBHOOK_ID) else {
            let reason = format!("the header `{WEBHOOK_ID}` holds a secret, so it is not sent");
            return Err(FetchError::Permanent(reason));
        };
        let timestamp = clock::now().timestamp();
        let signatures = self.signatures(id.as_bytes(), timestamp, request.body_bytes());
        request
            .headers
            .insert("webhook-timestamp", HeaderValue::from(timestamp));
        request.set_credential(HeaderName::from_static("webhook-signature"), &signatures)
    }
}

fn read_key(value: &ConfigValue, secrets: &mut Secrets) -> Result<Key> {
    let text = value.unquoted_text(secrets)?;
    let encoded = text.trim().trim_start_matches(SECRET_PREFIX);
    secrets.add_credential("secret", encoded, None);
    let bytes = decode_base64(encoded).unwrap_or_default();
    value.check(
        !bytes.is_empty() || value.has_placeholder(),
        format_args!(
            "expected `{SECRET_PREFIX}` and then Base64; `openssl rand -base64 32` makes some"
        ),
    )?;
    Ok(Key::new(HMAC_SHA256, &bytes))
}
