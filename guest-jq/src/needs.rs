//! Finds the parts of its input that an expression can read, so that the others need not be parsed.
//!
//! [`Needs::of`] goes through a syntax tree from its outputs back to its input. Wherever it cannot
//! tell, the answer is [`Needs::Whole`].

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Pattern, Term};
use jaq_core::path::{Opt, Part};
use jaq_json::{Map, Val};
use poller_sdk::{__members, Result};

use crate::dialect::{Tree, constant_name};
use crate::json;

/// The parts of a value that matter.
#[derive(Clone, Debug, PartialEq)]
pub enum Needs {
    Whole,
    /// If the value is an object, only these members matter. Any other value matters as a whole.
    Members(Vec<Member>),
}

/// One member that matters.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    name: String,
    /// The name as a jq value, which each projection shares.
    key: Val,
    needs: Needs,
}

impl Needs {
    /// No member matters.
    pub const NOTHING: Self = Self::Members(Vec::new());

    /// Returns what a tree needs of its input, if all of its outputs matter.
    pub fn of(tree: &Tree) -> Self {
        Self::for_output(tree, Self::Whole)
    }

    /// Returns what a tree needs of its input, if this much of each `output` matters.
    fn for_output(tree: &Tree, output: Self) -> Self {
        match tree {
            Term::Id => output,
            Term::Num(_) | Term::Var(_) | Term::Arr(None) => Self::NOTHING,
            Term::Path(start, path) => Self::of_path(start, &path.0, output),
            Term::Arr(Some(inner)) | Term::Neg(inner) => Self::of(inner),
            Term::Obj(members) => Self::union(members.iter().map(Self::of_member)),
            Term::Str(_, parts) if !parts.is_empty() => Self::of_interpolations(parts),
            Term::Str(None, _) => Self::NOTHING,
            Term::BinOp(left, operator, right) => Self::of_binary(left, operator, right, output),
            Term::Call("empty" | "null" | "true" | "false", arguments) if arguments.is_empty() => {
                Self::NOTHING
            }
            Term::Call("select", arguments) if arguments.len() == 1 => {
                Self::of(&arguments[0]).and(output)
            }
            Term::TryCatch(body, None) => Self::for_output(body, output),
            Term::IfThenElse(branches, otherwise) => {
                let conditions = branches.iter().map(|(condition, _)| Self::of(condition));
                let otherwise = otherwise.as_deref().unwrap_or(&Term::Id);
                let bodies = branches.iter().map(|(_, body)| body).chain([otherwise]);
                let outputs = bodies.map(|body| Self::for_output(body, output.clone()));
                Self::union(conditions.chain(outputs))
            }
            _ => Self::Whole,
        }
    }

    fn of_path(start: &Tree, steps: &[(Part<Tree>, Opt)], output: Self) -> Self {
        let mut needs = output;
        // An index is computed from the input of the whole path.
        let mut indexes = Vec::new();
        for (part, _) in steps.iter().rev() {
            if let Part::Index(index) = part
                && let Some(name) = constant_name(index)
            {
                needs = Self::member(name, needs);
                continue;
            }
            match part {
                Part::Index(index) => indexes.push(index),
                Part::Range(from, to) => indexes.extend(from.iter().chain(to)),
            }
            needs = Self::Whole;
        }
        Self::for_output(start, needs).and(Self::union(indexes.into_iter().map(Self::of)))
    }

    fn of_member((name, value): &(Tree, Option<Tree>)) -> Self {
        match (value, constant_name(name)) {
            (Some(value), _) => Self::of(name).and(Self::of(value)),
            // `{id}` is short for `{id: .id}`.
            (None, Some(name)) => Self::member(name, Self::Whole),
            (None, None) if matches!(name, Term::Var(_)) => Self::NOTHING,
            (None, None) => Self::Whole,
        }
    }

    fn of_interpolations(parts: &[StrPart<&str, Tree>]) -> Self {
        Self::union(parts.iter().map(|part| match part {
            StrPart::Term(tree) => Self::of(tree),
            _ => Self::NOTHING,
        }))
    }

    fn of_binary(left: &Tree, operator: &BinaryOp<&str>, right: &Tree, output: Self) -> Self {
        match operator {
            BinaryOp::Pipe(None) => Self::for_output(left, Self::for_output(right, output)),
            BinaryOp::Pipe(Some(Pattern::Var(_))) => {
                Self::of(left).and(Self::for_output(right, output))
            }
            BinaryOp::Comma | BinaryOp::Alt => {
                Self::for_output(left, output.clone()).and(Self::for_output(right, output))
            }
            BinaryOp::Math(_) | BinaryOp::Cmp(_) | BinaryOp::And | BinaryOp::Or => {
                Self::of(left).and(Self::of(right))
            }
            _ => Self::Whole,
        }
    }

    fn member(name: String, needs: Self) -> Self {
        let key = name.clone().into();
        Self::Members(vec![Member { name, key, needs }])
    }

    /// Returns all that matters to any of the `parts`.
    fn union(parts: impl IntoIterator<Item = Self>) -> Self {
        parts.into_iter().fold(Self::NOTHING, Self::and)
    }

    fn and(self, other: Self) -> Self {
        let (Self::Members(mut members), Self::Members(others)) = (self, other) else {
            return Self::Whole;
        };
        for mut added in others {
            if let Some(index) = members.iter().position(|known| known.name == added.name) {
                added.needs = added.needs.and(members.swap_remove(index).needs);
            }
            members.push(added);
        }
        Self::Members(members)
    }

    /// Returns whether anything matters of the value that these `names` lead to.
    pub fn includes(&self, names: &[String]) -> bool {
        match (self, names) {
            (Self::Whole, _) => true,
            (Self::Members(members), []) => !members.is_empty(),
            (Self::Members(members), [name, rest @ ..]) => members.iter().any(|member| {
                member.name == *name && (rest.is_empty() || member.needs.includes(rest))
            }),
        }
    }

    /// Parses what matters of a text that is known to be JSON.
    pub fn project(&self, text: &str) -> Result<Val> {
        let Self::Members(members) = self else {
            return json::read_valid(text);
        };
        let mut object = Map::with_capacity_and_hasher(members.len(), Default::default());
        let mut failure = None;
        let is_plain_object = __members::for_each(text, |name, value| {
            let Some(member) = members.iter().find(|member| member.name == name) else {
                return;
            };
            match member.needs.project(value) {
                Ok(value) => drop(object.insert(member.key.clone(), value)),
                Err(error) => failure = Some(error),
            }
        });
        match (is_plain_object, failure) {
            (None, _) => json::read_valid(text),
            (Some(()), Some(error)) => Err(error),
            (Some(()), None) => Ok(Val::obj(object)),
        }
    }
}
