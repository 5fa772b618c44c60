//! Where an `s3` sink writes. A [`Location`] turns `url` and `endpoint` into the URLs of objects.

use std::fmt;

use anyhow::Result;
use url::Url;

use crate::base::text::percent_encode;
use crate::config::{ConfigTable, ConfigValue, parse_http_url, read_http_url};

/// S3 allows keys of 1,024 bytes. This leaves room for a source's name, the date and the file's name.
const MAX_PREFIX_BYTES: usize = 512;

/// A prefix in a bucket.
#[derive(Clone)]
pub struct Location {
    bucket: String,
    /// The parts of the prefix between its slashes.
    prefix: Vec<String>,
    /// The URL of the bucket, which does not end in a slash unless it has no path.
    bucket_url: Url,
}

/// Reads `endpoint`, or else AWS's variables for it.
pub fn read_endpoint(value: Option<&ConfigValue>, table: &ConfigTable) -> Result<Option<Url>> {
    let is_plain =
        |url: &Url| url.username().is_empty() && url.password().is_none() && url.query().is_none();
    if let Some(value) = value {
        let url = read_http_url(value)?;
        value.check(is_plain(&url), "expected a URL with no login and no query")?;
        return Ok(Some(url));
    }
    for name in ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"] {
        let Some(text) = table.variable(name) else {
            continue;
        };
        return match parse_http_url(&text).filter(is_plain) {
            Some(url) => Ok(Some(url)),
            None => Err(table
                .span
                .error(format!("{name} is no URL like \"https://s3.example\""))),
        };
    }
    Ok(None)
}

impl Location {
    /// Reads `url`. Its prefix is taken as it is written, as AWS's own tools do.
    pub fn read(url: &ConfigValue, endpoint: Option<Url>, region: &str) -> Result<Self> {
        url.parse(
            "a URL like \"s3://bucket/prefix\", with no template, and no `.` or `..` between slashes",
            |text| Self::parse(text, endpoint, region),
        )
    }

    fn parse(text: &str, endpoint: Option<Url>, region: &str) -> Option<Self> {
        let mut parts = text.strip_prefix("s3://")?.split('/');
        let bucket = parts.next()?;
        let prefix: Vec<_> = parts
            .filter(|part| !part.is_empty())
            .map(String::from)
            .collect();
        let is_bucket = bucket.starts_with(|c: char| c.is_ascii_alphanumeric())
            && bucket
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        let is_prefix = prefix.join("/").len() <= MAX_PREFIX_BYTES
            && !text.contains("{{")
            && !text.contains(char::is_control)
            && prefix
                .iter()
                .all(|part| !matches!(part.as_str(), "." | ".."));
        if !is_bucket || !is_prefix {
            return None;
        }
        let bucket_url = match endpoint {
            Some(endpoint) => join(&endpoint, [bucket]),
            None => aws_bucket_url(bucket, region)?,
        };
        Some(Self {
            bucket: bucket.into(),
            prefix,
            bucket_url,
        })
    }

    /// Returns the URL of the object that has these `parts` in its key, after the prefix.
    pub fn object_url(&self, parts: &[&str]) -> Url {
        let prefix = self.prefix.iter().map(String::as_str);
        join(&self.bucket_url, prefix.chain(parts.iter().copied()))
    }

    /// Returns the URL that lists one object under the prefix.
    pub fn listing_url(&self) -> Url {
        let prefix: String = self.prefix.iter().map(|part| format!("{part}/")).collect();
        let mut url = self.bucket_url.clone();
        let prefix = percent_encode(&prefix);
        url.set_query(Some(&format!("list-type=2&max-keys=1&prefix={prefix}")));
        url
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "s3://{}/{}", self.bucket, self.prefix.join("/"))
    }
}

/// Returns the URL of a bucket at AWS. The bucket goes into the host name if a certificate covers that.
fn aws_bucket_url(bucket: &str, region: &str) -> Option<Url> {
    let domain = if region.starts_with("cn-") {
        "amazonaws.com.cn"
    } else {
        "amazonaws.com"
    };
    let fits_host = bucket
        .chars()
        .all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
    let url = if fits_host {
        format!("https://{bucket}.s3.{region}.{domain}")
    } else {
        format!("https://s3.{region}.{domain}/{bucket}")
    };
    url.parse().ok()
}

/// Adds segments to a URL's path. None can lead out of that path: a slash in one is encoded, and
/// `.` and `..` are dropped.
fn join<'a>(base: &Url, segments: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = base.clone();
    let mut path = url.path_segments_mut().expect("an HTTP URL has a path");
    path.pop_if_empty().extend(segments);
    drop(path);
    url
}

#[test]
fn an_object_stays_under_its_prefix() {
    let url = |text, endpoint: Option<&str>, source| {
        let endpoint = endpoint.map(|url| url.parse().unwrap());
        let location = Location::parse(text, endpoint, "eu-west-1")?;
        Some(location.object_url(&[source, "x.gz"]).to_string())
    };
    let cases = [
        (
            "s3://lake",
            None,
            "orders",
            "https://lake.s3.eu-west-1.amazonaws.com/orders/x.gz",
        ),
        (
            "s3://my.lake/a//b/",
            None,
            "orders@eu",
            "https://s3.eu-west-1.amazonaws.com/my.lake/a/b/orders@eu/x.gz",
        ),
        (
            "s3://lake/50% ?#",
            Some("http://s3.example:9000/"),
            "é",
            "http://s3.example:9000/lake/50%25%20%3F%23/%C3%A9/x.gz",
        ),
        (
            "s3://lake/raw",
            Some("http://s3.example/v1"),
            "..",
            "http://s3.example/v1/lake/raw/x.gz",
        ),
        (
            "s3://lake/raw",
            Some("http://s3.example"),
            "%2e%2e",
            "http://s3.example/lake/raw/%252e%252e/x.gz",
        ),
    ];
    for (text, endpoint, source, expected) in cases {
        assert_eq!(url(text, endpoint, source).as_deref(), Some(expected));
    }
    for text in [
        "lake/raw",
        "s3:///raw",
        "s3://../x",
        "s3://a:b@lake",
        "s3://lake/../x",
        "s3://lake/{{ key }}",
    ] {
        assert_eq!(url(text, None, "orders"), None, "{text}");
    }
}
