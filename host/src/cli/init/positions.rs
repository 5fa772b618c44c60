//! Finds paging that a response does not offer: by an offset, by the last item's id, or by a page
//! number. A server passes over a parameter that it does not know, so each has to show its effect.

use anyhow::Result;

use super::Explorer;
use super::draft::Paging;
use super::paging::FirstPage;
use crate::cli::sampling::{Route, SampledPage};
use http::StatusCode;

pub(super) const OFFSET_PARAMETERS: [&str; 9] = [
    "offset",
    "skip",
    "start",
    "$skip",
    "startAt",
    "_start",
    "page[offset]",
    "from",
    "startIndex",
];
pub(super) const PAGE_PARAMETERS: [&str; 6] = [
    "page",
    "_page",
    "page[number]",
    "page_number",
    "pageNumber",
    "p",
];
const LAST_ID_PARAMETERS: [&str; 5] = ["starting_after", "after", "after_id", "since_id", "marker"];

impl Explorer {
    /// Returns the paging by the first parameter that moves through the list as it should.
    pub(super) async fn find_position(&mut self, first: &FirstPage) -> Result<Option<Paging>> {
        // Page numbers come first where the user's URL has one, since an offset may then not count.
        let has_page_number = PAGE_PARAMETERS
            .iter()
            .any(|name| first.draft.start.contains_key(*name));
        if has_page_number && let Some(paging) = self.find_page_number(first).await? {
            return Ok(Some(paging));
        }
        if let Some(paging) = self.find_offset(first).await? {
            return Ok(Some(paging));
        }
        if let Some(paging) = self.find_page_number(first).await? {
            return Ok(Some(paging));
        }
        self.find_last_id(first).await
    }

    /// Returns those of the `parameters` that are worth a request each. One request with all of them
    /// shows if the API knows none.
    async fn worth_trying<'a>(
        &mut self,
        parameters: &[&'a str],
        value: &str,
        first: &FirstPage,
    ) -> Result<Vec<&'a str>> {
        // A parameter that the user's URL has for another purpose must keep its value.
        let given = first.draft.given_parameters();
        let is_free = |name: &&str| {
            first.draft.start.contains_key(*name) || given.iter().all(|(own, _)| own != name)
        };
        let mut parameters: Vec<_> = parameters.iter().copied().filter(is_free).collect();
        parameters.sort_by_key(|name| !first.draft.start.contains_key(*name));
        let answer = self.ask(&parameters, value, first).await?;
        if answer.is_some_and(|page| first.is_same_as(&page)) {
            parameters.clear();
        }
        Ok(parameters)
    }

    /// Returns the page for a request in which these parameters have this value, unless it fails.
    async fn ask(
        &mut self,
        parameters: &[&str],
        value: &str,
        first: &FirstPage,
    ) -> Result<Option<SampledPage>> {
        let draft = first.draft.asking(parameters, value);
        Ok(self.sample(&draft, Route::first(1)).await?.pages.pop())
    }

    /// An offset into the middle of the first page must give a page that starts there. If the API counts
    /// from 1, it starts a row earlier, which repeats a row and loses none.
    async fn find_offset(&mut self, first: &FirstPage) -> Result<Option<Paging>> {
        let middle = first.page.items.len().div_ceil(2);
        let value = middle.to_string();
        for parameter in self.worth_trying(&OFFSET_PARAMETERS, &value, first).await? {
            let Some(page) = self.ask(&[parameter], &value, first).await? else {
                continue;
            };
            let is_proved = match first.position_of(&page) {
                Some(position) => position > 0 && (position == middle || position + 1 == middle),
                // A page of one row has no middle, so only the plainest name is trusted.
                None if first.page.rows == 1 => {
                    parameter == "offset"
                        && page.rows <= 1
                        && self.gives_first_page(parameter, "0", first).await?
                }
                None => false,
            };
            if is_proved {
                return Ok(Some(Paging::cursor(
                    parameter,
                    "select($count > 0) | $total + $count".into(),
                )));
            }
        }
        Ok(None)
    }

    async fn gives_first_page(
        &mut self,
        parameter: &str,
        value: &str,
        first: &FirstPage,
    ) -> Result<bool> {
        let page = self.ask(&[parameter], value, first).await?;
        Ok(page.is_some_and(|page| first.is_same_as(&page) && page.rows == first.page.rows))
    }

    /// One number must give the first page, and the next must give other items or none.
    async fn find_page_number(&mut self, first: &FirstPage) -> Result<Option<Paging>> {
        for parameter in self.worth_trying(&PAGE_PARAMETERS, "2", first).await? {
            let second = self
                .sample(&first.draft.asking(&[parameter], "2"), Route::first(1))
                .await?;
            let ends_in_404 = second
                .last_response()
                .is_some_and(|response| response.status == StatusCode::NOT_FOUND);
            let is_other_page = second
                .pages
                .first()
                .is_some_and(|page| page.rows == 0 || first.is_followed_by(page));
            if !is_other_page && !ends_in_404 {
                continue;
            }
            let first_number = if self.gives_first_page(parameter, "1", first).await? {
                1
            } else if self.gives_first_page(parameter, "0", first).await? {
                0
            } else {
                continue;
            };
            let next = if first_number == 1 {
                "$page + 1"
            } else {
                "$page"
            };
            let condition = match &first.offers.page_total {
                Some(total) => format!(
                    "$count > 0 and ($cursor // {first_number}) < ({} | tonumber)",
                    total.expression
                ),
                None => "$count > 0".into(),
            };
            let ends_in_404 = ends_in_404
                || (first.offers.page_total.is_none()
                    && self.is_404_past_end(parameter, first).await?);
            let hook = format!("select({condition}) | {next}");
            return Ok(Some(Paging::Cursor {
                parameter: parameter.into(),
                hook,
                ends_in_404,
            }));
        }
        Ok(None)
    }

    async fn is_404_past_end(&mut self, parameter: &str, first: &FirstPage) -> Result<bool> {
        let far = self
            .sample(
                &first.draft.asking(&[parameter], "1000000"),
                Route::first(1),
            )
            .await?;
        Ok(far
            .last_response()
            .is_some_and(|response| response.status == StatusCode::NOT_FOUND))
    }

    /// The id of an item in the middle of the first page must give a page that starts right after it.
    async fn find_last_id(&mut self, first: &FirstPage) -> Result<Option<Paging>> {
        let middle = first.page.items.len() / 2;
        let (Some(key), Some(before)) = (&first.draft.key, middle.checked_sub(1)) else {
            return Ok(None);
        };
        let id = first.page.items[before].key.clone().unwrap_or_default();
        for parameter in self.worth_trying(&LAST_ID_PARAMETERS, &id, first).await? {
            let page = self.ask(&[parameter], &id, first).await?;
            if page.is_some_and(|page| first.position_of(&page) == Some(middle)) {
                let hook = format!("select($count > 0) | last({}) | {key}", first.draft.split);
                return Ok(Some(Paging::cursor(parameter, hook)));
            }
        }
        Ok(None)
    }
}

impl FirstPage {
    /// Returns where on this page the first item of another page is.
    fn position_of(&self, other: &SampledPage) -> Option<usize> {
        let start = other.items.first()?.identity();
        self.page
            .items
            .iter()
            .position(|item| item.identity() == start)
    }
}
