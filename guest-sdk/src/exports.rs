//! Implements the WIT interfaces of the hooks for any [`Logic`].
//!
//! Each interface has a world of its own, so that `#[module]` can export one without the others;
//! the linker merges those that it picks. [`Exported`] implements them all. It calls the hooks on
//! the one [`Instance`], and converts their results to the generated types.

use std::any::Any;
use std::cell::{OnceCell, RefCell};
use std::marker::PhantomData;
use std::time::Duration;

use serde::Serialize;

use crate::__array::{Array, ItemHook};
use crate::items::Items;
use crate::{Logic, Next, Page, Progress, Result, Rows, Verdict, imports};

pub use crate::heap::Heap;

/// The type that `#[module]` exports for the logic `L`.
pub struct Exported<L>(PhantomData<L>);

/// A result as the WIT interfaces have it, with a message for its error.
pub(crate) type WitResult<T> = Result<T, String>;

/// Generates the bindings of `$world` in the module `$method`, with the macro `$export` that
/// exports them.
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
    "package poller:sdk;
    world only-settings-check {
        import poller:logic/page@0.1.0;
        export poller:logic/settings-check@0.1.0;
    }"
);
interface!(
    check_response,
    "export_check_response",
    "package poller:sdk;
    world only-response-check {
        import poller:logic/page@0.1.0;
        export poller:logic/response-check@0.1.0;
    }"
);
interface!(
    until,
    "export_until",
    "package poller:sdk;
    world only-terminal-condition {
        import poller:logic/page@0.1.0;
        export poller:logic/terminal-condition@0.1.0;
    }"
);
interface!(
    split,
    "export_split",
    "package poller:sdk;
    world only-split {
        import poller:logic/page@0.1.0;
        export poller:logic/split@0.1.0;
    }"
);
interface!(
    key,
    "export_key",
    "package poller:sdk;
    world only-idempotency-key {
        import poller:logic/page@0.1.0;
        export poller:logic/idempotency-key@0.1.0;
    }"
);
interface!(
    watermark,
    "export_watermark",
    "package poller:sdk;
    world only-watermark {
        import poller:logic/page@0.1.0;
        export poller:logic/watermark@0.1.0;
    }"
);
interface!(
    compare,
    "export_compare",
    "package poller:sdk;
    world only-comparison {
        import poller:logic/page@0.1.0;
        export poller:logic/comparison@0.1.0;
    }"
);
interface!(
    deleted_when,
    "export_deleted_when",
    "package poller:sdk;
    world only-deletion-check {
        import poller:logic/page@0.1.0;
        export poller:logic/deletion-check@0.1.0;
    }"
);
interface!(
    response_watermark,
    "export_response_watermark",
    "package poller:sdk;
    world only-response-watermark {
        import poller:logic/page@0.1.0;
        export poller:logic/response-watermark@0.1.0;
    }"
);
interface!(
    count_rows,
    "export_count_rows",
    "package poller:sdk;
    world only-row-count {
        import poller:logic/page@0.1.0;
        export poller:logic/row-count@0.1.0;
    }"
);
interface!(
    next_page,
    "export_next_page",
    "package poller:sdk;
    world only-paging {
        import poller:logic/page@0.1.0;
        export poller:logic/paging@0.1.0;
    }"
);
interface!(
    list_path,
    "export_list_path",
    "package poller:sdk;
    world only-record-list {
        import poller:logic/page@0.1.0;
        export poller:logic/record-list@0.1.0;
    }"
);
interface!(
    item_arrays,
    "export_item_arrays",
    "package poller:sdk;
    world only-item-arrays {
        import poller:logic/page@0.1.0;
        export poller:logic/item-arrays@0.1.0;
    }"
);

