//! The arguments of `poller wait`, and the config of one source that they stand for.

use std::env::VarError;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use clap::Args;
use toml::Table;

use crate::cli::lone_source;
use crate::http::Clients;
use crate::runtime::PreparedSource;

/// Errors name the keys of this source after this text.
const KEY_PREFIX: &str = "sources.wait.";
/// These are all statuses but the redirects, a refused login, and a request to slow down.
const READ_STATUSES: &str = "200..299,400,402..428,430..599";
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
    /// Returns the source, and the maker of its client. No argument becomes a variable or a template
    /// in its config.
    pub(super) async fn to_source(&self) -> Result<(PreparedSource, Clients)> {
        let headers = lone_source::parse_headers(&self.headers)?;
        let mut source = Table::new();
        let mut set =
            |key: &str, text: &str| source.insert(key.into(), text.replace("${", "$${").into());
        set(
            "url",
            &lone_source::plain_url(&lone_source::parse_url(&self.url)?),
        );
        // Only an expression that asks for the status is meant for an error's body.
        let asks_for_status = |expression: &str| expression.contains("$status");
        let reads_errors = self
            .fail_when
            .iter()
            .chain([&self.until])
            .any(|expression| asks_for_status(expression));
        let guarded = |expression: &str| {
            if reads_errors && !asks_for_status(expression) {
                format!("select($status < 300) | ({expression}\n)")
            } else {
                expression.into()
            }
        };
        if reads_errors {
            set("success", READ_STATUSES);
        }
        set("until", &guarded(&self.until));
        set("every", &humantime::format_duration(self.every).to_string());
        set("backoff", &self.backoff);
        if let Some(expression) = &self.fail_when {
            set("fail_when", &guarded(expression));
        }
        if let Some(timeout) = self.timeout {
            set("deadline", &humantime::format_duration(timeout).to_string());
        }
        let mut variables = Table::new();
        for (number, name) in headers.keys().enumerate() {
            variables.insert(
                name.to_string(),
                format!("${{{HEADER_VARIABLE}{number}}}").into(),
            );
        }
        source.insert("headers".into(), variables.into());

        let environment = |name: &str| {
            let number = name
                .strip_prefix(HEADER_VARIABLE)
                .and_then(|number| number.parse::<usize>().ok());
            let (_, value) = number
                .and_then(|number| headers.get_index(number))
                .ok_or(VarError::NotPresent)?;
            Ok(value.to_string())
        };
        let text = format!("sources.wait = {}", toml::Value::from(source));
        lone_source::prepare(&text, &environment)
            .await
            .map_err(name_the_option)
    }
}

/// Makes an error about a key of the config one about the option that it came from.
fn name_the_option(error: Error) -> Error {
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
