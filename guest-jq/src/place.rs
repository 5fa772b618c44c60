//! A [`Place`] is a path into a page, such as `.orders[].lines` or `$links.next`.

use std::fmt;
use std::rc::Rc;

use jaq_json::Val;

use crate::path::is_identifier;

#[derive(Clone, PartialEq)]
pub struct Place {
    pub root: Root,
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Root {
    Body,
    Links,
    Headers,
}

#[derive(Clone, PartialEq)]
pub enum Step {
    Name(String),
    Index(usize),
    Each,
}

impl Place {
    pub fn then(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    pub fn starts_with(&self, other: &Self) -> bool {
        self.root == other.root && self.steps.starts_with(&other.steps)
    }

    /// Returns the values at this place, starting from the value of its root.
    pub fn values<'v>(&self, root: &'v Val) -> Vec<&'v Val> {
        let follow = |values: Vec<&'v Val>, step| {
            values.into_iter().flat_map(|value| children(value, step)).collect()
        };
        self.steps.iter().fold(vec![root], follow)
    }

    /// Whether an object on the way lacks the member. A `null` on the way is present.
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

    /// Calls `change` on each value at this place.
    pub fn update(&self, root: &mut Val, change: &impl Fn(&mut Val)) {
        update(root, &self.steps, change);
    }
}

fn children<'v>(value: &'v Val, step: &Step) -> Vec<&'v Val> {
    match (value, step) {
        (Val::Obj(members), Step::Name(name)) => {
            Vec::from_iter(members.get(&Val::from(name.clone())))
        }
        (Val::Obj(members), Step::Each) => members.values().collect(),
        (Val::Arr(elements), Step::Index(index)) => Vec::from_iter(elements.get(*index)),
        (Val::Arr(elements), Step::Each) => elements.iter().collect(),
        _ => Vec::new(),
    }
}

fn update(value: &mut Val, steps: &[Step], change: &impl Fn(&mut Val)) {
    let Some((step, rest)) = steps.split_first() else { return change(value) };
    let children: Vec<&mut Val> = match (value, step) {
        (Val::Obj(members), Step::Name(name)) => {
            Vec::from_iter(Rc::make_mut(members).get_mut(&Val::from(name.clone())))
        }
        (Val::Obj(members), Step::Each) => Rc::make_mut(members).values_mut().collect(),
        (Val::Arr(elements), Step::Index(index)) => {
            Vec::from_iter(Rc::make_mut(elements).get_mut(*index))
        }
        (Val::Arr(elements), Step::Each) => Rc::make_mut(elements).iter_mut().collect(),
        _ => Vec::new(),
    };
    for child in children {
        update(child, rest, change);
    }
}

/// Writes the place as jq does.
impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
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
        let needs_dot = !text.starts_with(['.', '$']);
        write!(f, "{}{text}", if needs_dot { "." } else { "" })
    }
}
