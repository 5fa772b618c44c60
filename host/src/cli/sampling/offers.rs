//! [`Offers`] are all that a response says about further pages, in its headers and its body.

use heck::{ToLowerCamelCase, ToSnakeCase};
use indexmap::IndexSet;

use super::field::{Field, Step, is_object, members};
use crate::base::json::Json;
use crate::base::paging_names::{is_blank, is_has_more_flag, is_next_page_name, normalize_name};
use crate::model::response::{BodyFormat, Response};

const MAX_DEPTH: usize = 5;
/// The names of tokens that may lead to a next page, but may as well repeat the request's own.
const POSSIBLE_TOKENS: [&str; 12] = [
    "cursor",
    "endcursor",
    "after",
    "continuation",
    "continuationtoken",
    "continue",
    "pagetoken",
    "scrollid",
    "bookmark",
    "marker",
    "offset",
    "token",
];
const ROW_TOTALS: [&str; 11] = [
    "recordcount",
    "totalcount",
    "totalresults",
    "totalitems",
    "totalelements",
    "totalrecords",
    "totalentries",
    "totalrows",
    "totalsize",
    "wptotal",
    "numfound",
];
/// These count the rows in many APIs, but may also be the sum of an invoice.
const POSSIBLE_ROW_TOTALS: [&str; 2] = ["total", "count"];
const PAGE_TOTALS: [&str; 7] = [
    "totalpages",
    "pagecount",
    "lastpage",
    "pages",
    "numpages",
    "nbpages",
    "wptotalpages",
];
/// These flags say the opposite of `has_more`.
const LAST_PAGE_FLAGS: [&str; 4] = ["last", "islast", "lastpage", "islastpage"];
/// Beside one of these, a `total` counts rows, and `pages` counts those of the list.
const POSITIONS: [&str; 12] = [
    "currentpage",
    "next",
    "prev",
    "offset",
    "limit",
    "skip",
    "page",
    "perpage",
    "pagesize",
    "startat",
    "maxresults",
    "previous",
];

/// The links, tokens, flags and totals of one response.
#[derive(Default)]
pub struct Offers {
    /// The links and tokens that are named as those of a next page.
    pub next: Vec<Offer>,
    /// The members that are named so, but hold nothing.
    pub blank: Vec<Offer>,
    /// The tokens whose names leave it open where they lead.
    pub possible: Vec<Offer>,
    /// The member like `has_more`, which is true or false.
    pub flag: Option<Offer>,
    pub row_total: Option<Offer>,
    pub possible_row_total: Option<Offer>,
    pub page_total: Option<Offer>,
}

/// One member or header that is about paging.
#[derive(Clone)]
pub struct Offer {
    /// The jq expression that gives the value.
    pub expression: String,
    pub name: String,
    pub value: Json,
}

impl Offer {
    /// Returns whether the value looks like a URL, and not like a token.
    pub fn is_link(&self) -> bool {
        let is_url = |text: &str| {
            text.starts_with("http") || text.starts_with(['/', '?']) || text.contains('?')
        };
        self.expression.starts_with("$links")
            || self.value.string().is_some_and(|text| is_url(&text))
    }

    /// Returns the names that the parameter for this token may have after its own, such as
    /// `page_token` for `next_page_token`.
    pub fn parameter_names(&self) -> IndexSet<String> {
        let own = self.name.to_snake_case();
        let stem = own.strip_prefix("next_").unwrap_or(&own);
        let is_plain =
            |character: char| character.is_ascii_alphanumeric() || "_-".contains(character);
        let mut names = IndexSet::from([
            stem.to_owned(),
            stem.to_lower_camel_case(),
            self.name.clone(),
        ]);
        names.retain(|name| !name.is_empty() && name.chars().all(is_plain));
        names
    }

    /// Returns the expression that gives the value as a number. A header or an XML element has text.
    pub fn number_expression(&self) -> String {
        match self.value.string() {
            Some(_) => format!("({} | tonumber)", self.expression),
            None => self.expression.clone(),
        }
    }

    /// Returns the value as a count, if it is one.
    pub fn number(&self) -> Option<u64> {
        self.value.plain_text().parse().ok()
    }
}

impl Offers {
    /// Searches a response, and its `body` if that can be read as JSON.
    pub fn of(response: &Response, body: Option<&Json>) -> Self {
        let mut offers = Self::default();
        if let Some((_, link)) = response
            .links()
            .iter()
            .find(|(relation, _)| relation == "next")
        {
            offers.next.push(Offer {
                expression: "$links.next".into(),
                name: "next".into(),
                value: Json::of(link),
            });
        }
        if let Some(body) = body {
            let is_xml = matches!(response.format(None), BodyFormat::Xml | BodyFormat::Feed);
            offers.search(body, &Field::default(), is_xml);
        }
        for name in response.headers.keys().map(|name| name.as_str()) {
            let offer = Offer {
                expression: format!("$headers[{}]", Json::of(name)),
                name: name.trim_start_matches("x-").into(),
                value: Json::of(&response.header(name)),
            };
            offers.record(offer, true);
        }
        offers
    }

