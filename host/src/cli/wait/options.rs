//! The arguments of `poller wait`, and the config of one source that they stand for.

use std::env::VarError;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use clap::Args;
use http::HeaderName;
use toml::Table;
use url::Url;

use crate::config::{Config, InputFiles, Purpose, Reading};
use crate::runtime::KINDS;

/// Errors name the keys of this source after this text.
const KEY_PREFIX: &str = "sources.wait.";
/// A header's value goes into the config as a variable of this name and its number.
const HEADER_VARIABLE: &str = "HEADER_";

// The arguments of `poller wait`.
#[derive(Args)]
pub(in crate::cli) struct Options {
    url: String,
    /// A jq expression that is true of the body when the wait is over
    #[arg(long, value_name = "JQ")]
    until: String,
    /// A jq expression that is true of the body when the wait has failed
    #[arg(long, value_name = "JQ")]
    fail_when: Option<String>,
    /// The time between requests
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = humantime::parse_duration)]
    every: Duration,
    /// How that time grows
    #[arg(long, default_value = "fixed", value_parser = ["fixed", "linear", "exponential"])]
    backoff: String,
    /// Give up after this long, with the status 124
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub(super) timeout: Option<Duration>,
    /// A header to send, like 'Authorization: Bearer …'
    #[arg(short = 'H', long = "header", value_name = "HEADER")]
    headers: Vec<String>,
}

impl Options {
    /// Returns the config, as if it stood in the empty `directory`. No argument becomes a variable or
    /// a template in it.
    pub(super) fn to_config(&self, directory: &Path) -> Result<Config> {
        let headers: Vec<_> = self
            .headers
            .iter()
            .map(|header| split_header(header))
            .collect::<Result<_>>()?;
        let mut source = Table::new();
        let mut set =
            |key: &str, text: &str| source.insert(key.into(), text.replace("${", "$${").into());
        set("url", &plain_url(&self.url)?);
        set("until", &self.until);
        set("every", &humantime::format_duration(self.every).to_string());
        set("backoff", &self.backoff);
        if let Some(expression) = &self.fail_when {
            set("fail_when", expression);
        }
        if let Some(timeout) = self.timeout {
            set("deadline", &humantime::format_duration(timeout).to_string());
        }
        let mut variables = Table::new();
        for (number, (name, _)) in headers.iter().enumerate() {
            let earlier = variables.insert(
                name.to_string(),
                format!("${{{HEADER_VARIABLE}{number}}}").into(),
            );
            ensure!(
                earlier.is_none(),
                "-H: `{name}` is given twice; put a comma between its values"
            );
        }
        source.insert("headers".into(), variables.into());

        let environment = |name: &str| {
            let number = name
                .strip_prefix(HEADER_VARIABLE)
                .and_then(|number| number.parse::<usize>().ok());
            let (_, value) = number
                .and_then(|number| headers.get(number))
                .ok_or(VarError::NotPresent)?;
            Ok(value.to_string())
        };
        let reading = Reading {
            purpose: Purpose::Polling,
            environment: &environment,
            kinds: &KINDS,
            files: &InputFiles::default(),
            earlier: &|_| None,
        };
        let text = format!("sources.wait = {}", toml::Value::from(source));
        Config::read(&text, &directory.join("poller.toml"), reading).map_err(name_the_option)
    }
}

/// Makes an error about a key of the config one about the option that it came from.
pub(super) fn name_the_option(error: Error) -> Error {
    let message = format!("{error:#}");
    let Some((key, reason)) = message
        .split_once(KEY_PREFIX)
        .and_then(|(_, rest)| rest.split_once(": "))
    else {
        return error;
    };
    match key.split_once('.') {
        Some((_, header)) => anyhow!("-H {header}: {reason}"),
        None if key == "url" => anyhow!("the URL: {reason}"),
        None if key == "deadline" => anyhow!("--timeout: {reason}"),
        None => anyhow!("--{}: {reason}", key.replace('_', "-")),
    }
}

/// Returns the URL with its braces encoded, so that they are no template. It may hold a credential,
/// so the error does not quote it.
fn plain_url(text: &str) -> Result<String> {
    let url = Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.context("expected a URL that starts with http:// or https://")?;
    Ok(url.as_str().replace('{', "%7B").replace('}', "%7D"))
}

fn split_header(header: &str) -> Result<(HeaderName, &str)> {
    let parsed = header
        .split_once(':')
        .and_then(|(name, value)| Some((name.trim().parse().ok()?, value.trim())));
    parsed.context("-H: expected a header like 'Name: value'")
}
