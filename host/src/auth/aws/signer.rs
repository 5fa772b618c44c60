//! [`SigV4`] signs a request's method, URL, headers and body with AWS Signature Version 4.

use anyhow::Result;
use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningSettings,
    UriPathNormalizationMode, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use http::header::{CONTENT_TYPE, COOKIE, HeaderName};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::base::text::percent_encode;
use crate::base::time::{Timestamp, clock};
use crate::model::auth::{AuthScheme, Grant};
use crate::model::connection::FetchError;
use crate::model::request::{Request, without_login};

/// These services have S3's rules, under which a path is a key that is signed as it stands.
const S3_SERVICES: [&str; 4] = ["s3", "s3-outposts", "s3-object-lambda", "s3express"];
/// These services refuse a request that lacks the hash of its body, as those of S3 do.
const BODY_HASH_SERVICES: [&str; 2] = ["aoss", "glacier"];

/// Signs the requests to one service in one region.
pub struct SigV4 {
    credentials: Credentials,
    region: String,
    service: String,
}

impl AuthScheme for SigV4 {
    fn sign(&self, request: &mut Request, _: &Grant) -> Result<(), FetchError> {
        let headers = self
            .signature_headers(request, clock::now())
            .map_err(|error| {
                FetchError::Permanent(format!("the request cannot be signed: {error:#}"))
            })?;
        for (name, value) in headers {
            request.set_credential(name, &value)?;
        }
        Ok(())
    }
}

impl SigV4 {
    /// Returns a signer for one service in one region.
    pub fn new(credentials: Credentials, region: String, service: String) -> Self {
        Self {
            credentials,
            region,
            service,
        }
    }

    /// Returns the headers that sign the request. It may respell the URL, with the same meaning.
    fn signature_headers(
        &self,
        request: &mut Request,
        now: Timestamp,
    ) -> Result<Vec<(HeaderName, String)>> {
        let is_s3 = S3_SERVICES.contains(&self.service.as_str());
        let mut settings = SigningSettings::default();
        if is_s3 {
            settings.percent_encoding_mode = PercentEncodingMode::Single;
            settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
            encode_path_strictly(&mut request.url);
        }
        if is_s3 || BODY_HASH_SERVICES.contains(&self.service.as_str()) {
            settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        }
        // AWS's services disagree on whether a `+` in a query is a space.
        if let Some(query) = request.url.query() {
            request.url.set_query(Some(&query.replace('+', "%20")));
        }

        let identity = self.credentials.clone().into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name(&self.service)
            .time(now.into())
            .settings(settings)
            .build()?;
        let signable = SignableRequest::new(
            request.method.as_str(),
            without_login(&request.url),
            signed_headers(request),
            SignableBody::Bytes(request.body_bytes()),
        )?;
        let (instructions, _) = sign(signable, &parameters.into())?.into_parts();
        let headers = instructions.headers();
        headers
            .map(|(name, value)| Ok((name.parse()?, value.to_owned())))
            .collect()
    }
}

/// Returns the headers that are sure to arrive as they are now. A redirect may still add cookies.
fn signed_headers(request: &Request) -> impl Iterator<Item = (&str, &str)> {
    let has_body = request.body.is_some();
    let content_type = request
        .body
        .iter()
        .map(|body| (CONTENT_TYPE.as_str(), &body.content_type));
    let others = request
        .headers
        .iter()
        .filter(move |(name, _)| *name != COOKIE && !(has_body && *name == CONTENT_TYPE))
        .map(|(name, value)| (name.as_str(), value));
    content_type
        .chain(others)
        .filter_map(|(name, value)| Some((name, str::from_utf8(value.as_bytes()).ok()?)))
}

/// Encodes every reserved character in the path, as S3 does before it checks the signature.
fn encode_path_strictly(url: &mut Url) {
    let encode =
        |segment| percent_encode(&percent_decode_str(segment).decode_utf8_lossy()).into_owned();
    let segments: Vec<_> = url.path().split('/').map(encode).collect();
    url.set_path(&segments.join("/"));
}

#[cfg(test)]
mod tests {
    use http::HeaderMap;

    use super::*;

