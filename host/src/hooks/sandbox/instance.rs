//! One instance of a module, which lives for one page.

use std::sync::Arc;

use anyhow::Result;
use wasmtime::Store;

use super::guest::{Guest, Outside, PageInput};
use super::output::Output;
use super::pacing::{Overtime, SLICE_TICKS};
use super::{Interface, Module, wit};
use crate::base::json::Json;

#[derive(Debug)]
pub enum CallError {
    /// The hook answered with an error of its own.
    Refused(String),
    /// The hook trapped or broke a limit. The instance is of no more use.
    Crashed(String),
}

pub type ItemAnswers = Vec<Result<String, String>>;

/// Its calls compute on the thread that polls them, so keep them off the async workers.
pub struct Instance<'module> {
    module: &'module Module,
    store: Store<Guest>,
    output: Output,
    /// Made by the first call, so that start-up code runs within the same limits.
    component: Option<wasmtime::component::Instance>,
    /// Whether it still has the items, from its own `split`.
    has_items: bool,
    overtime: Option<Overtime>,
}

/// The generated bindings have one type for each interface, and no trait that joins them.
macro_rules! call {
    ($instance:ident, $interface:ident.$function:ident($($argument:expr)?)) => {
        $instance
            .call(async |module, store, component| {
                let export = wit::$interface::GuestIndices::new(&module.ready)?.load(&mut *store, component)?;
                export.$function(store, $($argument)?).await
            })
            .await
    };
}

impl<'module> Instance<'module> {
    pub fn new(module: &'module Module, settings: Json, page: Option<Arc<PageInput>>) -> Self {
        let output = Output::default();
        let mut store = Store::new(
            module.ready.engine(),
            Guest::new(settings, page, &module.limits, &output),
        );
        store.limiter(|guest| &mut guest.budget);
        store.set_hostcall_fuel(
            module
                .limits
                .max_reply
                .as_u64()
                .try_into()
                .unwrap_or(usize::MAX),
        );
        store.epoch_deadline_callback(|mut store| Ok(store.data_mut().pacer.end_slice()));
        Self {
            module,
            store,
            output,
            component: None,
            has_items: false,
            overtime: None,
        }
    }

    /// Makes its long calls take turns with the others in this queue.
    pub fn paced_by(self, overtime: Option<Overtime>) -> Self {
        Self { overtime, ..self }
    }

    /// The bytes of memory that it has taken so far; it never gives any back.
    pub fn memory(&self) -> u64 {
        self.module.limits.memory.as_u64() - self.store.data().budget.bytes_left
    }

    /// What the module has printed since this was last called.
    pub fn take_output(&self) -> String {
        self.output.take()
    }

    pub async fn check_settings(&mut self) -> Result<(), CallError> {
        call!(self, settings_check.call_check_settings())
    }

    pub async fn check_response(&mut self) -> Result<wit::response_check::Verdict, CallError> {
        call!(self, response_check.call_check_response())
    }

    pub async fn check_progress(&mut self) -> Result<wit::terminal_condition::Progress, CallError> {
        call!(self, terminal_condition.call_check_progress())
    }

    pub async fn split(&mut self) -> Result<Vec<String>, CallError> {
        self.has_items = self.module.exports(Interface::OwnItems);
        call!(self, split.call_split())
    }

    pub async fn keys(&mut self, items: &[String]) -> Result<ItemAnswers, CallError> {
        if self.has_items {
            return call!(self, own_items.call_keys());
        }
        call!(self, idempotency_key.call_keys(items))
    }

    pub async fn watermarks(&mut self, items: &[String]) -> Result<ItemAnswers, CallError> {
        if self.has_items {
            return call!(self, own_items.call_watermarks());
        }
        call!(self, watermark.call_watermarks(items))
    }

    pub async fn response_watermark(&mut self) -> Result<String, CallError> {
        call!(self, response_watermark.call_response_watermark())
    }

    pub async fn count_rows(&mut self) -> Result<Vec<u64>, CallError> {
        call!(self, row_count.call_count_rows())
    }

    pub async fn next_page(&mut self, count: u64) -> Result<wit::paging::Next, CallError> {
        call!(self, paging.call_next_page(count))
    }

    async fn call<T>(
        &mut self,
        hook: impl AsyncFnOnce(
            &Module,
            &mut Store<Guest>,
            &wasmtime::component::Instance,
        ) -> wasmtime::Result<Result<T, String>>,
    ) -> Result<T, CallError> {
        let limits = self.module.limits;
        let longest = self
            .store
            .data_mut()
            .pacer
            .begin_call(limits.timeout, self.overtime.clone());
        self.store.set_epoch_deadline(SLICE_TICKS);
        let run = async {
            let component = match self.component {
                Some(component) => component,
                None => *self
                    .component
                    .insert(self.module.ready.instantiate_async(&mut self.store).await?),
            };
            hook(self.module, &mut self.store, &component).await
        };
        // The epoch stops a module that computes; this stops one that sleeps.
        let result = tokio::time::timeout(longest, run).await;
        self.store.data_mut().pacer.end_call();
        let noted = |why| format!("{why} (a module has no files, network or environment)");
        match (result, self.store.data_mut().reached_for.take()) {
            (Ok(Ok(Err(why))), Some(outside)) if outside.explains(&why) => {
                Err(CallError::Refused(noted(why)))
            }
            (Ok(Ok(answer)), _) => answer.map_err(CallError::Refused),
            (Ok(Err(error)), Some(Outside::FileOrNetwork)) => {
                Err(CallError::Crashed(noted(limits.explain(&error))))
            }
            (Ok(Err(error)), _) => Err(CallError::Crashed(limits.explain(&error))),
            (Err(_), _) => Err(CallError::Crashed(limits.out_of_time())),
        }
    }
}
