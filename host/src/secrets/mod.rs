//! Keeps what variables put into a request out of logs, events and modules.

mod spelling;

use std::fmt;

use crate::json::Json;
use spelling::spelled_length;

/// Below this length a value turns up by chance, so it is hidden only as a whole word.
const DISTINCTIVE_LENGTH: usize = 8;

/// The secrets of one source. They can be searched for, but not printed.
#[derive(Clone, Default)]
pub struct Secrets(Vec<Secret>);

#[derive(Clone, PartialEq)]
struct Secret {
    name: String,
    value: String,
    /// If it is sent in the URL, the text before it there, like `key=`.
    lead: Option<String>,
    in_data: InData,
}

/// Where in a successful body it is hidden. The rest of such a body is the user's data.
#[derive(Clone, Copy, PartialEq)]
enum InData {
    Nowhere,
    InLinks,
    Anywhere,
}

impl Secrets {
    pub fn add(&mut self, name: &str, value: &str, lead: Option<&str>) {
        let value = value.trim();
        let url = url::Url::parse(value).ok().filter(url::Url::has_host);
        // A server echoes the token without its "Bearer", and the key without the rest of its URL.
        let parts = value.split([' ', '?', '&', '=', ';', ',', '"']).skip(1);
        let segments = url.iter().flat_map(url::Url::path_segments).flatten();
        let segments = segments.filter(|segment| {
            segment.len() >= 20 || segment.contains(|c: char| c.is_ascii_digit())
        });
        let parts = parts.chain(segments).filter(|part| part.len() >= DISTINCTIVE_LENGTH);
        let whole = match &url {
            Some(url) => vec![url.as_str().trim_end_matches('/'), value.trim_end_matches('/')],
            None => vec![value],
        };
        for value in whole.into_iter().chain(parts).chain(url.as_ref().and_then(url::Url::password))
        {
            let secret = Secret {
                name: name.into(),
                value: value.into(),
                lead: lead.map(Into::into),
                in_data: InData::InLinks,
            };
            if !value.is_empty() && !self.0.contains(&secret) {
                self.0.push(secret);
            }
        }
        self.0.sort_by_key(|secret| std::cmp::Reverse(secret.value.len()));
    }

    /// A password or a token.
    pub fn add_credential(&mut self, name: &str, value: &str, lead: Option<&str>) {
        self.add(name, value, lead);
        // A short one may be a word that the data has too, and one of digits a number.
        if value.len() >= 12 && !value.trim().bytes().all(|byte| byte.is_ascii_digit()) {
            self.set_in_data(value, InData::Anywhere);
        }
    }

    fn set_in_data(&mut self, value: &str, in_data: InData) {
        let whole = self.0.iter_mut().filter(|secret| {
            value.trim().ends_with(&secret.value) && secret.value.len() >= DISTINCTIVE_LENGTH
        });
        whole.for_each(|secret| secret.in_data = in_data);
    }

    pub fn extend(&mut self, other: &Secrets) {
        let new: Vec<_> =
            other.0.iter().filter(|secret| !self.0.contains(secret)).cloned().collect();
        self.0.extend(new);
        self.0.sort_by_key(|secret| std::cmp::Reverse(secret.value.len()));
    }

    /// The values in a `Cookie` header, or in the first part of a `Set-Cookie`.
    /// Cookies also hold names and times, so data is searched only for a token that we have `sent`.
    pub fn add_cookies(&mut self, cookies: &str, sent: bool) {
        let values = cookies
            .split(';')
            .filter_map(|cookie| Some(cookie.split_once('=')?.1.trim_matches([' ', '"'])));
        for value in values.filter(|value| value.len() >= DISTINCTIVE_LENGTH) {
            let is_known = self.0.iter().any(|secret| secret.value == value);
            if sent && value.len() >= 16 && value.contains(|c: char| c.is_ascii_digit()) {
                self.add_credential("cookie", value, None);
            } else if !is_known {
                self.add("cookie", value, None);
                self.0
                    .iter_mut()
                    .filter(|secret| secret.name == "cookie" && secret.in_data == InData::InLinks)
                    .for_each(|secret| secret.in_data = InData::Nowhere);
            }
        }
    }

