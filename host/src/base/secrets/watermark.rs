//! Keeps a stored watermark valid when a secret in it is rotated, as the key in a link may be.
//!
//! [`Secrets::find_in_watermark`] notes the secrets in a watermark before it is stored, and
//! [`Secrets::renew_in_watermark`] replaces them by their current values before it is used.

use super::{Secrets, escapes};
use crate::base::json::Json;
use crate::base::text::percent_encode;

impl Secrets {
    /// Returns the whole secrets in a watermark that is to be stored. Each pair is a secret's name
    /// and its text as the watermark has it, with any escapes.
    pub fn find_in_watermark(&self, watermark: &Json) -> Vec<(String, String)> {
        let secrets = self.renewable_in(watermark);
        let mut redactor = secrets.redactor();
        redactor.redact_json(watermark);
        let mut found = Vec::new();
        for original in redactor.into_originals() {
            if let Some(name) = secrets.name_of_whole_value(&original) {
                found.push((name.to_owned(), original));
            }
        }
        found
    }

    /// Returns the watermark with the current value of each secret that was `found` in it.
    pub fn renew_in_watermark(&self, watermark: &Json, found: &[(String, String)]) -> Json {
        let secrets = self.renewable_in(watermark);
        let mut text = watermark.to_string();
        for (name, original) in found {
            let Some(current) = secrets.whole_value(name) else {
                continue;
            };
            let has_changed = escapes::match_length(original, current).is_none();
            if has_changed {
                text = text.replace(original, &percent_encode(current));
            }
        }
        Json::parse(text).unwrap_or_else(|_| watermark.clone())
    }

    /// Returns the secrets to look for in a watermark. A link repeats the request, so it may hold
    /// any. In a time or an id, an ordinary variable's value is chance.
    fn renewable_in(&self, watermark: &Json) -> Self {
        let is_link = watermark.text().contains('?') || watermark.text().contains("://");
        if is_link {
            self.clone()
        } else {
            self.clone().credentials()
        }
    }

    /// Returns the longest value of this name. The others are its parts.
    fn whole_value(&self, name: &str) -> Option<&str> {
        let secret = self.0.iter().find(|secret| secret.name == name)?;
        Some(&secret.value)
    }

    /// Returns the name of the secret whose whole value `text` is, apart from escapes.
    fn name_of_whole_value(&self, text: &str) -> Option<&str> {
        let secret = self
            .0
            .iter()
            .filter(|secret| self.whole_value(&secret.name) == Some(secret.value.as_str()))
            .find(|secret| escapes::match_length(text, &secret.value) == Some(text.len()))?;
        Some(&secret.name)
    }
}
