//! Regular expressions, by a port of the Oniguruma engine that jq uses.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use ferroni::api::{Captures, Match, Regex, Syntax};
use ferroni::oniguruma::{
    ONIG_OPTION_CAPTURE_GROUP, ONIG_OPTION_EXTEND, ONIG_OPTION_FIND_LONGEST,
    ONIG_OPTION_FIND_NOT_EMPTY, ONIG_OPTION_IGNORECASE, ONIG_OPTION_MULTILINE,
    ONIG_OPTION_SINGLELINE,
};
use jaq_json::Val;
use jaq_std::ValT as _;

use super::value::{Error, Result, describe, string, text_of};

/// A pattern that is made from each item must not fill the memory.
const MAX_CACHED: usize = 100;

thread_local! {
    static COMPILED: RefCell<HashMap<(String, String), Rc<Regex>>> = RefCell::default();
}

/// One pattern applied to one string.
pub struct Search<'a> {
    regex: Rc<Regex>,
    is_global: bool,
    subject: &'a Val,
    text: &'a str,
}

impl<'a> Search<'a> {
    pub fn new(subject: &'a Val, pattern: &Val, flags: &Val) -> Result<Self> {
        let text = text_of(subject).map_err(|_| {
            Error::str(format!("{} cannot be matched, as it is not a string", describe(subject)))
        })?;
        let flags = if *flags == Val::Null { "" } else { text_of(flags)? };
        let key = (text_of(pattern)?.to_owned(), flags.to_owned());
        let regex = COMPILED.with_borrow_mut(|compiled| -> Result<_> {
            if let Some(regex) = compiled.get(&key) {
                return Ok(regex.clone());
            }
            if compiled.len() == MAX_CACHED {
                compiled.clear();
            }
            let regex = Rc::new(compile(&key.0, flags)?);
            compiled.insert(key, regex.clone());
            Ok(regex)
        })?;
        Ok(Self { regex, is_global: flags.contains('g'), subject, text })
    }

    pub fn is_match(&self) -> Result<bool> {
        self.regex.is_match_with(self.text, Default::default()).map_err(Error::str)
    }

    /// Returns the objects that `match` gives.
    pub fn matches(&self) -> Result<Val> {
        let mut offsets = Offsets { text: self.text, bytes: 0, characters: 0 };
        let mut describe_group = |group: Option<Match>, extra: (&'static str, Val)| {
            let offset = group.as_ref().map_or(-1, |group| offsets.of(group.start()) as isize);
            let text = group.map(|group| &self.text[group.range()]);
            let members = [
                ("offset", offset.into()),
                ("length", text.map_or(0, |text| text.chars().count()).into()),
                ("string", text.map(|text| self.part(text)).unwrap_or_default()),
                extra,
            ];
            Val::obj(
                members.into_iter().map(|(name, value)| (Val::utf8_str(name), value)).collect(),
            )
        };
        let describe_match = |captures: Captures| {
            let groups = captures.iter().zip(self.regex.capture_names()).skip(1);
            let groups = groups.map(|(group, name)| {
                describe_group(group, ("name", name.map(string).unwrap_or_default()))
            });
            let groups = groups.collect();
            describe_group(captures.get(0), ("captures", groups))
        };
        Ok(self.find_all()?.into_iter().map(describe_match).collect())
    }

    /// Returns the strings before, between and after the matches.
    pub fn gaps(&self) -> Result<Val> {
        let (mut gaps, mut from) = (Vec::new(), 0);
        for whole in self.find_all()?.iter().filter_map(|captures| captures.get(0)) {
            gaps.push(self.part(&self.text[from..whole.start().max(from)]));
            from = whole.end();
        }
        gaps.push(self.part(&self.text[from..]));
        Ok(gaps.into_iter().collect())
    }

    fn find_all(&self) -> Result<Vec<Captures<'_>>> {
        let (mut found, mut from) = (Vec::new(), 0);
        while from <= self.text.len() {
            let next = self.regex.captures_at_with(self.text, from, Default::default());
            let Some(captures) = next.map_err(Error::str)? else { break };
            let whole = captures.get(0).expect("a match has its group 0").range();
            found.push(captures);
            if !self.is_global {
                break;
            }
            from = whole.end;
            if whole.is_empty() {
                from += self.text[from..].chars().next().map_or(1, char::len_utf8);
            }
        }
        Ok(found)
    }

    fn part(&self, text: &str) -> Val {
        self.subject.as_sub_str(text.as_bytes())
    }
}

fn compile(pattern: &str, flags: &str) -> Result<Regex> {
    let mut options = ONIG_OPTION_CAPTURE_GROUP;
    for flag in flags.chars() {
        options |= match flag {
            'g' => continue,
            'i' => ONIG_OPTION_IGNORECASE,
            'x' => ONIG_OPTION_EXTEND,
            'n' => ONIG_OPTION_FIND_NOT_EMPTY,
            'l' => ONIG_OPTION_FIND_LONGEST,
            's' => ONIG_OPTION_SINGLELINE,
            'm' => ONIG_OPTION_MULTILINE,
            'p' => ONIG_OPTION_MULTILINE | ONIG_OPTION_SINGLELINE,
            _ => return Err(Error::str(format!("{flags} is not a valid modifier string"))),
        };
    }
    let regex = Regex::builder(pattern).syntax_mode(Syntax::PerlNg).option(options).build();
    regex.map_err(|error| Error::str(format!("{pattern} is not a valid regex: {error}")))
}

/// Turns offsets in bytes into offsets in characters, by counting from the one before.
struct Offsets<'a> {
    text: &'a str,
    bytes: usize,
    characters: usize,
}

impl Offsets<'_> {
    fn of(&mut self, bytes: usize) -> usize {
        if bytes >= self.bytes {
            self.characters += self.text[self.bytes..bytes].chars().count();
        } else {
            self.characters -= self.text[bytes..self.bytes].chars().count();
        }
        self.bytes = bytes;
        self.characters
    }
}
