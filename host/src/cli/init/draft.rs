//! A [`Draft`] is the source that `poller init` is about to write. Its `Display` is that text, with
//! comments that explain each key.

use std::fmt;

use indexmap::IndexMap;

use crate::base::text::percent_encode;

const COMMENT_WIDTH: usize = 100;

/// One source. Every text in it is a value of the config, with its variables and templates.
#[derive(Clone, Default)]
pub(super) struct Draft {
    pub name: String,
    /// The URL without its query.
    pub address: String,
    /// The parameters of the user's URL that stay in it, as they were written.
    pub fixed_query: Vec<String>,
    /// The parameters that say where in the list to start, and the value for its first page.
    pub start: IndexMap<String, String>,
    /// Further parameters, by their names.
    pub query: IndexMap<String, String>,
    /// The lines for headers and authentication.
    pub credentials: Vec<String>,
    pub format: Option<&'static str>,
    pub split: String,
    pub key: Option<String>,
    pub paging: Paging,
    pub watermark: Option<Watermark>,
    /// What could not be told, in whole sentences.
    pub notes: Vec<String>,
}

/// How the draft gets from one page to the next.
#[derive(Clone, Default, PartialEq)]
pub(super) enum Paging {
    #[default]
    None,
    /// No paging was found, and the hook is there to notice a page that appears later. It also fails the
    /// poll if this condition on the response's totals comes true.
    Guard(Option<String>),
    /// This expression gives the next page's URL.
    Link(String),
    /// The `hook` gives the value of the `parameter`.
    Cursor {
        parameter: String,
        hook: String,
        /// Whether the API answers 404 for the page after the last.
        ends_in_404: bool,
    },
}

/// How the draft asks for only what has changed.
#[derive(Clone)]
pub(super) struct Watermark {
    pub hook: String,
    pub parameter: String,
    /// The parameter's value.
    pub template: String,
    /// The unit of a watermark that is a Unix time.
    pub unit: Option<&'static str>,
}

impl Paging {
    /// Returns this paging, but ending at the first page without rows.
    pub fn until_empty(mut self) -> Self {
        if let Self::Link(hook) | Self::Cursor { hook, .. } = &mut self {
            *hook = format!("select($count > 0) | {hook}");
        }
        self
    }

    /// Returns paging by a cursor that the `hook` gives.
    pub fn cursor(parameter: &str, hook: String) -> Self {
        Self::Cursor {
            parameter: parameter.into(),
            hook,
            ends_in_404: false,
        }
    }
}

impl Draft {
    /// Returns the draft with another way of paging.
    pub fn with_paging(&self, paging: Paging) -> Self {
        Self {
            paging,
            ..self.clone()
        }
    }

    /// Returns the draft without paging, and with this value for each of these parameters.
    pub fn asking(&self, parameters: &[&str], value: &str) -> Self {
        let mut draft = self.with_paging(Paging::None);
        for parameter in parameters {
            draft.set(parameter, as_plain_template(value));
        }
        draft
    }

    /// Gives a parameter a value, in place of any that the URL has.
    pub fn set(&mut self, parameter: &str, value: String) {
        self.remove(parameter);
        self.query.insert(parameter.into(), value);
    }

    /// Removes a parameter from the URL.
    pub fn remove(&mut self, parameter: &str) {
        self.fixed_query
            .retain(|pair| parameter_name(pair) != parameter);
        self.start.shift_remove(parameter);
    }

    /// Returns the names and values of the parameters that the user's URL has.
    pub fn given_parameters(&self) -> Vec<(String, String)> {
        let query = self.fixed_query.join("&");
        let fixed = url::form_urlencoded::parse(query.as_bytes()).into_owned();
        fixed.chain(self.start.clone()).collect()
    }

    fn url(&self) -> String {
        let paging_parameter = match &self.paging {
            Paging::Cursor { parameter, .. } => Some(parameter),
            _ => None,
        };
        let mut pairs = self.fixed_query.clone();
        pairs.retain(|pair| Some(&parameter_name(pair)) != paging_parameter);
        for (name, value) in self
            .start
            .iter()
            .filter(|(name, _)| Some(*name) != paging_parameter)
        {
            pairs.push(format!("{}={value}", percent_encode(name)));
        }
        match pairs.join("&").as_str() {
            "" => self.address.clone(),
            query => format!("{}?{query}", self.address),
        }
    }

