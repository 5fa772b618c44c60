//! Regular expressions, by a port of the Oniguruma engine that jq uses.

use std::cell::RefCell;
use std::rc::Rc;

use ferroni::api::{Captures, Match, Regex, Syntax};
use ferroni::oniguruma::{
    ONIG_OPTION_CAPTURE_GROUP, ONIG_OPTION_EXTEND, ONIG_OPTION_FIND_LONGEST,
    ONIG_OPTION_FIND_NOT_EMPTY, ONIG_OPTION_IGNORECASE, ONIG_OPTION_MULTILINE,
    ONIG_OPTION_SINGLELINE,
};
use jaq_json::Val;
use jaq_std::ValT as _;

use super::value::{Error, Result, describe, elements_of, string, text_of};

/// A pattern that is made from each item must not fill the memory.
const MAX_CACHED: usize = 100;

thread_local! {
    /// Each pattern with its flags.
    static COMPILED: RefCell<Vec<(Val, Val, Rc<Regex>)>> = RefCell::default();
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
        let letters = if *flags == Val::Null { "" } else { text_of(flags)? };
        let regex = COMPILED.with_borrow_mut(|compiled| -> Result<_> {
            let known = compiled.iter().find(|known| known.0 == *pattern && known.1 == *flags);
            if let Some((.., regex)) = known {
                return Ok(regex.clone());
            }
            if compiled.len() == MAX_CACHED {
                compiled.clear();
            }
            let regex = Rc::new(compile(text_of(pattern)?, letters)?);
            compiled.push((pattern.clone(), flags.clone(), regex.clone()));
            Ok(regex)
        })?;
        Ok(Self { regex, is_global: letters.contains('g'), subject, text })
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

    /// Returns two lists: the strings before, between and after the matches; and for each match, an
    /// object of its named groups.
    pub fn cut(&self) -> Result<Val> {
        let (mut gaps, mut groups, mut from) = (Vec::new(), Vec::new(), 0);
        for captures in self.find_all()? {
            let whole = captures.get(0).expect("a match has its group 0");
            gaps.push(self.part(&self.text[from..whole.start().max(from)]));
            from = whole.end();
            let named =
                captures.iter().zip(self.regex.capture_names()).filter_map(|(group, name)| {
                    let text = group.map(|group| self.part(&self.text[group.range()]));
                    Some((string(name?), text.unwrap_or_default()))
                });
            groups.push(Val::obj(named.collect()));
        }
        gaps.push(self.part(&self.text[from..]));
        Ok([gaps, groups].into_iter().map(Val::from_iter).collect())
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

/// Returns the outputs of `sub`. Each match has a list of `replacements`, and the n-th output takes the
/// n-th of each. As in jq, a match that has too few loses the gap before it.
pub fn splice(gaps: &[Val], replacements: &[Val]) -> Result<Val> {
    let lists: Vec<_> = replacements.iter().map(elements_of).collect::<Result<_>>()?;
    let output = |index: usize| {
        let mut text = String::new();
        for (gap, new) in
            gaps.iter().zip(&lists).filter_map(|(gap, list)| Some((gap, list.get(index)?)))
        {
            text += text_of(gap)?;
            text += if *new == Val::Null { "" } else { text_of(new)? };
        }
        text += gaps.last().map_or(Ok(""), text_of)?;
        Ok(Val::from(text))
    };
    (0..lists.iter().map(|list| list.len()).max().unwrap_or(0)).map(output).collect()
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
