//! A [`Scenario`] says what kind of API and config one run has. It is always one for which the
//! manual promises every item.

use std::path::Path;
use std::sync::Arc;

use super::EVERY;
use super::network::RECEIVER_HOST;
use super::windows::ORIGIN;
use crate::config::{Config, Purpose};
use crate::model::slice::SliceLimits;
use crate::model::source::DedupeMode;
use crate::runtime::KINDS;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Order {
    OldestFirst,
    NewestFirst,
    ById,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Paging {
    /// By a cursor that names the last row, and perhaps expires after so many seconds.
    Cursor(Option<i64>),
    Offset,
    /// By offset, until a page has no rows.
    OffsetToEmptyPage,
}

/// Which rows the API returns for a request.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Since {
    From,
    After,
    /// All of them, since the request does not use the watermark.
    Unused,
}

/// Which parts of change capture a run uses.
#[derive(Debug, Clone, Copy, Default)]
pub struct Capture {
    pub deletes: bool,
    /// Whether the API lists a deleted row as a tombstone, for a while if there is `deletes`.
    pub has_tombstones: bool,
    pub has_resync: bool,
    /// Whether each row has a field that differs in every response, which `compare` leaves out.
    pub has_volatile_rows: bool,
    pub revisits: bool,
}

impl Capture {
    fn pick(scenario: &Scenario) -> Self {
        if !scenario.has_keys || scenario.dedupe == DedupeMode::Off || fastrand::u8(..3) == 0 {
            return Self::default();
        }
        let deletes = one_of(&[true, true, true, false]);
        Self {
            deletes,
            has_tombstones: !deletes || one_of(&[false, false, false, true]),
            has_resync: (deletes && scenario.since != Since::Unused) || fastrand::u8(..4) == 0,
            has_volatile_rows: scenario.dedupe == DedupeMode::Changes && fastrand::u8(..4) == 0,
            revisits: scenario.has_child && fastrand::bool(),
        }
    }

    /// Returns whether the events tell of every row that is deleted.
    pub fn finds_deletions(&self) -> bool {
        self.deletes || self.has_tombstones
    }

    /// Returns the lines for the source's table.
    fn config(&self) -> String {
        let lines = [
            (self.deletes, "deletes = true\n"),
            (self.has_tombstones, "deleted_when = '.is_gone'\n"),
            (self.has_resync, "resync = '25s'\n"),
            (self.has_volatile_rows, "compare = 'del(.checked)'\n"),
        ];
        lines
            .iter()
            .filter(|(is_on, _)| *is_on)
            .map(|(_, line)| *line)
            .collect()
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Scenario {
    pub order: Order,
    pub paging: Paging,
    pub since: Since,
    /// The length of the source's windows in seconds, if it has any.
    pub window: Option<i64>,
    /// A time whose window the API refuses for as long as there are faults.
    pub broken_time: Option<i64>,
    pub parallel: usize,
    pub page_size: usize,
    pub has_large_pages: bool,
    /// Whether a page of four rows or more is read in slices of two.
    pub is_sliced: bool,
    pub max_pages: u64,
    /// Whether the API sends a `Date` header. Without one, our clock decides what is dated after a
    /// poll began, so it must not jump.
    pub sends_date: bool,
    /// By how many seconds the clock that dates the rows is behind the `Date` header.
    pub skew: i64,
    /// The source's `lookback` in seconds, which is also how late a row can arrive.
    pub lookback: i64,
    pub deletes_rows: bool,
    /// Whether `split` leaves out every third row.
    pub has_filter: bool,
    pub has_keys: bool,
    pub dedupe: DedupeMode,
    pub capture: Capture,
    pub atomic: bool,
    pub reverse: bool,
    /// The HTTP sink's `concurrency`, and its `batch` if it has one.
    pub concurrency: usize,
    pub batch: Option<usize>,
    /// Whether a second source asks for the details of each event.
    pub has_child: bool,
    pub has_small_outbox: bool,
    /// Whether polling goes on for long after the faults, to show what piles up.
    pub is_long: bool,
    /// The chance of each fault, where it can happen.
    pub bad_luck: f64,
}

fn one_of<T: Copy>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())]
}

impl Scenario {
    /// Draws a scenario at random.
    pub fn pick() -> Self {
        let order = one_of(&[Order::OldestFirst, Order::NewestFirst, Order::ById]);
        let lifetime = one_of(&[None, Some(3), Some(15)]);
        let paging = one_of(&[
            Paging::Cursor(lifetime),
            Paging::Offset,
            Paging::OffsetToEmptyPage,
        ]);
        let since = one_of(&[
            Since::From,
            Since::From,
            Since::From,
            Since::After,
            Since::Unused,
        ]);
        let window = (since == Since::From && fastrand::u8(..5) < 2).then(|| one_of(&[4, 15, 100]));
        // Without a watermark for each item, nothing shows that a row on a later page is the newer
        // version.
        let has_item_watermarks = since != Since::Unused && window.is_none();
        let can_reverse = order == Order::NewestFirst
            && (has_item_watermarks || matches!(paging, Paging::Cursor(_)));
        let reverse = can_reverse && fastrand::bool();
        let atomic = reverse || one_of(&[false, false, true]);
        let can_pause = !atomic && !matches!(paging, Paging::Cursor(Some(_)));
        let is_sliced = one_of(&[false, false, true]);
        let mut scenario = Self {
            capture: Capture::default(),
            order,
            paging,
            since,
            window,
            broken_time: (window.is_some() && fastrand::u8(..4) == 0)
                .then(|| ORIGIN + fastrand::i64(0..80)),
            parallel: one_of(&[1, 1, 1, 2, 5]),
            page_size: fastrand::usize(if is_sliced { 4..=7 } else { 2..=5 }),
            has_large_pages: one_of(&[false, false, true]),
            is_sliced,
            max_pages: if can_pause {
                one_of(&[3, 1000, 1000])
            } else {
                1000
            },
            sends_date: one_of(&[true, true, true, false]),
            // A tie under `>` is safe only once the row's own clock has left that second.
            skew: if since == Since::After {
                0
            } else {
                one_of(&[0, 0, 3])
            },
            lookback: one_of(&[0, 0, 4]),
            deletes_rows: fastrand::bool(),
            has_filter: one_of(&[false, false, true]),
            has_keys: one_of(&[true, true, false]),
            dedupe: one_of(&[
                DedupeMode::Changes,
                DedupeMode::Changes,
                DedupeMode::Changes,
                DedupeMode::Key,
                DedupeMode::Off,
            ]),
            atomic,
            reverse,
            concurrency: fastrand::usize(1..=4),
            batch: one_of(&[None, Some(2), Some(3)]),
            has_child: one_of(&[false, false, true]),
            is_long: fastrand::u8(..if since == Since::Unused { 15 } else { 100 }) == 0,
            has_small_outbox: one_of(&[false, false, false, true]),
            bad_luck: one_of(&[0.0, 0.01, 0.02, 0.04, 0.08]),
        };
        scenario.capture = Capture::pick(&scenario);
        scenario.deletes_rows |= scenario.capture.finds_deletions();
        scenario
    }

