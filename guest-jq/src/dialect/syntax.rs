//! Parses an expression as jq does, and rewrites the constructs that jaq would run in another way.

use std::mem::take;

use jaq_core::load::lex::{Lexer, StrPart, Tok, Token};
use jaq_core::load::parse::{BinaryOp, Parser, Pattern, Term};
use jaq_core::ops::Math;
use jaq_core::path::{Opt, Part};
use poller_sdk::{Error, Result, anyhow, ensure};

use super::Signature;
use crate::excerpt;

pub type Tree<'a> = Term<&'a str>;
type Operator<'a> = BinaryOp<&'a str>;

/// Variables of the rewriting, which no expression can spell.
const OPERAND: &str = "$!operand";
const INDEXES: [&str; 6] = ["$!1", "$!2", "$!3", "$!4", "$!5", "$!6"];

pub fn parse(text: &str) -> Result<Tree<'_>> {
    let mut tokens =
        Lexer::new(text).lex().map_err(|errors| syntax_error(errors[0].0.as_str(), errors[0].1))?;
    let imports = matches!(tokens.first(), Some(Token("import" | "include", _)));
    ensure!(!imports, "an expression cannot import files");
    // An error is found before the marks are added, so that it quotes only the user's text.
    parse_tokens(&tokens, text)?;
    mark_parentheses(&mut tokens);
    let mut tree = parse_tokens(&tokens, text)?;
    regroup(&mut tree);
    Ok(tree)
}

