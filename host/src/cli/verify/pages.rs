//! Finds a next page that the last response offers, and that the config does not follow.

use super::Verifier;
use super::report::{Kind, config_line, evidence};
use crate::cli::sampling::{End, Offer, Offers, Route, Sample, offers_in};
use crate::model::hook::Hook;
use crate::model::page::NextPage;
use crate::model::request::follow;
use crate::model::response::Response;

const PAGING_HOOKS: [Hook; 2] = [Hook::NextUrl, Hook::NextCursor];

impl Verifier {
    /// Checks the ends of both readings. A list that has grown may offer a page in only one.
    pub(super) async fn check_pages(&mut self, first: &Sample, second: &Sample) {
        if self.unread_page(first).await.is_none() {
            return;
        }
        let Some((sign, offers)) = self.unread_page(second).await else {
            return;
        };
        let has_hook = PAGING_HOOKS
            .into_iter()
            .any(|hook| self.source.hooks.has(hook));
        // A hook may rightly stop at a token that the API always sends, for later changes.
        let is_certain = !has_hook || offers.has_more() == Some(true);
        if is_certain
            || self
                .leads_to_unread_items(&sign, &offers, [first, second])
                .await
        {
            self.report_unread(&sign, &offers, second.rows());
        }
    }

    /// Reports the page that has made the jq module fail the poll.
    pub(super) async fn report_missed_page(&mut self, sample: &Sample) {
        let input = sample.last_input.as_ref().expect("a hook has read it");
        let offers = offers_in(input, &self.source.rules.source).await;
        match offers.sign_of_more(1, 0).cloned() {
            Some(sign) => self.report_unread(&sign, &offers, sample.rows()),
            None => self.report.error = sample.error().map(String::from),
        }
    }

    /// Returns the sign that more follows the last page of a poll that has ended.
    async fn unread_page(&self, sample: &Sample) -> Option<(Offer, Offers)> {
        let source = &self.source.rules.source;
        // A source with windows has a last page for each, and some of those may be empty.
        let last_pages = sample.pages.iter().filter(|page| page.next.is_none());
        let page = last_pages.max_by_key(|page| page.rows)?;
        let stops_at_watermark = PAGING_HOOKS
            .into_iter()
            .filter_map(|hook| source.hooks.jq_code(hook))
            .any(|code| code.contains("$watermark"));
        if stops_at_watermark && page.input.position.watermark.is_some() {
            return None;
        }
        let mut offers = offers_in(&page.input, source).await;
        // The next poll follows a link or token that has become the watermark.
        if let Some(watermark) = &page.response_watermark {
            let watermark = watermark.plain_text();
            if offers
                .next
                .iter()
                .chain(&offers.possible)
                .any(|offer| offer.value.plain_text() == watermark)
            {
                return None;
            }
        }
        offers.next.sort_by_key(|offer| !offer.is_link());
        let position = &page.input.position;
        let sign = offers
            .sign_of_more(position.page, position.total.most + page.most_rows)?
            .clone();
        Some((sign, offers))
    }

    /// Follows an offer, and returns whether its page has items that neither reading has.
    async fn leads_to_unread_items(
        &mut self,
        sign: &Offer,
        offers: &Offers,
        readings: [&Sample; 2],
    ) -> bool {
        let Some(response) = readings[1].last_response() else {
            return false;
        };
        if offers.next.is_empty() {
            // The totals cannot be followed. An API may count rows that it does not show.
            return offers
                .page_total
                .as_ref()
                .is_some_and(|total| total.expression == sign.expression)
                && readings[1].pages.last().is_some_and(|page| page.rows > 0);
        }
        let Some(next) = to_next_page(sign, response) else {
            return false;
        };
        let beyond = self.sampler.sample(&self.source, Route::to(next)).await;
        let Some(page) = beyond.pages.get(1) else {
            return false;
        };
        // Items that are new since the readings would be in another one.
        let third = self.read_list(super::MAX_PAGES).await;
        let known: Vec<_> = [readings[0], readings[1], &third]
            .map(Sample::identities)
            .into();
        third.end == End::Complete
            && page.items.iter().any(|item| {
                known
                    .iter()
                    .all(|reading| !reading.contains(&item.identity()))
            })
    }

    fn report_unread(&mut self, sign: &Offer, offers: &Offers, rows: u64) {
        let source = &self.source.rules.source;
        let message = format!(
            "The poll ends after {rows} rows, though the last response offers more: `{}` is {}.",
            sign.expression,
            evidence(sign.value.text(), source.secrets())
        );
        let uses = |variable| source.fetch.request.mentions(variable);
        let token = offers.next.iter().chain(&offers.possible).next();
        let (parameter, hook) = match token {
            Some(link) if link.is_link() => {
                return self.report.add(
                    Kind::UnreadPages,
                    message,
                    config_line("next_url", &link.expression),
                );
            }
            Some(token) => ("query.cursor = \"{{ cursor }}\"", token.expression.as_str()),
            None if uses("page") || offers.page_total.is_some() => {
                ("query.page = \"{{ page }}\"", "select($count > 0) | $page")
            }
            None => (
                "query.offset = \"{{ cursor }}\"",
                "select($count > 0) | $total + $count",
            ),
        };
        let mut fix = config_line("next_cursor", hook);
        if !uses("cursor") && !uses("page") {
            fix += &format!("\n{parameter}  # or what the API calls this parameter");
        }
        self.report.add(Kind::UnreadPages, message, fix);
    }
}

fn to_next_page(offer: &Offer, response: &Response) -> Option<NextPage> {
    if !offer.is_link() {
        return Some(NextPage::Cursor(offer.value.clone()));
    }
    follow(&response.url, &offer.value.plain_text())
        .ok()
        .map(NextPage::Url)
}
