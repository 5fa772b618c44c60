//! `kind = "digest"`: HTTP Digest authentication (RFC 7616), which never sends the password itself.
//!
//! [`Digest`] turns each challenge of the server into an [`Answerer`], which signs requests until
//! the server wants a new nonce.

use std::sync::Mutex;

use anyhow::Result;
use async_trait::async_trait;
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http_auth::digest::Qop;
use http_auth::{ChallengeRef, DigestClient, ParamValue, PasswordParams, parse_challenges};
use url::Position;

use crate::config::{AuthKind, AuthReader, ConfigKey, Shape};
use crate::model::auth::{AuthScheme, Grant, Renewal, RenewalPolicy};
use crate::model::connection::FetchError;
use crate::model::request::Request;
use crate::model::response::Response;

const ALGORITHMS: [&str; 6] = [
    "MD5",
    "MD5-sess",
    "SHA-256",
    "SHA-256-sess",
    "SHA-512-256",
    "SHA-512-256-sess",
];

/// Declares the `digest` kind and its config keys.
pub const KIND: AuthKind = AuthKind {
    name: "digest",
    keys: &[&[
        ConfigKey("username", Shape::Text, "The user."),
        ConfigKey("password", Shape::Text, "The password."),
    ]],
    read,
};

fn read(reader: &mut AuthReader) -> Result<Box<dyn AuthScheme>> {
    let username = reader.required("username", AuthReader::login_name)?;
    let password = reader.required("password", AuthReader::secret)?;
    Ok(Box::new(Digest { username, password }))
}

/// A login that waits for the server's challenge.
#[derive(Clone)]
struct Digest {
    username: String,
    password: String,
}

#[async_trait]
impl AuthScheme for Digest {
    fn renewal_policy(&self) -> RenewalPolicy {
        RenewalPolicy::FromChallenge
    }

    async fn renew(&self, renewal: Renewal<'_>) -> Result<Grant, FetchError> {
        let response = renewal.challenge.expect("the policy waits for a challenge");
        let challenge = first_usable_challenge(response)
            .map_err(|reason| FetchError::Permanent(renewal.secrets.redact(&reason)))?;
        let answerer = Answerer {
            login: self.clone(),
            challenge: Mutex::new(challenge),
        };
        Ok(Grant {
            signer: Some(Box::new(answerer)),
            ..Grant::default()
        })
    }
}

/// Returns the first challenge that can be answered, since a server lists its favourite first.
fn first_usable_challenge(response: &Response) -> Result<DigestClient, String> {
    let mut reason = "the server answers 401 with no challenge for `digest`".to_owned();
    for header in response.headers.get_all(WWW_AUTHENTICATE) {
        let header = String::from_utf8_lossy(header.as_bytes());
        let challenges = match parse_challenges(&header) {
            Ok(challenges) => challenges,
            Err(error) => {
                reason = format!("the server's `WWW-Authenticate` cannot be read: {error}");
                continue;
            }
        };
        for mut challenge in challenges {
            if !challenge.scheme.eq_ignore_ascii_case("digest") {
                reason += &format!("; it offers {}", challenge.scheme);
                continue;
            }
            respell_algorithm(&mut challenge);
            match DigestClient::try_from(&challenge) {
                Ok(client) => return Ok(client),
                Err(error) => {
                    reason = format!("the server's challenge cannot be answered: {error}")
                }
            }
        }
    }
    Err(reason)
}

/// Gives the algorithm the letter case that the library wants. Servers may use any.
fn respell_algorithm(challenge: &mut ChallengeRef) {
    for (name, value) in &mut challenge.params {
        let mut algorithms = ALGORITHMS.into_iter();
        if name.eq_ignore_ascii_case("algorithm")
            && let Some(known) =
                algorithms.find(|known| known.eq_ignore_ascii_case(value.as_escaped()))
        {
            *value = ParamValue::try_from_escaped(known).expect("it has no escape");
        }
    }
}

/// Signs requests with the nonce of one challenge, and counts them.
struct Answerer {
    login: Digest,
    challenge: Mutex<DigestClient>,
}

impl AuthScheme for Answerer {
    fn sign(&self, request: &mut Request, _: &Grant) -> Result<(), FetchError> {
        let mut challenge = self.challenge.lock().expect("no holder panics");
        let parameters = self.login.parameters(request, &challenge);
        let authorization = challenge
            .respond(&parameters)
            .map_err(|error| FetchError::Permanent(format!("no digest can be made: {error}")))?;
        request.set_credential(AUTHORIZATION, &authorization)
    }
}

impl Digest {
    /// Returns what goes into the digest of a request.
    fn parameters<'a>(
        &'a self,
        request: &'a Request,
        challenge: &DigestClient,
    ) -> PasswordParams<'a> {
        // Few servers check `auth-int` correctly, so it is used only if they offer nothing else.
        let body = if challenge.qop() & Qop::Auth {
            None
        } else {
            Some(request.body_bytes())
        };
        PasswordParams {
            username: &self.username,
            password: &self.password,
            uri: &request.url[Position::BeforePath..Position::AfterQuery],
            method: request.method.as_str(),
            body,
        }
    }
}

#[cfg(test)]
mod tests {
    use http::{HeaderMap, Method, StatusCode};

    use super::*;

    /// Answers the challenge of RFC 7616's section 3.9.1, with these algorithms on offer.
    fn answer(algorithms: &[&str]) -> String {
        let mut headers = HeaderMap::new();
        for algorithm in algorithms {
            let challenge = format!(
                "Digest realm=\"http-auth@example.org\", qop=\"auth, auth-int\", \
                 algorithm={algorithm}, nonce=\"7ypf/xlj9XXwfDPEoM4URrv/xwf94BcCAzFZH4GiTo0v\", \
                 opaque=\"FQhe/qaU925kfnzjCev0ciny7QMkPqMAFRtzCUYo5tdS\""
            );
            headers.append(WWW_AUTHENTICATE, challenge.parse().unwrap());
        }
        let request = Request::without_body(
            Method::GET,
            "http://www.example.org/dir/index.html".parse().unwrap(),
        );
        let status = StatusCode::UNAUTHORIZED;
        let response = Response::new(request.url.clone(), status, headers, Default::default());
        let login = Digest {
            username: "Mufasa".into(),
            password: "Circle of Life".into(),
        };
        let mut challenge = first_usable_challenge(&response).unwrap();
        let parameters = login.parameters(&request, &challenge);
        let cnonce = "f2/wE4q74E6zIJEtWaHKaf5wv/H5QzzpXusqGemxURZJ";
        challenge
            .respond_with_testing_cnonce(&parameters, cnonce)
            .unwrap()
    }

    #[test]
    fn the_published_digests() {
        let sha256 = "753927fa0e85d155564e2e272a28d1802ca10daf4496794697cf8db5856cb6c1";
        let md5 = "8ca523f5e9506fed4657c9700eebdbec";
        assert!(answer(&["SHA-256", "MD5"]).contains(sha256));
        assert!(answer(&["md5"]).contains(md5));
        assert!(answer(&["SHA-3", "MD5"]).contains(md5));
    }
}
