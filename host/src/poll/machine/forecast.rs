//! A [`Forecast`] is a request that a poll expects to ask for later, so that its caller can send it
//! early. The poll itself still takes one page at a time, in order.

use http::StatusCode;

use super::Poll;
use super::pass::Pass;
use crate::model::event::Parent;
use crate::model::hook::PollPosition;
use crate::model::page::Page;
use crate::model::recheck::Recheck;
use crate::model::request::Request;
use crate::model::response::Response;
use crate::model::state::{Bookmark, SourceState};
use crate::poll::rules::PollRules;
use crate::poll::{guess, position};

/// Each page allows this many more to be fetched ahead, so that a short list costs few requests for
/// pages that it does not have.
const PAGES_AHEAD_PER_PAGE: u64 = 4;

/// How a poll knows of a request before its turn.
#[derive(Clone, Copy, PartialEq)]
pub enum Foresight {
    /// The hooks have named it as the next page.
    NextPage,
    /// It is counted on from a page number or an offset, and sent along with earlier pages.
    Guess,
    /// It belongs to a later window, whose pages can be followed to their end.
    Window,
}

/// One page that a poll will probably request, with all that it takes to render the request.
pub struct Forecast {
    pub foresight: Foresight,
    pass: Pass,
    state: SourceState,
    parent: Option<Parent>,
    /// The request as it is rendered, without the headers that the poll adds.
    request: Request,
}

impl Forecast {
    /// Returns the id of the page's pass.
    pub fn pass_id(&self) -> &str {
        &self.pass.bookmark.poll_id
    }

    /// Returns the number of the page.
    pub fn page(&self) -> u64 {
        self.pass.bookmark.page
    }

    /// Returns the request as the poll would ask for it.
    pub fn request(&self, rules: &PollRules) -> Request {
        let mut request = self.request.clone();
        rules.add_idempotency_key(&self.state, &self.pass.bookmark, &mut request);
        request
    }

    /// Returns what the hooks will know of the poll when they read the response.
    pub fn position(&self, rules: &PollRules) -> PollPosition {
        rules.position(&self.state, &self.pass.bookmark, self.parent.as_ref())
    }

    /// Returns the forecast for the request of this window that follows once the hooks have found
    /// `page`, if there is one that may be sent early.
    pub fn after(mut self, page: &Page, rules: &PollRules) -> Option<Self> {
        if self.foresight != Foresight::Window {
            return None;
        }
        let bookmark = &self.pass.bookmark;
        let may_begin_recheck = bookmark.page == 1 && bookmark.recheck.is_none();
        self.pass.trail.add_request(&self.request);
        match bookmark.after(page) {
            Some(next) => self.pass.bookmark = next,
            None if bookmark.recheck.is_some() && !bookmark.is_second_reading() => {
                self.pass = self.pass.second_reading();
            }
            None => return None,
        }
        let next = render(
            rules,
            &self.state,
            &self.pass.bookmark,
            self.parent.as_ref(),
        )?;
        // If the server keeps the position, a page that no poll has taken would be lost.
        if self.pass.trail.is_repeated(&next, None) || self.page() > rules.source.paging.max_pages {
            return None;
        }
        let is_by_position =
            || position::is_by_position(&self.request, &next, page.rows.least, &page.items);
        if may_begin_recheck && rules.needs_recheck(is_by_position) {
            self.pass.bookmark.recheck = Some(Recheck::default());
        }
        self.request = next;
        Some(self)
    }
}

