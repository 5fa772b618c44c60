//! Static analysis of an expression: what it does with a page, as far as its syntax tree shows.
//!
//! An [`Analysis`] names the lists that the expression iterates over and the members that it looks
//! up, each as a [`PagePath`]. To find them, the [`Tracer`] follows the input through the tree, and
//! tracks the [`Origin`] of each value in place of the value itself.

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Pattern, Term};
use jaq_core::path::{Opt, Part};

use crate::dialect::{self, Tree};
use crate::page_path::{PagePath, Root, Step};

/// What an expression does with a page.
#[derive(Default)]
pub struct Analysis {
    /// The lists whose elements become the outputs, outermost first.
    pub lists: Vec<List>,
    /// Whether the outputs may also come from a list that could not be traced.
    pub has_untraced_list: bool,
    /// The paths that the expression looks up by constant names and indexes, with their prefixes.
    pub lookups: Vec<PagePath>,
    /// Whether the expression uses the body, so that the body must be parsed for it.
    pub reads_body: bool,
    /// Whether the expression tests anything, with `select`, `if` or a comparison.
    pub has_condition: bool,
}

/// An array or object in the body that an expression iterates over.
#[derive(Clone)]
pub struct List {
    pub path: PagePath,
    /// Whether the iteration is written `[]?`.
    pub is_optional: bool,
}

impl Analysis {
    /// Analyses the text of an expression whose input is the body.
    pub fn of(expression: &str) -> Self {
        let mut tracer = Tracer::default();
        // `poller check` has refused an expression that does not parse.
        if let Ok(tree) = dialect::parse(expression) {
            let output = tracer.trace(&tree, Origin::root(Root::Body));
            tracer.mark_read(&output);
        }
        let mut analysis = tracer.analysis;
        // A definition or a `reduce` is not traced, and may use the variable too.
        analysis.reads_body |= expression.contains("$response");
        analysis
    }
}

/// Where the value at one point of an expression comes from.
#[derive(Clone)]
enum Origin {
    /// The value stands at this path of the page.
    Path(PagePath),
    /// The value is a new array that was made by iterating over `lists`, as by `map` or `sort`.
    Collected {
        lists: Vec<List>,
        element: Box<Origin>,
    },
    /// The value is a constant, or there is no value at all.
    Literal,
    /// The value was computed in a way that is not traced.
    Unknown,
}

impl Origin {
    fn root(root: Root) -> Self {
        Self::Path(PagePath::new(root))
    }
}

/// Walks a syntax tree and fills in an [`Analysis`].
#[derive(Default)]
struct Tracer<'a> {
    analysis: Analysis,
    /// The variables that `as` has bound at this point, innermost last.
    variables: Vec<(&'a str, Origin)>,
}

impl<'a> Tracer<'a> {
    /// Records what a term does with its `input`, and returns the origin of its outputs.
    fn trace(&mut self, term: &Tree<'a>, input: Origin) -> Origin {
        match term {
            Term::Id => input,
            Term::Num(_) | Term::Arr(None) | Term::Break(_) => Origin::Literal,
            Term::Var(name) => self.origin_of_variable(name),
            Term::Path(start, path) => {
                let mut origin = self.trace(start, input.clone());
                for (part, opt) in &path.0 {
                    origin = self.trace_step(origin, part, *opt, &input);
                }
                origin
            }
            Term::Arr(Some(inner)) => self.trace_array(|tracer| tracer.trace(inner, input)),
            Term::Obj(members) => self.trace_object(members, &input),
            Term::Str(format, parts) => {
                // A bare format like `@json` formats its input.
                if format.is_some() && parts.is_empty() {
                    self.mark_read(&input);
                }
                let interpolated = parts.iter().filter_map(|part| match part {
                    StrPart::Term(term) => Some(term),
                    _ => None,
                });
                self.trace_operands(interpolated, &input)
            }
            Term::Neg(inner) => self.trace_operands([&**inner], &input),
            Term::BinOp(left, operator, right) => self.trace_binary(left, operator, right, input),
            Term::Call(name, arguments) => self.trace_call(name, arguments, input),
            Term::Label(_, inner) | Term::TryCatch(inner, _) => self.trace(inner, input),
            Term::IfThenElse(branches, otherwise) => {
                for (condition, _) in branches {
                    self.trace_condition(condition, &input);
                }
                let bodies = branches.iter().map(|(_, body)| body);
                let otherwise = otherwise.as_deref().unwrap_or(&Term::Id);
                self.trace_operands(bodies.chain([otherwise]), &input)
            }
            Term::Def(_, inner) => {
                self.analysis.has_untraced_list = true;
                self.trace(inner, input)
            }
            Term::Recurse | Term::Fold(..) => {
                self.analysis.has_untraced_list = true;
                self.mark_read(&input);
                Origin::Unknown
            }
        }
    }

