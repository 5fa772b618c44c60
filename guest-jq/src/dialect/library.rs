//! The filters that are written in jq. A program is compiled for each page, so its [`Library`]
//! parses only the definitions that it calls, and jaq's own only if it calls one of those.

use std::collections::HashSet;

use jaq_core::load;
use jaq_core::load::parse::Def;

use super::rewrite;
use super::tree::{self, Signature};

const OWN_DEFINITIONS: &str = include_str!("library.jq");

/// The definitions that one program needs.
pub struct Library<'a> {
    /// Each definition comes after those that it calls.
    pub used: Vec<Def<&'a str>>,
    /// The filters that need no more looking for: those in Rust, and those that were looked for.
    settled: HashSet<Signature<'a>>,
    /// The filters that jaq has in Rust. A definition in `library.jq` takes the place of one.
    jaq_natives: Vec<Signature<'a>>,
    /// jaq's definitions, once one of them has been needed.
    jaq_definitions: Option<Vec<Def<&'a str>>>,
}

impl<'a> Library<'a> {
    /// Returns a library with no definitions yet. It never defines one of the `own_natives`.
    pub fn new(
        own_natives: impl Iterator<Item = Signature<'a>>,
        jaq_natives: impl Iterator<Item = Signature<'a>>,
    ) -> Self {
        Self {
            used: Vec::new(),
            settled: own_natives.collect(),
            jaq_natives: jaq_natives.collect(),
            jaq_definitions: None,
        }
    }

    /// Rewrites a definition and adds it to the used ones, after all that it calls.
    pub fn add(&mut self, mut definition: Def<&'a str>) {
        rewrite::rewrite(&mut definition.body);
        let parameters: HashSet<_> = definition.args.iter().map(|name| (*name, 0)).collect();
        for call in tree::calls(&mut definition.body) {
            if !parameters.contains(&call)
                && self.settled.insert(call)
                && let Some(called) = own_definition(call).or_else(|| self.jaq_definition(call))
            {
                self.add(called);
            }
        }
        self.used.push(definition);
    }

    fn jaq_definition(&mut self, signature: Signature) -> Option<Def<&'a str>> {
        if self.jaq_natives.contains(&signature) {
            return None;
        }
        let definitions = self.jaq_definitions.get_or_insert_with(|| {
            let all = jaq_core::defs()
                .chain(jaq_std::defs())
                .chain(jaq_json::defs());
            all.collect()
        });
        let index = definitions
            .iter()
            .rposition(|definition| has_signature(definition, signature))?;
        Some(definitions.remove(index))
    }
}

/// Parses a definition of `library.jq`. Each of those starts a line, and no inner one does.
fn own_definition(signature @ (name, _): Signature) -> Option<Def<&'static str>> {
    const START: &str = "\ndef ";
    let heading = format!("{START}{name}");
    OWN_DEFINITIONS
        .match_indices(&heading)
        .find_map(|(start, _)| {
            let rest = &OWN_DEFINITIONS[start + 1..];
            let text = &rest[..rest.find(START).unwrap_or(rest.len())];
            let definitions = load::parse(text, |parser| parser.defs()).expect("library.jq parses");
            definitions
                .into_iter()
                .find(|definition| has_signature(definition, signature))
        })
}

fn has_signature(definition: &Def<&str>, signature: Signature) -> bool {
    (definition.name, definition.args.len()) == signature
}

#[cfg(test)]
mod tests {
    use super::super::natives;
    use super::*;

    #[test]
    fn each_own_definition_is_found_by_itself() {
        for definition in load::parse(OWN_DEFINITIONS, |parser| parser.defs()).unwrap() {
            let found = own_definition((definition.name, definition.args.len()));
            assert_eq!(format!("{found:?}"), format!("{:?}", Some(definition)));
        }
    }

    #[test]
    fn jaq_defines_none_of_its_native_filters_again() {
        let all = jaq_core::defs()
            .chain(jaq_std::defs())
            .chain(jaq_json::defs());
        for definition in all {
            let mut natives = natives::from_jaq();
            let is_native = natives
                .any(|(name, arguments, _)| has_signature(&definition, (name, arguments.len())));
            assert!(!is_native, "{}", definition.name);
        }
    }
}