    pub fn hide(&self, text: &str) -> String {
        self.veil().hide(text)
    }

    pub fn hide_in_json(&self, json: &Json) -> Json {
        self.veil().hide_in_json(json)
    }

    /// The whole secrets in a link or token that is to be stored, each by its name and as it is spelt there.
    pub fn found_in(&self, json: &Json) -> Vec<(String, String)> {
        let mut veil = self.veil();
        veil.hide_in_json(json);
        let name_of = |spelling: &str| {
            let is_whole = |secret: &&Secret| self.whole(&secret.name) == Some(&secret.value);
            Some(
                self.0
                    .iter()
                    .filter(is_whole)
                    .find(|secret| spelled_length(spelling, &secret.value) == Some(spelling.len()))?
                    .name
                    .clone(),
            )
        };
        veil.hidden
            .into_iter()
            .filter_map(|(_, spelling)| Some((name_of(&spelling)?, spelling)))
            .collect()
    }

    /// With today's value for each of those that has changed since.
    pub fn renew_in(&self, json: &Json, found: &[(String, String)]) -> Json {
        let renewed =
            found.iter().fold(json.to_string(), |text, (name, spelling)| match self.whole(name) {
                Some(value) if spelled_length(spelling, value).is_none() => {
                    text.replace(spelling, &crate::request::Landing::Url.encode(value))
                }
                _ => text,
            });
        Json::parse(renewed).unwrap_or_else(|_| json.clone())
    }

    /// The others of that name are its parts.
    fn whole(&self, name: &str) -> Option<&String> {
        self.0.iter().find(|secret| secret.name == name).map(|secret| &secret.value)
    }

    pub fn veil(&self) -> Veil {
        Veil { secrets: self.clone(), hidden: Vec::new() }
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|secret| &secret.name)).finish()
    }
}

/// Where a text is going decides how sure a match must be: a message can spare a "10", while a hook
/// that counts pages cannot.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    /// Long secrets anywhere, and short ones as whole words.
    Message,
    /// Long secrets anywhere, and short ones where the request had them.
    Url,
    /// Long secrets anywhere.
    Value,
    /// Credentials anywhere, and other long secrets as a parameter of a link.
    Data,
}

/// Hides secrets in one response and puts them back in the link or cursor that a hook returns.
/// It restores only what it hid, so a hook cannot ask for a secret by name.
#[derive(Clone)]
pub struct Veil {
    secrets: Secrets,
    /// Placeholders, each with the spelling that it replaced.
    hidden: Vec<(String, String)>,
}

impl Veil {
    pub fn hide(&mut self, text: &str) -> String {
        self.replace(text, Scope::Message)
    }

    pub fn hide_in_url(&mut self, text: &str) -> String {
        self.replace(text, Scope::Url)
    }

    pub fn hide_in_value(&mut self, text: &str) -> String {
        self.replace(text, Scope::Value)
    }

    pub fn hide_in_json(&mut self, json: &Json) -> Json {
        // A secret that was a number leaves no JSON behind.
        let hidden = self.hide_in_value(json.text());
        Json::parse(&*hidden).unwrap_or_else(|_| Json::of(&hidden))
    }

    /// For an error page, which may echo any part of the request.
    pub fn hide_in_bytes(&mut self, body: &bytes::Bytes) -> bytes::Bytes {
        self.replace_in_bytes(body, Scope::Value)
    }

    /// For a body that is data, and so is left as it is but for its links and any credentials.
    pub fn hide_in_links(&mut self, body: &bytes::Bytes) -> bytes::Bytes {
        self.replace_in_bytes(body, Scope::Data)
    }

    pub fn restore(&self, text: String) -> String {
        self.hidden.iter().fold(text, |text, (placeholder, secret)| {
            text.replace(placeholder, &spelling::in_url(secret))
        })
    }

