//! A template as tokens, and the limits on its size. minijinja recurses for each filter and
//! operator, so a long expression would overflow the stack.

use std::ops::Range;

use anyhow::{Result, ensure};
use minijinja::machinery::{Token, tokenize};

const MAX_TOKENS_IN_A_TAG: usize = 500;
const MAX_TAGS: usize = 10_000;
const MAX_ELIFS: usize = 100;

/// Returns the tokens and their places, up to the first syntax error. The parser names that.
pub fn read(source: &str) -> Result<Vec<(Token<'_>, Range<usize>)>> {
    let mut tokens = Vec::new();
    let (mut tags, mut elifs, mut tag_start) = (0, 0, 0);
    for (token, span) in tokenize(source, false, Default::default()).map_while(Result::ok) {
        match token {
            Token::VariableStart | Token::BlockStart => {
                tags += 1;
                tag_start = tokens.len();
            }
            Token::TemplateData(_) => tag_start = tokens.len(),
            Token::Ident("elif") => elifs += 1,
            _ => {}
        }
        ensure!(
            tags <= MAX_TAGS,
            "a template may have at most {MAX_TAGS} tags"
        );
        ensure!(
            elifs <= MAX_ELIFS,
            "a template may have at most {MAX_ELIFS} `elif`s"
        );
        ensure!(
            tokens.len() - tag_start <= MAX_TOKENS_IN_A_TAG,
            "one tag of a template may have at most {MAX_TOKENS_IN_A_TAG} names, values and signs"
        );
        tokens.push((token, span.start_offset as usize..span.end_offset as usize));
    }
    Ok(tokens)
}
