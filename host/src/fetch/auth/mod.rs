//! Credentials: what they are, how they are renewed, and how they go into a request.

mod grant;
mod jwt;
mod login;
mod oauth1;
mod oauth2;
mod session;
mod trust;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderName;
use url::Url;

pub use grant::Grant;
pub use jwt::{Jwt, SigningKey};
pub use login::{Extract, Login};
pub use oauth1::{OAuth1, SignatureMethod};
pub use oauth2::{ClientAuth, OAuth2};
pub use session::{Session, finish_renewals};

use crate::request::Landing;

/// None of these types can be printed.
pub struct Auth {
    pub method: Method,
    /// Of all its values.
    pub digest: String,
}

pub enum Method {
    Header {
        name: HeaderName,
        value: String,
    },
    Query {
        name: String,
        value: String,
    },
    /// Basic, sent only once the server has asked.
    OnChallenge {
        value: String,
    },
    OAuth1(OAuth1),
    OAuth2(OAuth2),
    Jwt(Jwt),
    Login(Box<Login>),
}

impl Auth {
    /// Whether using it can change the state file.
    pub fn stores_tokens(&self) -> bool {
        matches!(&self.method, Method::OAuth2(oauth) if oauth.refresh_token.is_some())
    }

    /// Takes out a key that a link or a redirect has copied from our request.
    pub fn remove_from(&self, url: &mut Url) {
        let Method::Query { name, value } = &self.method else { return };
        let is_ours = |pair: &&str| {
            url::form_urlencoded::parse(pair.as_bytes())
                .any(|pair| pair == (name.into(), value.into()))
        };
        let others = url.query().map(|query| {
            query.split('&').filter(|pair| !is_ours(pair)).collect::<Vec<_>>().join("&")
        });
        url.set_query(others.as_deref().filter(|others| !others.is_empty()));
    }
}

/// What follows `Basic ` in the header.
pub fn basic(username: &str, password: &str) -> String {
    BASE64_STANDARD.encode(format!("{username}:{password}"))
}

fn encode(text: &str) -> String {
    Landing::Url.encode(text).into_owned()
}
