//! Helpers that build and walk jaq's syntax [`Tree`].

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Pattern, Term};
use jaq_core::path::Part;

/// The syntax tree of an expression, which borrows from its text.
pub type Tree<'a> = Term<&'a str>;
/// A binary operator in a [`Tree`].
pub type Operator<'a> = BinaryOp<&'a str>;
/// A filter's name and the number of its arguments.
pub type Signature<'a> = (&'a str, usize);

/// Returns the tree of `left operator right`.
pub fn binary<'a>(left: Tree<'a>, operator: Operator<'a>, right: Tree<'a>) -> Tree<'a> {
    Term::BinOp(left.into(), operator, right.into())
}

/// Returns the tree of `source as $variable | body`.
pub fn bind<'a>(source: Tree<'a>, variable: &'a str, body: Tree<'a>) -> Tree<'a> {
    binary(source, BinaryOp::Pipe(Some(Pattern::Var(variable))), body)
}

/// Returns the text of a tree that is a string with nothing interpolated, like the index of `.name`.
pub fn constant_name(tree: &Tree) -> Option<String> {
    let Term::Str(None, parts) = tree else {
        return None;
    };
    let mut name = String::new();
    for part in parts {
        match part {
            StrPart::Str(text) => name.push_str(text),
            StrPart::Char(character) => name.push(*character),
            StrPart::Term(_) => return None,
        }
    }
    Some(name)
}

/// Returns the filters that a tree calls, at any depth. The tree is not changed; it is mutable
/// only because [`children`] needs that.
pub fn calls<'a>(tree: &mut Tree<'a>) -> Vec<Signature<'a>> {
    let mut signatures = Vec::new();
    match tree {
        Term::Call(name, arguments) => signatures.push((*name, arguments.len())),
        Term::Str(Some(format), _) => signatures.push((*format, 0)),
        _ => {}
    }
    for child in children(tree) {
        signatures.extend(calls(child));
    }
    signatures
}

/// Returns the trees that stand directly in a tree.
pub fn children<'t, 'a>(tree: &'t mut Tree<'a>) -> Vec<&'t mut Tree<'a>> {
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
        Term::Obj(members) => members
            .iter_mut()
            .flat_map(|(name, value)| [name].into_iter().chain(value))
            .collect(),
        Term::BinOp(left, BinaryOp::Pipe(Some(pattern)), right) => [&mut **left, right]
            .into_iter()
            .chain(pattern_keys(pattern))
            .collect(),
        Term::BinOp(left, _, right) => vec![left, right],
        Term::Fold(_, source, pattern, steps) => [&mut **source]
            .into_iter()
            .chain(pattern_keys(pattern))
            .chain(steps)
            .collect(),
        Term::TryCatch(body, handler) => [&mut **body]
            .into_iter()
            .chain(handler.as_deref_mut())
            .collect(),
        Term::IfThenElse(branches, otherwise) => branches
            .iter_mut()
            .flat_map(|(condition, branch)| [condition, branch])
            .chain(otherwise.as_deref_mut())
            .collect(),
        Term::Def(definitions, rest) => {
            let bodies = definitions
                .iter_mut()
                .map(|definition| &mut definition.body);
            bodies.chain([&mut **rest]).collect()
        }
        Term::Path(start, path) => {
            let indexes = path.0.iter_mut().flat_map(|(part, _)| indexes_of(part));
            [&mut **start].into_iter().chain(indexes).collect()
        }
    }
}

/// Returns the index of one step of a path, or the bounds of a slice with the end first.
pub fn indexes_of<'t, 'a>(part: &'t mut Part<Tree<'a>>) -> Vec<&'t mut Tree<'a>> {
    match part {
        Part::Index(index) => vec![index],
        Part::Range(from, to) => to.iter_mut().chain(from).collect(),
    }
}

/// Returns the expressions that name the members in a pattern like `{(.name): $value}`.
fn pattern_keys<'t, 'a>(pattern: &'t mut Pattern<&'a str>) -> Vec<&'t mut Tree<'a>> {
    match pattern {
        Pattern::Var(_) => Vec::new(),
        Pattern::Arr(elements) => elements.iter_mut().flat_map(pattern_keys).collect(),
        Pattern::Obj(members) => {
            let mut keys = Vec::new();
            for (key, inner) in members {
                keys.push(key);
                keys.extend(pattern_keys(inner));
            }
            keys
        }
    }
}
