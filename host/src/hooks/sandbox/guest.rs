//! Everything that an instance can see: its page, and a WASI with nothing in it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rand::SeedableRng;
use rand::rngs::StdRng;
use wasmtime::component::{HasSelf, Linker, ResourceTable};
use wasmtime_wasi::cli::{WasiCli, WasiCliView};
use wasmtime_wasi::filesystem::{WasiFilesystem, WasiFilesystemView};
use wasmtime_wasi::p2::bindings::{cli, filesystem, sockets};
use wasmtime_wasi::sockets::{WasiSockets, WasiSocketsView};
use wasmtime_wasi::{HostMonotonicClock, HostWallClock, WasiCtx, WasiCtxView, WasiView};

use super::limits::MemoryBudget;
use super::output::Output;
use super::pacing::Pacer;
use super::wit::page;
use super::wit::page::{PollPosition, ResponseHead};
use crate::base::json::Json;
use crate::base::time::{Timestamp, between};
use crate::model::module::ModuleLimits;

pub struct PageInput {
    pub head: ResponseHead,
    pub position: PollPosition,
    pub body: Bytes,
    /// Decodes the body, for a module that asks.
    pub text: Box<dyn Fn() -> Result<String, String> + Send + Sync>,
    pub now: Timestamp,
    pub has_paged: bool,
}

pub struct Guest {
    settings: Json,
    page: Option<Arc<PageInput>>,
    wasi: WasiCtx,
    table: ResourceTable,
    pub(super) budget: MemoryBudget,
    pub(super) pacer: Pacer,
    pub(super) reached_for: Option<Outside>,
}

/// What a module has looked for in vain. Its own error would only say "not found".
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outside {
    Variable,
    FileOrNetwork,
}

impl Outside {
    /// Runtimes look at the environment on their own, as Rust does for every error's backtrace.
    pub fn explains(self, error: &str) -> bool {
        self == Self::FileOrNetwork || error.contains("environ")
    }
}

pub(super) fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    page::add_to_linker::<_, HasSelf<Guest>>(linker, |guest| guest)?;
    wasmtime_wasi::p2::add_to_linker_async(linker)?;
    // The same functions again, taking note of each call.
    linker.allow_shadowing(true);
    cli::environment::add_to_linker::<_, WasiCli>(linker, |guest| {
        guest.reach(Outside::Variable).cli()
    })?;
    filesystem::preopens::add_to_linker::<_, WasiFilesystem>(linker, |guest| {
        guest.reach(Outside::FileOrNetwork).filesystem()
    })?;
    let network: fn(&mut Guest) -> wasmtime_wasi::sockets::WasiSocketsCtxView =
        |guest| guest.reach(Outside::FileOrNetwork).sockets();
    sockets::instance_network::add_to_linker::<_, WasiSockets>(linker, network)?;
    sockets::tcp_create_socket::add_to_linker::<_, WasiSockets>(linker, network)?;
    sockets::udp_create_socket::add_to_linker::<_, WasiSockets>(linker, network)
}

impl Guest {
    pub(super) fn new(
        settings: Json,
        page: Option<Arc<PageInput>>,
        limits: &ModuleLimits,
        output: &Output,
    ) -> Self {
        let now = page
            .as_ref()
            .map(|page| between(Timestamp::UNIX_EPOCH, page.now))
            .unwrap_or_default();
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
            budget: MemoryBudget {
                bytes_left: limits.memory.as_u64(),
            },
            pacer: Pacer::new(),
            reached_for: None,
        }
    }

    fn reach(&mut self, outside: Outside) -> &mut Self {
        if self.reached_for != Some(Outside::FileOrNetwork) {
            self.reached_for = Some(outside);
        }
        self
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

    fn has_paged(&mut self) -> wasmtime::Result<bool> {
        Ok(self.page()?.has_paged)
    }
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView {
            ctx: &mut self.wasi,
            table: &mut self.table,
        }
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