    /// Returns whether a flag like `has_more` is present and says so.
    pub fn has_more(&self) -> Option<bool> {
        Some(self.flag.as_ref()?.value.plain_text() == "true")
    }

    /// Returns what shows that a next page follows, if the response is the last of so many `pages`
    /// with so many `rows` in all.
    pub fn sign_of_more(&self, pages: u64, rows: u64) -> Option<&Offer> {
        if self.has_more() == Some(false) {
            return None;
        }
        let more_pages = self
            .page_total
            .iter()
            .find(|total| total.number() > Some(pages));
        let more_rows = self
            .row_total
            .iter()
            .find(|total| total.number() > Some(rows));
        self.next
            .first()
            .or(self.flag.as_ref())
            .or(more_pages)
            .or(more_rows)
    }

    /// Returns the plain `total` or `count` that is greater than so many `rows`, if there is one.
    pub fn possible_total_above(&self, rows: u64) -> Option<&Offer> {
        self.possible_row_total
            .iter()
            .find(|total| total.number() > Some(rows))
    }

    /// Records the offers in the object at `path`. Lists hold items and are skipped, except for a list
    /// of links, and the list of one that stands for a single XML element.
    fn search(&mut self, object: &Json, path: &Field, is_xml: bool) {
        if path.depth() > MAX_DEPTH {
            return;
        }
        let members = members(object);
        let has_position = members
            .keys()
            .any(|name| POSITIONS.contains(&normalize_name(name).as_str()));
        // In `{"next": {"href": …}}`, every member leads to the next page.
        let is_inside_next = is_next_page_name(&normalize_name(path.name()));
        for (name, value) in members {
            let path = path.member(&name);
            if is_object(&value) {
                self.search(&value, &path, is_xml);
            } else if let Some(elements) = value.elements() {
                if matches!(
                    normalize_name(&name).as_str(),
                    "link" | "links" | "atom:link"
                ) {
                    self.next
                        .extend(elements.iter().find_map(|link| next_relation(link, &path)));
                } else if let ([only], true) = (&elements[..], is_xml) {
                    self.search(only, &path.join(Step::Only), is_xml);
                }
            } else {
                let offer = Offer {
                    expression: path.to_string(),
                    name,
                    value,
                };
                if is_inside_next && !is_blank(&offer.value.plain_text()) {
                    self.next.push(offer);
                } else {
                    self.record(offer, has_position);
                }
            }
        }
    }

    /// Records one member or header, if it is about paging. `is_among_positions` says that a plain
    /// `total` counts rows here.
    fn record(&mut self, offer: Offer, is_among_positions: bool) {
        let name = normalize_name(&offer.name);
        let name = name.as_str();
        let text = offer.value.plain_text();
        let is_count = offer.number().is_some();
        if is_has_more_flag(name) && matches!(&*text, "true" | "false") {
            self.flag = Some(offer);
        } else if LAST_PAGE_FLAGS.contains(&name) && matches!(offer.value.text(), "true" | "false")
        {
            self.flag = Some(Offer {
                expression: format!("({} | not)", offer.expression),
                value: Json::of(&(text == "false")),
                name: offer.name.clone(),
            });
        } else if is_next_page_name(name) && is_blank(&text) {
            self.blank.push(offer);
        } else if is_next_page_name(name) {
            self.next.push(offer);
        } else if is_count && PAGE_TOTALS.contains(&name) && (is_among_positions || name != "pages")
        {
            self.page_total = Some(offer);
        } else if is_count && POSSIBLE_ROW_TOTALS.contains(&name) && !is_among_positions {
            self.possible_row_total = Some(offer);
        } else if is_count && (ROW_TOTALS.contains(&name) || POSSIBLE_ROW_TOTALS.contains(&name)) {
            // Of `total` and `count`, the smaller one counts only this page.
            if self.row_total.as_ref().and_then(Offer::number) < offer.number() {
                self.row_total = Some(offer);
            }
        } else if POSSIBLE_TOKENS.contains(&name)
            && offer.value.string().is_some()
            && !is_blank(&text)
        {
            self.possible.push(offer);
        }
    }
}

/// Returns the offer in a `link` like `{"rel": "next", "href": "…"}`, which is in the `list`.
fn next_relation(link: &Json, list: &Field) -> Option<Offer> {
    let members = members(link);
    let find = |names: [&str; 2]| {
        members
            .iter()
            .find(|(name, _)| names.contains(&normalize_name(name).as_str()))
    };
    let (relation, kind) = find(["rel", "relation"])?;
    let (name, value) = find(["href", "url"])?;
    (kind.plain_text() == "next").then(|| Offer {
        expression: format!(
            "{} | select({} == \"next\") | {}",
            list.join(Step::Each),
            Field::named(relation),
            Field::named(name)
        ),
        name: name.clone(),
        value: value.clone(),
    })
}
