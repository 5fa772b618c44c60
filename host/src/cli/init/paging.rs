//! Finds out how the API pages. Links and tokens (`tokens.rs`) come first, since they hold while the
//! list changes, and then offsets and page numbers (`positions.rs`).

use anyhow::{Result, bail, ensure};

use super::draft::{Draft, Paging};
use super::{Explorer, MAX_PAGES, prepare};
use crate::base::text::count;
use crate::cli::sampling::{
    ENDLESS, MAX_EMPTY_PAGES, Offer, Offers, Outlook, Route, Sample, SampledPage, offers_in,
};
use crate::model::response::BodyFormat;

/// The parameters that set the size of a page, from the most common on.
const SIZE_PARAMETERS: [&str; 14] = [
    "limit",
    "per_page",
    "page_size",
    "pageSize",
    "size",
    "count",
    "$top",
    "_size",
    "_limit",
    "_per_page",
    "page[size]",
    "max_results",
    "maxResults",
    "perPage",
];
/// If a server refuses them all together, this many of them are tried one by one.
const MAX_SINGLE_SIZES: usize = 4;
const BY_HAND: &str = "Write the source by hand: the manual's page on pagination has the lines for each way of paging.";

/// The first page of a draft, and what it says about further ones.
pub(super) struct FirstPage {
    pub draft: Draft,
    pub page: SampledPage,
    pub offers: Offers,
}

impl Explorer {
    /// Sets the draft's paging. It fails if there is a sign of more pages, and no way to get them.
    pub(super) async fn find_paging(&mut self) -> Result<()> {
        let Some(first) = self.first_page(self.draft.clone()).await? else {
            bail!(
                "the first page cannot be read with the key `{}`",
                self.draft.key.as_deref().unwrap_or_default()
            );
        };
        let response = &first.page.input.response;
        let is_feed =
            self.draft.format == Some("feed") || response.format(None) == BodyFormat::Feed;
        if is_feed && first.offers.next.is_empty() {
            self.draft.notes.push(
                "A feed has only its latest entries, so poll it before they are gone.".into(),
            );
            return Ok(());
        }
        // A body that waits on disk is too large to be fetched again and again, unless it may be a page.
        let may_be_page = first.sign_of_more().is_some() || first.page.rows.is_multiple_of(100);
        let is_export = response.file.is_some() && !may_be_page;
        let mut paging = None;
        if !is_export {
            paging = self.find_next_page(&first).await?;
        }
        self.draft.paging = match paging {
            Some(paging) => paging,
            None => self.paging_of_single_page(&first)?,
        };
        Ok(())
    }

    async fn find_next_page(&mut self, first: &FirstPage) -> Result<Option<Paging>> {
        let small = self.small_page(first).await?;
        let page = small.as_ref().unwrap_or(first);
        let offered = self.follow_offers(page).await;
        if matches!(offered, Ok(Some(_))) || page.blank_link().is_some() {
            return offered;
        }
        match self.find_position(page).await? {
            Some(paging) => Ok(Some(paging)),
            None => offered,
        }
    }

    /// Reads the first page of a draft without paging, or returns `None` if that fails.
    pub(super) async fn first_page(&mut self, draft: Draft) -> Result<Option<FirstPage>> {
        let (source, _) = prepare(&draft, &self.variables).await?;
        let mut sample = self.sampler.sample(&source, Route::first(1)).await;
        let Some(page) = sample.pages.pop() else {
            return Ok(None);
        };
        let offers = offers_in(&page.input, &source.rules.source).await;
        Ok(Some(FirstPage {
            draft,
            page,
            offers,
        }))
    }

