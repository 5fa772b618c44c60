//! What kind of API and config one run has. Only those for which the manual promises every item.

use std::path::Path;

use super::EVERY;
use crate::config::{Config, Dedupe, Purpose};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Order {
    OldestFirst,
    NewestFirst,
    ById,
}

#[derive(Debug, Clone, Copy)]
pub struct Scenario {
    pub order: Order,
    /// Else by a cursor that names the last row.
    pub pages_by_offset: bool,
    pub page_size: usize,
    pub has_large_pages: bool,
    pub cursor_lifetime: Option<i64>,
    /// Without it our clock decides what is dated after a poll began, so it must not jump.
    pub sends_date: bool,
    /// In seconds. It is also how late a row can arrive.
    pub lookback: i64,
    pub has_keys: bool,
    pub dedupe: Dedupe,
    pub atomic: bool,
    pub reverse: bool,
    pub has_small_outbox: bool,
    /// The chance of each fault, where it can happen.
    pub bad_luck: f64,
}

fn one_of<T: Copy>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())]
}

impl Scenario {
    pub fn pick() -> Self {
        let order = one_of(&[Order::OldestFirst, Order::NewestFirst, Order::ById]);
        let pages_by_offset = fastrand::bool();
        Self {
            order,
            pages_by_offset,
            page_size: fastrand::usize(2..=5),
            has_large_pages: one_of(&[false, false, true]),
            cursor_lifetime: one_of(&[None, Some(3), Some(15)]),
            sends_date: one_of(&[true, true, true, false]),
            lookback: one_of(&[0, 0, 4]),
            // Only keys show that rows have shifted under an offset.
            has_keys: pages_by_offset || one_of(&[true, true, false]),
            dedupe: one_of(&[
                Dedupe::Changes,
                Dedupe::Changes,
                Dedupe::Changes,
                Dedupe::Key,
                Dedupe::Off,
            ]),
            atomic: one_of(&[false, false, true]),
            // Under an offset, a row's later version can come on a later page, and so go first.
            reverse: order == Order::NewestFirst && !pages_by_offset && fastrand::bool(),
            has_small_outbox: one_of(&[false, false, false, true]),
            bad_luck: one_of(&[0.0, 0.01, 0.02, 0.04, 0.08]),
        }
    }

    pub fn config(&self) -> Config {
        let Self { lookback, atomic, reverse, .. } = self;
        let (every, dedupe) = (EVERY.as_secs(), format!("{:?}", self.dedupe));
        let max_outbox = if self.has_small_outbox { "600B" } else { "1GiB" };
        let text = format!(
            "state.max_outbox = '{max_outbox}'
            [sources.s]
            url = 'https://api.example/'
            query = {{ since = '{{{{ watermark }}}}', cursor = '{{{{ cursor }}}}' }}
            every = '{every}s'
            watermark_unit = 's'
            lookback = '{lookback}s'
            dedupe = '{dedupe}'
            atomic = {atomic}
            reverse = {reverse}
            retry = {{ times = 2, max_delay = '8s' }}"
        );
        let mut config =
            Config::parse(&text, Path::new("poller.toml"), Purpose::Polling, &|name| {
                std::env::var(name)
            })
            .unwrap();
        std::sync::Arc::get_mut(&mut config.sources[0]).unwrap().readers =
            vec!["file".into(), "http".into()];
        config
    }
}
