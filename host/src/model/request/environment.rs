//! Sets up minijinja. Each [`EncodeContext`] has an [`Environment`] of its own, with poller's
//! filters and functions and a limit on the work of one rendering.

use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, UndefinedBehavior, Value};

use super::value::Omit;
use super::{EncodeContext, filters, kept};

/// One rendering may take this many steps of the template engine.
pub(super) const MAX_STEPS: u64 = 5_000_000;

static ENVIRONMENTS: LazyLock<[Environment; EncodeContext::ALL.len()]> =
    LazyLock::new(|| EncodeContext::ALL.map(build));

/// Returns the environment that encodes values for this context.
pub(super) fn environment(encode_context: EncodeContext) -> &'static Environment<'static> {
    &ENVIRONMENTS[encode_context as usize]
}

fn build(encode_context: EncodeContext) -> Environment<'static> {
    let mut jinja = Environment::new();
    let syntax = SyntaxConfig::builder().keep_trailing_newline(true).build();
    jinja.set_syntax(syntax.expect("the default delimiters are valid"));
    jinja.set_undefined_behavior(UndefinedBehavior::Chainable);
    jinja.set_fuel(Some(MAX_STEPS));
    jinja.set_formatter(move |output, _, value| {
        output.write_str(&encode_context.format_value(value))?;
        Ok(())
    });

    jinja.add_filter("tojson", move |value: &Value| {
        encode_context.tojson_filter(value)
    });
    jinja.add_filter("urlencode", move |value: Value| {
        encode_context.urlencode_filter(value)
    });
    jinja.add_filter("int", filters::int);
    jinja.add_filter("float", filters::float);
    jinja.add_filter("shift", filters::shift);
    jinja.add_filter("date", filters::date);
    jinja.add_global("omit", Value::from_object(Omit));
    jinja.add_function(kept::KEEP_FUNCTION, kept::keep);
    jinja
}
