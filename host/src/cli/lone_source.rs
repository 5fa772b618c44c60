//! A source that is made of a command's arguments, as those of `wait` and `init` are, and needs no
//! config file and no state.

use std::env;

use anyhow::{Context, Result, ensure};
use http::HeaderName;
use indexmap::IndexMap;
use url::Url;

use crate::config::{Config, Environment, InputFiles, Purpose, Reading};
use crate::http::Clients;
use crate::http::transport::NetworkConnector;
use crate::runtime::{self, KINDS, PreparedSource};
use crate::store::{Access, Store};

/// Prepares the only source in the text of a config. Also returns the maker of its HTTP client.
pub(super) async fn prepare(
    text: &str,
    environment: Environment<'_>,
) -> Result<(PreparedSource, Clients)> {
    // A state that does not exist is read as an empty one in memory, so nothing is written here.
    let path = env::temp_dir().join("poller.toml");
    let text = format!("state.url = 'poller-{:x}.db'\n{text}", fastrand::u128(..));
    let reading = Reading {
        purpose: Purpose::Polling,
        environment,
        kinds: &KINDS,
        files: &InputFiles::default(),
        earlier: &|_| None,
    };
    let config = Config::read(&text, &path, reading)?;
    let store = Store::open(&config.state, Access::Read)?;
    let source = runtime::prepare(&config, &[]).await?.sources.remove(0);
    Ok((source, runtime::http_clients(NetworkConnector, &store)))
}

/// Parses a URL. It may hold a credential, so the error does not quote it.
pub(super) fn parse_url(text: &str) -> Result<Url> {
    let url = Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    url.context("expected a URL that starts with http:// or https://")
}

/// Returns the URL with its braces encoded, so that they are no template and no variable.
pub(super) fn plain_url(url: &Url) -> String {
    url.as_str().replace('{', "%7B").replace('}', "%7D")
}

/// Returns the values of `-H` by their names.
pub(super) fn parse_headers(headers: &[String]) -> Result<IndexMap<HeaderName, &str>> {
    let mut values = IndexMap::new();
    for header in headers {
        let parsed = header.split_once(':').and_then(|(name, value)| {
            Some((name.trim().parse::<HeaderName>().ok()?, value.trim()))
        });
        let (name, value) = parsed.context("-H: expected a header like 'Name: value'")?;
        ensure!(
            values.insert(name.clone(), value).is_none(),
            "-H: `{name}` is given twice; put a comma between its values"
        );
    }
    Ok(values)
}
