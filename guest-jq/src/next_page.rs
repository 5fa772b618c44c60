//! Detects a paging hook that has the wrong path, and so would end every poll after one page.
//!
//! [`PagingHints`] collects the members and headers in which a response speaks of a next page.
//! [`ensure_not_missed`] compares them with the paths that the hook looks up.

use jaq_json::Val;
use poller_sdk::{Page, Result, bail};

use crate::expression::Expression;
use crate::page_path::{PagePath, Root, Step};
use crate::paging_names::{
    MISSED_PAGE, is_blank, is_has_more_flag, is_next_page_name, normalize_name,
};
use crate::{envelope, json};

/// The longest path that is searched for hints. In XML, each level takes a name and an index.
const MAX_STEPS: usize = 2 * envelope::MAX_DEPTH;

/// Fails if the paging `hook` looks for a member that is absent, while the response offers a next
/// page somewhere else.
pub fn ensure_not_missed(hook: &Expression, page: &Page, body: &Val) -> Result<()> {
    let links = json::object_of_strings(&page.links);
    let headers = json::object_of_strings(&page.headers);
    let value_of = |root: Root| match root {
        Root::Body => body,
        Root::Links => &links,
        Root::Headers => &headers,
    };
    let lookups = &hook.analysis().lookups;
    let (absent, present): (Vec<_>, Vec<_>) = lookups
        .iter()
        .filter(|path| !is_prefix_of_another(path, lookups))
        .partition(|path| path.is_absent(value_of(path.root)));
    let Some(absent) = absent.first() else {
        return Ok(());
    };

    let mut hints = PagingHints {
        is_xml: page.format == "xml",
        ..PagingHints::default()
    };
    for root in [Root::Links, Root::Body, Root::Headers] {
        hints.search(value_of(root), PagePath::new(root));
    }
    if hints.is_last_page {
        return Ok(());
    }
    // A hook that has seen a link and still ends the poll does so on purpose.
    hints
        .links
        .retain(|link| !present.iter().any(|seen| seen.starts_with(link)));
    if let Some(hint) = hints.links.first().or(hints.flags.first()) {
        bail!("found no `{absent}`, but `{hint}` {MISSED_PAGE}. Is the path right?");
    }
    Ok(())
}

fn is_prefix_of_another(path: &PagePath, paths: &[PagePath]) -> bool {
    paths
        .iter()
        .any(|other| other != path && other.starts_with(path))
}

/// The paths at which a response speaks of a next page.
#[derive(Default)]
struct PagingHints {
    is_xml: bool,
    /// The paths of next-page links and tokens that have a value.
    links: Vec<PagePath>,
    /// The paths of members like `has_more` that are true.
    flags: Vec<PagePath>,
    /// Whether a member like `has_more` is false.
    is_last_page: bool,
}

impl PagingHints {
    /// Records the hints inside the `value` at `path`. Lists hold items and are skipped, except
    /// for the list of one that stands for a single XML element.
    fn search(&mut self, value: &Val, path: PagePath) {
        if path.steps.len() > MAX_STEPS {
            return;
        }
        match value {
            Val::Obj(members) => {
                for (name, member) in members.iter() {
                    let name = json::to_plain_text(name).unwrap_or_default();
                    let member_path = path.clone().join(Step::Name(name.clone()));
                    self.record(&name, member, &member_path);
                    self.search(member, member_path);
                }
            }
            Val::Arr(elements) if self.is_xml && elements.len() == 1 => {
                self.search(&elements[0], path.join(Step::Index(0)));
            }
            _ => {}
        }
    }

    /// Records one member, if it is a hint.
    fn record(&mut self, name: &str, value: &Val, path: &PagePath) {
        let name = normalize_name(name);
        if is_has_more_flag(&name) {
            match json::to_plain_text(value).as_deref() {
                Ok("true") => self.flags.push(path.clone()),
                Ok("false") => self.is_last_page = true,
                _ => {}
            }
        } else if is_next_page_link(&name, value) {
            self.links.push(path.clone());
        }
    }
}

/// Returns whether a member with this normalised `name` holds a link or token for a next page.
fn is_next_page_link(name: &str, value: &Val) -> bool {
    if matches!(name, "links" | "link") {
        return has_next_relation(value);
    }
    is_next_page_name(name) && !is_blank(&json::to_plain_text(value).unwrap_or_default())
}

/// Returns whether `links` is a list like `[{"rel": "next", "href": "…"}]`.
fn has_next_relation(links: &Val) -> bool {
    let next = Val::from("next".to_owned());
    ["rel", "relation"].into_iter().any(|name| {
        let relations = PagePath::new(Root::Body)
            .join(Step::Each)
            .join(Step::Name(name.into()));
        relations.values(links).contains(&&next)
    })
}
