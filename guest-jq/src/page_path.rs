//! Paths into a page, such as `.orders[].lines` or `$links.next`.
//!
//! A [`PagePath`] starts at a [`Root`] and takes a series of [`Step`]s. The analysis of an
//! expression produces such paths, and the checks on rows and paging follow them in a parsed page.

use std::fmt;
use std::rc::Rc;

use jaq_json::Val;

use crate::json;
use crate::plain_path::is_identifier;

/// A path into the body, the links or the headers of a page. It may lead to several values.
#[derive(Clone, PartialEq)]
pub struct PagePath {
    pub root: Root,
    pub steps: Vec<Step>,
}

/// The part of a page at which a path starts.
#[derive(Clone, Copy, PartialEq)]
pub enum Root {
    Body,
    Links,
    Headers,
}

/// One step from a value to its children.
#[derive(Clone, PartialEq)]
pub enum Step {
    /// The step `.name` leads to a member of an object.
    Name(String),
    /// The step `[0]` leads to an element of an array.
    Index(usize),
    /// The step `[]` leads to every member or element.
    Each,
}

impl PagePath {
    /// Returns the path of the root itself.
    pub fn new(root: Root) -> Self {
        Self {
            root,
            steps: Vec::new(),
        }
    }

    /// Returns this path with one more step.
    pub fn join(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    /// Returns whether this path equals `prefix` or continues it.
    pub fn starts_with(&self, prefix: &Self) -> bool {
        self.root == prefix.root && self.steps.starts_with(&prefix.steps)
    }

    /// Returns the values at this path, given the value of its root.
    pub fn values<'v>(&self, root: &'v Val) -> Vec<&'v Val> {
        let mut values = vec![root];
        for step in &self.steps {
            values = values
                .into_iter()
                .flat_map(|value| children(value, step))
                .collect();
        }
        values
    }

    /// Returns whether an object along the path lacks the next member. A `null` counts as present.
    pub fn is_absent(&self, root: &Val) -> bool {
        let mut value = root;
        for step in &self.steps {
            match children(value, step).first() {
                Some(child) => value = child,
                None => return matches!((value, step), (Val::Obj(_), Step::Name(_))),
            }
        }
        false
    }

    /// Calls `change` on each value at this path.
    pub fn update(&self, root: &mut Val, change: &impl Fn(&mut Val)) {
        update(root, &self.steps, change);
    }
}

fn update(value: &mut Val, steps: &[Step], change: &impl Fn(&mut Val)) {
    match steps.split_first() {
        None => change(value),
        Some((step, rest)) => {
            for child in children_mut(value, step) {
                update(child, rest, change);
            }
        }
    }
}

fn children<'v>(value: &'v Val, step: &Step) -> Vec<&'v Val> {
    match (value, step) {
        (Val::Obj(members), Step::Name(name)) => json::member(members, name).into_iter().collect(),
        (Val::Obj(members), Step::Each) => members.values().collect(),
        (Val::Arr(elements), Step::Index(index)) => elements.get(*index).into_iter().collect(),
        (Val::Arr(elements), Step::Each) => elements.iter().collect(),
        _ => Vec::new(),
    }
}

fn children_mut<'v>(value: &'v mut Val, step: &Step) -> Vec<&'v mut Val> {
    match (value, step) {
        (Val::Obj(members), Step::Name(name)) => {
            let member = Rc::make_mut(members).get_mut(&Val::from(name.clone()));
            member.into_iter().collect()
        }
        (Val::Obj(members), Step::Each) => Rc::make_mut(members).values_mut().collect(),
        (Val::Arr(elements), Step::Index(index)) => {
            Rc::make_mut(elements).get_mut(*index).into_iter().collect()
        }
        (Val::Arr(elements), Step::Each) => Rc::make_mut(elements).iter_mut().collect(),
        _ => Vec::new(),
    }
}

/// Writes the path in jq's syntax.
impl fmt::Display for PagePath {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut text = String::from(match self.root {
            Root::Body => "",
            Root::Links => "$links",
            Root::Headers => "$headers",
        });
        for step in &self.steps {
            text += &match step {
                Step::Name(name) if is_identifier(name) => format!(".{name}"),
                Step::Name(name) => format!("[{}]", serde_json::Value::from(name.as_str())),
                Step::Index(index) => format!("[{index}]"),
                Step::Each => "[]".into(),
            };
        }
        if !text.starts_with(['.', '$']) {
            text.insert(0, '.');
        }
        formatter.write_str(&text)
    }
}