use check_response::exports::poller::logic::response_check as response_check_wit;
use check_settings::exports::poller::logic::settings_check as settings_check_wit;
use compare::exports::poller::logic::comparison as comparison_wit;
use count_rows::exports::poller::logic::row_count as row_count_wit;
use deleted_when::exports::poller::logic::deletion_check as deletion_check_wit;
use item_arrays::exports::poller::logic::item_arrays as item_arrays_wit;
use key::exports::poller::logic::idempotency_key as idempotency_key_wit;
use list_path::exports::poller::logic::record_list as record_list_wit;
use next_page::exports::poller::logic::paging as paging_wit;
use response_watermark::exports::poller::logic::response_watermark as response_watermark_wit;
use split::exports::poller::logic::split as split_wit;
use until::exports::poller::logic::terminal_condition as terminal_condition_wit;
use watermark::exports::poller::logic::watermark as watermark_wit;

impl<L: Logic> settings_check_wit::Guest for Exported<L> {
    fn check_settings() -> WitResult<()> {
        // There is no page yet, and so no `Instance`.
        let logic = imports::settings::<L>().map_err(format_error)?;
        logic.check_settings().map_err(format_error)
    }
}

impl<L: Logic> record_list_wit::Guest for Exported<L> {
    fn list_path(format: String) -> WitResult<String> {
        let logic = imports::settings::<L>().map_err(format_error)?;
        to_json(logic.list_path(&format)).map_err(format_error)
    }
}

impl<L: Logic> response_check_wit::Guest for Exported<L> {
    fn check_response() -> WitResult<response_check_wit::Verdict> {
        use response_check_wit::Verdict as Wit;
        Ok(match call_hook(L::check_response)? {
            Verdict::Accept => Wit::Accept,
            Verdict::Retry(delay) => Wit::Retry(to_milliseconds(delay)),
            Verdict::Reset => Wit::Reset,
            Verdict::Fail(reason) => Wit::Fail(reason),
        })
    }
}

impl<L: Logic> terminal_condition_wit::Guest for Exported<L> {
    fn check_progress() -> WitResult<terminal_condition_wit::Progress> {
        use terminal_condition_wit::Progress as Wit;
        Ok(match call_hook(L::until)? {
            Progress::Pending => Wit::Pending(None),
            Progress::PendingFor(delay) => Wit::Pending(Some(to_milliseconds(delay))),
            Progress::Done => Wit::Done,
            Progress::Failed(reason) => Wit::Failed(reason),
        })
    }
}

impl<L: Logic> split_wit::Guest for Exported<L> {
    fn split() -> WitResult<Vec<String>> {
        let items = call_hook(L::__split_to_text)?.finish();
        Ok(items.elements().map(String::from).collect())
    }
}

impl<L: Logic> idempotency_key_wit::Guest for Exported<L> {
    fn keys(texts: Vec<String>) -> WitResult<Vec<WitResult<String>>> {
        answer_for_texts::<L>(ItemHook::Key, texts)
    }
}

impl<L: Logic> watermark_wit::Guest for Exported<L> {
    fn watermarks(texts: Vec<String>) -> WitResult<Vec<WitResult<String>>> {
        answer_for_texts::<L>(ItemHook::Watermark, texts)
    }
}

impl<L: Logic> comparison_wit::Guest for Exported<L> {
    fn compared_parts(texts: Vec<String>) -> WitResult<Vec<WitResult<String>>> {
        answer_for_texts::<L>(ItemHook::Compare, texts)
    }
}

impl<L: Logic> deletion_check_wit::Guest for Exported<L> {
    fn deletions(texts: Vec<String>) -> WitResult<Vec<WitResult<String>>> {
        answer_for_texts::<L>(ItemHook::DeletedWhen, texts)
    }
}

impl<L: Logic> item_arrays_wit::Guest for Exported<L> {
    fn split() -> WitResult<Vec<u8>> {
        with_instance(|logic: &L, page, own_items| {
            *own_items = Items::new(logic.__split_to_text(page)?);
            Ok(own_items.texts().text.clone().into())
        })
    }

    fn keys() -> WitResult<item_arrays_wit::Answers> {
        answer_for_own_items::<L>(ItemHook::Key)
    }

