//! A [`Guest`] is the host's side of one instance, and all that the instance can see: its settings,
//! its [`PageInput`], and a WASI with nothing in it. The clocks stand still and the random numbers
//! are fixed, so that the same page always gives the same answers.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rand::SeedableRng;
use rand::rngs::StdRng;
use wasmtime::component::{HasSelf, Linker, ResourceTable};
use wasmtime_wasi::cli::{WasiCli, WasiCliView};
use wasmtime_wasi::filesystem::{WasiFilesystem, WasiFilesystemView};
use wasmtime_wasi::p2::bindings::{cli, filesystem, sockets};
use wasmtime_wasi::sockets::{WasiSockets, WasiSocketsCtxView, WasiSocketsView};
use wasmtime_wasi::{HostMonotonicClock, HostWallClock, WasiCtx, WasiCtxView, WasiView};

use super::limits::MemoryBudget;
use super::output::CapturedOutput;
use super::pacing::Pacer;
use super::wit::page;
use super::wit::page::{PollPosition, ResponseHead};
use crate::base::json::{self, Json};
use crate::base::time::{Timestamp, between};
use crate::model::module::ModuleLimits;

/// How the standard libraries of the languages word a file or a socket that is out of reach.
const ACCESS_ERRORS: [&str; 9] = [
    "os error",
    "errno",
    "no such file",
    "bad file",
    "permission denied",
    "pre-opened",
    "no module named",
    "no time zone found",
    "lookup",
];

/// One page as the modules see it, with its credentials redacted.
pub struct PageInput {
    pub head: ResponseHead,
    pub position: PollPosition,
    pub body: Bytes,
    /// This returns the body as text. It runs only for a module that asks for that.
    pub decode_body: Box<dyn Fn() -> Result<String, String> + Send + Sync>,
    /// The time that the module's wall clock shows.
    pub now: Timestamp,
    /// Whether the paging hook has ever given this source a page.
    pub has_paged: bool,
    /// The window that the request asked for, as JSON.
    pub window: Option<String>,
}

/// The data in the wasmtime store of one instance.
pub(super) struct Guest {
    settings: Json,
    /// There is no page while the settings are checked.
    page: Option<Arc<PageInput>>,
    wasi: WasiCtx,
    table: ResourceTable,
    pub budget: MemoryBudget,
    pub pacer: Pacer,
    /// What the current call has tried to use, though the sandbox does not offer it.
    pub denied_access: Option<DeniedAccess>,
}

/// Something that a module has looked for in vain. Its own error would only say "not found".
#[derive(Clone, Copy, PartialEq)]
pub(super) enum DeniedAccess {
    Environment,
    FileOrNetwork,
}

impl DeniedAccess {
    /// Returns whether this is the likely cause of a hook's `error`.
    ///
    /// The access alone is not enough, since runtimes look around on their own: Rust reads a variable
    /// for every error's backtrace, Python looks for the source of a traceback, and Go lists its
    /// directories at its start.
    pub fn explains(self, error: &str) -> bool {
        let error = error.to_lowercase();
        let is_about_access = ACCESS_ERRORS.iter().any(|text| error.contains(text));
        error.contains("environ") || (self == Self::FileOrNetwork && is_about_access)
    }
}

/// Defines the functions that a module may import: those of its page, and WASI.
pub(super) fn add_to_linker(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    page::add_to_linker::<_, HasSelf<Guest>>(linker, |guest| guest)?;
    wasmtime_wasi::p2::add_to_linker_async(linker)?;
    // These WASI functions are defined a second time, so that each call of them is recorded.
    linker.allow_shadowing(true);
    cli::environment::add_to_linker::<_, WasiCli>(linker, |guest| {
        guest.record_access(DeniedAccess::Environment);
        guest.cli()
    })?;
    filesystem::preopens::add_to_linker::<_, WasiFilesystem>(linker, |guest| {
        guest.record_access(DeniedAccess::FileOrNetwork);
        guest.filesystem()
    })?;
    sockets::instance_network::add_to_linker::<_, WasiSockets>(linker, recorded_sockets)?;
    sockets::tcp_create_socket::add_to_linker::<_, WasiSockets>(linker, recorded_sockets)?;
    sockets::udp_create_socket::add_to_linker::<_, WasiSockets>(linker, recorded_sockets)
}

fn recorded_sockets(guest: &mut Guest) -> WasiSocketsCtxView<'_> {
    guest.record_access(DeniedAccess::FileOrNetwork);
    guest.sockets()
}

impl Guest {
    /// Returns the data for a new instance, which prints to `output`.
    pub fn new(
        settings: Json,
        page: Option<Arc<PageInput>>,
        limits: &ModuleLimits,
        output: &CapturedOutput,
    ) -> Self {
        let now = match &page {
            Some(page) => between(Timestamp::UNIX_EPOCH, page.now),
            None => Duration::ZERO,
        };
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
            denied_access: None,
        }
    }

    /// Records an access. One to a file or the network says more, so it is never replaced.
    fn record_access(&mut self, access: DeniedAccess) {
        if self.denied_access != Some(DeniedAccess::FileOrNetwork) {
            self.denied_access = Some(access);
        }
    }

    fn page(&self) -> wasmtime::Result<&PageInput> {
        self.page
            .as_deref()
            .ok_or_else(|| wasmtime::format_err!("there is no page while the config is loaded"))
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
        Ok((self.page()?.decode_body)())
    }

    fn has_paged(&mut self) -> wasmtime::Result<bool> {
        Ok(self.page()?.has_paged)
    }

    fn window(&mut self) -> wasmtime::Result<Option<String>> {
        Ok(self.page()?.window.clone())
    }

    fn has_long_numbers(&mut self) -> wasmtime::Result<bool> {
        let text = (self.page()?.decode_body)().unwrap_or_default();
        Ok(json::has_long_numbers(text.as_bytes()))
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

/// A clock that stands still. As a wall clock, it shows this much time since the Unix epoch.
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

    /// Go's runtime takes a reading of zero for a broken clock, and exits.
    fn now(&self) -> u64 {
        1
    }
}
