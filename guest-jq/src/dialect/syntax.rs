//! Parses an expression into a [`Tree`] with jq's operator precedence.
//!
//! jaq's parser ranks some operators differently. So each chain of operators in its tree is
//! flattened into an [`OperatorChain`] and grouped again by [`Precedence`].

use std::mem::take;

use jaq_core::load::lex::{Lexer, StrPart, Tok, Token};
use jaq_core::load::parse::{BinaryOp, Parser, Term};
use jaq_core::ops::Math;
use poller_sdk::{Error, Result, anyhow, ensure};

use super::tree::{Operator, Tree, binary, children};
use crate::excerpt;

/// Returns the tree of an expression, or its first syntax error.
pub fn parse(text: &str) -> Result<Tree<'_>> {
    let mut tokens = Lexer::new(text).lex().map_err(|errors| {
        let (expected, found) = &errors[0];
        syntax_error(expected.as_str(), found)
    })?;
    let has_import = matches!(tokens.first(), Some(Token("import" | "include", _)));
    ensure!(!has_import, "an expression cannot import files");
    // An error is found before the marks are added, so that it quotes only the user's text.
    parse_tokens(&tokens, text)?;
    mark_parentheses(&mut tokens);
    let mut tree = parse_tokens(&tokens, text)?;
    regroup(&mut tree);
    Ok(tree)
}

fn parse_tokens<'a>(tokens: &[Token<&'a str>], text: &'a str) -> Result<Tree<'a>> {
    Parser::new(tokens)
        .parse(|parser| parser.term())
        .map_err(|errors| {
            let (expected, found) = &errors[0];
            match Token::opt_as_str(*found, text) {
                "?" | "?//" if text.contains("?//") => {
                    anyhow!("alternative patterns with `?//` are not supported; use `try` or `if`")
                }
                found => syntax_error(expected.as_str(), found),
            }
        })
}

fn syntax_error(expected: &str, found: &str) -> Error {
    match found {
        "" => anyhow!("expected {expected} at the end"),
        found => anyhow!("expected {expected} at `{}`", excerpt(found)),
    }
}

/// Turns `(x)` into `(x | .)`. The tree has no node for parentheses, and [`regroup`] must see them.
fn mark_parentheses(tokens: &mut [Token<&str>]) {
    for index in 0..tokens.len() {
        let is_parameter_list = matches!(tokens[..index], [.., Token("def", _), _]);
        let Token(text, kind) = &mut tokens[index];
        match kind {
            Tok::Block(inner) => {
                mark_parentheses(inner);
                if text.starts_with('(') && !is_parameter_list {
                    let closing = inner.len() - 1;
                    inner.splice(
                        closing..closing,
                        [Token("|", Tok::Sym), Token(".", Tok::Sym)],
                    );
                }
            }
            Tok::Str(parts) => {
                for part in parts {
                    if let StrPart::Term(block) = part {
                        mark_parentheses(std::slice::from_mut(block));
                    }
                }
            }
            _ => {}
        }
    }
}

/// Groups each chain of operators by jq's precedence, and drops the marks of parentheses.
fn regroup(tree: &mut Tree) {
    if matches!(tree, Term::BinOp(_, operator, _) if Precedence::of(operator).is_some()) {
        let mut chain = OperatorChain::default();
        chain.append(take(tree));
        for operand in &mut chain.operands {
            regroup(operand);
        }
        *tree = chain.into_tree();
        return;
    }
    for child in children(tree) {
        regroup(child);
    }
    if let Term::BinOp(left, BinaryOp::Pipe(None), right) = tree
        && matches!(**right, Term::Id)
    {
        *tree = take(left);
    }
}

/// How tightly an operator binds in jq, from loosest to tightest. In jaq, `%` binds tighter than
/// `*` and `/`, and `//` tighter than `=`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    Alternative,
    Assignment,
    Or,
    And,
    Comparison,
    Sum,
    Product,
}

impl Precedence {
    /// Returns the precedence of an operator, or `None` for `|` and `,`, on which jq and jaq agree.
    fn of(operator: &Operator) -> Option<Self> {
        Some(match operator {
            BinaryOp::Pipe(_) | BinaryOp::Comma => return None,
            BinaryOp::Alt => Self::Alternative,
            BinaryOp::Assign | BinaryOp::Update | BinaryOp::UpdateMath(_) | BinaryOp::UpdateAlt => {
                Self::Assignment
            }
            BinaryOp::Or => Self::Or,
            BinaryOp::And => Self::And,
            BinaryOp::Cmp(_) => Self::Comparison,
            BinaryOp::Math(Math::Add | Math::Sub) => Self::Sum,
            BinaryOp::Math(Math::Mul | Math::Div | Math::Rem) => Self::Product,
        })
    }

    fn is_right_associative(self) -> bool {
        matches!(self, Self::Alternative | Self::Assignment)
    }
}

/// A run like `a + b * c` without any grouping. Operator `n` stands after operand `n`.
#[derive(Default)]
struct OperatorChain<'a> {
    operands: Vec<Tree<'a>>,
    operators: Vec<Operator<'a>>,
}

impl<'a> OperatorChain<'a> {
    /// Appends the operands and operators of a tree, from left to right.
    fn append(&mut self, tree: Tree<'a>) {
        match tree {
            Term::BinOp(left, operator, right) if Precedence::of(&operator).is_some() => {
                self.append(*left);
                self.operators.push(operator);
                self.append(*right);
            }
            operand => self.operands.push(operand),
        }
    }

    fn into_tree(mut self) -> Tree<'a> {
        let Some(root) = self.root_index() else {
            return self.operands.remove(0);
        };
        let right = Self {
            operands: self.operands.split_off(root + 1),
            operators: self.operators.split_off(root + 1),
        };
        let operator = self.operators.remove(root);
        binary(self.into_tree(), operator, right.into_tree())
    }

    /// Returns the index of the operator that is applied last, or `None` if there is no operator.
    fn root_index(&self) -> Option<usize> {
        let loosest = self.operators.iter().filter_map(Precedence::of).min()?;
        let is_loosest = |operator| Precedence::of(operator) == Some(loosest);
        if loosest.is_right_associative() {
            self.operators.iter().position(is_loosest)
        } else {
            self.operators.iter().rposition(is_loosest)
        }
    }
}
