//! The [`CompileCache`] keeps compiled modules on disk. An entry is native code that runs outside
//! the sandbox's checks, so the directory is used only if nobody else can write to it.

use std::fs::{self, DirBuilder, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use rustix::process::geteuid;
use tempfile::NamedTempFile;
use tracing::{debug, info, warn};
use wasmtime::Engine;
use wasmtime::component::Component;

/// Every build of a module leaves an entry, so old ones have to go.
const MAX_ENTRY_AGE: Duration = Duration::from_secs(30 * 24 * 3600);
const ENTRY_EXTENSION: &str = "compiled";
const OWNER_ONLY_MODE: u32 = 0o700;
const GROUP_OR_OTHER_WRITE_BITS: u32 = 0o022;
const FIRST_PROGRESS_DELAY: Duration = Duration::from_secs(1);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(4);

/// A directory of compiled components. Each entry is native code, followed by its CRC.
pub(super) struct CompileCache {
    /// This is `None` if there is no private directory. Nothing is cached then.
    directory: Option<PathBuf>,
}

impl CompileCache {
    /// Opens the cache. If that fails, it logs a warning and returns one that keeps nothing.
    pub fn open() -> Self {
        let directory = match private_directory() {
            Ok(directory) => Some(directory),
            Err(error) => {
                warn!("modules are compiled at every start: {error:#}");
                None
            }
        };
        Self { directory }
    }

    /// Returns the component from the cache, or else compiles and stores it. `sha256` is the hash
    /// of `wasm`, and `module` is its name in the log.
    pub fn get_or_compile(
        &self,
        engine: &Engine,
        module: &str,
        wasm: &[u8],
        sha256: &str,
    ) -> Result<Component> {
        let Some(directory) = &self.directory else {
            return compile(engine, module, wasm);
        };
        let path = directory.join(entry_name(engine, sha256));
        if let Some(component) = read_entry(engine, &path) {
            debug!("{module} is in the compile cache");
            return Ok(component);
        }
        let component = compile(engine, module, wasm)?;
        if let Err(error) = write_entry(&component, directory, &path) {
            warn!(
                "cannot write to the compile cache in {}: {error:#}",
                directory.display()
            );
        }
        Ok(component)
    }
}

/// Returns a file name that stands for both the module and the engine's settings.
fn entry_name(engine: &Engine, sha256: &str) -> String {
    let mut settings = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut settings);
    format!("{sha256}-{:016x}.{ENTRY_EXTENSION}", settings.finish())
}

/// Compiles a component, and logs its progress meanwhile. A module that holds an interpreter takes
/// many seconds, which must not look like a hang.
fn compile(engine: &Engine, module: &str, wasm: &[u8]) -> Result<Component> {
    debug!("compiling module {module}");
    let started = Instant::now();
    thread::scope(|scope| {
        // The sender is dropped when this closure returns, which ends the other thread.
        let (_sender, finished) = mpsc::channel();
        scope.spawn(move || log_progress(module, started, &finished));
        Ok(Component::from_binary(engine, wasm)?)
    })
}

fn log_progress(module: &str, started: Instant, finished: &Receiver<()>) {
    let mut delay = FIRST_PROGRESS_DELAY;
    while finished.recv_timeout(delay) == Err(RecvTimeoutError::Timeout) {
        let seconds = started.elapsed().as_secs();
        info!("compiling {module} to native code, once: {seconds}s so far");
        delay = PROGRESS_INTERVAL;
    }
}

/// Creates the cache's directory if need be, and returns it if only this user can write to it.
fn private_directory() -> Result<PathBuf> {
    let directory = match env::var_os("POLLER_CACHE") {
        Some(directory) => PathBuf::from(directory),
        None => dirs::cache_dir()
            .context("there is no home folder; set POLLER_CACHE")?
            .join("poller"),
    };
    let metadata = create_directory(&directory)
        .with_context(|| format!("cannot make {}; set POLLER_CACHE", directory.display()))?;
    let is_ours = metadata.uid() == geteuid().as_raw();
    let others_can_write = metadata.mode() & GROUP_OR_OTHER_WRITE_BITS != 0;
    ensure!(
        is_ours && !others_can_write,
        "others can write to {}; set POLLER_CACHE to a private folder",
        directory.display()
    );
    Ok(directory)
}

fn create_directory(directory: &Path) -> io::Result<Metadata> {
    DirBuilder::new()
        .recursive(true)
        .mode(OWNER_ONLY_MODE)
        .create(directory)?;
    fs::metadata(directory)
}

/// Returns the component in an entry, or `None` if the entry is missing or damaged.
fn read_entry(engine: &Engine, path: &Path) -> Option<Component> {
    let entry = fs::read(path).ok()?;
    let (code, checksum) = entry.split_last_chunk()?;
    if crc32fast::hash(code).to_le_bytes() != *checksum {
        return None;
    }
    // SAFETY: only this user can write to the directory, and the checksum shows that these are the
    // bytes which `write_entry` got from `Component::serialize`.
    unsafe { Component::deserialize(engine, code) }.ok()
}

/// Writes an entry atomically, and then removes the entries that have expired.
fn write_entry(component: &Component, directory: &Path, path: &Path) -> Result<()> {
    let code = component.serialize()?;
    let mut file = NamedTempFile::new_in(directory)?;
    file.write_all(&code)?;
    file.write_all(&crc32fast::hash(&code).to_le_bytes())?;
    file.persist(path)?;
    for entry in fs::read_dir(directory)?.flatten() {
        // Another process may have been quicker.
        let _ = remove_if_expired(&entry.path());
    }
    Ok(())
}

fn remove_if_expired(path: &Path) -> io::Result<()> {
    let modified = fs::metadata(path)?.modified()?;
    let is_expired = modified.elapsed().is_ok_and(|age| age > MAX_ENTRY_AGE);
    let is_entry = path.extension() == Some(ENTRY_EXTENSION.as_ref());
    if is_expired && is_entry {
        fs::remove_file(path)?;
    }
    Ok(())
}
