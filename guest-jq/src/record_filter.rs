//! A [`RecordFilter`] runs what follows `PATH[]` in a `split` on the text of one record at a time.
//! Each [`Stage`] tries its [`Template`], and otherwise has jaq run on the members that it needs.

use std::cell::OnceCell;

use jaq_json::Val;
use poller_sdk::__array::Array;
use poller_sdk::{Result, ensure};

use crate::dialect::Tree;
use crate::expression::{Compiled, Scope, Variables};
use crate::needs::Needs;
use crate::template::{Record, Template};
use crate::{is_truthy, json, normal_text};

/// The filters that each record of a list goes through.
pub struct RecordFilter<'a> {
    /// The argument of each `select` at the start.
    conditions: Vec<Stage<'a>>,
    /// All that comes after those. Without it, a record that passes is an item as it stands.
    reshaping: Option<Stage<'a>>,
}

/// One part of an expression.
struct Stage<'a> {
    /// The text of the whole expression.
    text: &'a str,
    tree: Tree<'a>,
    template: Option<Template>,
    needs: Needs,
    program: OnceCell<Compiled>,
}

impl<'a> RecordFilter<'a> {
    /// Returns the filter for these parts of the expression `text`.
    pub fn new(text: &'a str, conditions: Vec<Tree<'a>>, reshaping: Option<Tree<'a>>) -> Self {
        let to_stage = |tree| Stage {
            text,
            template: Template::of(&tree),
            needs: Needs::of(&tree),
            tree,
            program: OnceCell::new(),
        };
        Self {
            conditions: conditions.into_iter().map(to_stage).collect(),
            reshaping: reshaping.map(to_stage),
        }
    }

    /// Adds the items that the records give, each of which is known to be JSON.
    pub fn run<'t>(
        &self,
        texts: impl Iterator<Item = &'t str>,
        variables: &Variables,
        items: &mut Array,
    ) -> Result<()> {
        let mut stages = self.conditions.iter().chain(&self.reshaping);
        let has_template = stages.any(|stage| stage.template.is_some());
        let mut members = Record::default();
        let mut scratch = Vec::new();
        for text in texts {
            let record = if has_template {
                members.read(text)
            } else {
                None
            };
            let mut input = Input {
                text,
                record,
                variables,
                scratch: &mut scratch,
            };
            for _ in 0..self.count_passes(&mut input)? {
                match &self.reshaping {
                    Some(reshaping) => reshaping.add_outputs(&mut input, items)?,
                    None => {
                        ensure!(text != "null", "an item is null");
                        items.push_with(|out| normal_text::write(text, out))?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Returns how often a record passes the conditions. Like any filter, one may have several
    /// outputs.
    fn count_passes(&self, input: &mut Input) -> Result<usize> {
        let mut passes: usize = 1;
        for condition in &self.conditions {
            passes = passes.saturating_mul(condition.count_true_outputs(input)?);
            if passes == 0 {
                break;
            }
        }
        Ok(passes)
    }
}

/// One record, and what it takes to run a stage on it.
struct Input<'a> {
    text: &'a str,
    /// Its members, if a template can read them.
    record: Option<&'a Record<'a>>,
    variables: &'a Variables,
    /// An empty buffer, which is kept from one record to the next.
    scratch: &'a mut Vec<u8>,
}

impl Stage<'_> {
    fn count_true_outputs(&self, input: &mut Input) -> Result<usize> {
        if let (Some(template), Some(record)) = (&self.template, input.record)
            && let Some(is_true) = template.test(record, input.scratch)
        {
            return Ok(is_true.into());
        }
        let mut count = 0;
        for output in self.run_jaq(input)? {
            count += usize::from(is_truthy(&output?));
        }
        Ok(count)
    }

    fn add_outputs(&self, input: &mut Input, items: &mut Array) -> Result<()> {
        if let (Some(template), Some(record)) = (&self.template, input.record)
            && template.append(record, input.scratch).is_some()
        {
            ensure!(input.scratch != b"null", "an item is null");
            return items.push_with(|out| {
                out.append(input.scratch);
                Ok(())
            });
        }
        for output in self.run_jaq(input)? {
            let item = output?;
            ensure!(!matches!(item, Val::Null), "an item is null");
            items.push_with(|out| json::append(&item, out))?;
        }
        Ok(())
    }

    fn run_jaq(&self, input: &Input) -> Result<impl Iterator<Item = Result<Val>>> {
        let program = match self.program.get() {
            Some(program) => program,
            None => {
                let program = Compiled::new(self.tree.clone(), self.text, Scope::Common)?;
                self.program.get_or_init(|| program)
            }
        };
        Ok(program.run(self.needs.project(input.text)?, input.variables, None))
    }
}
