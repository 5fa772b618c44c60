//! The fast path for hooks that only pick and compare members, like `[.id, .kind]`, `{id, at: .time}`
//! or `.state != "draft"`.
//!
//! A [`Template`] writes its one output straight from the text of a [`Record`]. Its methods return
//! `None` for anything unusual. The caller then runs jaq, which gives the result or the error.

use jaq_core::load::parse::{BinaryOp, Term};
use jaq_core::ops::Cmp;
use jaq_core::path::{Opt, Part};
use poller_sdk::__members;

use crate::dialect::{Tree, constant_name};
use crate::{json, normal_text};

/// The members of one object, which is read once for all of a template's paths.
#[derive(Default)]
pub struct Record<'a> {
    members: Vec<(&'a str, &'a str)>,
}

impl<'a> Record<'a> {
    /// Reads a text that is known to be JSON, and returns the record if that is a plain object.
    pub fn read(&mut self, text: &'a str) -> Option<&Self> {
        self.members.clear();
        __members::for_each(text, |name, value| self.members.push((name, value)))?;
        Some(self)
    }

    fn find(&self, first_name: &str, inner_names: &[String]) -> Option<&'a str> {
        // The last of a repeated name counts.
        let member = self.members.iter().rfind(|(name, _)| *name == first_name);
        let value = member.map_or("null", |(_, value)| value);
        inner_names.iter().try_fold(value, |text, name| match text {
            "null" => Some(text),
            _ => poller_sdk::member(text, name),
        })
    }
}

/// An expression that has exactly one output, and calls no filter.
pub enum Template {
    /// A series of member names: the first, and the others.
    Path(String, Vec<String>),
    /// A constant, as JSON.
    Literal(Vec<u8>),
    /// Each member has its name as JSON.
    Object(Vec<(Vec<u8>, Template)>),
    Array(Vec<Template>),
    Equal(Box<[Template; 2]>),
    Not(Box<Template>),
    And(Box<[Template; 2]>),
    Or(Box<[Template; 2]>),
    /// The operator `//`.
    Alternative(Box<[Template; 2]>),
}

impl Template {
    /// Returns the template that a tree is, or `None` if it is anything else.
    pub fn of(tree: &Tree) -> Option<Self> {
        Some(match tree {
            Term::Path(start, path) if matches!(**start, Term::Id) => Self::of_path(&path.0)?,
            Term::Str(..) => Self::Literal(quote(&constant_name(tree)?)),
            Term::Num(digits) if is_integer(digits.as_bytes()) => {
                Self::Literal(digits.as_bytes().into())
            }
            Term::Call(word @ ("null" | "true" | "false"), arguments) if arguments.is_empty() => {
                Self::Literal(word.as_bytes().into())
            }
            Term::Obj(members) => Self::of_object(members)?,
            Term::Arr(Some(inner)) => {
                let mut elements = Vec::new();
                Self::add_elements(inner, &mut elements)?;
                Self::Array(elements)
            }
            Term::BinOp(left, operator, right) => Self::of_binary(left, operator, right)?,
            _ => return None,
        })
    }

    fn of_path(steps: &[(Part<Tree>, Opt)]) -> Option<Self> {
        let mut names = steps.iter().map(|step| match step {
            (Part::Index(index), Opt::Essential) => constant_name(index),
            _ => None,
        });
        Some(Self::Path(names.next()??, names.collect::<Option<_>>()?))
    }

    fn of_object(members: &[(Tree, Option<Tree>)]) -> Option<Self> {
        let mut templates: Vec<(Vec<u8>, Self)> = Vec::new();
        for (name, value) in members {
            let name = constant_name(name)?;
            let quoted = quote(&name);
            if templates.iter().any(|(earlier, _)| *earlier == quoted) {
                return None;
            }
            let value = match value {
                Some(value) => Self::of(value)?,
                None => Self::Path(name, Vec::new()),
            };
            templates.push((quoted, value));
        }
        Some(Self::Object(templates))
    }

    fn add_elements(tree: &Tree, elements: &mut Vec<Self>) -> Option<()> {
        if let Term::BinOp(left, BinaryOp::Comma, right) = tree {
            Self::add_elements(left, elements)?;
            return Self::add_elements(right, elements);
        }
        elements.push(Self::of(tree)?);
        Some(())
    }