    /// A list that fits one page today may not do so tomorrow. So this asks for a smaller page, which
    /// shows how the API will then page.
    async fn small_page(&mut self, first: &FirstPage) -> Result<Option<FirstPage>> {
        if first.page.rows < 2
            || first.sign_of_more().is_some()
            || !first.offers.possible.is_empty()
        {
            return Ok(None);
        }
        let size = first.page.rows.div_ceil(2).to_string();
        let singles = SIZE_PARAMETERS[..MAX_SINGLE_SIZES].chunks(1);
        for parameters in [&SIZE_PARAMETERS[..]].into_iter().chain(singles) {
            match self
                .first_page(self.draft.asking(parameters, &size))
                .await?
            {
                Some(small) if small.page.rows >= first.page.rows && parameters.len() > 1 => break,
                Some(small) if (1..first.page.rows).contains(&small.page.rows) => {
                    return Ok(Some(small));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    /// Returns the paging for a list for which no second page was found.
    fn paging_of_single_page(&mut self, first: &FirstPage) -> Result<Paging> {
        let rows = first.page.rows;
        if let Some(sign) = first.sign_of_more() {
            bail!(
                "the first page has {rows} rows, and `{}` says that there are more, but no request that was tried gave the next page\n{BY_HAND}",
                sign.expression
            );
        }
        let given = self.draft.given_parameters();
        let is_page_size = |(name, value): &&(String, String)| {
            SIZE_PARAMETERS.contains(&name.as_str()) && *value == rows.to_string()
        };
        if let Some((name, _)) = given.iter().find(is_page_size) {
            bail!(
                "the first page is as long as `{name}` allows, but no request that was tried gave the next page\n{BY_HAND}"
            );
        }
        ensure!(
            !self.sampler.is_spent(),
            "no more requests could be sent, and the paging is still unknown\n{BY_HAND}"
        );
        if let Some(link) = first.blank_link() {
            self.draft
                .notes
                .push("The list had one page, so `next_url` is not tested.".into());
            return Ok(Paging::Link(link.expression.clone()));
        }
        // A signed URL refuses every further parameter, and has no pages.
        let is_signed = self
            .variables
            .keys()
            .any(|name| name.ends_with("SIGNATURE") || name.ends_with("_SIG"));
        if let Some(error) = &self.disturbance
            && !is_signed
        {
            bail!(
                "a request that looked for a second page has failed, so the paging is unknown: {error}"
            );
        }
        self.draft.notes.push(format!(
            "The response had {}, and no sign of more. Check that this is the whole list, and run `poller verify` when it has grown.",
            count(rows, "row")
        ));
        let offers = &first.offers;
        let row_total = offers
            .row_total
            .iter()
            .chain(&offers.possible_row_total)
            .find(|total| total.number() == Some(rows));
        let condition = match (&offers.page_total, row_total) {
            (Some(total), _) => Some(format!("{} > 1", total.number_expression())),
            (None, Some(total)) => Some(format!("{} > $count", total.number_expression())),
            (None, None) => None,
        };
        Ok(Paging::Guard(condition))
    }

    /// Polls with the draft's paging, and makes that end if it would go on over empty pages. It fails if
    /// the polls would never end, or end too early.
    pub(super) async fn check_paging(&mut self) -> Result<Sample> {
        let (mut source, _) = prepare(&self.draft, &self.variables).await?;
        let mut sample = self.sampler.sample(&source, Route::first(MAX_PAGES)).await;
        if sample.empty_pages_at_end() > 0 {
            sample = self
                .sampler
                .sample(&source, Route::first(MAX_PAGES + MAX_EMPTY_PAGES))
                .await;
        }
        match self.sampler.outlook(&source, &sample).await {
            Outlook::Ends => {}
            Outlook::EndlessItems => bail!(
                "{ENDLESS}: a page past any real end still has items and a next page, so a poll would never finish\n{BY_HAND}"
            ),
            Outlook::EndlessEmptyPages => {
                self.draft.paging = self.draft.paging.clone().until_empty();
                (source, _) = prepare(&self.draft, &self.variables).await?;
                sample = self.sampler.sample(&source, Route::first(MAX_PAGES)).await;
            }
        }
        if let Some(error) = sample.error() {
            bail!("{error}");
        }
        let last = sample.pages.last().expect("the first page has been read");
        if last.next.is_some() {
            let note = format!(
                "Only the first {} pages were read, so the end of the list is not tested.",
                sample.pages.len()
            );
            self.draft.notes.push(note);
            return Ok(sample);
        }
        // The API's own word for the end counts more than a total, which may include hidden rows.
        let mut offers = offers_in(&last.input, &source.rules.source).await;
        offers.next.clear();
        let is_counted =
            matches!(&self.draft.paging, Paging::Cursor { hook, .. } if hook.contains("$count"));
        let rows = last.input.position.total.most + last.most_rows;
        if let Some(sign) = offers.sign_of_more(sample.pages.len() as u64, rows)
            && (is_counted || offers.has_more() == Some(true))
        {
            bail!(
                "the paging that was found ends after {rows} rows, though `{}` says that there are more\n{BY_HAND}",
                sign.expression
            );
        }
        Ok(sample)
    }
}

impl FirstPage {
    /// Returns what shows that this page is not the last, even if it may mean something else.
    pub fn sign_of_more(&self) -> Option<&Offer> {
        let possible_total = self.offers.possible_total_above(self.page.most_rows);
        let is_last = self.offers.has_more() == Some(false) || !self.offers.blank.is_empty();
        let sign = self
            .offers
            .sign_of_more(1, self.page.most_rows)
            .or(possible_total);
        if is_last && self.offers.next.is_empty() {
            None
        } else {
            sign
        }
    }

    /// Returns the member that will hold the link to a next page, and is empty now.
    fn blank_link(&self) -> Option<&Offer> {
        self.offers.blank.iter().find(|offer| {
            let expression = offer.expression.to_lowercase();
            let is_beside_count = offer.name == "next"
                && self
                    .offers
                    .row_total
                    .as_ref()
                    .is_some_and(|total| total.name == "count");
            is_beside_count
                || ["url", "link", "href"]
                    .iter()
                    .any(|word| expression.contains(word))
        })
    }

    /// Returns whether another page has items, and most of them are not on this one.
    pub fn is_followed_by(&self, other: &SampledPage) -> bool {
        other.rows > 0 && !other.is_mostly_among(&self.page.identities())
    }

    /// Returns whether another page has mostly the same items as this one, and starts with the same.
    pub fn is_same_as(&self, other: &SampledPage) -> bool {
        self.position_of(other) == Some(0) && other.is_mostly_among(&self.page.identities())
    }
}
