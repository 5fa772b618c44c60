//! Tests the links and tokens with which a page offers the next.

use anyhow::{Result, bail};
use indexmap::IndexSet;

use super::Explorer;
use super::draft::Paging;
use super::paging::FirstPage;
use super::positions::{OFFSET_PARAMETERS, PAGE_PARAMETERS};
use crate::cli::sampling::{Offer, Route};

/// The usual names of the parameter that takes a token, apart from those that follow from its own name.
const TOKEN_PARAMETERS: [&str; 12] = [
    "cursor",
    "after",
    "page_token",
    "pageToken",
    "starting_after",
    "page[after]",
    "page[cursor]",
    "pagination_token",
    "start_cursor",
    "continuation-token",
    "_next",
    "$skiptoken",
];
/// No API has this parameter, so it shows what one does with a parameter that it does not know.
const UNKNOWN_PARAMETER: &str = "poller_probe";
const MAX_OFFERS: usize = 3;
/// The third page shows whether a token leads on, if the second is empty.
const MAX_PAGES: usize = 3;

impl Explorer {
    /// Returns the paging by one of the page's links or tokens, if that leads on.
    pub(super) async fn follow_offers(&mut self, first: &FirstPage) -> Result<Option<Paging>> {
        let offers = &first.offers;
        let (links, tokens): (Vec<_>, Vec<_>) =
            offers.next.iter().partition(|offer| offer.is_link());
        let mut link_error = None;
        for link in links.iter().take(MAX_OFFERS) {
            let paging = Paging::Link(link.expression.clone());
            let sample = self
                .sample(&first.draft.with_paging(paging), Route::first(2))
                .await?;
            match sample.pages.get(1) {
                Some(second) if second.rows == 0 || first.is_followed_by(second) => {
                    return Ok(Some(Paging::Link(hook_for(link, first))));
                }
                Some(_) => {
                    link_error = Some(format!(
                        "the link in `{}` leads to the same items again",
                        link.expression
                    ))
                }
                None => link_error = sample.error().map(String::from),
            }
        }
        // A token in Base64 may start with a slash.
        let doubtful = links
            .into_iter()
            .filter(|link| !link.value.plain_text().contains(['?', ':']));
        for token in tokens
            .into_iter()
            .chain(&offers.possible)
            .chain(doubtful)
            .take(MAX_OFFERS)
        {
            if let Some(paging) = self.follow_token(token, first).await? {
                return Ok(Some(paging));
            }
        }
        match link_error {
            Some(error) => bail!("the response offers a next page, which cannot be read: {error}"),
            None => Ok(None),
        }
    }

    /// Looks for the parameter that takes the `token`.
    async fn follow_token(&mut self, token: &Offer, first: &FirstPage) -> Result<Option<Paging>> {
        let mut with_empty_page = None;
        for parameter in parameters_for(token, first) {
            let draft = first
                .draft
                .with_paging(Paging::cursor(&parameter, token.expression.clone()));
            let start = self.sample(&draft, Route::first(2)).await?;
            let Some(second) = start.pages.get(1) else {
                continue;
            };
            let has_moved = second.next != start.pages[0].next;
            if !(second.rows == 0 || (first.is_followed_by(second) && has_moved)) {
                continue;
            }
            let sample = self.sample(&draft, Route::first(MAX_PAGES)).await?;
            let paging = Paging::cursor(&parameter, hook_for(token, first));
            if sample.rows() > first.page.rows {
                return Ok(Some(paging));
            }
            with_empty_page.get_or_insert(paging);
        }
        // An empty page proves a parameter only if an unknown one gives no such page.
        let has_more_rows = first
            .offers
            .row_total
            .as_ref()
            .is_some_and(|total| total.number() > Some(first.page.most_rows));
        if with_empty_page.is_none() || has_more_rows {
            return Ok(None);
        }
        let control = self
            .first_page(first.draft.asking(&[UNKNOWN_PARAMETER], "1"))
            .await?;
        let is_filter = control.is_some_and(|control| control.page.rows == 0);
        Ok(if is_filter { None } else { with_empty_page })
    }
}

/// Returns the names that the token's parameter may have, from the likeliest on. A number is never
/// tried under a name for which it would skip rows.
fn parameters_for(token: &Offer, first: &FirstPage) -> IndexSet<String> {
    let mut names = token.parameter_names();
    let is_page = token.name.to_lowercase().contains("page");
    let usual: &[&str] = match token.number() {
        Some(number) if number == first.page.rows && !is_page => {
            &[&OFFSET_PARAMETERS[..], &TOKEN_PARAMETERS].concat()
        }
        Some(1 | 2) => &[&PAGE_PARAMETERS[..], &TOKEN_PARAMETERS].concat(),
        _ => &TOKEN_PARAMETERS,
    };
    names.extend(usual.iter().map(|name| name.to_string()));
    // A parameter that the user's URL has is the likeliest of all.
    names.sort_by_key(|name| !first.draft.start.contains_key(name));
    names
}

/// Returns the hook for an offer. An API with a flag like `has_more` may send a token on its last page too.
fn hook_for(offer: &Offer, first: &FirstPage) -> String {
    let expression = &offer.expression;
    match &first.offers.flag {
        Some(flag) if flag.value.text() == "true" => {
            format!("select({} != false) | {expression}", flag.expression)
        }
        _ => expression.clone(),
    }
}