    fn of_binary(left: &Tree, operator: &BinaryOp<&str>, right: &Tree) -> Option<Self> {
        let left = Self::of(left)?;
        if let (BinaryOp::Pipe(None), Term::Call("not", arguments)) = (operator, right) {
            return arguments.is_empty().then(|| Self::Not(left.into()));
        }
        let operands = Box::new([left, Self::of(right)?]);
        Some(match operator {
            BinaryOp::Cmp(Cmp::Eq) => Self::Equal(operands),
            BinaryOp::Cmp(Cmp::Ne) => Self::Not(Self::Equal(operands).into()),
            BinaryOp::And => Self::And(operands),
            BinaryOp::Or => Self::Or(operands),
            BinaryOp::Alt => Self::Alternative(operands),
            _ => return None,
        })
    }

    /// Appends the output to `out`, or nothing if it returns `None`.
    pub fn append(&self, record: &Record, out: &mut Vec<u8>) -> Option<()> {
        let old_length = out.len();
        let result = self.write(record, out);
        if result.is_none() {
            out.truncate(old_length);
        }
        result
    }

    /// Returns whether jq takes the output as true. `scratch` is left as it was.
    pub fn test(&self, record: &Record, scratch: &mut Vec<u8>) -> Option<bool> {
        let start = scratch.len();
        self.append(record, scratch)?;
        let is_true = !matches!(&scratch[start..], b"null" | b"false");
        scratch.truncate(start);
        Some(is_true)
    }

    fn write(&self, record: &Record, out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Path(first, inner) => normal_text::write(record.find(first, inner)?, out).ok()?,
            Self::Literal(text) => out.extend_from_slice(text),
            Self::Object(members) => {
                out.push(b'{');
                for (index, (name, value)) in members.iter().enumerate() {
                    if index > 0 {
                        out.push(b',');
                    }
                    out.extend_from_slice(name);
                    out.push(b':');
                    value.write(record, out)?;
                }
                out.push(b'}');
            }
            Self::Array(elements) => {
                for (index, element) in elements.iter().enumerate() {
                    out.push(if index == 0 { b'[' } else { b',' });
                    element.write(record, out)?;
                }
                out.push(b']');
            }
            Self::Equal(operands) => write_boolean(are_equal(operands, record, out)?, out),
            Self::Not(operand) => write_boolean(!operand.test(record, out)?, out),
            Self::And(operands) => {
                let [left, right] = &**operands;
                write_boolean(left.test(record, out)? && right.test(record, out)?, out);
            }
            Self::Or(operands) => {
                let [left, right] = &**operands;
                write_boolean(left.test(record, out)? || right.test(record, out)?, out);
            }
            Self::Alternative(operands) => {
                let [left, right] = &**operands;
                let chosen = if left.test(record, out)? { left } else { right };
                chosen.write(record, out)?;
            }
        }
        Some(())
    }
}

/// Compares two outputs by their texts, unless equal values could have different ones.
fn are_equal(
    [left, right]: &[Template; 2],
    record: &Record,
    scratch: &mut Vec<u8>,
) -> Option<bool> {
    let start = scratch.len();
    left.write(record, scratch)?;
    let left_length = scratch.len() - start;
    right.write(record, scratch)?;
    let (left, right) = scratch[start..].split_at(left_length);
    let has_one_text = |text: &[u8]| matches!(text[0], b'"' | b'n' | b't' | b'f');
    let is_certain =
        has_one_text(left) || has_one_text(right) || (is_integer(left) && is_integer(right));
    let result = is_certain.then(|| left == right);
    scratch.truncate(start);
    result
}

/// Returns whether a text is a natural number as JSON writes it, and one that a double holds.
fn is_integer(text: &[u8]) -> bool {
    const MAX_EXACT_DIGITS: usize = 15;
    let has_leading_zero = text.len() > 1 && text[0] == b'0';
    text.len() <= MAX_EXACT_DIGITS && text.iter().all(u8::is_ascii_digit) && !has_leading_zero
}

fn write_boolean(value: bool, out: &mut Vec<u8>) {
    out.extend_from_slice(if value { b"true" } else { b"false" });
}

fn quote(text: &str) -> Vec<u8> {
    let mut quoted = Vec::new();
    json::append_string(text, &mut quoted);
    quoted
}
