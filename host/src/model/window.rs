//! What is stored for a source with `window`.
//!
//! A [`Scan`] is time that has yet to be read, one [`Window`] after another. The source's
//! [`WindowState`] has one scan that never ends, one for each [`Backfill`], and one for the
//! [`WindowListing`] that is under way. These are stored formats: a new field needs a default.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::listing::Listing;
use crate::base::json::Json;
use crate::base::text::format_rough_seconds;
use crate::base::time::{Stretch, Stretches, Timestamp, format_whole_seconds};

/// How far a source with `window` has come.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WindowState {
    /// The scan that moves the watermark. Its last stretch has no end. What was read within
    /// `lookback` of its time is still among the unread.
    pub regular: Scan,
    /// The time of the watermark that `regular` goes with. Another one shows that an operator or
    /// the config has moved it.
    pub watermark: Option<Timestamp>,
    /// The `lookback` that `regular` goes with.
    pub lookback: Duration,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub backfills: Vec<Backfill>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listing: Option<Box<WindowListing>>,
    /// By how many seconds the server's clock is ahead of ours, if that is noticeable.
    pub clock_lead: i64,
    /// For `skip_existing`, this is when the first poll began, until one has succeeded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub existing_until: Option<Timestamp>,
}

impl WindowState {
    /// Yields the scans in the order in which a poll reads them. The regular one is last, so that a
    /// poll ends at the present.
    pub fn scans(&self) -> impl Iterator<Item = (ScanId, &Scan)> {
        let backfills = self.backfills.iter();
        let backfills =
            backfills.map(|backfill| (ScanId::Backfill(backfill.request), &backfill.scan));
        let listing = self
            .listing
            .iter()
            .map(|listing| (ScanId::Resync, &listing.scan));
        backfills
            .chain(listing)
            .chain([(ScanId::Regular, &self.regular)])
    }

    /// Returns a scan, unless it has ended.
    pub fn scan_mut(&mut self, id: ScanId) -> Option<&mut Scan> {
        match id {
            ScanId::Regular => Some(&mut self.regular),
            ScanId::Resync => Some(&mut self.listing.as_mut()?.scan),
            ScanId::Backfill(request) => {
                let mut backfills = self.backfills.iter_mut();
                Some(&mut backfills.find(|backfill| backfill.request == request)?.scan)
            }
        }
    }

    /// Adds a backfill. If the same one is under way, that starts again.
    pub fn add_backfill(&mut self, request: BackfillRequest) {
        self.backfills.retain(|other| other.request != request);
        self.backfills.push(Backfill {
            request,
            scan: Scan::of(request.stretch),
        });
    }

    /// Returns the progress of each scan that has more to read than the newest window.
    pub fn progress(&self, now: Timestamp) -> Vec<Progress> {
        let is_shown = |(id, scan): &(ScanId, &Scan)| match id {
            ScanId::Regular => scan.is_behind,
            ScanId::Resync | ScanId::Backfill(_) => !scan.unread.is_empty(),
        };
        let scans = self.scans().filter(is_shown);
        scans
            .map(|(id, scan)| Progress::of(id, scan, now))
            .collect()
    }
}

/// Time that is to be read in windows, and how that has gone so far.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Scan {
    pub unread: Stretches,
    /// An unread window that ends by this time has failed in an earlier poll.
    pub tried_until: Option<Timestamp>,
    /// Whether the regular scan has more to read than the next poll would have anyway.
    pub is_behind: bool,
    /// Whether one of its windows has failed after it had delivered items again.
    pub is_partly_resent: bool,
    /// The length of the windows that are done, and how long it took to read them.
    pub done: Duration,
    pub spent: Duration,
}

impl Scan {
    /// Returns a scan that has all of `stretch` to read.
    pub fn of(stretch: Stretch) -> Self {
        Self {
            unread: Stretches::of(stretch),
            ..Self::default()
        }
    }
}

/// Names one of a source's scans.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ScanId {
    Regular,
    Resync,
    Backfill(BackfillRequest),
}

/// What `poller backfill` has asked for.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct BackfillRequest {
    pub stretch: Stretch,
    /// Whether unchanged items are delivered again.
    pub resends: bool,
}