    fn watermarks() -> WitResult<item_arrays_wit::Answers> {
        answer_for_own_items::<L>(ItemHook::Watermark)
    }
}

impl<L: Logic> response_watermark_wit::Guest for Exported<L> {
    fn response_watermark() -> WitResult<String> {
        call_hook(|logic: &L, page| to_json(logic.response_watermark(page)?))
    }
}

impl<L: Logic> row_count_wit::Guest for Exported<L> {
    fn count_rows() -> WitResult<Vec<u64>> {
        Ok(match call_hook(L::count_rows)? {
            Rows::Exactly(count) => vec![count],
            Rows::OneOf(counts) => counts,
        })
    }
}

impl<L: Logic> paging_wit::Guest for Exported<L> {
    fn next_page(count: u64) -> WitResult<paging_wit::Next> {
        use paging_wit::Next as Wit;
        let next = call_hook(|logic: &L, page| logic.next_page(page, count))?;
        Ok(match next {
            Next::End => Wit::End,
            Next::Url(url) => Wit::Url(url),
            Next::Cursor(cursor) => Wit::Cursor(cursor),
        })
    }
}

/// The state that all hooks share. A WebAssembly instance lives for one page, so it has just one.
struct Instance<L: Logic> {
    /// The module's logic, or the reason why the settings do not make one.
    logic: Result<L>,
    page: Page,
    /// The items that `split` has returned.
    own_items: RefCell<Items<L>>,
}

impl<L: Logic> Instance<L> {
    fn from_host() -> Self {
        Self {
            logic: imports::settings(),
            page: imports::page(),
            own_items: RefCell::new(Items::new(Array::default())),
        }
    }
}

thread_local! {
    /// The [`Instance`], once a hook has run. Its type is erased, as a static cannot be generic.
    static INSTANCE: OnceCell<Box<dyn Any>> = const { OnceCell::new() };
}

/// Calls `hook` with the parts of the [`Instance`], which the first call creates.
fn with_instance<L: Logic, T>(
    hook: impl FnOnce(&L, &Page, &mut Items<L>) -> Result<T>,
) -> WitResult<T> {
    INSTANCE.with(|cell| {
        let erased = cell.get_or_init(|| Box::new(Instance::<L>::from_host()));
        let instance: &Instance<L> = erased.downcast_ref().expect("a crate has one module");
        let logic = match &instance.logic {
            Ok(logic) => logic,
            Err(error) => return Err(format!("settings: {error:#}")),
        };
        let mut own_items = instance.own_items.borrow_mut();
        hook(logic, &instance.page, &mut own_items).map_err(format_error)
    })
}

/// Calls a hook that needs only the logic and the page.
fn call_hook<L: Logic, T>(hook: impl FnOnce(&L, &Page) -> Result<T>) -> WitResult<T> {
    with_instance(|logic, page, _| hook(logic, page))
}

/// Runs a hook on items that the host has passed in.
fn answer_for_texts<L: Logic>(
    hook: ItemHook,
    texts: Vec<String>,
) -> WitResult<Vec<WitResult<String>>> {
    let mut array = Array::default();
    for text in texts {
        array.push_text(&text);
    }
    call_hook(|logic: &L, page| Ok(Items::new(array).answer(logic, hook, page).into_results()))
}

/// Runs a hook on the items of this instance's `split`.
fn answer_for_own_items<L: Logic>(hook: ItemHook) -> WitResult<item_arrays_wit::Answers> {
    let answers =
        with_instance(|logic: &L, page, own_items| Ok(own_items.answer(logic, hook, page)))?;
    Ok(item_arrays_wit::Answers {
        values: answers.values.finish().text.into(),
        errors: answers.errors,
    })
}

fn to_json(value: impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(&value)?)
}

fn to_milliseconds(delay: Duration) -> u64 {
    delay.as_millis().try_into().unwrap_or(u64::MAX)
}

/// Returns the error's message, followed by those of its causes.
fn format_error(error: crate::Error) -> String {
    format!("{error:#}")
}
