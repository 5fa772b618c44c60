//! Finds the list in the first response, and the `split` for it.

use anyhow::{Error, Result, anyhow, bail, ensure};
use http::StatusCode;

use super::Explorer;
use crate::base::json::Json;
use crate::base::paging_names::normalize_name;
use crate::cli::sampling::field::{Field, Step, is_object, members};
use crate::cli::sampling::{Offers, Route, Sample, read_body, underlying_format};
use crate::model::hook::HookInput;
use crate::model::response::{BodyFormat, Response};

const MAX_DEPTH: usize = 8;
const MAX_NAMED_LISTS: usize = 5;
/// The normalised names of members that describe the list or the response. They hold no items.
const SIDE_NAMES: [&str; 21] = [
    "aggregations",
    "columns",
    "errors",
    "facetresults",
    "facets",
    "fields",
    "filters",
    "included",
    "includes",
    "link",
    "links",
    "meta",
    "metadata",
    "pagination",
    "paging",
    "query",
    "schema",
    "sort",
    "suggestedfacets",
    "warnings",
    "notices",
];
/// Under one of these names, a list of plain values is the items too.
const LIST_NAMES: [&str; 8] = [
    "result", "data", "items", "results", "records", "rows", "value", "values",
];
const EMPTY_LIST: &str =
    "the list is empty, so it shows neither its key nor its paging; try again when it has items";
const FEED_SPLIT: &str = ".entries[]";
const LOGIN_ADVICE: &str =
    "If the API wants a login, give it with -H, or check the one that you gave.";

impl Explorer {
    /// Sets the draft's `split`, to the user's if there is one. Returns the first page as that reads it.
    pub(super) async fn find_list(&mut self, split: Option<&str>) -> Result<Sample> {
        let sample = self.sample(&self.draft.clone(), Route::first(1)).await?;
        let error = sample.error().unwrap_or_default();
        let Some(input) = &sample.last_input else {
            bail!("{error}");
        };
        let response = &input.response;
        let is_denied = matches!(
            response.status,
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN
        );
        ensure!(!is_denied, "{error}\n{LOGIN_ADVICE}");
        ensure!(input.is_success(), "{error}");
        ensure!(
            !response.is_empty(),
            "the response has no body, and so no list"
        );
        ensure!(
            !is_html(response),
            "the answer is a web page, perhaps a login page, and not data{}\n{LOGIN_ADVICE}",
            response.quote(&self.secrets)
        );
        let found = self.guess_split(input).await;
        self.draft.split = match split {
            Some(given) => given.replace("${", "$${"),
            None => found?,
        };
        let sample = self
            .sample_or_fail(&self.draft.clone(), 1)
            .await
            .map_err(with_format_advice)?;
        ensure!(sample.items().next().is_some(), EMPTY_LIST);
        Ok(sample)
    }

    /// Returns the `split` for a feed. One with a link to a next page is read as plain XML or JSON.
    async fn split_of_feed(&mut self, input: &HookInput) -> String {
        let format = underlying_format(&input.response);
        let body = read_body(input, format).await.unwrap_or_default();
        let offers = Offers::of(&input.response, body.as_ref());
        let Some(link) = offers
            .next
            .first()
            .filter(|link| link.expression.starts_with('.'))
        else {
            return FEED_SPLIT.into();
        };
        self.draft.format = Some(format.name());
        let split = match format {
            BodyFormat::Json => ".items[]",
            _ if link.expression.starts_with(".rss") => ".rss.channel[0].item[]?",
            _ => ".feed.entry[]?",
        };
        split.into()
    }