    /// The same inside the strings of a JSON text.
    pub fn restore_in_json(&self, text: String) -> String {
        self.hidden.iter().fold(text, |text, (placeholder, secret)| {
            let quoted = Json::of(&spelling::in_url(secret));
            text.replace(placeholder, &quoted.text()[1..quoted.text().len() - 1])
        })
    }

    fn replace_in_bytes(&mut self, body: &bytes::Bytes, scope: Scope) -> bytes::Bytes {
        if self.secrets.0.is_empty() {
            return body.clone();
        }
        let mut hidden = Vec::with_capacity(body.len());
        for chunk in body.utf8_chunks() {
            hidden.extend_from_slice(self.replace(chunk.valid(), scope).as_bytes());
            hidden.extend_from_slice(chunk.invalid());
        }
        hidden.into()
    }

    fn replace(&mut self, text: &str, scope: Scope) -> String {
        let mut parameters = Vec::new();
        let starts: Box<dyn Iterator<Item = usize>> = match scope {
            _ if self.secrets.0.is_empty() => return text.into(),
            Scope::Data => {
                let mut starts: Vec<_> = spelling::parameter_values(text).collect();
                parameters = starts.clone();
                for secret in
                    self.secrets.0.iter().filter(|secret| secret.in_data == InData::Anywhere)
                {
                    starts.extend(spelling::possible_starts(text, &secret.value));
                }
                starts.sort_unstable();
                Box::new(starts.into_iter())
            }
            _ => Box::new(text.char_indices().map(|(at, _)| at)),
        };
        let (mut out, mut copied) = (String::new(), 0);
        for at in starts {
            let mut found = self.secrets.0.iter().filter_map(|secret| {
                Some((
                    secret,
                    secret.end_of_match(text, at, scope).filter(|end| {
                        scope != Scope::Data
                            || secret.is_hidden_in_data(
                                &text[*end..],
                                parameters.binary_search(&at).is_ok(),
                            )
                    })?,
                ))
            });
            if at >= copied
                && let Some((secret, end)) = found.next()
            {
                out.push_str(&text[copied..at]);
                out.push_str(&placeholder(&mut self.hidden, &secret.name, &text[at..end]));
                copied = end;
            }
        }
        out + &text[copied..]
    }
}

impl Secret {
    fn is_hidden_in_data(&self, after: &str, starts_parameter: bool) -> bool {
        let ends_parameter = after.is_empty()
            || after.starts_with(['&', '#', '"', '\'', '<', '>', '\\', ' ', '\n', '\r', ',']);
        self.in_data == InData::Anywhere
            || (self.in_data == InData::InLinks && starts_parameter && ends_parameter)
    }
    fn end_of_match(&self, text: &str, at: usize, scope: Scope) -> Option<usize> {
        let (before, end) = (&text[..at], at + spelled_length(&text[at..], &self.value)?);
        let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
        let ends_word = !text[end..].starts_with(is_in_word);
        let follows_lead = || {
            let start = self
                .lead
                .as_ref()
                .and_then(|lead| before.strip_suffix(lead.as_str()).filter(|_| !lead.is_empty()));
            start.is_some_and(|start| {
                !start.ends_with(is_in_word) || !text[start.len()..].starts_with(is_in_word)
            })
        };
        let counts = match scope {
            _ if self.value.len() >= DISTINCTIVE_LENGTH => true,
            Scope::Message => ends_word && (!before.ends_with(is_in_word) || follows_lead()),
            Scope::Url => ends_word && follows_lead(),
            Scope::Value | Scope::Data => {
                ends_word && follows_lead() && self.lead.as_deref().is_some_and(names_a_credential)
            }
        };
        counts.then_some(end)
    }
}

/// By the name of a header or a parameter.
pub fn names_a_credential(name: &str) -> bool {
    let name = name.to_lowercase().replace(['-', '_', '='], "");
    // Not just any key: a `project_key` is data.
    let endings = [
        "authorization",
        "auth",
        "cookie",
        "password",
        "secret",
        "token",
        "apikey",
        "accesskey",
        "subscriptionkey",
    ];
    matches!(&*name, "key" | "xkey") || endings.iter().any(|ending| name.ends_with(ending))
}

