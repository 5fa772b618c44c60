//! What an expression does with a page, as far as its syntax tree shows.
//!
//! An [`Outline`] names the lists that the expression walks through and the members that it looks
//! up, each as a [`Place`]. The `Tracer` follows the input through the tree to find them.

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Pattern, Term};
use jaq_core::path::{Opt, Part};

use crate::dialect::{self, Tree};
use crate::place::{Place, Root, Step};

#[derive(Default)]
pub struct Outline {
    /// The lists whose elements become the outputs, outermost first.
    pub lists: Vec<List>,
    /// Whether the outputs may also come from a list that could not be traced.
    pub has_untraced_list: bool,
    pub lookups: Vec<Place>,
    pub reads_body: bool,
    /// Whether the expression tests anything, with `select`, `if` or a comparison.
    pub has_condition: bool,
}

#[derive(Clone)]
pub struct List {
    pub place: Place,
    /// Whether it is written `[]?`.
    pub is_optional: bool,
}

impl Outline {
    pub fn of(expression: &str) -> Self {
        let mut tracer = Tracer::default();
        // `poller check` has refused an expression that does not parse.
        if let Ok(term) = dialect::parse(expression) {
            let output = tracer.trace(&term, Value::at(Root::Body));
            tracer.read(&output);
        }
        // A definition or a `reduce` is not traced, and may use the variable too.
        tracer.outline.reads_body |= expression.contains("$response");
        tracer.outline
    }
}

/// What is known of the value at one point of the expression.
#[derive(Clone)]
enum Value {
    At(Place),
    /// A new list that was made by walking through `lists`, as `map` and `sort` make one.
    Collected {
        lists: Vec<List>,
        element: Box<Value>,
    },
    /// A constant, or no value at all.
    Literal,
    Unknown,
}

impl Value {
    fn at(root: Root) -> Self {
        Self::At(Place { root, steps: Vec::new() })
    }
}

#[derive(Default)]
struct Tracer<'a> {
    outline: Outline,
    variables: Vec<(&'a str, Value)>,
}

impl<'a> Tracer<'a> {
    fn trace(&mut self, term: &Tree<'a>, input: Value) -> Value {
        match term {
            Term::Id => input,
            Term::Num(_) | Term::Arr(None) | Term::Break(_) => Value::Literal,
            Term::Var(name) => self.variable(name),
            Term::Path(start, path) => {
                let start = self.trace(start, input.clone());
                path.0
                    .iter()
                    .fold(start, |value, (part, opt)| self.follow(value, part, *opt, &input))
            }
            Term::Arr(Some(inner)) => self.collect(|tracer| tracer.trace(inner, input)),
            Term::Obj(members) => {
                for (name, value) in members {
                    self.combine([name].into_iter().chain(value), &input);
                    // `{id}` is short for `{id: .id}`.
                    if value.is_none() && !matches!(name, Term::Var(_)) {
                        self.read(&input);
                    }
                }
                if members.is_empty() { Value::Literal } else { Value::Unknown }
            }
            Term::Str(format, parts) => {
                if format.is_some() && parts.is_empty() {
                    self.read(&input);
                }
                let terms = parts.iter().filter_map(|part| match part {
                    StrPart::Term(term) => Some(term),
                    _ => None,
                });
                self.combine(terms, &input)
            }
            Term::Neg(inner) => self.combine([&**inner], &input),
            Term::BinOp(left, operator, right) => self.operate(left, operator, right, input),
            Term::Call(name, arguments) => self.call(name, arguments, input),
            Term::Label(_, inner) | Term::TryCatch(inner, _) => self.trace(inner, input),
            Term::IfThenElse(branches, otherwise) => {
                self.outline.has_condition = true;
                for (condition, _) in branches {
                    self.trace_aside(condition, &input);
                }
                let otherwise = otherwise.as_deref().unwrap_or(&Term::Id);
                self.combine(branches.iter().map(|(_, branch)| branch).chain([otherwise]), &input)
            }
            Term::Def(_, inner) => {
                self.outline.has_untraced_list = true;
                self.trace(inner, input)
            }
            Term::Recurse | Term::Fold(..) => {
                self.outline.has_untraced_list = true;
                self.read(&input);
                Value::Unknown
            }
        }
    }

    fn variable(&self, name: &str) -> Value {
        let bound = self.variables.iter().rev().find(|(known, _)| *known == name);
        match (bound, name) {
            (Some((_, value)), _) => value.clone(),
            (None, "$response") => Value::at(Root::Body),
            (None, "$links") => Value::at(Root::Links),
            (None, "$headers") => Value::at(Root::Headers),
            (None, _) => Value::Unknown,
        }
    }

    /// Takes one step of a path. An index is computed from the `input` of the whole path.
    fn follow(&mut self, value: Value, part: &Part<Tree<'a>>, opt: Opt, input: &Value) -> Value {
        self.read(&value);
        match (part, value) {
            (Part::Range(None, None), value) => self.iterate(value, matches!(opt, Opt::Optional)),
            (Part::Index(index), Value::At(place)) if let Some(step) = constant_step(index) => {
                let place = place.then(step);
                self.outline.lookups.push(place.clone());
                Value::At(place)
            }
            (Part::Index(index), _) => self.combine([index], input),
            (Part::Range(from, to), _) => self.combine(from.iter().chain(to), input),
        }
    }

