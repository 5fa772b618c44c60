//! A `split` like `.data.items[] | select(.ok) | {id}` treats each record of one list by itself.
//! A [`Pipeline`] is such a hook taken apart, and a [`RecordFilter`] runs it on one record's text.

use jaq_core::load::parse::{BinaryOp, Term};
use jaq_core::path::{Part, Path};

use crate::dialect::{self, Tree, constant_name};
use crate::record_filter::RecordFilter;

/// A hook that is `PATH[]`, perhaps piped into more.
pub struct Pipeline<'a> {
    text: &'a str,
    /// The names that lead to the list.
    pub names: Vec<String>,
    /// The filters that each record goes through, in order.
    stages: Vec<Tree<'a>>,
}

impl<'a> Pipeline<'a> {
    /// Returns the pipeline that an expression is, or `None` if it is anything else.
    pub fn parse(text: &'a str) -> Option<Self> {
        if text.contains("$response") {
            return None;
        }
        let mut stages = Vec::new();
        add_stages(dialect::parse(text).ok()?, &mut stages);
        Self::of_stages(text, stages)
    }

    /// Takes the path to a list from the start of the `stages`.
    fn of_stages(text: &'a str, stages: Vec<Tree<'a>>) -> Option<Self> {
        let mut names = Vec::new();
        let mut stages = stages.into_iter();
        loop {
            let Term::Path(start, path) = stages.next()? else {
                return None;
            };
            // A computed index would read the body, and not only one record.
            if !matches!(*start, Term::Id) || !path.0.iter().all(|(part, _)| is_constant(part)) {
                return None;
            }
            let mut steps = path.0.into_iter();
            while let Some((part, _)) = steps.next() {
                let Part::Index(index) = part else {
                    let inner_steps: Vec<_> = steps.collect();
                    let mut stages: Vec<_> = stages.collect();
                    if !inner_steps.is_empty() {
                        stages.insert(0, Term::Path(start, Path(inner_steps)));
                    }
                    return Some(Self {
                        text,
                        names,
                        stages,
                    });
                };
                names.push(constant_name(&index)?);
            }
        }
    }

    /// Returns the names of the elements that lead to the innermost list of an XML body. An element
    /// that only wraps a list is itself a list of one, as in `.reply.orders[].order[]`.
    pub fn into_xml_names(self) -> Vec<String> {
        let mut names = self.names;
        if let Some(inner) = Self::of_stages(self.text, self.stages) {
            names.extend(inner.into_xml_names());
        }
        names
    }

    /// Returns the stages, ready to run.
    pub fn into_filter(self) -> RecordFilter<'a> {
        let mut conditions = Vec::new();
        let mut stages = self.stages.into_iter().peekable();
        let is_select =
            |stage: &Tree| matches!(stage, Term::Call("select", arguments) if arguments.len() == 1);
        while let Some(Term::Call(_, arguments)) = stages.next_if(is_select) {
            conditions.extend(arguments);
        }
        let pipe = |left, right| dialect::binary(left, BinaryOp::Pipe(None), right);
        RecordFilter::new(self.text, conditions, stages.reduce(pipe))
    }
}

/// Adds the operands of a series of pipes.
fn add_stages<'a>(tree: Tree<'a>, stages: &mut Vec<Tree<'a>>) {
    match tree {
        Term::BinOp(left, BinaryOp::Pipe(None), right) => {
            add_stages(*left, stages);
            add_stages(*right, stages);
        }
        stage => stages.push(stage),
    }
}

fn is_constant(part: &Part<Tree>) -> bool {
    match part {
        Part::Index(index) => matches!(index, Term::Num(_)) || constant_name(index).is_some(),
        Part::Range(from, to) => from.is_none() && to.is_none(),
    }
}
