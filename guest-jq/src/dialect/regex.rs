//! Regular expressions, on a port of the Oniguruma engine that jq uses.
//!
//! A [`Search`] applies one pattern to one string. `library.jq` builds `match`, `capture`, `split`,
//! `sub` and the rest from its results. Compiled patterns are cached, as a hook runs on many items.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use ferroni::api::{Captures, Match, Regex, Syntax};
use ferroni::oniguruma::{
    ONIG_OPTION_CAPTURE_GROUP, ONIG_OPTION_EXTEND, ONIG_OPTION_FIND_LONGEST,
    ONIG_OPTION_FIND_NOT_EMPTY, ONIG_OPTION_IGNORECASE, ONIG_OPTION_MULTILINE,
    ONIG_OPTION_SINGLELINE,
};
use jaq_json::Val;
use jaq_std::ValT as _;

use super::value::{Error, Result, elements_of, lookup, object, string, text_of, value_error};

/// The cache is cleared at this size, so that patterns made from items cannot fill the memory.
const MAX_CACHED_PATTERNS: usize = 100;

thread_local! {
    static CACHE: RefCell<Vec<CacheEntry>> = RefCell::default();
}

/// A compiled pattern, with the arguments that it was compiled from.
struct CacheEntry {
    pattern: Val,
    flags: Val,
    regex: Rc<Regex>,
}

/// One pattern applied to one string.
pub struct Search<'a> {
    regex: Rc<Regex>,
    /// Whether the flag `g` asks for all matches, and not only the first.
    is_global: bool,
    /// The string as a value, whose memory the substrings in the results share.
    subject: &'a Val,
    text: &'a str,
}

impl<'a> Search<'a> {
    /// Prepares a search in the string `subject`. The `flags` are a string or `null`.
    pub fn new(subject: &'a Val, pattern: &Val, flags: &Val) -> Result<Self> {
        let text = text_of(subject)
            .map_err(|_| value_error(subject, "cannot be matched, as it is not a string"))?;
        let is_global = text_or_empty(flags)?.contains('g');
        let regex = CACHE.with_borrow_mut(|cache| compile_cached(cache, pattern, flags))?;
        Ok(Self {
            regex,
            is_global,
            subject,
            text,
        })
    }

    /// Returns whether the pattern matches, as jq's `test` does.
    pub fn test(&self) -> Result<Val> {
        let is_match = self
            .regex
            .is_match_with(self.text, Default::default())
            .map_err(Error::str)?;
        Ok(is_match.into())
    }

    /// Returns an array of the objects that jq's `match` gives.
    pub fn matches(&self) -> Result<Val> {
        let mut offsets = CharOffsets {
            text: self.text,
            byte_offset: 0,
            char_offset: 0,
        };
        let matches = self.find_all()?.into_iter();
        Ok(matches
            .map(|captures| self.match_object(&captures, &mut offsets))
            .collect())
    }

    /// Returns two arrays. The first holds the strings before, between and after the matches. The
    /// second holds, for each match, an object of its named groups.
    pub fn gaps_and_groups(&self) -> Result<Val> {
        let mut gaps = Vec::new();
        let mut groups = Vec::new();
        let mut gap_start = 0;
        for captures in self.find_all()? {
            let whole = whole_match(&captures);
            let gap_end = whole.start.max(gap_start);
            gaps.push(self.substring(gap_start..gap_end));
            groups.push(self.named_groups(&captures));
            gap_start = whole.end;
        }
        gaps.push(self.substring(gap_start..self.text.len()));
        Ok([gaps, groups].into_iter().map(Val::from_iter).collect())
    }