    /// Signs a request without a body, with the credentials and the time of AWS's test suite.
    fn signature(
        method: &str,
        target: &str,
        headers: &[(&str, &str)],
        token: Option<&str>,
    ) -> String {
        let secret = "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY";
        let credentials =
            Credentials::new("AKIDEXAMPLE", secret, token.map(Into::into), None, "test");
        let signer = SigV4::new(credentials, "us-east-1".into(), "service".into());
        let url = format!("https://example.amazonaws.com{target}");
        sign_at(
            &signer,
            request(method, &url, headers),
            "2015-08-30T12:36:00Z",
        )
    }

    fn request(method: &str, url: &str, headers: &[(&str, &str)]) -> Request {
        let mut map = HeaderMap::new();
        for (name, value) in headers {
            map.append(name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
        }
        Request {
            method: method.parse().unwrap(),
            url: url.parse().unwrap(),
            headers: map,
            body: None,
        }
    }

    fn sign_at(signer: &SigV4, mut request: Request, time: &str) -> String {
        let headers = signer
            .signature_headers(&mut request, time.parse().unwrap())
            .unwrap();
        let (_, value) = headers
            .iter()
            .find(|(name, _)| name == "authorization")
            .unwrap();
        value.rsplit('=').next().unwrap().into()
    }

    /// Cases of AWS's Signature Version 4 test suite.
    #[test]
    fn the_published_signatures() {
        assert_eq!(
            signature("GET", "/", &[], None),
            "5fa00fa31553b73ebf1942676e86291e8372ff2a2260956d9b8aae1d763fbf31"
        );
        assert_eq!(
            signature("GET", "/?Param2=value2&Param1=value1", &[], None),
            "b97d918cfa904a5beff61c982a1b6f458b799221646efd99d3219ec94cdf2500"
        );
        assert_eq!(
            signature("GET", "/?ሴ=bar", &[], None),
            "2cdec8eed098649ff3a119c94853b13c643bcf08f8b0a1d91e12c9027818dd04"
        );
        assert_eq!(
            signature(
                "GET",
                "/?-._~0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz=-._~0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz",
                &[],
                None
            ),
            "9c3e54bfcdf0b19771a7f523ee5669cdf59bc7cc0884027167c21bb143a40197"
        );
        assert_eq!(
            signature("GET", "//example//", &[], None),
            "9a624bd73a37c9a373b5312afbebe7a714a789de108f0bdfe846570885f57e84"
        );
        assert_eq!(
            signature(
                "GET",
                "/",
                &[
                    ("My-Header1", "value2"),
                    ("My-Header1", "value2"),
                    ("My-Header1", "value1")
                ],
                None
            ),
            "c9d5ea9f3f72853aea855b47ea873832890dbdd183b4468f858259531a5138ea"
        );
        assert_eq!(
            signature(
                "GET",
                "/",
                &[("My-Header1", " value1"), ("My-Header2", " \"a   b   c\"")],
                None
            ),
            "acc3ed3afb60bb290fc8d2dd0098b9911fcaa05412b367055dee359757a9c736"
        );
        assert_eq!(
            signature("POST", "/?Param1=value1", &[], None),
            "28038455d6de14eafc1f9222cf5aa6f1a96197d7deb8263271d420d138af7f11"
        );
        assert_eq!(
            signature(
                "GET",
                "/",
                &[],
                Some("6e86291e8372ff2a2260956d9b8aae1d763fbf315fa00fa31553b73ebf194267")
            ),
            "07ec1639c89043aa0e3e2de82b96708f198cceab042d4a97044c66dd9f74e7f8"
        );
    }

    /// The examples of "Authenticating Requests: Using the Authorization Header" in S3's manual.
    #[test]
    fn the_published_signatures_of_s3() {
        let secret = "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY";
        let credentials = Credentials::new("AKIAIOSFODNN7EXAMPLE", secret, None, None, "test");
        let signer = SigV4::new(credentials, "us-east-1".into(), "s3".into());
        let check = |target: &str, headers: &[(&str, &str)], expected: &str| {
            let url = format!("https://examplebucket.s3.amazonaws.com{target}");
            let request = request("GET", &url, headers);
            assert_eq!(
                sign_at(&signer, request, "2013-05-24T00:00:00Z"),
                expected,
                "{target}"
            );
        };
        check(
            "/test.txt",
            &[("Range", "bytes=0-9")],
            "f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41",
        );
        check(
            "/?lifecycle",
            &[],
            "fea454ca298b7da1c68078a5d1bdbfbbe0d65c699e0f91ac7a200a0136783543",
        );
        check(
            "/?max-keys=2&prefix=J",
            &[],
            "34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7",
        );
    }
}
