//! A [`Template`] is one string of the config, in Jinja syntax. It is rendered with a
//! [`TemplateContext`], and its values are encoded for its [`EncodeContext`].

use std::borrow::Cow;
use std::io;

use anyhow::{Error, Result, anyhow, bail};
use minijinja::{Environment, ErrorKind, Value};

use super::encoding::{EMPTY_MARKER, resolve_markers};
use super::environment::{MAX_STEPS, environment};
use super::{EncodeContext, ITEM_VARIABLES, TemplateContext, WINDOW_VARIABLE, tokens, value};
use crate::base::text::suggestion;

const MAX_OUTPUT_MIB: usize = 256;
const MAX_OUTPUT_BYTES: usize = MAX_OUTPUT_MIB << 20;
const TAG_OPENINGS: [&str; 3] = ["{{", "{%", "{#"];
/// A template needs one of these to give a value for a variable that is missing.
const FALLBACK_WORDS: [&str; 4] = ["default", "d", "or", "if"];

/// A template whose syntax and variables have been checked.
#[derive(Clone, PartialEq)]
pub enum Template {
    /// A text without tags.
    Constant(String),
    /// The inside of a template that is just one `{{ … }}`. Its value keeps its type.
    Expression(String, EncodeContext),
    /// The source of any other template. It renders to text, with each value encoded.
    Text(String, EncodeContext),
}

impl Template {
    /// Checks the syntax and size of a template, and that it uses only the given `variables`.
    pub fn parse(
        source: String,
        encode_context: EncodeContext,
        variables: &[&str],
    ) -> Result<Self> {
        if !TAG_OPENINGS.iter().any(|opening| source.contains(opening)) {
            return Ok(Self::Constant(source));
        }
        // This enforces the limits on size, before minijinja's parser can overflow the stack.
        tokens::tokenize(&source)?;
        let jinja = environment(encode_context);
        check_variables(jinja, &source, variables)?;
        match sole_expression(jinja, &source) {
            Some(expression) => Ok(Self::Expression(expression.to_owned(), encode_context)),
            None => Ok(Self::Text(source, encode_context)),
        }
    }

    /// Returns whether the template uses the variable.
    pub fn mentions(&self, variable: &str) -> bool {
        !self.uses_of(variable).is_empty()
    }

    /// Returns the paths through which the template uses a variable, like `window.start`.
    pub(super) fn uses_of(&self, variable: &str) -> Vec<String> {
        let Some(source) = self.source_if_it_has(variable) else {
            return Vec::new();
        };
        let Ok(template) = environment(EncodeContext::Plain).template_from_str(&source) else {
            return Vec::new();
        };
        let is_nested = true;
        let paths = template.undeclared_variables(is_nested).into_iter();
        paths
            .filter(|path| path.split('.').next() == Some(variable))
            .collect()
    }

    /// Returns, for each place at which the template uses a variable, whether it adds to it there.
    pub(super) fn forward_shifts_of(&self, variable: &str) -> Vec<bool> {
        let source = self.source_if_it_has(variable).unwrap_or_default();
        let tokens = tokens::tokenize(&source);
        tokens.map_or(Vec::new(), |tokens| tokens.forward_shifts_of(variable))
    }

