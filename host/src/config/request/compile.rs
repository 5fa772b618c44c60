//! Compiles config values into [`Template`]s. A [`TemplateCompiler`] does that for all parts of one
//! request, and collects the [`Secrets`] that go into them.

use anyhow::Result;
use toml::de::DeValue;

use crate::base::secrets::{Secrets, is_credential_name};
use crate::config::value::ConfigValue;
use crate::model::request::{EncodeContext, JsonTemplate, Template, kept};

/// A shorter value that is typed into the config is not taken for a credential.
const MIN_TYPED_CREDENTIAL_LENGTH: usize = 12;

/// Compiles a string, a number or a boolean, and adds the values of its variables to `secrets`. The
/// template may use the `visible_names`.
pub fn compile_template(
    value: &ConfigValue,
    encode_context: EncodeContext,
    secrets: &mut Secrets,
    visible_names: &[&str],
) -> Result<Template> {
    match value.node {
        DeValue::String(written) => {
            let expanded = value.expanded()?;
            let url_prefix = match encode_context {
                EncodeContext::Url => Some(""),
                _ => None,
            };
            expanded.add_secrets_to(secrets, url_prefix);
            kept::keep_defaults(expanded.to_jinja(encode_context), written)
                .and_then(|source| Template::parse(source, encode_context, visible_names))
                .map_err(|error| value.span.error(secrets.redact(&error.to_string())))
        }
        DeValue::Array(_) | DeValue::Table(_) => {
            Err(value.expected("a string, number or boolean (a name with a dot needs quotes)"))
        }
        _ => Ok(Template::Constant(value.json()?.plain_text().into_owned())),
    }
}

/// Compiles the parts of one request, and collects their secrets.
pub struct TemplateCompiler<'a> {
    secrets: Secrets,
    visible_names: &'a [&'a str],
}

impl<'a> TemplateCompiler<'a> {
    /// Returns a compiler whose templates may use the `visible_names`.
    pub fn new(visible_names: &'a [&'a str]) -> Self {
        Self {
            secrets: Secrets::default(),
            visible_names,
        }
    }

    /// Returns the secrets of everything that was compiled or recorded.
    pub fn into_secrets(self) -> Secrets {
        self.secrets
    }

    /// Compiles a URL, the value of a header, or a text body.
    pub fn text(&mut self, value: &ConfigValue, encode_context: EncodeContext) -> Result<Template> {
        compile_template(value, encode_context, &mut self.secrets, self.visible_names)
    }

    /// Compiles the table of a query or a form. A list gives one parameter for each element.
    pub fn parameters(&mut self, table: &ConfigValue) -> Result<Vec<(String, Template)>> {
        let mut parameters = Vec::new();
        for (name, values) in table.table()?.entries() {
            let url_prefix = format!("{}=", EncodeContext::Url.encode(name));
            for value in values.list() {
                if value.node.is_str() {
                    let expanded = value.expanded()?;
                    expanded.add_secrets_to(&mut self.secrets, Some(&url_prefix));
                }
                self.record_if_credential(name, &value, Some(&url_prefix))?;
                let template = self.text(&value, EncodeContext::Parameter)?;
                parameters.push((name.to_owned(), template));
            }
        }
        Ok(parameters)
    }

    /// Compiles a value that lies `depth` levels inside a JSON body.
    pub fn json(&mut self, value: &ConfigValue, depth: usize) -> Result<JsonTemplate> {
        match value.node {
            DeValue::String(_) => Ok(JsonTemplate::Text(self.text(value, EncodeContext::Plain)?)),
            DeValue::Array(_) => {
                let elements = value.list_of(|element| self.json(element, depth + 1))?;
                Ok(JsonTemplate::List(elements))
            }
            DeValue::Table(_) => self.json_object(value, depth),
            _ => Ok(JsonTemplate::Constant(value.json()?)),
        }
    }

    fn json_object(&mut self, object: &ConfigValue, depth: usize) -> Result<JsonTemplate> {
        let mut members = Vec::new();
        for (name, value) in object.table()?.entries() {
            // In a filter like `{ key = "last_modified", … }`, `key` names a field of the data.
            let names_a_field = depth > 0 && name == "key";
            if !names_a_field {
                self.record_if_credential(name, &value, None)?;
            }
            members.push((name.to_owned(), self.json(&value, depth + 1)?));
        }
        Ok(JsonTemplate::Object(members))
    }

    /// Records the secrets of a URL that is not compiled, such as a `base_url`.
    pub fn record_url_secrets(&mut self, url: &ConfigValue) -> Result<()> {
        url.expanded()?.add_secrets_to(&mut self.secrets, Some(""));
        Ok(())
    }

    /// Records a fixed value under a name like `Authorization` as a credential, even if it is typed
    /// in. If the value goes into a URL, `url_prefix` is what stands before it there.
    pub fn record_if_credential(
        &mut self,
        name: &str,
        value: &ConfigValue,
        url_prefix: Option<&str>,
    ) -> Result<()> {
        if !value.is_fixed_string() || !is_credential_name(name) {
            return Ok(());
        }
        let expanded = value.expanded()?;
        expanded.add_secrets_to(&mut self.secrets, url_prefix);

        let text = expanded.to_text();
        let has_variable = value
            .node
            .as_str()
            .is_some_and(|written| written.contains("${"));
        let looks_secret = has_variable || text.len() >= MIN_TYPED_CREDENTIAL_LENGTH;
        if looks_secret && name != "cookie" && !value.has_placeholder() {
            self.secrets.add_credential(name, &text, url_prefix);
        }
        Ok(())
    }
}