    /// Whether the API gets requests in another order than that in which poller takes the answers.
    pub fn reads_out_of_order(&self) -> bool {
        let has_positions = !matches!(self.paging, Paging::Cursor(_));
        self.window.is_some() || (self.parallel > 1 && has_positions)
    }

    /// Returns the `lookback` of a source with windows. These end by the server's clock and not by
    /// the rows' own, so it has to cover the skew too.
    pub fn window_lookback(&self) -> i64 {
        self.lookback + self.skew
    }

    /// Returns the lines of the source's table that say which time it asks for.
    fn watermark_config(&self) -> String {
        if let Some(window) = self.window {
            return format!(
                "query.since = '{{{{ window.start }}}}'
                query.until = '{{{{ window.end }}}}'
                window = '{window}s'
                initial_watermark = {ORIGIN}
                lookback = '{}s'",
                self.window_lookback()
            );
        }
        let since = match self.since {
            Since::Unused => "0",
            Since::From | Since::After => "{{ watermark }}",
        };
        format!(
            "query.since = '{since}'
            watermark = '.updated'
            lookback = '{}s'",
            self.lookback
        )
    }

    /// Whether keys are forgotten within the run. A jump of our clock would then forget too many.
    pub fn forgets_soon(&self) -> bool {
        self.is_long && self.since == Since::Unused
    }

    /// Returns the config, whose file sink writes to `events`.
    pub fn config(&self, events: &Path) -> Config {
        let Self {
            parallel,
            atomic,
            reverse,
            max_pages,
            concurrency,
            ..
        } = self;
        let every = EVERY.as_secs();
        let dedupe = format!("{:?}", self.dedupe);
        let max_outbox = if self.has_small_outbox {
            "600B"
        } else {
            "1GiB"
        };
        let watermark = self.watermark_config();
        let remember = if self.forgets_soon() { "15m" } else { "30d" };
        let filter = if self.has_filter {
            " | select(.id % 3 != 1)"
        } else {
            ""
        };
        let key = if self.has_keys { "key = '.id'" } else { "" };
        let batch = self
            .batch
            .map(|size| format!("batch = {size}"))
            .unwrap_or_default();
        let capture = self.capture.config();
        let mut text = format!(
            "state.max_outbox = '{max_outbox}'
            sinks.file = {{ kind = 'file', path = {events:?} }}
            [sinks.http]
            kind = 'http'
            url = 'https://{RECEIVER_HOST}/'
            concurrency = {concurrency}
            expire = '30d'
            retry.max_delay = '8s'
            {batch}
            [sources.s]
            url = 'https://api.example/'
            query.cursor = '{{{{ cursor }}}}'
            every = '{every}s'
            split = '.rows[]{filter}'
            {key}
            {capture}
            {watermark}
            next_cursor = '.next'
            watermark_unit = 's'
            parallel = {parallel}
            dedupe = '{dedupe}'
            remember = '{remember}'
            atomic = {atomic}
            reverse = {reverse}
            max_pages = {max_pages}
            retry = {{ times = 2, max_delay = '8s' }}
            sink = ['file', 'http']"
        );
        if self.has_child {
            let deletes = self.capture.finds_deletions();
            let revisit = if self.capture.revisits {
                "revisit = '20s'"
            } else {
                ""
            };
            text += &format!(
                "
                [sources.details]
                for_each = 's'
                url = 'https://api.example/details'
                query.row = '{{{{ item }}}}'
                split = '.rows[]'
                {key}
                deletes = {deletes}
                {revisit}
                concurrency = 2
                expire = '1000d'
                retry = {{ times = 1, max_delay = '8s' }}
                sink = ['file', 'http']"
            );
        }
        let environment = |_: &str| Err(std::env::VarError::NotPresent);
        let mut config = Config::parse(
            &text,
            Path::new("poller.toml"),
            Purpose::Polling,
            &environment,
            &KINDS,
        )
        .unwrap();
        if self.is_sliced {
            for source in &mut config.sources {
                Arc::make_mut(&mut Arc::make_mut(source).hooks).slice_limits = SliceLimits {
                    max_small_body: 0,
                    max_whole_slices: 1,
                    slice_records: 2,
                    ..SliceLimits::default()
                };
            }
        }
        config
    }
}
