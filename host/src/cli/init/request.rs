//! Turns the command's URL and headers into the start of a [`Draft`], with each credential in a
//! variable.

use anyhow::{Context, Result, ensure};
use heck::ToShoutySnakeCase;
use http::header::{ACCEPT, ACCEPT_LANGUAGE, CONTENT_TYPE, USER_AGENT};
use percent_encoding::percent_decode_str;
use url::Url;

use super::draft::{Draft, is_in_name, toml_key};
use super::{Options, Variables};
use crate::base::paging_names::normalize_name;
use crate::base::secrets::is_credential_name;
use crate::cli::lone_source;

/// These are credentials in some APIs, and their names do not say so.
const UNMARKED_CREDENTIALS: [&str; 6] = ["jwt", "pass", "appid", "session", "sessionid", "sid"];
/// A `code` that is at least this long is a credential.
const MIN_SECRET_CODE_LENGTH: usize = 16;
const DEFAULT_NAME: &str = "items";

/// The draft so far, and the values of its variables.
struct Builder {
    draft: Draft,
    variables: Variables,
}

/// Returns a draft that sends the request of the `options`, and the values of its variables.
pub(super) fn draft_from(options: &Options) -> Result<(Draft, Variables)> {
    let mut url = lone_source::parse_url(&options.url)?;
    let name = options.name.clone().unwrap_or_else(|| name_from(&url));
    ensure!(
        !name.is_empty()
            && name
                .chars()
                .all(|character| is_in_name(character) || character == '.'),
        "--name: a name has only letters, digits, `-`, `_` and `.`"
    );
    let mut builder = Builder {
        draft: Draft {
            name,
            ..Draft::default()
        },
        variables: Variables::new(),
    };
    for (header, value) in lone_source::parse_headers(&options.headers)? {
        let is_harmless = [ACCEPT, ACCEPT_LANGUAGE, CONTENT_TYPE, USER_AGENT].contains(&header)
            && !value.contains(['{', '}', '$']);
        let text = if is_harmless {
            format!("${{{}:-{value}}}", builder.variable_name(header.as_str()))
        } else {
            builder.secret(header.as_str(), value)
        };
        let line = format!(
            "headers.{} = {}",
            toml_key(header.as_str()),
            toml::Value::from(text)
        );
        builder.draft.credentials.push(line);
    }
    builder.take_login(&mut url)?;
    url.set_fragment(None);
    let plain = lone_source::plain_url(&url);
    let (address, query) = plain.split_once('?').unwrap_or((&plain, ""));
    builder.draft.address = address.into();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        builder.take_parameter(pair);
    }
    Ok((builder.draft, builder.variables))
}

/// Returns the last part of the URL's path that is a word, without its extension.
fn name_from(url: &Url) -> String {
    let words = url
        .path()
        .rsplit('/')
        .filter_map(|segment| segment.split('.').next());
    let mut names =
        words.filter(|word| word.starts_with(char::is_alphabetic) && word.chars().all(is_in_name));
    names.next().unwrap_or(DEFAULT_NAME).into()
}

fn is_credential(name: &str, value: &str) -> bool {
    let normalized = normalize_name(name);
    let is_secret_code = normalized == "code" && value.len() >= MIN_SECRET_CODE_LENGTH;
    let is_marked = is_credential_name(name) || UNMARKED_CREDENTIALS.contains(&normalized.as_str());
    !value.is_empty() && (is_marked || is_secret_code)
}

impl Builder {
    fn variable_name(&self, purpose: &str) -> String {
        let words = format!("{} {purpose}", self.draft.name);
        let mut name = words
            .replace(|character: char| !character.is_ascii(), " ")
            .to_shouty_snake_case();
        if name.starts_with(|first: char| first.is_ascii_digit()) {
            name.insert(0, '_');
        }
        while self.variables.contains_key(&name) {
            name.push('_');
        }
        name
    }

    /// Makes a variable for the `value`, and returns what stands for it in the config.
    fn secret(&mut self, purpose: &str, value: &str) -> String {
        let name = self.variable_name(purpose);
        self.variables.insert(name.clone(), value.into());
        format!("${{secret:{name}}}")
    }

    /// Moves the user name and the password from the URL to `auth`.
    fn take_login(&mut self, url: &mut Url) -> Result<()> {
        if url.username().is_empty() && url.password().is_none() {
            return Ok(());
        }
        let mut settings = vec![String::from("kind = \"basic\"")];
        for (key, encoded) in [
            ("username", Some(url.username())),
            ("password", url.password()),
        ] {
            if let Some(encoded) = encoded {
                let value = percent_decode_str(encoded)
                    .decode_utf8()
                    .context("the URL's login is not UTF-8")?;
                settings.push(format!("{key} = \"{}\"", self.secret(key, &value)));
            }
        }
        self.draft
            .credentials
            .push(format!("auth = {{ {} }}", settings.join(", ")));
        // Both fail only for a URL without a host.
        let _ = url.set_username("");
        let _ = url.set_password(None);
        Ok(())
    }

    /// Takes one `name=value` of the URL's query.
    fn take_parameter(&mut self, pair: &str) {
        let (name, value) = url::form_urlencoded::parse(pair.as_bytes())
            .next()
            .unwrap_or_default();
        if is_credential(&name, &value) {
            self.take_credential(&name, &value);
        } else {
            self.draft.fixed_query.push(pair.into());
        }
    }

    /// Makes the first credential the source's `auth`, which also goes with the link to a next page.
    fn take_credential(&mut self, parameter: &str, value: &str) {
        let secret = self.secret(parameter, value);
        let has_auth = self
            .draft
            .credentials
            .iter()
            .any(|line| line.starts_with("auth "));
        let line = if has_auth {
            format!("query.{} = \"{secret}\"", toml_key(parameter))
        } else {
            let parameter = toml::Value::from(parameter.replace("${", "$${"));
            format!("auth = {{ kind = \"api_key\", query = {parameter}, value = \"{secret}\" }}")
        };
        self.draft.credentials.push(line);
    }
}