/// A backfill that has windows left.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Backfill {
    pub request: BackfillRequest,
    pub scan: Scan,
}

/// A whole listing in windows. It consists of all requests from its start until both its own scan
/// and the regular one have nothing left.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WindowListing {
    /// This has the time that earlier polls have read.
    pub scan: Scan,
    pub began: Timestamp,
    /// The clock of the dedupe index since then. A key with an earlier one has not been returned.
    pub key_clock: u64,
    /// The windows that had a status in place of a list, and so say nothing of their keys.
    pub without_content: Stretches,
    pub listing: Listing,
}

/// The stretch of time that one pass asks for.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Window {
    pub scan: ScanId,
    pub stretch: Stretch,
    pub bounds: WindowBounds,
    /// Whether unchanged items are delivered again.
    pub resends: bool,
    /// How often two readings of its pages have left room for a row that both have missed.
    pub doubts: u64,
    /// When the first of those tries began, by the earlier of our clock and the server's.
    pub first_try_at: Option<Timestamp>,
}

impl Window {
    /// Returns a number that is the same for each try of the window by its scan.
    pub fn mark(&self, state: &WindowState) -> u64 {
        // All resyncs have the same id, so their start tells them apart.
        let resync_began = match (self.scan, &state.listing) {
            (ScanId::Resync, Some(listing)) => Some(listing.began),
            _ => None,
        };
        let identity = Json::of(&(self.scan, resync_began, self.stretch.start));
        let [a, b, c, d, e, f, g, h, ..] = identity.fingerprint().0;
        u64::from_le_bytes([a, b, c, d, e, f, g, h])
    }
}

/// The value of `window` in templates, and of `$window` in hooks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WindowBounds {
    pub start: Json,
    pub end: Json,
}

impl fmt::Display for WindowBounds {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{} to {}",
            self.start.plain_text(),
            self.end.plain_text()
        )
    }
}

/// How far a [`Scan`] has come, as operators see it.
#[derive(Debug, Clone, Serialize)]
pub struct Progress {
    /// This is `history`, `resync` or `backfill`.
    pub kind: &'static str,
    /// The start of the earliest window that is not done.
    pub at: Option<Timestamp>,
    /// A backfill has these two.
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
    /// The share of the time that is done, from 0 to 1.
    pub done: f64,
    /// How long the rest takes at the pace so far, once there is one.
    pub seconds_left: Option<u64>,
}

impl Progress {
    fn of(id: ScanId, scan: &Scan, now: Timestamp) -> Self {
        let (kind, asked_for) = match id {
            ScanId::Regular => ("history", None),
            ScanId::Resync => ("resync", None),
            ScanId::Backfill(request) => ("backfill", Some(request.stretch)),
        };
        let left = scan
            .unread
            .within(Stretch::before(now))
            .length()
            .as_secs_f64();
        let done = scan.done.as_secs_f64();
        let seconds_left = scan.spent.as_secs_f64() * left / done;
        Self {
            kind,
            at: scan.unread.as_slice().first().map(|first| first.start),
            from: asked_for.map(|stretch| stretch.start),
            to: asked_for.map(|stretch| stretch.end),
            done: if done > 0.0 {
                done / (done + left)
            } else {
                0.0
            },
            seconds_left: (done > 0.0).then(|| seconds_left.ceil() as u64),
        }
    }

    /// Returns what [`Self::describe`] does, and where the scan has come to.
    pub fn describe_with_place(&self) -> String {
        let mut text = self.describe();
        if let Some(at) = self.at {
            text += &format!("; at {}", format_whole_seconds(at));
        }
        if let Some(to) = self.to {
            text += &format!(", up to {}", format_whole_seconds(to));
        }
        text
    }

    /// Returns a text like "history 42% done, about 3m left".
    pub fn describe(&self) -> String {
        let mut text = format!("{} {}% done", self.kind, (self.done * 100.0).floor());
        if let Some(seconds) = self.seconds_left {
            text += &format!(", about {} left", format_rough_seconds(seconds));
        }
        text
    }
}