    /// Returns the source of a template with tags, if `word` occurs anywhere in it.
    fn source_if_it_has(&self, word: &str) -> Option<Cow<'_, str>> {
        match self {
            Self::Expression(source, _) if source.contains(word) => {
                Some(format!("{{{{{source}}}}}").into())
            }
            Self::Text(source, _) if source.contains(word) => Some(source.into()),
            _ => None,
        }
    }

    /// Returns the template's source, if that uses the variable and may have a value in its place.
    pub(super) fn source_with_fallback_for(&self, variable: &str) -> Option<&str> {
        let (Self::Constant(source) | Self::Expression(source, _) | Self::Text(source, _)) = self;
        let mut words = source.split(|character: char| !character.is_alphanumeric());
        let has_fallback = words.any(|word| FALLBACK_WORDS.contains(&word));
        (has_fallback && self.mentions(variable)).then_some(source)
    }

    /// Returns whether the template has no tags.
    pub(super) fn is_constant(&self) -> bool {
        matches!(self, Self::Constant(_))
    }

    /// Returns whether the template is just one `{{ … }}`.
    pub(super) fn is_expression(&self) -> bool {
        matches!(self, Self::Expression(..))
    }

    /// Returns the text before the first tag.
    pub(super) fn fixed_start(&self) -> &str {
        match self {
            Self::Constant(text) => text,
            Self::Expression(..) => "",
            Self::Text(source, _) => source.split('{').next().unwrap_or_default(),
        }
    }

    /// Renders the template as text. It returns `None` if the template is one expression, and that
    /// is undefined, null or `omit`.
    pub fn render(&self, context: &TemplateContext) -> Result<Option<String>> {
        let text = value::to_text(&self.evaluate(context)?);
        match self {
            Self::Text(_, EncodeContext::Url) | Self::Expression(_, EncodeContext::Url) => {
                Ok(text.as_deref().map(resolve_markers))
            }
            _ => Ok(text),
        }
    }

    /// Renders the template as the URL of a request. If it uses an item, an empty value in the path
    /// is an error: for an item without an id, `/orders/{{ item.id }}` must not become a request
    /// for all orders.
    pub(super) fn render_url(&self, context: &TemplateContext) -> Result<Option<String>> {
        let Some(url) = value::to_text(&self.evaluate(context)?) else {
            return Ok(None);
        };
        let (path, _query) = url.split_once('?').unwrap_or((&url, ""));
        let has_gap = url.is_empty() || path.contains(EMPTY_MARKER);
        if has_gap && ITEM_VARIABLES.iter().any(|name| self.mentions(name)) {
            bail!("a value for its path is missing or empty");
        }
        Ok(Some(resolve_markers(&url)))
    }

    /// Renders the template as JSON text. It returns `None` if the value is `omit`.
    pub fn render_json(&self, context: &TemplateContext) -> Result<Option<String>> {
        let value = self.evaluate(context)?;
        if value::is_omitted(&value) {
            return Ok(None);
        }
        Ok(Some(value::to_json(&value)))
    }

    fn evaluate(&self, context: &TemplateContext) -> Result<Value> {
        match self {
            Self::Constant(text) => Ok(text.as_str().into()),
            Self::Expression(source, encode_context) => {
                let jinja = environment(*encode_context);
                let expression = jinja.compile_expression(source).map_err(describe)?;
                expression.eval(context.to_value()).map_err(describe)
            }
            Self::Text(source, encode_context) => {
                let jinja = environment(*encode_context);
                let template = jinja.template_from_str(source).map_err(describe)?;
                let mut output = BoundedOutput(Vec::new());
                template
                    .render_captured_to(context.to_value(), &mut output)
                    .map_err(describe)?;
                Ok(String::from_utf8(output.0)?.into())
            }
        }
    }
}

/// Fails if a template does not compile, or uses a name that is neither `known` nor a global.
fn check_variables(jinja: &Environment, source: &str, known: &[&str]) -> Result<()> {
    let template = jinja.template_from_str(source).map_err(describe)?;
    let is_global = |name: &str| jinja.globals().any(|(global, _)| global == name);
    // The set has no order, so the error names the first in the alphabet.
    let first_unknown = template
        .undeclared_variables(false)
        .into_iter()
        .filter(|name| !known.contains(&name.as_str()) && !is_global(name))
        .min();
    if let Some(unknown) = first_unknown {
        let hint = match unknown.as_str() {
            WINDOW_VARIABLE => "; it needs the key `window`, like `window = \"7d\"`".into(),
            "each" => "; an entry's values are written like `${each.name}`".into(),
            _ => suggestion(&unknown, known.iter().copied()),
        };
        bail!("unknown variable `{unknown}`{hint}");
    }
    Ok(())
}

/// Returns the expression of a template that is just one `{{ … }}` or `{{- … -}}`.
fn sole_expression<'a>(jinja: &Environment, source: &'a str) -> Option<&'a str> {
    let inside = source.strip_prefix("{{")?.strip_suffix("}}")?;
    let inside = inside.strip_prefix('-').unwrap_or(inside);
    let inside = inside.strip_suffix('-').unwrap_or(inside);
    // `{{ a }}{{ b }}` starts and ends like one value, but its inside is no expression.
    let assignment = format!("{{% set value = {inside} %}}");
    let is_expression = jinja.template_from_str(&assignment).is_ok();
    if is_expression { Some(inside) } else { None }
}

/// A buffer that refuses to grow past [`MAX_OUTPUT_BYTES`].
struct BoundedOutput(Vec<u8>);

impl io::Write for BoundedOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_OUTPUT_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Rewords an error of minijinja. Its own message names a template file, and may quote the source
/// with its secrets.
///
/// The config takes a message that starts with "unknown " or "past the limit" for a permanent
/// error.
fn describe(error: minijinja::Error) -> Error {
    match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => {
            anyhow!("past the limit for a template: it takes more than {MAX_STEPS} steps")
        }
        (ErrorKind::WriteFailure, _) => {
            anyhow!("past the limit for a template: it writes more than {MAX_OUTPUT_MIB} MiB")
        }
        (ErrorKind::InvalidOperation, Some(detail)) if detail.contains("undefined") => anyhow!(
            "{detail}; `watermark` and `cursor` have no value at first, so add `| default(…)`"
        ),
        (_, Some(detail)) if detail.starts_with("unknown ") => anyhow!("{detail}"),
        (kind, Some(detail)) => anyhow!("{kind}: {detail}"),
        (kind, None) => anyhow!("{kind}"),
    }
}
