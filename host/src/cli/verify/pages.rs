//! Finds a next page that the last response offers, and that the config does not follow.

use super::continuations::{self, Continuation};
use super::report::{Kind, evidence};
use super::{MAX_PAGES, Verifier};
use crate::base::text::count;
use crate::cli::sampling::{Offer, Offers, Route, Sample, SampledPage, offers_in};
use crate::model::hook::Hook;
use crate::model::page::Page;

const PAGING_HOOKS: [Hook; 2] = [Hook::NextUrl, Hook::NextCursor];

/// The last page of a poll, and the sign in it that more may follow.
struct OpenEnd<'a> {
    page: &'a SampledPage,
    offers: Offers,
    sign: Offer,
    /// Whether the sign is enough for a finding, even if no request gives the next page.
    is_certain: bool,
}

impl Verifier {
    /// Checks the ends of both readings. A list that has grown may offer a page in only one.
    pub(super) async fn check_pages(&mut self, first: &Sample, second: &Sample) {
        if self.open_end(first).await.is_none() {
            return;
        }
        let Some(end) = self.open_end(second).await else {
            return;
        };
        let source = self.source.rules.source.clone();
        let guesses = continuations::guess(end.page, &end.offers, &source);
        match self.find_unread_items(&guesses, [first, second]).await {
            Some(proved) => self.report_unread(&end.sign, second.pages.len(), proved.fix(&source, true)),
            None if end.is_certain => self.report_unread(&end.sign, second.pages.len(), guesses[0].fix(&source, false)),
            None if end.offers.next.is_empty() && end.sign.number().is_some() => self.report.note(format!(
                "The poll ends after {} rows, though `{}` is {}. No request for the rest was found.",
                second.rows(), end.sign.expression, end.sign.value
            )),
            None => {}
        }
    }

    /// Reports the page that has made the jq module fail the poll.
    pub(super) async fn report_missed_page(&mut self, sample: &Sample) {
        let input = sample.last_input.clone().expect("a hook has read it");
        let source = self.source.rules.source.clone();
        let offers = offers_in(&input, &source).await;
        let Some(sign) = offers.sign_of_more(1, 0) else {
            self.report.error = sample.error().map(String::from);
            return;
        };
        let guesses =
            continuations::guess(&SampledPage::new(input, &Page::default()), &offers, &source);
        self.report_unread(sign, sample.pages.len() + 1, guesses[0].fix(&source, false));
    }

    /// Returns the end of a poll, if that has a sign of more.
    async fn open_end<'a>(&self, sample: &'a Sample) -> Option<OpenEnd<'a>> {
        let source = &self.source.rules.source;
        // A source with windows has a last page for each, and some of those may be empty.
        let last_pages = sample.pages.iter().filter(|page| page.next.is_none());
        let page = last_pages.max_by_key(|page| page.rows)?;
        let position = &page.input.position;
        let mut expressions = PAGING_HOOKS
            .into_iter()
            .filter_map(|hook| source.hooks.jq_code(hook));
        if position.watermark.is_some() && expressions.any(|code| code.contains("$watermark")) {
            return None;
        }
        let offers = offers_in(&page.input, source).await;
        // The next poll follows a link or token that has become the watermark.
        let is_watermark = |offer: &Offer| {
            page.response_watermark
                .as_ref()
                .is_some_and(|watermark| watermark.plain_text() == offer.value.plain_text())
        };
        if offers.next.iter().chain(&offers.possible).any(is_watermark) {
            return None;
        }
        let rows = position.total.most + page.most_rows;
        let clear_sign = offers.sign_of_more(position.page, rows);
        let is_ended = match offers.has_more() {
            Some(has_more) => !has_more,
            None => offers.next.is_empty() && !offers.blank.is_empty(),
        };
        if is_ended {
            return None;
        }
        let possible_total = offers.possible_total_above(rows);
        let sign = clear_sign
            .or(possible_total)
            .or(offers.possible.first())?
            .clone();
        // A hook may rightly stop at a token that the API always sends, or at an empty page where the
        // total counts hidden rows. A module's filter makes the count of rows too small.
        let has_hook = PAGING_HOOKS
            .into_iter()
            .any(|hook| self.source.hooks.has(hook));
        let is_short_of_total =
            offers.next.is_empty() && page.rows > 0 && !source.hooks.uses_module();
        // A token that the request did not send is no echo of it.
        let is_new_token = sign.number().is_none()
            && sign.name != "token"
            && !page
                .input
                .response
                .url
                .query_pairs()
                .any(|(_, value)| value == sign.value.plain_text());
        let is_certain = match clear_sign {
            Some(_) => !has_hook || offers.has_more() == Some(true) || is_short_of_total,
            None => !has_hook && is_new_token && page.response_watermark.is_none() && page.rows > 0,
        };
        Some(OpenEnd {
            page,
            offers,
            sign,
            is_certain,
        })
    }

    /// Returns the first of the `guesses` whose page has items that no reading has.
    async fn find_unread_items<'a>(
        &mut self,
        guesses: &'a [Continuation],
        readings: [&Sample; 2],
    ) -> Option<&'a Continuation> {
        let known = readings.map(Sample::identities);
        for guess in guesses {
            let Some(next) = guess.page.clone() else {
                continue;
            };
            let beyond = self.sampler.sample(&self.source, Route::to(next)).await;
            let Some(page) = beyond.pages.get(1) else {
                continue;
            };
            if page.items.is_empty() || known.iter().any(|reading| page.is_mostly_among(reading)) {
                continue;
            }
            // Items that are new since the readings are in a later one.
            let later = self.read_list(MAX_PAGES).await;
            if later.error().is_none() && !page.is_mostly_among(&later.identities()) {
                return Some(guess);
            }
        }
        None
    }

    fn report_unread(&mut self, sign: &Offer, pages: usize, fix: String) {
        let message = format!(
            "The paging ends after {}, though the last response offers more: `{}` is {}.",
            count(pages, "page"),
            sign.expression,
            evidence(sign.value.text(), self.source.rules.source.secrets())
        );
        self.report.add(Kind::UnreadPages, message, fix);
    }
}
