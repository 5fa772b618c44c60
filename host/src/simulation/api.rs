//! The simulated API. It serves the shop's rows as a [`Listing`], one page at a time, while they
//! change.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use url::Url;

use super::scenario::{Order, Paging, Since};
use super::shop::Row;
use super::world::{Fault, Handle, World};
use crate::base::json::Json;
use crate::model::connection::FetchError;
use crate::model::request::Request;
use crate::model::response::Response;
use crate::runtime::runner::LARGE_PAGE_BYTES;

/// A place in the list. It is sent in hex, as an opaque text.
#[derive(Serialize, Deserialize)]
struct Cursor {
    issued: i64,
    after: (i64, usize),
    /// The number of the page that it leads to.
    page: u64,
}

/// The body of one page.
#[derive(Serialize)]
struct Listing {
    rows: Vec<Row>,
    next: Option<Json>,
    /// Where the page stands in its reading, from 1. Only the oracle is told.
    #[serde(skip)]
    place: u64,
}

fn parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs()
        .find(|(key, _)| key == name)
        .map(|(_, value)| value.into())
}

/// Whether the child has sent the request. It gets no answers that its hooks cannot read, because
/// they end in dead letters, which wait for an operator.
fn is_details(url: &Url) -> bool {
    parameter(url, "row").is_some()
}

fn since(url: &Url) -> i64 {
    parameter(url, "since").map_or(0, |since| since.parse().unwrap())
}

/// Returns the stretch of time that the URL asks for, if it is for a window.
fn window(url: &Url) -> Option<Range<i64>> {
    Some(since(url)..parameter(url, "until")?.parse().unwrap())
}

impl World {
    /// Returns the page that the URL asks for, as the rows are at this moment.
    fn list(&mut self, url: &Url) -> Result<Listing, StatusCode> {
        // The details of a row are that row again.
        if let Some(row) = parameter(url, "row") {
            return Ok(Listing {
                rows: vec![serde_json::from_str(&row).unwrap()],
                next: None,
                place: 1,
            });
        }
        let since = since(url);
        let cursor = parameter(url, "cursor");
        let scenario = self.scenario;
        let now = self.now().timestamp();
        let first = if scenario.since == Since::After && since > 0 {
            since + 1
        } else {
            since
        };
        let asked = window(url).unwrap_or(first..i64::MAX);
        self.oracle
            .note_request(&asked, cursor.is_none(), &self.shop.rows, &scenario);
        if !self.is_calm
            && scenario
                .broken_time
                .is_some_and(|time| asked.contains(&time))
        {
            self.note(Fault::BrokenWindow);
            return Err(StatusCode::INTERNAL_SERVER_ERROR);
        }

        let place = |row: &Row| match scenario.order {
            Order::OldestFirst => (row.updated, row.id),
            Order::NewestFirst => (-row.updated, row.id),
            Order::ById => (0, row.id),
        };
        let mut rows = self.shop.rows.clone();
        rows.retain(|row| asked.contains(&row.updated));
        rows.sort_by_key(place);
        let (start, page) = match (cursor, scenario.paging) {
            (None, _) => (0, 1),
            (Some(text), Paging::Cursor(lifetime)) => {
                let cursor: Cursor = serde_json::from_slice(&hex::decode(text).unwrap()).unwrap();
                if lifetime.is_some_and(|lifetime| now > cursor.issued + lifetime) {
                    self.note(Fault::ExpiredCursor);
                    return Err(StatusCode::GONE);
                }
                (
                    rows.partition_point(|row| place(row) <= cursor.after),
                    cursor.page,
                )
            }
            (Some(offset), _) => {
                let offset: usize = offset.parse().unwrap();
                (rows.len().min(offset), offset as u64 + 1)
            }
        };
        let end = rows.len().min(start + scenario.page_size);
        let next = match scenario.paging {
            Paging::Cursor(_) => (end < rows.len()).then(|| {
                let cursor = Cursor {
                    issued: now,
                    after: place(&rows[end - 1]),
                    page: page + 1,
                };
                Json::of(&hex::encode(Json::of(&cursor).text()))
            }),
            Paging::Offset => (end < rows.len()).then(|| Json::of(&end)),
            Paging::OffsetToEmptyPage => (start < end).then(|| Json::of(&end)),
        };
        self.tell(format_args!(
            "in {asked:?}, from {start}: {:?}",
            &rows[start..end]
        ));
        Ok(Listing {
            rows: rows[start..end].into(),
            next,
            place: page,
        })
    }