impl Poll<'_> {
    /// Returns the id of the current pass.
    pub fn pass_id(&self) -> &str {
        &self.pass.bookmark.poll_id
    }

    /// Yields the pass ids of the windows that may be fetched ahead of their turn, in their order.
    pub fn upcoming_windows(&self) -> impl Iterator<Item = &str> {
        let upcoming = self
            .windows
            .iter()
            .flat_map(|windows| &windows.queue.upcoming);
        upcoming.map(|bookmark| bookmark.poll_id.as_str())
    }

    /// Returns the forecast for the first page of one of the [`Self::upcoming_windows`].
    pub fn forecast_window(&self, pass_id: &str) -> Option<Forecast> {
        let mut upcoming = self.windows.as_ref()?.queue.upcoming.iter();
        let bookmark = upcoming.find(|bookmark| bookmark.poll_id == pass_id)?;
        self.forecast(bookmark.clone(), Foresight::Window)
    }

    /// Returns the forecasts for the pages after `page`, which the poll has yet to be handed. It
    /// leaves out those up to the number `known_up_to`.
    pub fn forecast_pages(
        &self,
        page: &Page,
        response: &Response,
        known_up_to: u64,
    ) -> Vec<Forecast> {
        let mut forecasts = Vec::new();
        let (Some(mut bookmark), Some(next)) =
            (self.pass.bookmark.after(page), self.request_after(page))
        else {
            return forecasts;
        };
        if !self.rules.can_repeat_requests()
            || response.status == StatusCode::ACCEPTED
            || self.find_problem(page, response, Some(&next)).is_some()
        {
            return forecasts;
        }
        let mut previous = self.pass.bookmark.next.clone();
        for ahead in 1..=self.depth_after(page, &next) {
            if self
                .exceeded_limit(&bookmark, self.pass.pages_in_one_go + ahead)
                .is_some()
            {
                break;
            }
            if bookmark.page > known_up_to {
                let foresight = if ahead == 1 {
                    Foresight::NextPage
                } else {
                    Foresight::Guess
                };
                forecasts.extend(self.forecast(bookmark.clone(), foresight));
            }
            let current = bookmark.next.take().expect("it is not the first page");
            bookmark.next = guess::page_after(previous.as_ref(), &current, page.rows.least);
            if bookmark.next.is_none() {
                break;
            }
            previous = Some(current);
            bookmark.page += 1;
            bookmark.add_rows(page.rows);
        }
        forecasts
    }

    /// Notes that the response which the poll is about to get was fetched on a [`Foresight::Guess`].
    pub fn note_guessed_response(&mut self) {
        self.page_request.is_out_of_order = true;
    }

    /// Returns how many of the pages after `page` may be requested at once. `next` is for the first.
    fn depth_after(&self, page: &Page, next: &Request) -> u64 {
        let bookmark = &self.pass.bookmark;
        // A request for a later window is sure to be needed, and a guess is not.
        let parallel = (self.rules.source.paging.parallel - self.upcoming_windows().count()) as u64;
        let is_repeated = || {
            self.pass
                .trail
                .is_repeated(next, self.page_request.request.as_ref())
        };
        let is_by_position = || {
            let rows = bookmark.rows + page.rows.least;
            let first = self.request_for(&bookmark.at_first_page());
            first.is_ok_and(|first| position::is_by_position(&first, next, rows, &page.items))
        };
        if parallel == 1 || bookmark.is_server_side || is_repeated() || !is_by_position() {
            return 1;
        }
        parallel.min(PAGES_AHEAD_PER_PAGE * bookmark.page)
    }

    fn forecast(&self, bookmark: Bookmark, foresight: Foresight) -> Option<Forecast> {
        let whole = &self.loaded.state;
        let state = SourceState {
            watermark: whole.watermark.clone(),
            kept: whole.kept.clone(),
            full_page: whole.full_page,
            ..SourceState::default()
        };
        Some(Forecast {
            foresight,
            request: render(self.rules, &state, &bookmark, self.parent)?,
            pass: Pass::new(bookmark),
            state,
            parent: self.parent.cloned(),
        })
    }
}

/// Renders the request for the page of `bookmark`. If it cannot be sent, the poll reports why.
fn render(
    rules: &PollRules,
    state: &SourceState,
    bookmark: &Bookmark,
    parent: Option<&Parent>,
) -> Option<Request> {
    let request = rules.request(state, bookmark, parent).ok()?;
    rules.source.fetch.http.origins.permit(&request.url).ok()?;
    Some(request)
}
