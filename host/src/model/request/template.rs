//! Jinja templates whose values are encoded for the place where they land.

use std::borrow::Cow;
use std::io;
use std::sync::{Arc, LazyLock};

use anyhow::{Result, anyhow, bail};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::ValueKind;
use minijinja::{Environment, ErrorKind, UndefinedBehavior, Value};

use super::kept::KeptValues;
use super::{filters, kept, tokens, value};
use crate::base::json::Json;
use crate::base::text::{percent_encode, suggestion};
use crate::base::time::TimeSettings;

/// What the templates of every source see.
pub const POLL_NAMES: [&str; 4] = ["watermark", "cursor", "page", "now"];
/// What they also see in chains and sinks.
pub const ITEM_NAMES: [&str; 4] = ["item", "key", "outputs", "response_headers"];
/// Marks where an empty value went into a URL. Any other value there is percent-encoded.
const EMPTY: &str = "\u{E000}";
/// Stands for the `%` that `urlencode` writes in a URL, so that it is not encoded again. Unicode
/// keeps this code for a program's own use.
const ENCODED: &str = "\u{FDD0}";
/// The steps of the template engine that one rendering may take.
const MAX_STEPS: u64 = 5_000_000;
const MAX_OUTPUT: usize = 256 << 20;

/// The kind of text that a value is put into.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum EncodeContext {
    /// The result needs no encoding, or goes into a JSON body as a whole.
    Plain,
    /// A value of `query` or `form`, which is percent-encoded as a whole afterwards.
    Parameter,
    Url,
    JsonString,
    Xml,
}

impl EncodeContext {
    pub fn encode(self, text: &str) -> Cow<'_, str> {
        match self {
            Self::Plain | Self::Parameter => text.into(),
            Self::Url => percent_encode(text),
            Self::JsonString => {
                let quoted = Json::of(text);
                quoted.text()[1..quoted.text().len() - 1].to_owned().into()
            }
            Self::Xml => [
                ("&", "&amp;"),
                ("<", "&lt;"),
                (">", "&gt;"),
                ("\"", "&quot;"),
                ("'", "&apos;"),
            ]
            .iter()
            .fold(text.to_owned(), |text, (plain, entity)| {
                text.replace(plain, entity)
            })
            .into(),
        }
    }

    fn environment(self) -> &'static Environment<'static> {
        static ALL: LazyLock<[Environment; 5]> = LazyLock::new(|| {
            [
                EncodeContext::Plain,
                EncodeContext::Parameter,
                EncodeContext::Url,
                EncodeContext::JsonString,
                EncodeContext::Xml,
            ]
            .map(environment)
        });
        &ALL[self as usize]
    }
}

fn environment(encode_context: EncodeContext) -> Environment<'static> {
    let mut jinja = Environment::new();
    let syntax = SyntaxConfig::builder().keep_trailing_newline(true).build();
    jinja.set_syntax(syntax.expect("the default delimiters are valid"));
    jinja.set_undefined_behavior(UndefinedBehavior::Chainable);
    jinja.set_formatter(move |out, _, value| {
        let text = value::to_text(value).unwrap_or_default();
        if encode_context == EncodeContext::Url && text.is_empty() {
            return Ok(out.write_str(EMPTY)?);
        }
        if value.is_safe() {
            return Ok(out.write_str(&text)?);
        }
        let parts: Vec<_> = text
            .split(ENCODED)
            .map(|part| encode_context.encode(part))
            .collect();
        Ok(out.write_str(&parts.join(ENCODED))?)
    });
    jinja.add_filter("tojson", move |value: &Value| match encode_context {
        EncodeContext::JsonString => Value::from_safe_string(value::to_json(value)),
        _ => Value::from(value::to_json(value)),
    });
    jinja.add_filter("urlencode", move |value: Value| {
        urlencode(value, encode_context)
    });
    jinja.add_global("omit", Value::from_object(value::Omit));
    jinja.set_fuel(Some(MAX_STEPS));
    kept::add_to(&mut jinja);
    value::add_number_filters(&mut jinja);
    filters::add_to(&mut jinja);
    jinja
}