    /// Turns a listing into a response, unless a fault comes in between.
    fn answer(
        &mut self,
        url: Url,
        listing: Result<Listing, StatusCode>,
    ) -> Result<Response, FetchError> {
        let mut headers = HeaderMap::new();
        if self.scenario.sends_date {
            headers.insert("date", self.now().to_rfc2822().parse().unwrap());
        }
        if self.strikes(Fault::Reset, 1.0) {
            return Err(FetchError::Transient("reset".into()));
        }
        let (status, body) = match listing {
            _ if self.strikes(Fault::ServerError, 2.0) => (StatusCode::BAD_GATEWAY, Vec::new()),
            _ if self.strikes(Fault::TooManyRequests, 0.5) => {
                headers.insert("retry-after", fastrand::u16(1..20).into());
                (StatusCode::TOO_MANY_REQUESTS, Vec::new())
            }
            Ok(listing) => (StatusCode::OK, self.body_of(&url, &listing)),
            Err(status) => (status, Vec::new()),
        };
        Ok(Response::new(url, status, headers, body.into()))
    }

    /// Returns the listing as JSON, or a body on which the hooks fail.
    fn body_of(&mut self, url: &Url, listing: &Listing) -> Vec<u8> {
        let mut json = serde_json::to_value(listing).unwrap();
        if self.scenario.capture.has_volatile_rows && !is_details(url) {
            for row in json["rows"].as_array_mut().unwrap() {
                row["checked"] = fastrand::u32(..).into();
            }
        }
        let mut body = serde_json::to_vec(&json).unwrap();
        if !is_details(url) {
            // This is what arrives when the end of the connection is the end of the body.
            if self.strikes(Fault::CutOffBody, 1.0) {
                body.truncate(fastrand::usize(1..body.len()));
                return body;
            }
            if self.strikes(Fault::FailedHook, 1.0) {
                return br#"{"rows": "unavailable"}"#.into();
            }
            self.oracle
                .note_page(listing.place, since(url), &listing.rows, &self.scenario);
            if let Some(window) = window(url)
                && listing.next.is_none()
            {
                self.oracle.windows.note_answered(window);
            }
        }
        if self.scenario.has_large_pages {
            body.resize(LARGE_PAGE_BYTES + 1, b' ');
        }
        body
    }

    fn change_during_paging(&mut self) {
        if !self.is_calm && fastrand::u8(..8) == 0 {
            self.note(Fault::EditDuringPaging);
            self.change_a_row();
        }
    }
}

impl Handle {
    /// Answers a request of the source or of its child, while the rows go on changing.
    pub async fn serve_api(&self, request: Request) -> Result<Response, FetchError> {
        let sent = tokio::time::Instant::now();
        // Like the receiver, the child must be able to catch up with a source that has no dedupe.
        let speed = if self.lock().is_calm && is_details(&request.url) {
            5
        } else {
            1
        };
        self.step(300 / speed).await;
        self.lock().change_during_paging();
        let listing = self.lock().list(&request.url);
        // The answer shows the rows as they were some time before its date.
        self.lock().change_during_paging();
        self.step(500 / speed).await;
        let response = self.lock().answer(request.url, listing)?;
        Ok(Response {
            latency: sent.elapsed().max(Duration::from_millis(1)),
            ..response
        })
    }
}
