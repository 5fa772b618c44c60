//! Values that a template works out once and then keeps.
//!
//! Until a source has a watermark, `watermark | default(now)` stands for one. If `now` moved on with
//! each empty poll, the items in between would be lost. So the template is rewritten to pass each
//! variable in such a default through a function, which answers from [`KeptValues`].

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use minijinja::machinery::Token;
use minijinja::value::Object;
use minijinja::{Environment, State, Value};
use sha2::{Digest, Sha256};

use super::template::ITEM_NAMES;
use super::{tokens, value};
use crate::base::json::Json;

/// The context's name for the [`KeptValues`]. No template can spell it.
pub const KEPT: &str = "kept values";
pub const FUNCTION: &str = "_kept";

/// The stored values, by a digest of their template and their place in it.
pub type Kept = BTreeMap<String, Json>;

/// The values that are `stored`, and those that templates have `used` since.
#[derive(Debug, Default)]
pub struct KeptValues {
    stored: Kept,
    used: Mutex<Kept>,
}

impl Object for KeptValues {}

impl KeptValues {
    pub fn new(stored: &Kept) -> Arc<Self> {
        Arc::new(Self {
            stored: stored.clone(),
            used: Mutex::default(),
        })
    }

    pub fn used(&self) -> Kept {
        self.used.lock().expect("no holder panics").clone()
    }
}

pub fn add_to(jinja: &mut Environment) {
    jinja.add_function(FUNCTION, |state: &State, name: &str, today: Value| {
        let Some(kept) = state
            .lookup(KEPT)
            .and_then(|kept| kept.downcast_object::<KeptValues>())
        else {
            return today;
        };
        let json = match kept.stored.get(name) {
            Some(json) => json.clone(),
            None if value::to_text(&today).is_none() => return today,
            // An API that dates in whole seconds gives an item of this second an earlier time.
            None if state.lookup("now").as_ref() == Some(&today) => {
                Json::of(&start_of_second(&today))
            }
            None => Json::stored(value::to_json(&today)),
        };
        let kept_value = value::from_json(&json);
        kept.used
            .lock()
            .expect("no holder panics")
            .insert(name.into(), json);
        kept_value
    });
}

fn start_of_second(now: &Value) -> String {
    let now = now.to_string();
    now.split_once('.')
        .map_or(now.clone(), |(seconds, _)| format!("{seconds}.000Z"))
}

type Tokens<'a> = [(Token<'a>, Range<usize>)];

/// Rewrites a template to keep the variables in whatever stands in for a missing `watermark`.
/// An edit of the text as it is `written` in the config starts afresh.
pub fn keep_defaults(source: String, written: &str) -> Result<String> {
    if !source.contains("watermark") {
        return Ok(source);
    }
    let tokens = tokens::read(&source)?;
    let is_watermark = |at: &usize| is_variable(&tokens, *at, &["watermark"]);
    let defaults = (0..tokens.len())
        .filter(is_watermark)
        .flat_map(|at| defaults_of(&tokens, at));
    Ok(rewrite(
        &source,
        &tokens,
        defaults.flatten().collect(),
        written,
    ))
}

/// Rewrites a template to keep all of its variables.
pub fn keep_all(source: String, written: &str) -> Result<String> {
    let tokens = tokens::read(&source)?;
    Ok(rewrite(
        &source,
        &tokens,
        (0..tokens.len()).collect(),
        written,
    ))
}

/// Returns the stretches of tokens that are used in place of the `watermark` at this index.
fn defaults_of(tokens: &Tokens, watermark: usize) -> Vec<Range<usize>> {
    let token = |at: usize| tokens.get(at).map(|(token, _)| token);
    let mut defaults = Vec::new();
    let mut at = watermark + 1;
    loop {
        match token(at) {
            Some(Token::Dot | Token::Pipe) => at += 2,
            Some(Token::ParenClose) => at += 1,
            Some(Token::ParenOpen | Token::BracketOpen) => {
                let end = end_of_group(tokens, at + 1);
                if matches!(token(at - 1), Some(Token::Ident("default" | "d"))) {
                    defaults.push(at..end);
                }
                at = end + 1;
            }
            Some(Token::Ident("is")) if matches!(token(at + 1), Some(Token::Ident("defined"))) => {
                at += 2;
            }
            _ => break,
        }
    }
    let is_condition = matches!(token(watermark - 1), Some(Token::Ident("if")));
    match token(at) {
        Some(Token::Ident("or")) => defaults.push(at..end_of_group(tokens, at)),
        Some(Token::Ident("else")) if is_condition => defaults.push(at..end_of_group(tokens, at)),
        Some(Token::BlockEnd) if is_condition => defaults.extend(else_block(tokens, at)),
        _ => {}
    }
    defaults
}

/// Returns the index of the bracket or the end of tag that closes what `start` is inside of.
fn end_of_group(tokens: &Tokens, start: usize) -> usize {
    let mut depth = 0;
    for (at, (token, _)) in tokens.iter().enumerate().skip(start) {
        match token {
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => depth += 1,
            Token::ParenClose | Token::BracketClose | Token::BraceClose if depth > 0 => depth -= 1,
            Token::ParenClose | Token::BracketClose | Token::BraceClose => return at,
            Token::VariableEnd | Token::BlockEnd => return at,
            _ => {}
        }
    }
    tokens.len()
}

/// Returns the tokens from `{% else %}` to `{% endif %}` of the `if` whose tag ends at `start`.
fn else_block(tokens: &Tokens, start: usize) -> Option<Range<usize>> {
    let (mut depth, mut otherwise) = (0, None);
    for (at, pair) in tokens.windows(2).enumerate().skip(start) {
        let (Token::BlockStart, Token::Ident(keyword)) = (&pair[0].0, &pair[1].0) else {
            continue;
        };
        match *keyword {
            "if" | "for" => depth += 1,
            "endif" | "endfor" if depth > 0 => depth -= 1,
            "else" if depth == 0 => otherwise = Some(at),
            "endif" => return Some(otherwise?..at),
            _ => {}
        }
    }
    None
}

fn is_variable(tokens: &Tokens, at: usize, names: &[&str]) -> bool {
    matches!(tokens[at].0, Token::Ident(name) if names.contains(&name))
        && !matches!(tokens[at - 1].0, Token::Dot | Token::Pipe)
        && !matches!(tokens.get(at + 1), Some((Token::Assign, _)))
}

/// Wraps each variable at one of the `places`, with the members that follow it.
fn rewrite(source: &str, tokens: &Tokens, places: BTreeSet<usize>, written: &str) -> String {
    let locals = tokens
        .windows(2)
        .filter_map(|pair| match (&pair[0].0, &pair[1].0) {
            (Token::Ident("set"), Token::Ident(name)) => Some(*name),
            _ => None,
        });
    let names: Vec<_> = ["now"]
        .into_iter()
        .chain(ITEM_NAMES)
        .chain(locals)
        .collect();
    let template = hex::encode(&Sha256::digest(written)[..8]);
    let (mut out, mut copied) = (String::new(), 0);
    for (number, at) in places
        .into_iter()
        .filter(|at| is_variable(tokens, *at, &names))
        .enumerate()
    {
        let mut last = at;
        while let [(Token::Dot, _), (Token::Ident(_), _), ..] = tokens[last + 1..] {
            last += 2;
        }
        let (start, end) = (tokens[at].1.start, tokens[last].1.end);
        let (before, variable) = (&source[copied..start], &source[start..end]);
        out += &format!("{before}{FUNCTION}('{template}-{number}', {variable})");
        copied = end;
    }
    out + &source[copied..]
}