/// Encodes a value once, however the text that it goes into is encoded later.
fn urlencode(value: Value, encode_context: EncodeContext) -> Value {
    let encode = |value: &Value| {
        Some(
            EncodeContext::Url
                .encode(&value::to_text(value)?)
                .into_owned(),
        )
    };
    if value.kind() == ValueKind::Map {
        let pairs = value.try_iter().into_iter().flatten().filter_map(|name| {
            Some(format!(
                "{}={}",
                encode(&name)?,
                encode(&value.get_item(&name).ok()?)?
            ))
        });
        let query = pairs.collect::<Vec<_>>().join("&");
        return if encode_context == EncodeContext::Url {
            Value::from_safe_string(query)
        } else {
            query.into()
        };
    }
    match (encode(&value), encode_context) {
        (None, _) | (_, EncodeContext::Parameter) => value,
        (Some(text), EncodeContext::Url) => text.replace('%', ENCODED).into(),
        (Some(text), _) => text.into(),
    }
}

/// What templates see.
pub struct TemplateContext(Value);

impl TemplateContext {
    pub fn new(
        watermark: Option<&Json>,
        cursor: Option<&Json>,
        page: u64,
        now: &str,
        times: TimeSettings,
    ) -> Self {
        let optional = |json: Option<&Json>| json.map_or(Value::UNDEFINED, value::from_json);
        let values = [
            optional(watermark),
            optional(cursor),
            page.into(),
            now.into(),
        ];
        Self(Value::from_pairs(
            POLL_NAMES
                .into_iter()
                .zip(values)
                .chain([(filters::TIMES, Value::from_object(times))]),
        ))
    }

    /// Adds the values of [`ITEM_NAMES`].
    pub fn with_item(self, values: [&Json; 4]) -> Self {
        let added = Value::from_pairs(ITEM_NAMES.into_iter().zip(values.map(value::from_json)));
        Self(minijinja::value::merge_maps([self.0, added]))
    }

    pub fn with_kept(self, values: Arc<KeptValues>) -> Self {
        let added = Value::from_pairs([(kept::KEPT, Value::from_dyn_object(values))]);
        Self(minijinja::value::merge_maps([self.0, added]))
    }

    pub fn empty() -> Self {
        Self(Value::UNDEFINED)
    }
}

#[derive(Clone)]
pub enum Template {
    Constant(String),
    /// The expression of a template that is just one `{{ … }}`, whose value keeps its type.
    OneValue(String, EncodeContext),
    Text(String, EncodeContext),
}

impl Template {
    /// `names` are the variables that it will see.
    pub fn parse(source: String, encode_context: EncodeContext, names: &[&str]) -> Result<Self> {
        if !["{{", "{%", "{#"]
            .iter()
            .any(|opening| source.contains(opening))
        {
            return Ok(Self::Constant(source));
        }
        tokens::read(&source)?;
        let jinja = encode_context.environment();
        let mut used = Vec::from_iter(
            jinja
                .template_from_str(&source)
                .map_err(describe)?
                .undeclared_variables(false),
        );
        used.retain(|name| {
            !names.contains(&name.as_str()) && jinja.globals().all(|(global, _)| global != name)
        });
        if let Some(unknown) = used.iter().min() {
            bail!(
                "unknown variable `{unknown}`{}",
                suggestion(unknown, names.iter().copied())
            );
        }
        let inner = source
            .strip_prefix("{{")
            .and_then(|rest| rest.strip_suffix("}}"));
        // `{{ a }}{{ b }}` starts and ends like one value, but its inside is no expression.
        let is_expression = |inner: &&str| {
            jinja
                .template_from_str(&format!("{{% set value = {inner} %}}"))
                .is_ok()
        };
        Ok(match inner.map(without_trim_marks).filter(is_expression) {
            Some(expression) => Self::OneValue(expression.to_owned(), encode_context),
            None => Self::Text(source, encode_context),
        })
    }

    pub fn mentions(&self, variable: &str) -> bool {
        let names = |source: &str| {
            EncodeContext::Plain
                .environment()
                .template_from_str(source)
                .map(|template| template.undeclared_variables(false))
        };
        match self {
            Self::Constant(_) => false,
            Self::OneValue(expression, _) => {
                names(&format!("{{{{{expression}}}}}")).is_ok_and(|names| names.contains(variable))
            }
            Self::Text(source, _) => names(source).is_ok_and(|names| names.contains(variable)),
        }
    }