fn parse_tokens<'a>(tokens: &[Token<&'a str>], text: &'a str) -> Result<Tree<'a>> {
    Parser::new(tokens).parse(|parser| parser.term()).map_err(|errors| {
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
        let is_parameter_list = index >= 2 && tokens[index - 2].0 == "def";
        let Token(text, kind) = &mut tokens[index];
        match kind {
            Tok::Block(inner) => {
                mark_parentheses(inner);
                if text.starts_with('(') && !is_parameter_list {
                    let closing = inner.len() - 1;
                    inner.splice(closing..closing, [Token("|", Tok::Sym), Token(".", Tok::Sym)]);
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

/// Returns how tightly an operator binds in jq. In jaq, `%` binds tighter than `*` and `/`, and
/// `//` tighter than `=`. Both agree on `|` and `,`, which have no level here.
fn level(operator: &Operator) -> Option<u8> {
    Some(match operator {
        BinaryOp::Pipe(_) | BinaryOp::Comma => return None,
        BinaryOp::Alt => 0,
        BinaryOp::Assign | BinaryOp::Update | BinaryOp::UpdateMath(_) | BinaryOp::UpdateAlt => 1,
        BinaryOp::Or => 2,
        BinaryOp::And => 3,
        BinaryOp::Cmp(_) => 4,
        BinaryOp::Math(Math::Add | Math::Sub) => 5,
        BinaryOp::Math(Math::Mul | Math::Div | Math::Rem) => 6,
    })
}

/// Groups each run of operators by jq's precedence, and drops the marks of parentheses.
fn regroup(tree: &mut Tree) {
    if matches!(tree, Term::BinOp(_, operator, _) if level(operator).is_some()) {
        let (mut operands, mut operators) = (Vec::new(), Vec::new());
        flatten(take(tree), &mut operands, &mut operators);
        operands.iter_mut().for_each(regroup);
        *tree = group(operands, operators);
        return;
    }
    children(tree).into_iter().for_each(regroup);
    if let Term::BinOp(left, BinaryOp::Pipe(None), right) = tree
        && matches!(**right, Term::Id)
    {
        *tree = take(left);
    }
}

fn flatten<'a>(tree: Tree<'a>, operands: &mut Vec<Tree<'a>>, operators: &mut Vec<Operator<'a>>) {
    match tree {
        Term::BinOp(left, operator, right) if level(&operator).is_some() => {
            flatten(*left, operands, operators);
            operators.push(operator);
            flatten(*right, operands, operators);
        }
        operand => operands.push(operand),
    }
}

fn group<'a>(mut operands: Vec<Tree<'a>>, mut operators: Vec<Operator<'a>>) -> Tree<'a> {
    let Some(loosest) = operators.iter().filter_map(level).min() else { return operands.remove(0) };
    let mut places = (0..operators.len()).filter(|at| level(&operators[*at]) == Some(loosest));
    let groups_to_the_right = loosest <= 1;
    let at = if groups_to_the_right { places.next() } else { places.next_back() };
    let at = at.expect("the loosest operator is among them");
    let right = group(operands.split_off(at + 1), operators.split_off(at + 1));
    let operator = operators.remove(at);
    binary(group(operands, operators), operator, right)
}

/// Rewrites a tree so that jaq gives the outputs that jq gives, in the same order.
pub fn rewrite(tree: &mut Tree) {
    children(tree).into_iter().for_each(rewrite);
    *tree = match take(tree) {
        Term::BinOp(left, operator, right) => operation(*left, operator, *right),
        Term::Var("$__loc__") => Term::Call("_location", Vec::new()),
        // In jq, each step of a fold goes on from one state, however many outputs it has.
        Term::Fold(kind, source, pattern, mut steps) => {
            if let Some(update) = steps.get_mut(1).filter(|update| !has_one_output(update)) {
                let wrapper = if kind == "reduce" { "_last_or_null" } else { "_only_output" };
                *update = Term::Call(wrapper, vec![take(update)]);
            }
            Term::Fold(kind, source, pattern, steps)
        }
        Term::Str(format, parts) if parts.len() > 1 && parts.iter().any(varies) => {
            let pieces = parts.into_iter().map(|part| Term::Str(format, vec![part]));
            let join = |left, right| operation(left, BinaryOp::Math(Math::Add), right);
            pieces.reduce(join).unwrap_or_default()
        }
        // jaq would drop the error of a name or a value if a later one has no output.
        Term::Obj(members) if !members.iter().all(is_one_member) => {
            let singles = members.into_iter().rev().map(|(name, value)| match value {
                Some(_) => bind(name, OPERAND, Term::Obj(vec![(Term::Var(OPERAND), value)])),
                None => Term::Obj(vec![(name, None)]),
            });
            let prepend = |rest, first| {
                bind(first, OPERAND, binary(Term::Var(OPERAND), BinaryOp::Math(Math::Add), rest))
            };
            singles.reduce(prepend).unwrap_or_default()
        }
        // In jq, the outputs of the last index are the outermost loop.
        Term::Path(start, mut path) => {
            let indexes = path.0.iter_mut().flat_map(|(part, _)| indexes_of(part));
            let varying = indexes.filter(|index| !has_one_output(index)).zip(INDEXES);
            let bindings: Vec<_> = varying
                .map(|(index, name)| (std::mem::replace(index, Term::Var(name)), name))
                .collect();
            let bind_around = |body, (index, name)| bind(index, name, body);
            bindings.into_iter().fold(Term::Path(start, path), bind_around)
        }
        other => other,
    };
}

/// jq finds all paths of an assignment first and then changes them, and it loops over the outputs
/// of a right operand outside those of the left.
fn operation<'a>(left: Tree<'a>, operator: Operator<'a>, right: Tree<'a>) -> Tree<'a> {
    let modify = |paths, update| Term::Call("_modify", vec![paths, update]);
    let operand = || Term::Var(OPERAND);
    let body = match operator {
        BinaryOp::Update => return modify(left, right),
        BinaryOp::Assign => return Term::Call("_assign", vec![left, right]),
        BinaryOp::UpdateAlt => modify(left, binary(Term::Id, BinaryOp::Alt, operand())),
        BinaryOp::UpdateMath(math) => {
            modify(left, binary(Term::Id, BinaryOp::Math(math), operand()))
        }
        BinaryOp::Math(_) | BinaryOp::Cmp(_)
            if !has_one_output(&left) && !matches!(right, Term::Num(_) | Term::Var(_)) =>
        {
            binary(left, operator, operand())
        }
        _ => return binary(left, operator, right),
    };
    bind(right, OPERAND, body)
}

fn binary<'a>(left: Tree<'a>, operator: Operator<'a>, right: Tree<'a>) -> Tree<'a> {
    Term::BinOp(left.into(), operator, right.into())
}

fn bind<'a>(source: Tree<'a>, variable: &'a str, body: Tree<'a>) -> Tree<'a> {
    binary(source, BinaryOp::Pipe(Some(Pattern::Var(variable))), body)
}