    fn origin_of_variable(&self, name: &str) -> Origin {
        if let Some((_, origin)) = self.variables.iter().rfind(|(bound, _)| *bound == name) {
            return origin.clone();
        }
        match name {
            "$response" => Origin::root(Root::Body),
            "$links" => Origin::root(Root::Links),
            "$headers" => Origin::root(Root::Headers),
            _ => Origin::Unknown,
        }
    }

    fn trace_object(&mut self, members: &[(Tree<'a>, Option<Tree<'a>>)], input: &Origin) -> Origin {
        for (name, value) in members {
            self.trace_operands([name].into_iter().chain(value), input);
            // `{id}` is short for `{id: .id}`.
            if value.is_none() && !matches!(name, Term::Var(_)) {
                self.mark_read(input);
            }
        }
        if members.is_empty() {
            Origin::Literal
        } else {
            Origin::Unknown
        }
    }

    /// Traces one step of a path from `parent`. An index is computed from the `input` of the whole
    /// path.
    fn trace_step(
        &mut self,
        parent: Origin,
        part: &Part<Tree<'a>>,
        opt: Opt,
        input: &Origin,
    ) -> Origin {
        self.mark_read(&parent);
        match part {
            Part::Range(None, None) => self.trace_iteration(parent, opt),
            Part::Range(from, to) => self.trace_operands(from.iter().chain(to), input),
            Part::Index(index) => {
                if let Origin::Path(path) = parent
                    && let Some(step) = constant_step(index)
                {
                    let path = path.join(step);
                    self.analysis.lookups.push(path.clone());
                    return Origin::Path(path);
                }
                self.trace_operands([index], input)
            }
        }
    }

    /// Records an iteration over a `list`, and returns the origin of its elements.
    fn trace_iteration(&mut self, list: Origin, opt: Opt) -> Origin {
        self.mark_read(&list);
        match list {
            Origin::Path(path) if path.root == Root::Body => {
                let is_optional = matches!(opt, Opt::Optional);
                self.analysis.lists.push(List {
                    path: path.clone(),
                    is_optional,
                });
                Origin::Path(path.join(Step::Each))
            }
            Origin::Collected { lists, element } if !lists.is_empty() => {
                self.analysis.lists.extend(lists);
                *element
            }
            _ => {
                self.analysis.has_untraced_list = true;
                Origin::Unknown
            }
        }
    }

    fn trace_binary(
        &mut self,
        left: &Tree<'a>,
        operator: &BinaryOp<&'a str>,
        right: &Tree<'a>,
        input: Origin,
    ) -> Origin {
        match operator {
            BinaryOp::Pipe(None) => {
                let piped = self.trace(left, input);
                self.trace(right, piped)
            }
            BinaryOp::Pipe(Some(pattern)) => {
                let bound = self.trace_and_read(left, &input);
                let outer_count = self.variables.len();
                if let Pattern::Var(name) = pattern {
                    self.variables.push((name, bound));
                }
                let output = self.trace(right, input);
                self.variables.truncate(outer_count);
                output
            }
            BinaryOp::Alt => {
                let preferred = self.trace_and_read(left, &input);
                match self.trace_and_read(right, &input) {
                    Origin::Literal => preferred,
                    _ => Origin::Unknown,
                }
            }
            BinaryOp::Comma | BinaryOp::Math(_) => self.trace_operands([left, right], &input),
            BinaryOp::Cmp(_) | BinaryOp::And | BinaryOp::Or => {
                self.analysis.has_condition = true;
                self.trace_operands([left, right], &input)
            }
            BinaryOp::Assign | BinaryOp::Update | BinaryOp::UpdateMath(_) | BinaryOp::UpdateAlt => {
                self.mark_read(&input);
                input
            }
        }
    }

