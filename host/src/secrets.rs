//! Keeps what variables put into a request out of logs, events and modules.

use std::fmt;

use crate::json::Json;

/// Below this length a value turns up by chance, so it is hidden only as a whole word.
const DISTINCTIVE_LENGTH: usize = 8;

/// The secrets of one source. They can be searched for, but not printed.
#[derive(Clone, Default)]
pub struct Secrets(Vec<Secret>);

#[derive(Clone, PartialEq)]
struct Secret {
    name: String,
    value: String,
}

impl Secrets {
    pub fn add(&mut self, name: &str, value: &str) {
        let value = value.trim();
        // A server echoes the token without its "Bearer", and the key without the rest of its URL.
        let parts = value.split([' ', '?', '&', '=']).skip(1);
        let parts = parts.filter(|part| part.len() >= DISTINCTIVE_LENGTH);
        let url = url::Url::parse(value).ok().filter(url::Url::has_host);
        let whole = match &url {
            Some(url) => vec![url.as_str().trim_end_matches('/'), value.trim_end_matches('/')],
            None => vec![value],
        };
        for value in whole.into_iter().chain(parts).chain(url.as_ref().and_then(url::Url::password))
        {
            let secret = Secret { name: name.into(), value: value.into() };
            if !value.is_empty() && !self.0.contains(&secret) {
                self.0.push(secret);
            }
        }
        self.0.sort_by_key(|secret| std::cmp::Reverse(secret.value.len()));
    }

    pub fn hide(&self, text: &str) -> String {
        self.veil().hide(text)
    }

    pub fn hide_in_json(&self, json: &Json) -> Json {
        self.veil().hide_in_json(json)
    }

    pub fn veil(&self) -> Veil<'_> {
        Veil { secrets: &self.0, hidden: Vec::new() }
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|secret| &secret.name)).finish()
    }
}

/// Hides secrets in one response and puts them back in the link or cursor that a hook returns.
/// It restores only what it hid, so a hook cannot ask for a secret by name.
pub struct Veil<'a> {
    secrets: &'a [Secret],
    /// Placeholders, each with the spelling that it replaced.
    hidden: Vec<(String, String)>,
}

impl Veil<'_> {
    /// For URLs and error messages.
    pub fn hide(&mut self, text: &str) -> String {
        self.replace(text, 0)
    }

    /// For values that hooks compute with, where a "10" is far more often a count than a secret.
    pub fn hide_distinctive(&mut self, text: &str) -> String {
        self.replace(text, DISTINCTIVE_LENGTH)
    }

    pub fn hide_in_json(&mut self, json: &Json) -> Json {
        json.string().map_or_else(
            || json.clone(),
            |text| {
                let hidden = self.hide_distinctive(&text);
                if hidden == text { json.clone() } else { Json::of(&hidden) }
            },
        )
    }

    pub fn restore(&self, text: String) -> String {
        self.hidden
            .iter()
            .fold(text, |text, (placeholder, secret)| text.replace(placeholder, secret))
    }

    /// The same inside the strings of a JSON text.
    pub fn restore_in_json(&self, text: String) -> String {
        self.hidden.iter().fold(text, |text, (placeholder, secret)| {
            let quoted = Json::of(secret);
            text.replace(placeholder, &quoted.text()[1..quoted.text().len() - 1])
        })
    }

    fn replace(&mut self, text: &str, shortest: usize) -> String {
        let (mut out, mut copied) = (String::new(), 0);
        for (at, _) in text.char_indices().take_while(|_| !self.secrets.is_empty()) {
            let candidates =
                self.secrets.iter().take_while(|secret| secret.value.len() >= shortest);
            let mut found = candidates.filter(|_| at >= copied).filter_map(|secret| {
                let end = at + spelled_length(&text[at..], &secret.value)?;
                let is_word = !text[..at].ends_with(char::is_alphanumeric)
                    && !text[end..].starts_with(char::is_alphanumeric);
                (is_word || secret.value.len() >= DISTINCTIVE_LENGTH).then_some((secret, end))
            });
            if let Some((secret, end)) = found.next() {
                out.push_str(&text[copied..at]);
                out.push_str(&placeholder(&mut self.hidden, &secret.name, &text[at..end]));
                copied = end;
            }
        }
        out + &text[copied..]
    }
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

/// How much of `text` spells `secret`, with any of its characters escaped for a URL or for JSON.
fn spelled_length(text: &str, secret: &str) -> Option<usize> {
    let mut rest = text;
    for wanted in secret.chars() {
        let escaped = || {
            let percent: String =
                wanted.to_string().bytes().map(|byte| format!("%{byte:02x}")).collect();
            let short = if wanted == ' ' { "+".into() } else { format!("\\{wanted}") };
            [percent, format!("\\u{:04x}", u32::from(wanted)), short].iter().find_map(|escape| {
                let (start, after) = rest.split_at_checked(escape.len())?;
                start.eq_ignore_ascii_case(escape).then_some(after)
            })
        };
        let may_be_escaped = !wanted.is_ascii_alphanumeric() && rest.starts_with(['%', '\\', '+']);
        rest = may_be_escaped.then(escaped).flatten().or(rest.strip_prefix(wanted))?;
    }
    Some(text.len() - rest.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secrets(value: &str) -> Secrets {
        let mut secrets = Secrets::default();
        secrets.add("KEY", value);
        secrets
    }

    #[test]
    fn every_spelling_is_hidden_and_restored_as_it_was() {
        let secrets = secrets("s3/cr+et é");
        let text = r"s3/cr+et é, s3%2Fcr%2bet+%C3%A9, s3\/cr+et \u00e9";
        let mut veil = secrets.veil();
        let hidden = veil.hide(text);
        assert_eq!(hidden, "${KEY}, ${KEY~1}, ${KEY~2}");
        assert_eq!(veil.restore(hidden), text);
    }

    #[test]
    fn a_short_secret_is_hidden_as_a_word_but_not_in_values() {
        let secrets = secrets("10");
        assert_eq!(secrets.hide("?size=10&page=100"), "?size=${KEY}&page=100");
        assert_eq!(secrets.veil().hide_distinctive("10"), "10");
    }

    #[test]
    fn the_token_inside_a_secret_is_one_too() {
        assert_eq!(secrets("Bearer abcdefgh").hide("bad token abcdefgh"), "bad token ${KEY}");
        assert_eq!(secrets("https://A.example:443/").hide("https://a.example/x"), "${KEY}/x");
    }

    #[test]
    fn what_was_not_hidden_cannot_be_asked_for() {
        assert_eq!(secrets("s3cret-value").veil().restore("/?${KEY}".into()), "/?${KEY}");
    }
}
