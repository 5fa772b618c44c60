//! An [`Instance`] runs the hooks of one [`Module`] for one page. Each call returns the hook's
//! answer or a [`CallError`].

use std::sync::Arc;

use tokio::time::timeout;
use wasmtime::Store;
use wasmtime::component::Instance as ComponentInstance;

use super::guest::{Guest, PageInput};
use super::output::CapturedOutput;
use super::pacing::{OvertimeQueue, SLICE_TICKS};
use super::{Interface, Module, wit};
use crate::base::json::Json;

const DENIED_ACCESS_NOTE: &str = " (a module has no files, network or environment)";

/// The reason why a call of a hook gave no answer.
#[derive(Debug)]
pub enum CallError {
    /// The hook answered with an error of its own.
    Refused(String),
    /// The hook trapped or broke a limit. The instance is of no more use.
    Crashed(String),
}

impl CallError {
    /// Returns the message, whichever kind of error this is.
    pub fn into_message(self) -> String {
        match self {
            Self::Refused(message) | Self::Crashed(message) => message,
        }
    }
}

/// A hook's answer for each item of a page: JSON text, or an error.
pub type ItemAnswers = Vec<Result<String, String>>;

/// The items that `split` has returned. They have not been validated.
pub enum Texts {
    Each(Vec<String>),
    /// One JSON array, in UTF-8.
    Array(Vec<u8>),
}

/// What a hook has returned for a page's items. It has not been validated.
pub enum Labeling {
    Each(ItemAnswers),
    Array(wit::item_arrays::Answers),
}

/// One instance of a module, which lives for one page.
///
/// Its calls compute on the thread that polls them, so keep them off the async workers.
pub struct Instance<'module> {
    module: &'module Module,
    store: Store<Guest>,
    output: CapturedOutput,
    /// The first call makes this, so that start-up code runs within the same limits.
    component: Option<ComponentInstance>,
    /// Whether this instance's own `split` has given the items, which it may then still have.
    has_split: bool,
    overtime: Option<OvertimeQueue>,
}

/// Calls a function of an exported interface through [`Instance::call`]. This is a macro because
/// the generated bindings have one type for each interface, and no trait that joins them.
macro_rules! call {
    ($instance:ident, $interface:ident.$function:ident($($argument:expr)?)) => {
        $instance
            .call(async |module, store, component| {
                let indices = wit::$interface::GuestIndices::new(&module.instance_pre)?;
                let export = indices.load(&mut *store, component)?;
                export.$function(store, $($argument)?).await
            })
            .await
    };
}

impl<'module> Instance<'module> {
    /// Prepares an instance, but runs none of its code. Without a `page`, it can only answer
    /// questions about its settings.
    pub fn new(module: &'module Module, settings: Json, page: Option<Arc<PageInput>>) -> Self {
        let output = CapturedOutput::default();
        let guest = Guest::new(settings, page, &module.limits, &output);
        let mut store = Store::new(module.instance_pre.engine(), guest);
        store.limiter(|guest| &mut guest.budget);
        let max_reply = module.limits.max_reply.as_u64();
        store.set_hostcall_fuel(max_reply.try_into().unwrap_or(usize::MAX));
        store.epoch_deadline_callback(|mut store| Ok(store.data_mut().pacer.end_slice()));
        Self {
            module,
            store,
            output,
            component: None,
            has_split: false,
            overtime: None,
        }
    }

    /// Makes the instance's slow calls take turns with the others in this queue.
    pub fn paced_by(self, overtime: Option<OvertimeQueue>) -> Self {
        Self { overtime, ..self }
    }

    /// Returns how many bytes of memory the instance has taken so far. It never gives any back.
    pub fn memory(&self) -> u64 {
        self.module.limits.memory.as_u64() - self.store.data().budget.bytes_left
    }

    /// Returns what the module has printed since this was last called.
    pub fn take_output(&self) -> String {
        self.output.take()
    }

    /// Asks the module whether it accepts its settings.
    pub async fn check_settings(&mut self) -> Result<(), CallError> {
        call!(self, settings_check.call_check_settings())
    }

    /// Returns the path of the list that the hooks can read in slices, as JSON text.
    pub async fn list_path(&mut self, format: &str) -> Result<String, CallError> {
        call!(self, record_list.call_list_path(format))
    }

    /// Returns the module's verdict on the response: to accept, retry, reset or fail.
    pub async fn check_response(&mut self) -> Result<wit::response_check::Verdict, CallError> {
        call!(self, response_check.call_check_response())
    }

    /// Returns whether the wait is pending, done or failed.
    pub async fn check_progress(&mut self) -> Result<wit::terminal_condition::Progress, CallError> {
        call!(self, terminal_condition.call_check_progress())
    }

