//! Splits a template into [`Tokens`], and enforces the limits on its size. minijinja recurses for
//! each filter and operator, so a long expression would overflow the stack.

use std::ops::Range;

use anyhow::{Result, ensure};
use minijinja::machinery::{self, Token};

const MAX_TOKENS_IN_A_TAG: usize = 500;
const MAX_TAGS: usize = 10_000;
const MAX_ELIFS: usize = 100;

/// The tokens of a template, in order.
pub(super) struct Tokens<'a> {
    tokens: Vec<Token<'a>>,
    /// The bytes of the source that each token covers.
    ranges: Vec<Range<usize>>,
}

impl<'a> Tokens<'a> {
    /// Returns the number of tokens.
    pub fn count(&self) -> usize {
        self.tokens.len()
    }

    /// Returns the token at this index, or `None` past the end.
    pub fn get(&self, at: usize) -> Option<&Token<'a>> {
        self.tokens.get(at)
    }

    /// Returns the name or keyword at this index, if the token there is one.
    pub fn identifier(&self, at: usize) -> Option<&'a str> {
        match self.get(at)? {
            Token::Ident(name) => Some(name),
            _ => None,
        }
    }

    /// Returns, for each occurrence of a variable, whether its tag goes on to add a number to it or
    /// to shift it forward.
    pub fn forward_shifts_of(&self, variable: &str) -> Vec<bool> {
        let moves_forward = |tokens: &[Token]| match tokens {
            [Token::Plus, Token::Int(_), ..] => true,
            [Token::Ident("shift"), Token::ParenOpen, Token::Str(by), ..] => !by.starts_with('-'),
            _ => false,
        };
        let is_in_tag =
            |at: &usize| !matches!(self.tokens[*at], Token::VariableEnd | Token::BlockEnd);
        let is_shifted = |start: usize| {
            let mut rest_of_tag = (start..self.count()).take_while(is_in_tag);
            rest_of_tag.any(|at| moves_forward(&self.tokens[at..]))
        };
        let occurrences = (0..self.count()).filter(|at| self.identifier(*at) == Some(variable));
        occurrences.map(is_shifted).collect()
    }

    /// Returns the bytes of the source from the token `first` to the token `last`, inclusive.
    pub fn source_range(&self, first: usize, last: usize) -> Range<usize> {
        self.ranges[first].start..self.ranges[last].end
    }
}

/// Returns the tokens of a template, or fails if it is too large. It stops at the first syntax
/// error, and leaves it to the parser to report that.
pub(super) fn tokenize(source: &str) -> Result<Tokens<'_>> {
    let mut tokens = Vec::new();
    let mut ranges = Vec::new();
    let mut tags = 0;
    let mut elifs = 0;
    let mut tag_start = 0;
    let is_expression = false;
    let lexer = machinery::tokenize(source, is_expression, Default::default());
    for (token, span) in lexer.map_while(Result::ok) {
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
        tokens.push(token);
        ranges.push(span.start_offset as usize..span.end_offset as usize);
    }
    Ok(Tokens { tokens, ranges })
}