    fn iterate(&mut self, value: Value, is_optional: bool) -> Value {
        self.read(&value);
        match value {
            Value::At(place) if place.root == Root::Body => {
                self.outline.lists.push(List { place: place.clone(), is_optional });
                Value::At(place.then(Step::Each))
            }
            Value::Collected { lists, element } if !lists.is_empty() => {
                self.outline.lists.extend(lists);
                *element
            }
            _ => {
                self.outline.has_untraced_list = true;
                Value::Unknown
            }
        }
    }

    fn operate(
        &mut self,
        left: &Tree<'a>,
        operator: &BinaryOp<&'a str>,
        right: &Tree<'a>,
        input: Value,
    ) -> Value {
        match operator {
            BinaryOp::Pipe(None) => {
                let middle = self.trace(left, input);
                self.trace(right, middle)
            }
            BinaryOp::Pipe(Some(pattern)) => {
                let bound = self.trace(left, input.clone());
                self.read(&bound);
                let outer = self.variables.len();
                if let Pattern::Var(name) = pattern {
                    self.variables.push((name, bound));
                }
                let output = self.trace(right, input);
                self.variables.truncate(outer);
                output
            }
            BinaryOp::Alt => {
                let first = self.trace(left, input.clone());
                self.read(&first);
                let fallback = self.trace(right, input);
                self.read(&fallback);
                if matches!(fallback, Value::Literal) { first } else { Value::Unknown }
            }
            BinaryOp::Comma | BinaryOp::Math(_) => self.combine([left, right], &input),
            BinaryOp::Cmp(_) | BinaryOp::And | BinaryOp::Or => {
                self.outline.has_condition = true;
                self.combine([left, right], &input)
            }
            BinaryOp::Assign | BinaryOp::Update | BinaryOp::UpdateMath(_) | BinaryOp::UpdateAlt => {
                self.read(&input);
                input
            }
        }
    }

    fn call(&mut self, name: &str, arguments: &[Tree<'a>], input: Value) -> Value {
        match (name, arguments) {
            ("empty" | "null" | "true" | "false" | "now", []) => Value::Literal,
            ("range" | "error", [_, ..]) => self.combine(arguments, &input),
            ("select", [condition]) => {
                self.outline.has_condition = true;
                self.trace_aside(condition, &input);
                input
            }
            ("limit", [_, outputs]) | ("first" | "last", [outputs]) => self.trace(outputs, input),
            ("values" | "arrays" | "objects" | "iterables" | "del" | "debug", _) => {
                self.read(&input);
                input
            }
            ("map", [each]) => self.collect(|tracer| {
                let element = tracer.iterate(input, false);
                tracer.trace(each, element)
            }),
            ("sort" | "sort_by" | "reverse" | "unique" | "unique_by", _) => {
                self.collect(|tracer| tracer.iterate(input, false))
            }
            ("to_entries" | "keys" | "keys_unsorted" | "group_by" | "map_values", _) => self
                .collect(|tracer| {
                    tracer.iterate(input, false);
                    Value::Unknown
                }),
            _ => {
                self.read(&input);
                Value::Unknown
            }
        }
    }

    /// Traces terms whose outputs all go into a value that is not followed any further.
    fn combine<'t>(&mut self, terms: impl IntoIterator<Item = &'t Tree<'a>>, input: &Value) -> Value
    where
        'a: 't,
    {
        for term in terms {
            let output = self.trace(term, input.clone());
            self.read(&output);
        }
        Value::Unknown
    }

    /// Traces a term whose outputs are only looked at, such as a condition.
    fn trace_aside(&mut self, term: &Tree<'a>, input: &Value) {
        self.collect(|tracer| tracer.trace(term, input.clone()));
    }

    /// Traces what fills a new list. The lists that it walks count only if that one is walked too.
    fn collect(&mut self, fill: impl FnOnce(&mut Self) -> Value) -> Value {
        let outer_lists = std::mem::take(&mut self.outline.lists);
        let had_untraced_list = self.outline.has_untraced_list;
        let element = fill(self);
        self.read(&element);
        self.outline.has_untraced_list = had_untraced_list;
        let lists = std::mem::replace(&mut self.outline.lists, outer_lists);
        Value::Collected { lists, element: element.into() }
    }

    fn read(&mut self, value: &Value) {
        self.outline.reads_body |= matches!(value, Value::At(place) if place.root == Root::Body);
    }
}

/// The step for an index like `.name`, `["name"]` or `[0]`.
fn constant_step(index: &Tree) -> Option<Step> {
    match index {
        Term::Num(digits) => digits.parse().ok().map(Step::Index),
        Term::Str(None, parts) => {
            let texts = parts.iter().map(|part| match part {
                StrPart::Str(text) => Some(text.to_string()),
                StrPart::Char(character) => Some(character.to_string()),
                StrPart::Term(_) => None,
            });
            texts.collect::<Option<String>>().map(Step::Name)
        }
        _ => None,
    }
}
