//! Joins [`Logic`] to the WIT interfaces. Each has a world of its own, so that `#[module]` can
//! export one without the others; the linker merges those that it picks.

use std::any::Any;
use std::cell::{OnceCell, RefCell};
use std::marker::PhantomData;
use std::time::Duration;

use serde::Serialize;

use crate::items::Items;
use crate::{Logic, Next, Page, Progress, Result, Rows, Verdict, imports};

pub use crate::heap::Heap;

pub struct Exported<L>(PhantomData<L>);

type Answer<T> = Result<T, String>;

macro_rules! interface {
    ($method:ident, $export:literal, $world:literal) => {
        pub mod $method {
            wit_bindgen::generate!({
                path: "wit",
                inline: $world,
                with: { "poller:logic/page@0.1.0": crate::imports::host },
                generate_all,
                pub_export_macro: true,
                export_macro_name: $export,
            });
        }
    };
}

interface!(
    check_settings,
    "export_check_settings",
    "package poller:sdk; world only-settings-check { import poller:logic/page@0.1.0; export poller:logic/settings-check@0.1.0; }"
);
interface!(
    check_response,
    "export_check_response",
    "package poller:sdk; world only-response-check { import poller:logic/page@0.1.0; export poller:logic/response-check@0.1.0; }"
);
interface!(
    until,
    "export_until",
    "package poller:sdk; world only-terminal-condition { import poller:logic/page@0.1.0; export poller:logic/terminal-condition@0.1.0; }"
);
interface!(
    split,
    "export_split",
    "package poller:sdk; world only-split { import poller:logic/page@0.1.0; export poller:logic/split@0.1.0; }"
);
interface!(
    key,
    "export_key",
    "package poller:sdk; world only-idempotency-key { import poller:logic/page@0.1.0; export poller:logic/idempotency-key@0.1.0; }"
);
interface!(
    watermark,
    "export_watermark",
    "package poller:sdk; world only-watermark { import poller:logic/page@0.1.0; export poller:logic/watermark@0.1.0; }"
);
interface!(
    response_watermark,
    "export_response_watermark",
    "package poller:sdk; world only-response-watermark { import poller:logic/page@0.1.0; export poller:logic/response-watermark@0.1.0; }"
);
interface!(
    count_rows,
    "export_count_rows",
    "package poller:sdk; world only-row-count { import poller:logic/page@0.1.0; export poller:logic/row-count@0.1.0; }"
);
interface!(
    next_page,
    "export_next_page",
    "package poller:sdk; world only-paging { import poller:logic/page@0.1.0; export poller:logic/paging@0.1.0; }"
);

interface!(
    own_items,
    "export_own_items",
    "package poller:sdk; world only-own-items { import poller:logic/page@0.1.0; export poller:logic/own-items@0.1.0; }"
);

use check_response::exports::poller::logic::response_check as response_check_wit;
use check_settings::exports::poller::logic::settings_check as settings_check_wit;
use count_rows::exports::poller::logic::row_count as row_count_wit;
use key::exports::poller::logic::idempotency_key as idempotency_key_wit;
use next_page::exports::poller::logic::paging as paging_wit;
use own_items::exports::poller::logic::own_items as own_items_wit;
use response_watermark::exports::poller::logic::response_watermark as response_watermark_wit;
use split::exports::poller::logic::split as split_wit;
use until::exports::poller::logic::terminal_condition as terminal_condition_wit;
use watermark::exports::poller::logic::watermark as watermark_wit;

impl<L: Logic> settings_check_wit::Guest for Exported<L> {
    fn check_settings() -> Answer<()> {
        imports::settings::<L>()
            .and_then(|logic| logic.check_settings())
            .map_err(describe)
    }
}

impl<L: Logic> response_check_wit::Guest for Exported<L> {
    fn check_response() -> Answer<response_check_wit::Verdict> {
        use response_check_wit::Verdict as Wit;
        Ok(match ask(L::check_response)? {
            Verdict::Accept => Wit::Accept,
            Verdict::Retry(delay) => Wit::Retry(milliseconds(delay)),
            Verdict::Reset => Wit::Reset,
            Verdict::Fail(reason) => Wit::Fail(reason),
        })
    }
}

