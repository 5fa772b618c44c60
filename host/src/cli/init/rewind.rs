//! Sets a URL that names a later page back to the start of its list, since the source would otherwise
//! never read the pages before that one.

use anyhow::Result;

use super::Explorer;
use super::positions::{OFFSET_PARAMETERS, PAGE_PARAMETERS};
use crate::base::paging_names::{is_next_page_name, normalize_name};
use crate::base::time::TimeSettings;

/// The value of one of these may be a position, or a filter that the user wants.
const AMBIGUOUS_PARAMETERS: [&str; 6] = ["p", "from", "start", "after", "before", "sinceid"];
/// The normalised name of a parameter that takes a cursor ends in one of these.
const CURSOR_ENDINGS: [&str; 10] = [
    "cursor",
    "pagetoken",
    "skiptoken",
    "paginationtoken",
    "continuation",
    "continuationtoken",
    "continue",
    "marker",
    "offset",
    "startingafter",
];

impl Explorer {
    /// Removes the URL's cursors, and sets its offsets and page numbers to zero or one.
    pub(super) fn rewind_url(&mut self) {
        for (name, value) in self.draft.given_parameters() {
            let normalized = normalize_name(&name).replace(['[', ']', '$'], "");
            let number = value.parse::<u64>().ok();
            let is_position = PAGE_PARAMETERS.contains(&name.as_str())
                || OFFSET_PARAMETERS.contains(&name.as_str());
            let is_ambiguous = AMBIGUOUS_PARAMETERS.contains(&normalized.as_str());
            let is_cursor = is_next_page_name(&normalized)
                || CURSOR_ENDINGS
                    .iter()
                    .any(|ending| normalized.ends_with(ending))
                || matches!(normalized.as_str(), "after" | "pageafter");
            let is_time = TimeSettings::default().read(&value).is_some();
            match number {
                Some(number) if is_position && (number == 0 || !is_ambiguous) => {
                    let counts_from_one = PAGE_PARAMETERS.contains(&name.as_str()) || name == "startIndex";
                    let first = number.min(counts_from_one.into());
                    self.draft.remove(&name);
                    self.draft.start.insert(name.clone(), first.to_string());
                    if number > first {
                        self.note_rewind(&name);
                    }
                }
                Some(2..) if is_ambiguous => self.draft.notes.push(format!(
                    "The URL's `{name}` is kept. If it names a later page, remove it, or the earlier ones are never read."
                )),
                // Some APIs want an empty cursor, a zero or a star for the first page.
                _ if is_cursor && !is_time && !matches!(value.as_str(), "" | "0" | "*") => {
                    self.draft.remove(&name);
                    self.note_rewind(&name);
                }
                _ => {}
            }
        }
    }

    /// Sets each position that is one to zero, if the API counts from there.
    pub(super) async fn find_first_position(&mut self) -> Result<()> {
        let ones: Vec<_> = self
            .draft
            .start
            .iter()
            .filter(|(_, value)| *value == "1")
            .map(|(name, _)| name.clone())
            .collect();
        for name in ones {
            let mut from_zero = self.draft.clone();
            from_zero.start.insert(name.clone(), "0".into());
            let mut without = self.draft.clone();
            without.remove(&name);
            let one = self.first_page(self.draft.clone()).await?;
            let Some(zero) = self
                .first_page(from_zero.clone())
                .await?
                .filter(|zero| zero.page.rows > 0)
            else {
                continue;
            };
            // Some APIs that count from one answer a zero with their last page.
            let default = self.first_page(without).await?;
            let is_one_first = one.is_some_and(|one| {
                one.is_same_as(&zero.page)
                    || default.is_some_and(|default| one.is_same_as(&default.page))
            });
            if !is_one_first {
                self.draft = from_zero;
                self.note_rewind(&name);
            }
        }
        Ok(())
    }

    fn note_rewind(&mut self, parameter: &str) {
        let note = format!(
            "The URL's `{parameter}` named a later page, and the source starts at the first."
        );
        if !self.draft.notes.contains(&note) {
            self.draft.notes.push(note);
        }
    }
}
