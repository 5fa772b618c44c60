//! Finds paging that a response does not offer: by an offset, by the last item's id, or by a page
//! number. A server passes over a parameter that it does not know, so each has to show its effect.

use anyhow::Result;

use super::Explorer;
use super::draft::Paging;
use super::paging::FirstPage;
use crate::cli::sampling::{OFFSET_HOOK, Route, Sample, SampledPage};

pub(super) const OFFSET_PARAMETERS: [&str; 10] = [
    "offset",
    "skip",
    "start",
    "$skip",
    "startAt",
    "_start",
    "page[offset]",
    "from",
    "startIndex",
    "$offset",
];
pub(super) const PAGE_PARAMETERS: [&str; 7] = [
    "page",
    "_page",
    "page[number]",
    "page_number",
    "pageNumber",
    "pageNo",
    "p",
];
const LAST_ID_PARAMETERS: [&str; 6] = [
    "starting_after",
    "after",
    "after_id",
    "since_id",
    "marker",
    "before",
];
const FAR_PAGE: &str = "1000000";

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
        if !has_page_number && let Some(paging) = self.find_page_number(first).await? {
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
        if answer.is_some_and(|page| first.is_same_as(&page) && page.rows == first.page.rows) {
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

    /// An offset into the middle of the first page must give a page that starts there. It starts earlier if
    /// the API counts from 1, or if rows have been added meanwhile, and that loses no row.
    async fn find_offset(&mut self, first: &FirstPage) -> Result<Option<Paging>> {
        let middle = (first.page.items.len() * 2)
            .div_ceil(3)
            .min(first.page.items.len() - 1)
            .max(1);
        let value = middle.to_string();
        for parameter in self.worth_trying(&OFFSET_PARAMETERS, &value, first).await? {
            let Some(page) = self.ask(&[parameter], &value, first).await? else {
                continue;
            };
            let is_proved = match first.position_of(&page) {
                Some(position) => (1..=middle).contains(&position),
                // A page of one row has no middle, so no name that may be a filter is trusted.
                None if first.page.rows == 1 => {
                    !matches!(parameter, "from" | "start")
                        && page.rows <= 1
                        && self.gives_first_page(parameter, "0", first).await?
                }
                None => false,
            };
            if is_proved {
                return Ok(Some(Paging::cursor(parameter, OFFSET_HOOK.into())));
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
        Ok(page.is_some_and(|page| page.is_mostly_among(&first.page.identities())))
    }

    /// One number must give the first page, and the next must give other items, none, or an error.
    async fn find_page_number(&mut self, first: &FirstPage) -> Result<Option<Paging>> {
        for parameter in self.worth_trying(&PAGE_PARAMETERS, "2", first).await? {
            let second = self
                .sample(&first.draft.asking(&[parameter], "2"), Route::first(1))
                .await?;
            let is_other_page = second
                .pages
                .first()
                .is_some_and(|page| page.rows == 0 || first.is_followed_by(page));
            if !is_other_page && !matches!(status_of(&second), Some(400 | 404 | 416 | 422)) {
                continue;
            }
            for number in [1, 0] {
                if self
                    .gives_first_page(parameter, &number.to_string(), first)
                    .await?
                {
                    return self
                        .paging_by_number(parameter, number, first)
                        .await
                        .map(Some);
                }
            }
        }
        Ok(None)
    }

    /// Returns the paging by a page number that starts at `first_number`.
    async fn paging_by_number(
        &mut self,
        parameter: &str,
        first_number: u8,
        first: &FirstPage,
    ) -> Result<Paging> {
        let offers = &first.offers;
        let mut ends_in_404 = false;
        let condition = if let Some(total) = &offers.page_total {
            format!("$page < {}", total.number_expression())
        } else if let Some(flag) = offers
            .flag
            .as_ref()
            .filter(|flag| flag.value.string().is_none())
        {
            flag.expression.clone()
        } else {
            let far = self
                .sample(&first.draft.asking(&[parameter], FAR_PAGE), Route::first(1))
                .await?;
            let is_empty = far.pages.first().is_some_and(|page| page.rows == 0);
            ends_in_404 = status_of(&far) == Some(404);
            // A total may be an estimate, so it counts only where no page past the end is empty.
            match offers
                .row_total
                .as_ref()
                .or(offers.possible_row_total.as_ref())
            {
                Some(total) if !is_empty && !ends_in_404 && total.name != "count" => {
                    format!(
                        "$count > 0 and $total + $count < {}",
                        total.number_expression()
                    )
                }
                _ => "$count > 0".into(),
            }
        };
        let next = if first_number == 1 {
            "$page + 1"
        } else {
            "$page"
        };
        Ok(Paging::Cursor {
            parameter: parameter.into(),
            hook: format!("select({condition}) | {next}"),
            ends_in_404,
        })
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

fn status_of(sample: &Sample) -> Option<u16> {
    Some(sample.last_response()?.status.as_u16())
}

impl FirstPage {
    /// Returns where on this page the first item of another page is.
    pub(super) fn position_of(&self, other: &SampledPage) -> Option<usize> {
        let start = other.items.first()?.identity();
        self.page
            .items
            .iter()
            .position(|item| item.identity() == start)
    }
}