impl<L: Logic> terminal_condition_wit::Guest for Exported<L> {
    fn check_progress() -> Answer<terminal_condition_wit::Progress> {
        use terminal_condition_wit::Progress as Wit;
        Ok(match ask(L::until)? {
            Progress::Pending => Wit::Pending(None),
            Progress::PendingFor(delay) => Wit::Pending(Some(milliseconds(delay))),
            Progress::Done => Wit::Done,
            Progress::Failed(reason) => Wit::Failed(reason),
        })
    }
}

impl<L: Logic> split_wit::Guest for Exported<L> {
    fn split() -> Answer<Vec<String>> {
        with_instance(|logic: &L, page, items| {
            let split = logic.split(page)?;
            split
                .into_iter()
                .map(|item| Ok(items.push(&item)?.to_owned()))
                .collect()
        })
    }
}

impl<L: Logic> idempotency_key_wit::Guest for Exported<L> {
    fn keys(items: Vec<String>) -> Answer<Vec<Answer<String>>> {
        ask(|logic: &L, page| {
            Ok(Items::from(items).ask(|item| logic.key(item, page).and_then(to_json)))
        })
    }
}

impl<L: Logic> watermark_wit::Guest for Exported<L> {
    fn watermarks(items: Vec<String>) -> Answer<Vec<Answer<String>>> {
        ask(|logic: &L, page| {
            Ok(Items::from(items).ask(|item| logic.watermark(item, page).and_then(to_json)))
        })
    }
}

impl<L: Logic> own_items_wit::Guest for Exported<L> {
    fn keys() -> Answer<Vec<Answer<String>>> {
        with_instance(|logic: &L, page, items| {
            Ok(items.ask(|item| logic.key(item, page).and_then(to_json)))
        })
    }

    fn watermarks() -> Answer<Vec<Answer<String>>> {
        with_instance(|logic: &L, page, items| {
            Ok(items.ask(|item| logic.watermark(item, page).and_then(to_json)))
        })
    }
}

impl<L: Logic> response_watermark_wit::Guest for Exported<L> {
    fn response_watermark() -> Answer<String> {
        ask(|logic: &L, page| to_json(logic.response_watermark(page)?))
    }
}

impl<L: Logic> row_count_wit::Guest for Exported<L> {
    fn count_rows() -> Answer<Vec<u64>> {
        Ok(match ask(L::count_rows)? {
            Rows::Exactly(count) => vec![count],
            Rows::OneOf(counts) => counts,
        })
    }
}

impl<L: Logic> paging_wit::Guest for Exported<L> {
    fn next_page(count: u64) -> Answer<paging_wit::Next> {
        Ok(match ask(|logic: &L, page| logic.next_page(page, count))? {
            Next::End => paging_wit::Next::End,
            Next::Url(url) => paging_wit::Next::Url(url),
            Next::Cursor(cursor) => paging_wit::Next::Cursor(cursor),
        })
    }
}

/// An instance lives for one page, so its hooks share all of this.
struct Instance<L: Logic> {
    logic: Result<L>,
    page: Page,
    items: RefCell<Items<L::Item>>,
}

fn with_instance<L: Logic, T>(
    hook: impl FnOnce(&L, &Page, &mut Items<L::Item>) -> Result<T>,
) -> Answer<T> {
    thread_local!(static INSTANCE: OnceCell<Box<dyn Any>> = const { OnceCell::new() });
    INSTANCE.with(|instance| {
        let instance = instance.get_or_init(|| {
            let (logic, page) = (imports::settings::<L>(), imports::page());
            Box::new(Instance {
                logic,
                page,
                items: Items::new().into(),
            })
        });
        let Instance { logic, page, items } = instance
            .downcast_ref::<Instance<L>>()
            .expect("a crate has one module");
        let logic = logic
            .as_ref()
            .map_err(|error| format!("settings: {error:#}"))?;
        hook(logic, page, &mut items.borrow_mut()).map_err(describe)
    })
}

fn ask<L: Logic, T>(hook: impl FnOnce(&L, &Page) -> Result<T>) -> Answer<T> {
    with_instance(|logic, page, _| hook(logic, page))
}

fn to_json(value: impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(&value)?)
}

pub(crate) fn describe(error: crate::Error) -> String {
    format!("{error:#}")
}

fn milliseconds(delay: Duration) -> u64 {
    delay.as_millis().try_into().unwrap_or(u64::MAX)
}
