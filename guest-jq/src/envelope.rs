//! What a response says around its list: that there is a next page, or that it is an error.

use std::collections::BTreeMap;

use jaq_json::Val;
use poller_sdk::{Page, Result, bail};
use serde_json::value::RawValue;

use crate::expression::{Expression, object};
use crate::place::{Place, Root, Step};
use crate::{excerpt, json};

/// Paging details lie at most this deep, as in `.data.repository.issues.pageInfo.hasNextPage`.
const MAX_DEPTH: usize = 6;
/// What may follow `next` in the name of a link or token. A `next_run` is data.
const AFTER_NEXT: [&str; 13] = [
    "page",
    "records",
    "continuation",
    "url",
    "uri",
    "link",
    "href",
    "token",
    "cursor",
    "offset",
    "marker",
    "number",
    "path",
];
const MORE_FLAGS: [&str; 8] = [
    "hasmore",
    "hasmorepages",
    "hasmoreresults",
    "hasnext",
    "hasnextpage",
    "more",
    "morepages",
    "istruncated",
];

/// Reads a JSON body, with `[null]` for each list of items, which can be most of it.
pub fn read(text: &str) -> Val {
    read_to_depth(text.trim(), MAX_DEPTH)
}

fn read_to_depth(text: &str, depth: usize) -> Val {
    const SHORT: usize = 4096;
    if text.len() <= SHORT {
        return json::read(text).unwrap_or_default();
    }
    match serde_json::from_str::<BTreeMap<String, &RawValue>>(text) {
        Ok(members) if depth > 0 => {
            let read = |(name, value): (String, &RawValue)| {
                (Val::from(name), read_to_depth(value.get(), depth - 1))
            };
            Val::obj(members.into_iter().map(read).collect())
        }
        _ if text.starts_with('"') => json::read(text).unwrap_or_default(),
        _ => Val::from_iter([Val::Null]),
    }
}

/// Fails if a body without rows reports an error, unless `split` looks at that report itself.
pub fn refuse_error(split: &Expression, body: &Val) -> Result<()> {
    for name in ["error", "errors", "ok", "success"] {
        let place = Place { root: Root::Body, steps: vec![Step::Name(name.into())] };
        let Some(value) = place.values(body).pop() else { continue };
        let is_error = match name {
            "ok" | "success" => matches!(value, Val::Bool(false)),
            _ => describes_error(value),
        };
        if is_error && !split.outline().lookups.contains(&place) {
            bail!(
                "the body has no rows, and `{place}` is {}. If that means no items, say what does fail with `fail_when`, or write `fail_when = \"false\"`",
                excerpt(&value.to_string())
            );
        }
    }
    Ok(())
}

fn describes_error(value: &Val) -> bool {
    match value {
        Val::Bool(is_error) => *is_error,
        Val::Arr(errors) => !errors.is_empty(),
        Val::Obj(members) => {
            let member = |name: &str| members.get(&Val::from(name.to_owned()));
            member("message").is_some_and(describes_error)
                && member("code").is_none_or(|code| code.to_string() != "0")
        }
        Val::TStr(text) => {
            let text = String::from_utf8_lossy(text).trim().to_lowercase();
            !matches!(&*text, "" | "0" | "none" | "null" | "false" | "ok" | "success")
        }
        _ => false,
    }
}

/// Fails if the paging `hook` looks for a member that is absent, while the response offers a next
/// page somewhere else.
pub fn refuse_missed_page(hook: &Expression, page: &Page, body: &Val) -> Result<()> {
    let (links, headers) = (object(&page.links), object(&page.headers));
    let root_of = |place: &Place| match place.root {
        Root::Body => body,
        Root::Links => &links,
        Root::Headers => &headers,
    };
    let lookups = &hook.outline().lookups;
    let is_whole =
        |place: &&Place| lookups.iter().all(|other| other == *place || !other.starts_with(place));
    let (absent, present): (Vec<_>, Vec<_>) =
        lookups.iter().filter(is_whole).partition(|place| place.is_absent(root_of(place)));
    let Some(absent) = absent.first() else { return Ok(()) };

    let mut signs = Signs { is_xml: page.format == "xml", ..Signs::default() };
    for root in [Root::Links, Root::Body, Root::Headers] {
        let place = Place { root, steps: Vec::new() };
        signs.collect(root_of(&place), place);
    }
    // A hook that has seen a link and still ends has its reasons.
    signs.links.retain(|link| present.iter().all(|seen| !seen.starts_with(link)));
    match signs.links.iter().chain(&signs.flags).next() {
        Some(offer) if !signs.says_last => {
            bail!(
                "found no `{absent}`, but `{offer}` says that there is a next page. Is the path right?"
            )
        }
        _ => Ok(()),
    }
}

/// The places where a response speaks of a next page.
#[derive(Default)]
struct Signs {
    is_xml: bool,
    /// Links and tokens that have a value.
    links: Vec<Place>,
    /// Members like `has_more` that are true.
    flags: Vec<Place>,
    /// Whether such a member is false.
    says_last: bool,
}

impl Signs {
    fn collect(&mut self, value: &Val, place: Place) {
        match value {
            _ if place.steps.len() > 2 * MAX_DEPTH => {}
            Val::Obj(members) => {
                for (name, member) in members.iter() {
                    let name = json::to_plain_text(name).unwrap_or_default();
                    let place = place.clone().then(Step::Name(name.clone()));
                    self.note(&name, member, &place);
                    self.collect(member, place);
                }
            }
            Val::Arr(elements) if self.is_xml && elements.len() == 1 => {
                self.collect(&elements[0], place.then(Step::Index(0)));
            }
            _ => {}
        }
    }

    fn note(&mut self, name: &str, value: &Val, place: &Place) {
        let name = name.to_lowercase();
        let name = name.trim_start_matches("@odata.").trim_start_matches("x-");
        let name = name.replace(['_', '-', '@'], "");
        let text = || json::to_plain_text(value).unwrap_or_default();
        if MORE_FLAGS.contains(&name.as_str()) {
            match &*text() {
                "true" => self.flags.push(place.clone()),
                "false" => self.says_last = true,
                _ => {}
            }
        } else if names_next_page(&name) {
            let is_blank = matches!(&*text(), "" | "null" | "false" | "0" | "-1" | "{}" | "[]");
            if !is_blank {
                self.links.push(place.clone());
            }
        } else if matches!(&*name, "links" | "link") && has_next_relation(value) {
            self.links.push(place.clone());
        }
    }
}

fn names_next_page(name: &str) -> bool {
    let Some(rest) = name.strip_prefix("next") else { return false };
    AFTER_NEXT.iter().fold(rest, |rest, word| rest.strip_prefix(word).unwrap_or(rest)).is_empty()
}

/// Whether it is a list like `[{"rel": "next", "href": "…"}]`.
fn has_next_relation(links: &Val) -> bool {
    ["rel", "relation"].into_iter().any(|name| {
        let relations =
            Place { root: Root::Body, steps: vec![Step::Each, Step::Name(name.into())] };
        relations.values(links).contains(&&Val::from("next".to_owned()))
    })
}