    /// Returns the `split` for a response. It also sets the format, if the response does not tell it.
    async fn guess_split(&mut self, input: &HookInput) -> Result<String> {
        let format = input.response.format(None);
        match format {
            BodyFormat::Csv | BodyFormat::Ndjson => return Ok(".[]".into()),
            BodyFormat::Feed => return Ok(self.split_of_feed(input).await),
            BodyFormat::Text => bail!(
                "the body is plain text, and has no list. If it is CSV or NDJSON, write the source by hand, with `format`"
            ),
            BodyFormat::Json | BodyFormat::Xml => {}
        }
        let body = read_body(input, format).await.map_err(with_format_advice)?;
        let body = body.unwrap_or(Json::of(&()));
        let root_members = members(&body);
        let is_xml = format == BodyFormat::Xml;
        if is_xml
            && ["rss", "feed", "rdf:RDF"]
                .iter()
                .any(|root| root_members.contains_key(*root))
        {
            self.draft.format = Some("feed");
            return Ok(self.split_of_feed(input).await);
        }
        if is_table(&body) {
            return Ok(".columns as $names | .rows[] | [$names, .] | transpose | map({(.[0]): .[1]}) | add".into());
        }
        let mut search = ListSearch {
            is_xml,
            ..ListSearch::default()
        };
        search.visit(&body, &Field::default());
        // The list that the user means may be the empty one, unless the other's name speaks for it.
        let is_named_well = |list: &Field| {
            let name = normalize_name(list.name());
            LIST_NAMES.contains(&name.as_str())
                || normalize_name(&self.draft.address).contains(&name)
        };
        if search.lists.len() == 1 && !is_named_well(&search.lists[0]) {
            search.lists.append(&mut search.empty_lists);
        }
        // An XML document leaves an empty list out.
        let elements = |list: &Field| format!("{list}[]{}", if is_xml { "?" } else { "" });
        match &search.lists[..] {
            [list] => Ok(elements(list)),
            [] if !search.empty_lists.is_empty() => bail!(EMPTY_LIST),
            [] => bail!(
                "the body has no list{}\nIf its items are somewhere in it, name them with --split. For a status that you wait for, see `poller wait`.",
                input.response.quote(&self.secrets)
            ),
            lists => {
                let named: Vec<_> = lists.iter().take(MAX_NAMED_LISTS).map(elements).collect();
                bail!(
                    "the body has {} lists: `{}`\nName the one that you want, as in --split '{}'.",
                    lists.len(),
                    named.join("`, `"),
                    named[0]
                )
            }
        }
    }
}

fn with_format_advice(error: Error) -> Error {
    anyhow!(
        "{error:#}\nIf the body is not what its Content-Type says, write the source by hand, with `format`, `charset` or `csv`."
    )
}

fn is_html(response: &Response) -> bool {
    // Some servers call all that they send HTML, so only the body counts.
    let start = response.body.trim_ascii_start();
    let start = String::from_utf8_lossy(&start[..start.len().min(100)]).to_lowercase();
    let is_called_html = response
        .content_type()
        .is_some_and(|kind| kind.subtype().as_str().ends_with("html"));
    start.contains("<!doctype html")
        || start.starts_with("<html")
        || (is_called_html && !start.starts_with(['{', '[']))
}

/// Returns whether the body has its rows as lists, and their names in `columns`, as Datasette has.
fn is_table(body: &Json) -> bool {
    let first_of = |name| Field::named(name).join(Step::Only).get(body);
    first_of("columns").is_some_and(|column| column.string().is_some())
        && first_of("rows").is_some_and(|row| row.elements().is_some())
}

/// The lists in a body that may be its items.
#[derive(Default)]
struct ListSearch {
    is_xml: bool,
    lists: Vec<Field>,
    empty_lists: Vec<Field>,
}

impl ListSearch {
    fn visit(&mut self, value: &Json, path: &Field) {
        let name = normalize_name(path.name());
        if path.depth() > MAX_DEPTH || SIDE_NAMES.contains(&name.as_str()) {
            return;
        }
        for (name, member) in members(value) {
            self.visit(&member, &path.member(&name));
        }
        let may_hold_values = path.depth() == 0 || LIST_NAMES.contains(&name.as_str());
        match value.elements().as_deref() {
            None => {}
            Some([]) => self.empty_lists.push(path.clone()),
            // In XML, an element around the list is a list of one as well.
            Some([only]) if self.is_xml && !is_record(only) => {
                self.visit(only, &path.join(Step::Only))
            }
            Some([first, ..]) if is_object(first) || may_hold_values || self.is_xml => {
                self.lists.push(path.clone())
            }
            Some(_) => {}
        }
    }
}

/// Returns whether an XML element looks like an item, which has mostly plain members and no list.
fn is_record(element: &Json) -> bool {
    let members = members(element);
    let has_long_list = members
        .values()
        .any(|member| member.elements().is_some_and(|list| list.len() > 1));
    let lists = members
        .values()
        .filter(|member| member.elements().is_some())
        .count();
    !has_long_list && lists * 2 < members.len()
}