fn placeholder(hidden: &mut Vec<(String, String)>, name: &str, spelling: &str) -> String {
    if let Some((placeholder, _)) = hidden.iter().find(|(_, earlier)| earlier == spelling) {
        return placeholder.clone();
    }
    let mut placeholder = format!("${{{name}}}");
    if hidden.iter().any(|(earlier, _)| *earlier == placeholder) {
        placeholder = format!("${{{name}~{}}}", hidden.len());
    }
    hidden.push((placeholder.clone(), spelling.into()));
    placeholder
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secrets(value: &str) -> Secrets {
        let mut secrets = Secrets::default();
        secrets.add("KEY", value, Some("size="));
        secrets
    }

    #[test]
    fn every_spelling_is_hidden_and_restored_fit_for_a_url() {
        let mut veil = secrets("s3/cr+et é").veil();
        let hidden = veil.hide(r"s3/cr+et é, s3%2Fcr%2bet+%C3%A9, s3\/cr+et \u00e9, s3&#x2F;cr&#43;et é, s3%252Fcr%252Bet%2520é");
        assert_eq!(hidden, "${KEY}, ${KEY~1}, ${KEY~2}, ${KEY~3}, ${KEY~4}");
        assert_eq!(
            veil.restore("${KEY~1}, ${KEY~2}, ${KEY~3}".into()),
            "s3%2Fcr%2bet+%C3%A9, s3/cr+et é, s3/cr+et é"
        );
    }

    #[test]
    fn a_short_secret_is_hidden_from_hooks_only_where_it_was_sent() {
        let (mut veil, link) = (secrets("10").veil(), "?size=10&page=10&page_size=10&n=100");
        assert_eq!(veil.hide(link), "?size=${KEY}&page=${KEY}&page_size=${KEY}&n=100");
        assert_eq!(veil.hide_in_url(link), "?size=${KEY}&page=10&page_size=10&n=100");
        assert_eq!(veil.hide_in_value("10"), "10");
    }

    #[test]
    fn the_token_inside_a_secret_is_one_too() {
        for secret in
            ["Bearer abcdefg1", "sid=abcdefg1; lang=en", "https://a.example/bots/abcdefg1/updates"]
        {
            assert_eq!(
                secrets(secret).hide("bad token abcdefg1 for updates"),
                "bad token ${KEY} for updates"
            );
        }
        assert_eq!(secrets("https://A.example:443/").hide("https://a.example/x"), "${KEY}/x");
    }

    #[test]
    fn data_is_changed_only_in_links() {
        let body = r#"{"team": "northwind", "sum": "a=northwind", "near": "/x?team=northwind-traders", "next": "/x?a=1\u0026team\u003dnorthwind"}"#;
        let hidden = secrets("northwind").veil().hide_in_links(&body.into());
        assert_eq!(hidden, body.replace("dnorthwind", "d${KEY}"));
    }

    #[test]
    fn a_credential_is_hidden_in_data_in_any_spelling_but_a_cookie_that_was_only_set_is_not() {
        let mut secrets = Secrets::default();
        secrets.add_credential("token", "Abc+def/ghi1234567890=", None);
        secrets.add_cookies("tenant=acme-industries", false);
        let body = r#"["Abc\u002Bdef/ghi1234567890=", "/Abc%2Bdef%2Fghi1234567890%3D", "/?t=acme-industries"]"#;
        assert_eq!(
            secrets.veil().hide_in_links(&body.into()),
            r#"["${token}", "/${token~1}", "/?t=acme-industries"]"#
        );
    }

    #[test]
    fn json_stays_json() {
        let hide = |text| secrets("12345678").hide_in_json(&Json::parse(text).unwrap()).to_string();
        assert_eq!(hide(r#"{"link": "?k=12345678"}"#), r#"{"link":"?k=${KEY}"}"#);
        assert_eq!(hide("12345678"), r#""${KEY}""#);
    }

    #[test]
    fn what_was_not_hidden_cannot_be_asked_for() {
        assert_eq!(secrets("s3cret-value").veil().restore("/?${KEY}".into()), "/?${KEY}");
    }
}