/// Whether a tree plainly gives one output, or fails. Such a tree needs no rewriting.
fn has_one_output(tree: &Tree) -> bool {
    match tree {
        Term::Id | Term::Num(_) | Term::Var(_) | Term::Arr(_) | Term::Call("_modify", _) => true,
        Term::Call("_assign", arguments) => arguments.last().is_some_and(has_one_output),
        Term::Str(_, parts) => !parts.iter().any(varies),
        Term::Neg(inner) => has_one_output(inner),
        Term::BinOp(_, BinaryOp::Comma, _) => false,
        Term::BinOp(left, _, right) => has_one_output(left) && has_one_output(right),
        Term::Obj(members) => members.iter().all(is_one_member),
        Term::Path(start, path) => {
            let is_lookup = |step: &(Part<Tree>, Opt)| matches!(step, (Part::Index(index), Opt::Essential) if has_one_output(index));
            has_one_output(start) && path.0.iter().all(is_lookup)
        }
        _ => false,
    }
}

fn is_one_member((name, value): &(Tree, Option<Tree>)) -> bool {
    has_one_output(name) && value.iter().all(has_one_output)
}

fn varies(part: &StrPart<&str, Tree>) -> bool {
    matches!(part, StrPart::Term(tree) if !has_one_output(tree))
}

/// Returns the filters that a tree calls.
pub fn calls<'a>(tree: &mut Tree<'a>) -> Vec<Signature<'a>> {
    let own = match tree {
        Term::Call(name, arguments) => Some((*name, arguments.len())),
        Term::Str(Some(format), _) => Some((*format, 0)),
        _ => None,
    };
    own.into_iter().chain(children(tree).into_iter().flat_map(calls)).collect()
}

fn children<'t, 'a>(tree: &'t mut Tree<'a>) -> Vec<&'t mut Tree<'a>> {
    match tree {
        Term::Id
        | Term::Recurse
        | Term::Num(_)
        | Term::Var(_)
        | Term::Break(_)
        | Term::Arr(None) => Vec::new(),
        Term::Arr(Some(inner)) | Term::Neg(inner) | Term::Label(_, inner) => vec![inner],
        Term::Call(_, arguments) => arguments.iter_mut().collect(),
        Term::Str(_, parts) => parts
            .iter_mut()
            .filter_map(|part| match part {
                StrPart::Term(inner) => Some(inner),
                _ => None,
            })
            .collect(),
        Term::Obj(members) => {
            members.iter_mut().flat_map(|(name, value)| [name].into_iter().chain(value)).collect()
        }
        Term::BinOp(left, BinaryOp::Pipe(Some(pattern)), right) => {
            [&mut **left, right].into_iter().chain(names_in(pattern)).collect()
        }
        Term::BinOp(left, _, right) => vec![left, right],
        Term::Fold(_, source, pattern, steps) => {
            [&mut **source].into_iter().chain(names_in(pattern)).chain(steps).collect()
        }
        Term::TryCatch(body, handler) => {
            [&mut **body].into_iter().chain(handler.as_deref_mut()).collect()
        }
        Term::IfThenElse(branches, otherwise) => branches
            .iter_mut()
            .flat_map(|(condition, branch)| [condition, branch])
            .chain(otherwise.as_deref_mut())
            .collect(),
        Term::Def(definitions, rest) => {
            let bodies = definitions.iter_mut().map(|definition| &mut definition.body);
            bodies.chain([&mut **rest]).collect()
        }
        Term::Path(start, path) => {
            let indexes = path.0.iter_mut().flat_map(|(part, _)| indexes_of(part));
            [&mut **start].into_iter().chain(indexes).collect()
        }
    }
}

fn indexes_of<'t, 'a>(part: &'t mut Part<Tree<'a>>) -> Vec<&'t mut Tree<'a>> {
    match part {
        Part::Index(index) => vec![index],
        Part::Range(from, to) => to.iter_mut().chain(from).collect(),
    }
}

/// Returns the expressions that name the members in a pattern like `{(.name): $value}`.
fn names_in<'t, 'a>(pattern: &'t mut Pattern<&'a str>) -> Vec<&'t mut Tree<'a>> {
    match pattern {
        Pattern::Var(_) => Vec::new(),
        Pattern::Arr(elements) => elements.iter_mut().flat_map(names_in).collect(),
        Pattern::Obj(members) => {
            let of_member =
                |(name, inner): &'t mut (_, _)| [name].into_iter().chain(names_in(inner));
            members.iter_mut().flat_map(of_member).collect()
        }
    }
}