    /// Returns all matches of a global search, and at most one of any other.
    fn find_all(&self) -> Result<Vec<Captures<'_>>> {
        let mut found = Vec::new();
        let mut start = 0;
        while start <= self.text.len() {
            let next = self
                .regex
                .captures_at_with(self.text, start, Default::default());
            let Some(captures) = next.map_err(Error::str)? else {
                break;
            };
            let whole = whole_match(&captures);
            found.push(captures);
            if !self.is_global {
                break;
            }
            start = whole.end;
            // After an empty match, jq moves on by one byte, and so repeats the match for each byte
            // of a character. This moves on by a whole character.
            if whole.is_empty() {
                start += self.text[start..].chars().next().map_or(1, char::len_utf8);
            }
        }
        Ok(found)
    }

    fn match_object(&self, captures: &Captures, offsets: &mut CharOffsets) -> Val {
        let groups = captures.iter().zip(self.regex.capture_names());
        let group_objects = groups.skip(1).map(|(group, name)| {
            let name = name.map(string).unwrap_or_default();
            self.group_object(group, ("name", name), offsets)
        });
        let group_objects = group_objects.collect();
        self.group_object(captures.get(0), ("captures", group_objects), offsets)
    }

    /// Returns the object for a group, or for a whole match, which differ in their `last_member`.
    /// A group that took no part in the match has the offset -1.
    fn group_object(
        &self,
        group: Option<Match>,
        last_member: (&'static str, Val),
        offsets: &mut CharOffsets,
    ) -> Val {
        let mut offset = -1;
        let mut length = 0;
        if let Some(group) = &group {
            offset = offsets.convert(group.start()) as isize;
            length = self.text[group.range()].chars().count();
        }
        object([
            ("offset", offset.into()),
            ("length", length.into()),
            ("string", self.group_text(group)),
            last_member,
        ])
    }

    fn named_groups(&self, captures: &Captures) -> Val {
        let groups = captures.iter().zip(self.regex.capture_names());
        let members =
            groups.filter_map(|(group, name)| Some((string(name?), self.group_text(group))));
        Val::obj(members.collect())
    }

    /// Returns the text of a group, or `null` if it took no part in the match.
    fn group_text(&self, group: Option<Match>) -> Val {
        group.map_or(Val::Null, |group| self.substring(group.range()))
    }

    fn substring(&self, bytes: Range<usize>) -> Val {
        let text = &self.text[bytes];
        self.subject.as_sub_str(text.as_bytes())
    }
}

fn whole_match(captures: &Captures) -> Range<usize> {
    captures.get(0).expect("a match has its group 0").range()
}

/// Splits the single argument of `test`, which is a pattern or `[pattern, flags]`.
pub fn pattern_and_flags(argument: Val) -> Result<(Val, Val)> {
    if !matches!(argument, Val::Arr(_)) {
        return Ok((argument, Val::Null));
    }
    let pattern = lookup(&argument, &0_usize.into())?;
    let flags = lookup(&argument, &1_usize.into())?;
    Ok((pattern, flags))
}

/// Returns an array of the outputs of `sub`. Each match has an array of `replacements`, and the
/// n-th output takes the n-th of each.
pub fn splice(gaps: &[Val], replacements: &[Val]) -> Result<Val> {
    let replacements: Vec<_> = replacements
        .iter()
        .map(elements_of)
        .collect::<Result<_>>()?;
    let output_count = replacements
        .iter()
        .map(|list| list.len())
        .max()
        .unwrap_or(0);
    (0..output_count)
        .map(|index| splice_output(gaps, &replacements, index))
        .collect()
}

fn splice_output(gaps: &[Val], replacements: &[&[Val]], index: usize) -> Result<Val> {
    let mut text = String::new();
    for (gap, list) in gaps.iter().zip(replacements) {
        // As in jq, a match that has too few replacements loses the gap before it.
        if let Some(replacement) = list.get(index) {
            text += text_of(gap)?;
            text += text_or_empty(replacement)?;
        }
    }
    if let Some(last_gap) = gaps.last() {
        text += text_of(last_gap)?;
    }
    Ok(text.into())
}

/// Returns the text of a string, or the empty text for `null`.
fn text_or_empty(value: &Val) -> Result<&str> {
    match value {
        Val::Null => Ok(""),
        other => text_of(other),
    }
}

fn compile_cached(cache: &mut Vec<CacheEntry>, pattern: &Val, flags: &Val) -> Result<Rc<Regex>> {
    let cached = cache
        .iter()
        .find(|entry| entry.pattern == *pattern && entry.flags == *flags);
    if let Some(entry) = cached {
        return Ok(entry.regex.clone());
    }
    if cache.len() == MAX_CACHED_PATTERNS {
        cache.clear();
    }
    let regex = Rc::new(compile(text_of(pattern)?, text_or_empty(flags)?)?);
    cache.push(CacheEntry {
        pattern: pattern.clone(),
        flags: flags.clone(),
        regex: regex.clone(),
    });
    Ok(regex)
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
            _ => {
                return Err(Error::str(format!(
                    "{flags} is not a valid modifier string"
                )));
            }
        };
    }
    let regex = Regex::builder(pattern)
        .syntax_mode(Syntax::PerlNg)
        .option(options)
        .build();
    regex.map_err(|error| Error::str(format!("{pattern} is not a valid regex: {error}")))
}

/// Converts offsets in bytes to offsets in characters. It counts from the offset that it converted
/// last, so that many matches do not each count from the start of the text.
struct CharOffsets<'a> {
    text: &'a str,
    byte_offset: usize,
    char_offset: usize,
}

impl CharOffsets<'_> {
    fn convert(&mut self, byte_offset: usize) -> usize {
        if byte_offset >= self.byte_offset {
            self.char_offset += self.text[self.byte_offset..byte_offset].chars().count();
        } else {
            self.char_offset -= self.text[byte_offset..self.byte_offset].chars().count();
        }
        self.byte_offset = byte_offset;
        self.char_offset
    }
}