    fn write_paging(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.paging {
            Paging::None => Ok(()),
            Paging::Guard(condition) => {
                comment(
                    out,
                    "With this hook, poller follows a `Link` header if one appears, and fails the poll if the body has a sign of a next page that it knows.",
                )?;
                let hook = match condition {
                    Some(condition) => format!(
                        "if {condition} then error(\"the list has outgrown one page\") else $links.next end"
                    ),
                    None => "$links.next".into(),
                };
                line(out, "next_url", &hook)
            }
            Paging::Link(expression) => {
                comment(
                    out,
                    "`next_url` gives the link to the next page. The poll ends where there is none.",
                )?;
                line(out, "next_url", expression)
            }
            Paging::Cursor {
                parameter,
                hook,
                ends_in_404,
            } => {
                comment(
                    out,
                    "`next_cursor` gives the value of `cursor` for the next page. The poll ends where it gives none.",
                )?;
                if hook.contains('$') {
                    comment(
                        out,
                        "`$count` is the number of rows on this page, `$total` that on earlier ones, and `$page` counts from 1.",
                    )?;
                }
                line(out, "next_cursor", hook)?;
                let given = self
                    .given_parameters()
                    .into_iter()
                    .find(|(name, _)| name == parameter);
                let template = match given {
                    Some((_, first)) => format!(
                        "{{{{ cursor | default('{}') }}}}",
                        percent_encode(&first).replace("%2A", "*")
                    ),
                    None => "{{ cursor }}".into(),
                };
                line(out, &query_key(parameter), &template)?;
                if *ends_in_404 {
                    comment(out, "The page after the last has this status.")?;
                    line(out, "empty", "404")?;
                }
                Ok(())
            }
        }
    }

    fn write_watermark(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Some(watermark) = &self.watermark else {
            return Ok(());
        };
        comment(
            out,
            "poller stores the greatest `watermark` of the items, and the next poll asks only for what has changed since.",
        )?;
        line(out, "watermark", &watermark.hook)?;
        line(out, &query_key(&watermark.parameter), &watermark.template)?;
        if let Some(unit) = watermark.unit {
            line(out, "watermark_unit", unit)?;
        }
        comment(
            out,
            "Each poll reaches back this far, for items that show up late.",
        )?;
        line(out, "lookback", "5m")?;
        comment(
            out,
            "This often, a poll reads the whole list, for edits that did not change the watermark.",
        )?;
        line(out, "resync", "1d")
    }
}

impl fmt::Display for Draft {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "[sources.{}]", toml_key(&self.name))?;
        line(out, "url", &self.url())?;
        line(out, "every", "60s")?;
        for (name, value) in &self.query {
            line(out, &query_key(name), value)?;
        }
        if !self.credentials.is_empty() {
            comment(
                out,
                "A `${…}` takes its value from the environment, and poller hides a `secret` in all that it writes.",
            )?;
            writeln!(out, "{}", self.credentials.join("\n"))?;
        }
        if let Some(format) = self.format {
            line(out, "format", format)?;
        }
        comment(
            out,
            "Hooks are jq expressions. `split` gives the items of a response, and each becomes an event.",
        )?;
        line(out, "split", &self.split)?;
        match &self.key {
            Some(key) => {
                comment(
                    out,
                    "`key` tells the items apart. An item is delivered when it is new, and again when it changes.",
                )?;
                line(out, "key", key)?;
            }
            None => {
                comment(
                    out,
                    "An item is skipped if the last poll had one with the same content.",
                )?;
                line(out, "dedupe", "changes")?;
            }
        }
        self.write_paging(out)?;
        self.write_watermark(out)?;
        self.notes
            .iter()
            .try_for_each(|note| comment(out, &format!("Note: {note}")))
    }
}

fn line(out: &mut fmt::Formatter, key: &str, value: &str) -> fmt::Result {
    writeln!(out, "{key} = {}", toml::Value::from(value))
}

/// Writes a text as lines of a comment.
fn comment(out: &mut fmt::Formatter, text: &str) -> fmt::Result {
    let mut current = String::from("#");
    for word in text.split_whitespace() {
        if current.len() + word.len() >= COMMENT_WIDTH {
            writeln!(out, "{current}")?;
            current = "#".into();
        }
        current = format!("{current} {word}");
    }
    writeln!(out, "{current}")
}

fn query_key(parameter: &str) -> String {
    format!("query.{}", toml_key(parameter))
}

/// Returns whether a name may have this character without quotes.
pub(super) fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_".contains(character)
}

/// Returns a name as a key of TOML, in quotes if it needs them.
pub(super) fn toml_key(name: &str) -> String {
    if name.chars().all(is_in_name) {
        name.into()
    } else {
        toml::Value::from(name).to_string()
    }
}

/// Returns the decoded name in a `name=value` of a query.
fn parameter_name(pair: &str) -> String {
    let decoded = url::form_urlencoded::parse(pair.as_bytes()).next();
    decoded
        .map(|(name, _)| name.into_owned())
        .unwrap_or_default()
}

/// Returns a template that renders as this text, whatever the text holds.
fn as_plain_template(text: &str) -> String {
    text.replace('{', "{{ '{' }}").replace("${", "$${")
}
