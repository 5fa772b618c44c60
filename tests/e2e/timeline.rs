//! A mock API of dated rows, which answers for a stretch of time.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use chrono::Utc;
use serde_json::{Value, json};

use crate::bench::*;
use crate::server::*;

pub const HOUR: i64 = 3600;
pub const DAY: i64 = 24 * HOUR;

pub struct Timeline {
    pub api: Server,
    /// Ten days and an hour ago, so the eleventh window of a day is the newest.
    pub origin: i64,
    rows: Arc<Mutex<Vec<Value>>>,
}

impl Timeline {
    /// Has one row on each of these days, with the day as its id.
    pub fn new(days: impl IntoIterator<Item = i64>) -> Self {
        Self::with_fault(days, |_, _| None)
    }

    /// `fault` sees each request with the day on which its window starts, and may answer it.
    pub fn with_fault(
        days: impl IntoIterator<Item = i64>,
        fault: impl Fn(&Request, i64) -> Option<Reply> + Send + Sync + 'static,
    ) -> Self {
        let origin = Utc::now().timestamp() - 10 * DAY - HOUR;
        let row = |day| json!({"id": day, "at": origin + day * DAY + 60});
        let rows = Arc::new(Mutex::new(Vec::from_iter(days.into_iter().map(row))));
        let served = rows.clone();
        let api = Server::new(move |request| {
            let window = window_of(request);
            fault(request, (window.start - origin) / DAY).unwrap_or_else(|| {
                let mut rows = served.lock().unwrap().clone();
                rows.retain(|row| window.contains(&row["at"].as_i64().unwrap()));
                let end = request.count("offset") + 2;
                let page = rows.iter().take(end).skip(end - 2);
                json!({"items": Vec::from_iter(page), "next": (end < rows.len()).then_some(end)})
                    .into()
            })
        });
        Self { api, origin, rows }
    }

    /// Returns the keys of a source that reads it in windows of a day, but for its URL and its `key`.
    pub fn keys(&self) -> String {
        format!(
            "query = {{ from = '{{{{ window.start }}}}', to = '{{{{ window.end }}}}', offset = '{{{{ cursor }}}}' }}
            window = '1d'
            initial_watermark = {}
            watermark_unit = 's'
            next_cursor = '.next'
            {SPLIT}",
            self.origin
        )
    }

    pub fn source(&self, lines: &[&str]) -> Bench {
        Bench::source(&self.api.url, &[&[&*self.keys()], lines].concat())
    }

    pub fn rows(&self) -> MutexGuard<'_, Vec<Value>> {
        self.rows.lock().unwrap()
    }

    /// Gives each row its place in the list as its id, so that rows of one day differ.
    pub fn number_rows(&self) {
        for (number, row) in self.rows().iter_mut().enumerate() {
            row["id"] = number.into();
        }
    }

    /// Returns the start of a day, as `poller backfill` takes it.
    pub fn time(&self, day: i64) -> String {
        (self.origin + day * DAY).to_string()
    }

    /// Returns the day of each request so far, from the one with this index on.
    pub fn days_asked(&self, from: usize) -> Vec<i64> {
        let day = |request: &Request| (window_of(request).start - self.origin) / DAY;
        self.api.requests()[from..].iter().map(day).collect()
    }
}

pub fn window_of(request: &Request) -> Range<i64> {
    request.count("from") as i64..request.count("to") as i64
}

pub fn watermark(bench: &Bench) -> i64 {
    bench.state()["watermark"].as_i64().unwrap()
}

pub fn backfill(bench: &Bench, timeline: &Timeline, days: [i64; 2], options: &[&str]) {
    let [from, to] = days.map(|day| timeline.time(day));
    let command = ["backfill", "s", "--from", &from, "--to", &to];
    bench.poller(&[&command, options].concat(), 0);
}
