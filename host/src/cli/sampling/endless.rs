//! Tells a list that never ends from one that is only long, by asking for a page that is further on
//! than any real list reaches.

use super::{Route, Sample, Sampler, offers_in};
use crate::base::json::Json;
use crate::model::page::NextPage;
use crate::runtime::PreparedSource;

/// The start of the message about such a list.
pub const ENDLESS: &str = "the list does not end";
const FAR_POSITION: u128 = 1_000_000_000;
/// A position that is an id or a time is large already, so it is multiplied by this.
const FAR_FACTOR: u128 = 1000;
/// A list may have a few empty pages in its middle, but this many in a row are taken for its end.
pub const MAX_EMPTY_PAGES: usize = 4;

/// What a poll would come to, if it went on.
#[derive(PartialEq)]
pub enum Outlook {
    /// It ends, or nothing shows that it does not. An opaque cursor leaves that open.
    Ends,
    EndlessItems,
    /// The items end, and the API goes on offering empty pages.
    EndlessEmptyPages,
}

impl Sampler {
    /// Returns what a poll that has begun like the `sample` would come to.
    pub async fn outlook(&mut self, source: &PreparedSource, sample: &Sample) -> Outlook {
        let [.., earlier, last] = &sample.pages[..] else {
            return Outlook::Ends;
        };
        let (Some(earlier_next), Some(last_next)) = (&earlier.next, &last.next) else {
            return Outlook::Ends;
        };
        if !last.items.is_empty() && last.identities() == earlier.identities() {
            return Outlook::EndlessItems;
        }
        if last.rows == 0
            && (earlier_next == last_next || sample.empty_pages_at_end() >= MAX_EMPTY_PAGES)
        {
            return Outlook::EndlessEmptyPages;
        }
        let Some(far_page) = far_page(earlier_next, last_next) else {
            return Outlook::Ends;
        };
        let far = self.sample(source, Route::to(far_page)).await;
        let Some(page) = far.pages.get(1).filter(|page| page.next.is_some()) else {
            return Outlook::Ends;
        };
        // A hook that counts the rows up to a total cannot tell that this page is a far one.
        let offers = offers_in(&page.input, &source.rules.source).await;
        let has_total = offers.row_total.is_some() || offers.page_total.is_some();
        // A server that cannot read the position answers with its first page.
        if has_total || page.is_mostly_among(&sample.identities()) {
            Outlook::Ends
        } else if page.rows == 0 {
            Outlook::EndlessEmptyPages
        } else {
            Outlook::EndlessItems
        }
    }
}

/// Returns a page far beyond two that follow each other, if they differ by a number that grows.
fn far_page(earlier: &NextPage, later: &NextPage) -> Option<NextPage> {
    match (earlier, later) {
        (NextPage::Url(earlier), NextPage::Url(later)) => Some(NextPage::Url(
            far_text(earlier.as_str(), later.as_str())?.parse().ok()?,
        )),
        (NextPage::Cursor(earlier), NextPage::Cursor(later)) => Some(NextPage::Cursor(
            Json::parse(far_text(earlier.text(), later.text())?).ok()?,
        )),
        _ => None,
    }
}

fn far_text(earlier: &str, later: &str) -> Option<String> {
    let is_digit = |character: char| character.is_ascii_digit();
    let (difference, _) = earlier
        .char_indices()
        .zip(later.chars())
        .find(|((_, a), b)| a != b)?
        .0;
    let prefix = earlier[..difference].trim_end_matches(is_digit);
    let split = |text: &str| {
        let rest = &text[prefix.len()..];
        let suffix = rest.trim_start_matches(is_digit);
        let number: u64 = rest[..rest.len() - suffix.len()].parse().ok()?;
        Some((number, suffix.to_owned()))
    };
    let (earlier_number, earlier_suffix) = split(earlier)?;
    let (number, suffix) = split(later)?;
    let far = FAR_POSITION.max(u128::from(number) * FAR_FACTOR);
    (number > earlier_number && suffix == earlier_suffix).then(|| format!("{prefix}{far}{suffix}"))
}