    /// Returns the page's items as JSON text.
    pub async fn split(&mut self) -> Result<Texts, CallError> {
        self.has_split = true;
        if self.module.exports(Interface::ItemArrays) {
            return call!(self, item_arrays.call_split()).map(Texts::Array);
        }
        call!(self, split.call_split()).map(Texts::Each)
    }

    /// Returns the key of each item.
    pub async fn keys(&mut self, items: &[Json]) -> Result<Labeling, CallError> {
        if self.has_items_for(Interface::ItemArrays) {
            return call!(self, item_arrays.call_keys()).map(Labeling::Array);
        }
        if self.has_items_for(Interface::OwnItems) {
            return call!(self, own_items.call_keys()).map(Labeling::Each);
        }
        call!(self, idempotency_key.call_keys(&to_texts(items))).map(Labeling::Each)
    }

    /// Returns the watermark of each item.
    pub async fn watermarks(&mut self, items: &[Json]) -> Result<Labeling, CallError> {
        if self.has_items_for(Interface::ItemArrays) {
            return call!(self, item_arrays.call_watermarks()).map(Labeling::Array);
        }
        if self.has_items_for(Interface::OwnItems) {
            return call!(self, own_items.call_watermarks()).map(Labeling::Each);
        }
        call!(self, watermark.call_watermarks(&to_texts(items))).map(Labeling::Each)
    }

    /// Returns the part of each item that counts as its content.
    pub async fn compared_parts(&mut self, items: &[Json]) -> Result<Labeling, CallError> {
        call!(self, comparison.call_compared_parts(&to_texts(items))).map(Labeling::Each)
    }

    /// Returns for each item whether it is a tombstone.
    pub async fn deletions(&mut self, items: &[Json]) -> Result<Labeling, CallError> {
        call!(self, deletion_check.call_deletions(&to_texts(items))).map(Labeling::Each)
    }

    fn has_items_for(&self, interface: Interface) -> bool {
        self.has_split && self.module.exports(interface)
    }

    /// Returns the watermark of the whole response, as JSON text.
    pub async fn response_watermark(&mut self) -> Result<String, CallError> {
        call!(self, response_watermark.call_response_watermark())
    }

    /// Returns each number of rows that the page may have.
    pub async fn count_rows(&mut self) -> Result<Vec<u64>, CallError> {
        call!(self, row_count.call_count_rows())
    }

    /// Returns what follows this page, supposing that it has `count` rows.
    pub async fn next_page(&mut self, count: u64) -> Result<wit::paging::Next, CallError> {
        call!(self, paging.call_next_page(count))
    }

    /// Runs `function` within the module's limits. The first call also instantiates the component.
    async fn call<T>(
        &mut self,
        function: impl AsyncFnOnce(
            &Module,
            &mut Store<Guest>,
            &ComponentInstance,
        ) -> wasmtime::Result<Result<T, String>>,
    ) -> Result<T, CallError> {
        let limits = self.module.limits;
        let pacer = &mut self.store.data_mut().pacer;
        let max_duration = pacer.begin_call(limits.timeout, self.overtime.clone());
        self.store.set_epoch_deadline(SLICE_TICKS);
        let run = async {
            let component = self.instantiate_once().await?;
            function(self.module, &mut self.store, &component).await
        };
        // The epoch stops a module that computes; this stops one that sleeps.
        let result = timeout(max_duration, run).await;

        let guest = self.store.data_mut();
        guest.pacer.end_call();
        let denied_access = guest.denied_access.take();
        let Ok(result) = result else {
            return Err(CallError::Crashed(limits.timeout_message()));
        };
        match result {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(mut reason)) => {
                if denied_access.is_some_and(|access| access.explains(&reason)) {
                    reason.push_str(DENIED_ACCESS_NOTE);
                }
                Err(CallError::Refused(reason))
            }
            Err(trap) => {
                let mut reason = limits.crash_message(&trap);
                // A module that has crashed has often printed why.
                if denied_access.is_some_and(|access| access.explains(&self.output.peek())) {
                    reason.push_str(DENIED_ACCESS_NOTE);
                }
                Err(CallError::Crashed(reason))
            }
        }
    }

    async fn instantiate_once(&mut self) -> wasmtime::Result<ComponentInstance> {
        if let Some(component) = self.component {
            return Ok(component);
        }
        let instance_pre = &self.module.instance_pre;
        let component = instance_pre.instantiate_async(&mut self.store).await?;
        self.component = Some(component);
        Ok(component)
    }
}

fn to_texts(items: &[Json]) -> Vec<String> {
    items.iter().map(Json::to_string).collect()
}
