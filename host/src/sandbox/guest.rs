//! Everything that an instance can see: its page, and a WASI with nothing in it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rand::SeedableRng;
use rand::rngs::StdRng;
use wasmtime::component::ResourceTable;
use wasmtime_wasi::{HostMonotonicClock, HostWallClock, WasiCtx, WasiCtxView, WasiView};

use super::limits::{Limits, MemoryBudget};
use super::output::Output;
use super::wit::page::{self, PollPosition, ResponseHead};
use crate::Timestamp;
use crate::json::Json;
use crate::schedule::between;

pub struct PageInput {
    pub head: ResponseHead,
    pub position: PollPosition,
    pub body: Bytes,
    /// Decodes the body, for a module that asks.
    pub text: Box<dyn Fn() -> Result<String, String> + Send + Sync>,
    pub now: Timestamp,
}

pub struct Guest {
    settings: Json,
    page: Option<Arc<PageInput>>,
    wasi: WasiCtx,
    table: ResourceTable,
    pub(super) budget: MemoryBudget,
}

impl Guest {
    pub(super) fn new(
        settings: Json,
        page: Option<Arc<PageInput>>,
        limits: &Limits,
        output: &Output,
    ) -> Self {
        let now =
            page.as_ref().map(|page| between(Timestamp::UNIX_EPOCH, page.now)).unwrap_or_default();
        let wasi = WasiCtx::builder()
            .stdout(output.clone())
            .stderr(output.clone())
            .wall_clock(StoppedClock(now))
            .monotonic_clock(StoppedClock(now))
            .secure_random(StdRng::seed_from_u64(0))
            .insecure_random(StdRng::seed_from_u64(1))
            .insecure_random_seed(0)
            .allow_tcp(false)
            .allow_udp(false)
            .allow_ip_name_lookup(false)
            .build();
        Self {
            settings,
            page,
            wasi,
            table: ResourceTable::new(),
            budget: MemoryBudget { bytes_left: limits.memory.as_u64() },
        }
    }

    fn page(&self) -> wasmtime::Result<&PageInput> {
        self.page
            .as_deref()
            .ok_or_else(|| wasmtime::format_err!("there is no page while settings are checked"))
    }
}

impl page::Host for Guest {
    fn settings(&mut self) -> wasmtime::Result<String> {
        Ok(self.settings.to_string())
    }

    fn response(&mut self) -> wasmtime::Result<ResponseHead> {
        Ok(self.page()?.head.clone())
    }

    fn position(&mut self) -> wasmtime::Result<PollPosition> {
        Ok(self.page()?.position.clone())
    }

    fn body(&mut self) -> wasmtime::Result<Vec<u8>> {
        Ok(self.page()?.body.to_vec())
    }

    fn text(&mut self) -> wasmtime::Result<Result<String, String>> {
        Ok((self.page()?.text)())
    }
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

struct StoppedClock(Duration);

impl HostWallClock for StoppedClock {
    fn resolution(&self) -> Duration {
        Duration::from_millis(1)
    }

    fn now(&self) -> Duration {
        self.0
    }
}

impl HostMonotonicClock for StoppedClock {
    fn resolution(&self) -> u64 {
        1
    }

    fn now(&self) -> u64 {
        0
    }
}
