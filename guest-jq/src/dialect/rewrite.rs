//! Rewrites the constructs in a [`Tree`] that jaq would run in another way than jq.
//!
//! Apart from assignments, the two differ only where a subexpression has no output or several. The
//! usual cure is to bind that subexpression to a variable first, which fixes the order of loops.

use std::mem::{replace, take};

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Term};
use jaq_core::ops::Math;
use jaq_core::path::{Opt, Part, Path};

use super::tree::{Operator, Tree, binary, bind, children, indexes_of};

// These variables have a `!` in their names, so that no expression can use them.
const OPERAND_VARIABLE: &str = "$!operand";
const INDEX_VARIABLES: [&str; 6] = ["$!1", "$!2", "$!3", "$!4", "$!5", "$!6"];

const ADD: Operator = BinaryOp::Math(Math::Add);

/// The name and the value of a member in an object literal. The shorthand `{id}` has no value.
type Member<'a> = (Tree<'a>, Option<Tree<'a>>);
/// A literal piece of a string, or an interpolation.
type StringPart<'a> = StrPart<&'a str, Tree<'a>>;

/// Rewrites a tree so that jaq gives the outputs that jq gives, in the same order.
pub fn rewrite(tree: &mut Tree) {
    for child in children(tree) {
        rewrite(child);
    }
    let original = take(tree);
    *tree = match original {
        Term::BinOp(left, operator, right) => rewrite_binary(*left, operator, *right),
        Term::Var("$__loc__") => Term::Call("_location", Vec::new()),
        Term::Fold(keyword, source, pattern, mut arguments) => {
            if let [_initial, update, ..] = &mut arguments[..] {
                rewrite_fold_update(keyword, update);
            }
            Term::Fold(keyword, source, pattern, arguments)
        }
        Term::Str(format, parts) if parts.len() > 1 && !parts.iter().all(is_single_part) => {
            rewrite_string(format, parts)
        }
        Term::Obj(members) if !members.iter().all(is_single_member) => rewrite_object(members),
        Term::Path(start, path) => rewrite_path(start, path),
        other => other,
    };
}

/// Rewrites an operation. jq finds all paths of an assignment first and then changes them, and it
/// loops over the outputs of a right operand outside those of the left.
fn rewrite_binary<'a>(left: Tree<'a>, operator: Operator<'a>, right: Tree<'a>) -> Tree<'a> {
    match operator {
        BinaryOp::Assign => Term::Call("_assign", vec![left, right]),
        BinaryOp::Update => Term::Call("_modify", vec![left, right]),
        BinaryOp::UpdateAlt => compound_assignment(left, BinaryOp::Alt, right),
        BinaryOp::UpdateMath(math) => compound_assignment(left, BinaryOp::Math(math), right),
        BinaryOp::Math(_) | BinaryOp::Cmp(_)
            if !has_one_output(&left) && !matches!(right, Term::Num(_) | Term::Var(_)) =>
        {
            let operation = binary(left, operator, Term::Var(OPERAND_VARIABLE));
            bind(right, OPERAND_VARIABLE, operation)
        }
        _ => binary(left, operator, right),
    }
}

/// Returns `operand as $x | paths |= . + $x` for `paths += operand`, and so for each `operator`.
fn compound_assignment<'a>(paths: Tree<'a>, operator: Operator<'a>, operand: Tree<'a>) -> Tree<'a> {
    let update = binary(Term::Id, operator, Term::Var(OPERAND_VARIABLE));
    let assignment = Term::Call("_modify", vec![paths, update]);
    bind(operand, OPERAND_VARIABLE, assignment)
}

/// Gives the update of a `reduce` or `foreach` one output. In jq, each step of a fold goes on from
/// one state, however many outputs it has.
fn rewrite_fold_update(keyword: &str, update: &mut Tree) {
    if has_one_output(update) {
        return;
    }
    let wrapper = if keyword == "reduce" {
        "_last_or_null"
    } else {
        "_only_output"
    };
    let original = take(update);
    *update = Term::Call(wrapper, vec![original]);
}

/// Turns a string into the sum of its parts, so that its interpolations loop as the operands of `+`
/// do.
fn rewrite_string<'a>(format: Option<&'a str>, parts: Vec<StringPart<'a>>) -> Tree<'a> {
    parts
        .into_iter()
        .map(|part| Term::Str(format, vec![part]))
        .reduce(|left, right| rewrite_binary(left, ADD, right))
        .unwrap_or_default()
}

/// Turns an object into a sum of objects with one member each, which are evaluated from left to
/// right. jaq would drop the error of a name or a value if a later one has no output.
fn rewrite_object(members: Vec<Member>) -> Tree {
    let prepend = |rest, first| {
        let sum = binary(Term::Var(OPERAND_VARIABLE), ADD, rest);
        bind(first, OPERAND_VARIABLE, sum)
    };
    members
        .into_iter()
        .rev()
        .map(object_of_one_member)
        .reduce(prepend)
        .unwrap_or_default()
}

fn object_of_one_member((name, value): Member) -> Tree {
    if value.is_none() {
        return Term::Obj(vec![(name, None)]);
    }
    let object = Term::Obj(vec![(Term::Var(OPERAND_VARIABLE), value)]);
    bind(name, OPERAND_VARIABLE, object)
}

/// Binds the indexes that may not have one output around the path. In jq, the outputs of the last
/// index are the outermost loop.
fn rewrite_path<'a>(start: Box<Tree<'a>>, mut path: Path<Tree<'a>>) -> Tree<'a> {
    let indexes = path.0.iter_mut().flat_map(|(part, _)| indexes_of(part));
    let looping_indexes = indexes.filter(|index| !has_one_output(index));
    let mut bindings = Vec::new();
    for (index, variable) in looping_indexes.zip(INDEX_VARIABLES) {
        let source = replace(index, Term::Var(variable));
        bindings.push((source, variable));
    }
    let mut tree = Term::Path(start, path);
    for (source, variable) in bindings {
        tree = bind(source, variable, tree);
    }
    tree
}

/// Returns whether a tree plainly gives one output, or fails. Such a tree needs no rewriting.
fn has_one_output(tree: &Tree) -> bool {
    match tree {
        Term::Id | Term::Num(_) | Term::Var(_) | Term::Arr(_) | Term::Call("_modify", _) => true,
        Term::Call("_assign", arguments) => arguments.last().is_some_and(has_one_output),
        Term::Str(_, parts) => parts.iter().all(is_single_part),
        Term::Neg(inner) => has_one_output(inner),
        Term::BinOp(_, BinaryOp::Comma, _) => false,
        Term::BinOp(left, _, right) => has_one_output(left) && has_one_output(right),
        Term::Obj(members) => members.iter().all(is_single_member),
        Term::Path(start, path) => has_one_output(start) && path.0.iter().all(is_single_step),
        _ => false,
    }
}

/// Returns whether a member's name and value each plainly give one output.
fn is_single_member((name, value): &Member) -> bool {
    has_one_output(name) && value.as_ref().is_none_or(has_one_output)
}

/// Returns whether a part of a string plainly gives one output.
fn is_single_part(part: &StringPart) -> bool {
    match part {
        StrPart::Term(tree) => has_one_output(tree),
        _ => true,
    }
}

/// Returns whether a step of a path plainly gives one output.
fn is_single_step(step: &(Part<Tree>, Opt)) -> bool {
    match step {
        (Part::Index(index), Opt::Essential) => has_one_output(index),
        _ => false,
    }
}