    pub fn is_constant(&self) -> bool {
        matches!(self, Self::Constant(_))
    }

    pub fn is_one_value(&self) -> bool {
        matches!(self, Self::OneValue(..))
    }

    /// `None` if the template is one value, and that is undefined or null.
    pub fn render(&self, context: &TemplateContext) -> Result<Option<String>> {
        let text = value::to_text(&self.evaluate(context)?);
        let is_url = matches!(
            self,
            Self::Text(_, EncodeContext::Url) | Self::OneValue(_, EncodeContext::Url)
        );
        Ok(if is_url {
            text.map(without_marks)
        } else {
            text
        })
    }

    /// With an item that has no id, `/orders/{{ item.id }}` must not become a request for all orders.
    pub fn render_url(&self, context: &TemplateContext) -> Result<Option<String>> {
        let Some(text) = value::to_text(&self.evaluate(context)?) else {
            return Ok(None);
        };
        let has_gap = text.is_empty()
            || text
                .split('?')
                .next()
                .is_some_and(|path| path.contains(EMPTY));
        if has_gap && ITEM_NAMES.iter().any(|name| self.mentions(name)) {
            bail!("a value for its path is missing or empty");
        }
        Ok(Some(without_marks(text)))
    }

    /// The text before the first tag.
    pub fn fixed_start(&self) -> &str {
        match self {
            Self::Constant(text) => text,
            Self::OneValue(..) => "",
            Self::Text(source, _) => source.split('{').next().unwrap_or_default(),
        }
    }

    /// Returns the value as JSON text, or `None` if it is `omit`.
    pub fn render_json(&self, context: &TemplateContext) -> Result<Option<String>> {
        let value = self.evaluate(context)?;
        Ok((!value::is_omitted(&value)).then(|| value::to_json(&value)))
    }

    fn evaluate(&self, TemplateContext(context): &TemplateContext) -> Result<Value> {
        match self {
            Self::Constant(text) => Ok(text.as_str().into()),
            Self::OneValue(expression, encode_context) => {
                let expression = encode_context.environment().compile_expression(expression);
                expression
                    .and_then(|expression| expression.eval(context.clone()))
                    .map_err(describe)
            }
            Self::Text(source, encode_context) => {
                let template = encode_context
                    .environment()
                    .template_from_str(source)
                    .map_err(describe)?;
                let mut output = BoundedOutput(Vec::new());
                template
                    .render_captured_to(context.clone(), &mut output)
                    .map_err(describe)?;
                Ok(String::from_utf8(output.0)?.into())
            }
        }
    }
}

struct BoundedOutput(Vec<u8>);

impl io::Write for BoundedOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_OUTPUT {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn without_marks(url: String) -> String {
    url.replace(EMPTY, "").replace(ENCODED, "%")
}

fn without_trim_marks(inner: &str) -> &str {
    let inner = inner.strip_prefix('-').unwrap_or(inner);
    inner.strip_suffix('-').unwrap_or(inner)
}

/// minijinja's own message names a template file, and may quote the source with its secrets.
fn describe(error: minijinja::Error) -> anyhow::Error {
    match error.detail() {
        _ if error.kind() == ErrorKind::OutOfFuel => {
            anyhow!("past the limit for a template: it takes more than {MAX_STEPS} steps")
        }
        _ if error.kind() == ErrorKind::WriteFailure => {
            anyhow!(
                "past the limit for a template: it writes more than {} MiB",
                MAX_OUTPUT >> 20
            )
        }
        Some(detail)
            if error.kind() == ErrorKind::InvalidOperation && detail.contains("undefined") =>
        {
            anyhow!(
                "{detail}; `watermark` and `cursor` have no value at first, so add `| default(…)`"
            )
        }
        Some(detail) if detail.starts_with("unknown ") => anyhow!("{detail}"),
        Some(detail) => anyhow!("{}: {detail}", error.kind()),
        None => anyhow!("{}", error.kind()),
    }
}
