//! Tells a list that never ends from one that is only long, by asking for a page that is further on
//! than any real list reaches.

use super::{Route, Sample, Sampler};
use crate::base::json::Json;
use crate::model::page::NextPage;
use crate::runtime::PreparedSource;

/// The start of the message about such a list.
pub const ENDLESS: &str = "the list does not end";
const FAR_POSITION: u128 = 1_000_000_000;
/// A position that is an id or a time is large already, so it is multiplied by this.
const FAR_FACTOR: u128 = 1000;

impl Sampler {
    /// Returns whether a poll that has begun like the `sample` would go on for ever. An opaque cursor
    /// leaves that open, and gives false.
    pub async fn is_endless(&mut self, source: &PreparedSource, sample: &Sample) -> bool {
        let [.., earlier, last] = &sample.pages[..] else {
            return false;
        };
        let (Some(earlier_next), Some(last_next)) = (&earlier.next, &last.next) else {
            return false;
        };
        if !last.items.is_empty() && last.identities() == earlier.identities() {
            return true;
        }
        let Some(far_page) = far_page(earlier_next, last_next) else {
            return false;
        };
        let far = self.sample(source, Route::to(far_page)).await;
        // A server that cannot read the position answers with its first page.
        far.pages.get(1).is_some_and(|page| {
            page.next.is_some() && page.rows > 0 && !page.is_mostly_among(&sample.identities())
        })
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