    fn trace_call(&mut self, name: &str, arguments: &[Tree<'a>], input: Origin) -> Origin {
        match (name, arguments) {
            ("empty" | "null" | "true" | "false" | "now", []) => Origin::Literal,
            ("range" | "error", [_, ..]) => self.trace_operands(arguments, &input),
            ("select", [condition]) => {
                self.trace_condition(condition, &input);
                input
            }
            ("limit", [_, outputs]) | ("first" | "last", [outputs]) => self.trace(outputs, input),
            ("values" | "arrays" | "objects" | "iterables" | "del" | "debug", _) => {
                self.mark_read(&input);
                input
            }
            ("map", [mapping]) => self.trace_array(|tracer| {
                let element = tracer.trace_iteration(input, Opt::Essential);
                tracer.trace(mapping, element)
            }),
            ("sort" | "sort_by" | "reverse" | "unique" | "unique_by", _) => {
                self.trace_array(|tracer| tracer.trace_iteration(input, Opt::Essential))
            }
            ("to_entries" | "keys" | "keys_unsorted" | "group_by" | "map_values", _) => self
                .trace_array(|tracer| {
                    tracer.trace_iteration(input, Opt::Essential);
                    Origin::Unknown
                }),
            _ => {
                self.mark_read(&input);
                Origin::Unknown
            }
        }
    }

    /// Traces terms whose outputs all go into a value that is not followed any further.
    fn trace_operands<'t>(
        &mut self,
        terms: impl IntoIterator<Item = &'t Tree<'a>>,
        input: &Origin,
    ) -> Origin
    where
        'a: 't,
    {
        for term in terms {
            self.trace_and_read(term, input);
        }
        Origin::Unknown
    }

    /// Traces a term whose outputs are used, and not only passed on.
    fn trace_and_read(&mut self, term: &Tree<'a>, input: &Origin) -> Origin {
        let output = self.trace(term, input.clone());
        self.mark_read(&output);
        output
    }

    /// Traces a condition. The lists that it iterates over give no outputs, so they are dropped.
    fn trace_condition(&mut self, condition: &Tree<'a>, input: &Origin) {
        self.analysis.has_condition = true;
        self.trace_array(|tracer| tracer.trace(condition, input.clone()));
    }

    /// Traces the elements of a new array. The lists that they come from enter the analysis only
    /// if the expression later iterates over the new array.
    fn trace_array(&mut self, trace_elements: impl FnOnce(&mut Self) -> Origin) -> Origin {
        let outer_count = self.analysis.lists.len();
        let had_untraced_list = self.analysis.has_untraced_list;
        let element = trace_elements(self);
        self.mark_read(&element);
        self.analysis.has_untraced_list = had_untraced_list;
        let lists = self.analysis.lists.split_off(outer_count);
        Origin::Collected {
            lists,
            element: Box::new(element),
        }
    }

    /// Records that the expression uses a value, which may be a part of the body.
    fn mark_read(&mut self, origin: &Origin) {
        if matches!(origin, Origin::Path(path) if path.root == Root::Body) {
            self.analysis.reads_body = true;
        }
    }
}

/// Returns the step for a constant index like `.name`, `["name"]` or `[0]`.
fn constant_step(index: &Tree) -> Option<Step> {
    match index {
        Term::Num(digits) => digits.parse().ok().map(Step::Index),
        name => dialect::constant_name(name).map(Step::Name),
    }
}
