//! Compiled modules on disk. An entry is native code that runs outside the sandbox's checks, so the
//! folder is used only if nobody else can write to it.

use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tracing::{debug, info, warn};
use wasmtime::Engine;
use wasmtime::component::Component;

/// Every build of a module leaves an entry, so old ones have to go.
const KEEP_FOR: Duration = Duration::from_secs(30 * 24 * 3600);
const EXTENSION: &str = "compiled";

pub struct Cache {
    folder: Option<PathBuf>,
}

impl Cache {
    pub fn open() -> Self {
        let folder = private_folder()
            .inspect_err(|error| warn!("modules are compiled at every start: {error:#}"));
        Self {
            folder: folder.ok(),
        }
    }

    pub fn compile(
        &self,
        engine: &Engine,
        module: &str,
        wasm: &[u8],
        sha256: &str,
    ) -> Result<Component> {
        let mut settings = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut settings);
        let name = format!("{sha256}-{:016x}.{EXTENSION}", settings.finish());
        let entry = self
            .folder
            .as_ref()
            .map(|folder| (folder, folder.join(name)));
        if let Some(component) = entry.as_ref().and_then(|(_, path)| read(engine, path)) {
            debug!("{module} is in the compile cache");
            return Ok(component);
        }
        debug!("compiling module {module}");
        let component = with_progress(module, || Component::from_binary(engine, wasm))?;
        if let Some((folder, path)) = entry
            && let Err(error) = write(&component, folder, &path)
        {
            warn!(
                "cannot write to the compile cache in {}: {error:#}",
                folder.display()
            );
        }
        Ok(component)
    }
}

/// A module that holds an interpreter takes many seconds, which must not look like a hang.
fn with_progress<T>(module: &str, compile: impl FnOnce() -> T) -> T {
    let (finished, waiting) = mpsc::channel::<()>();
    let started = Instant::now();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let mut pause = Duration::from_secs(1);
            while waiting.recv_timeout(pause) == Err(mpsc::RecvTimeoutError::Timeout) {
                info!(
                    "compiling {module} to native code, once: {}s so far",
                    started.elapsed().as_secs()
                );
                pause = Duration::from_secs(4);
            }
        });
        let _finished = finished;
        compile()
    })
}

fn private_folder() -> Result<PathBuf> {
    let folder = std::env::var_os("POLLER_CACHE")
        .map(PathBuf::from)
        .or_else(|| Some(dirs::cache_dir()?.join("poller")));
    let folder = folder.context("there is no home folder; set POLLER_CACHE")?;
    let metadata = DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder)
        .and_then(|()| fs::metadata(&folder));
    let metadata =
        metadata.with_context(|| format!("cannot make {}; set POLLER_CACHE", folder.display()))?;
    let is_private =
        metadata.uid() == rustix::process::geteuid().as_raw() && metadata.mode() & 0o022 == 0;
    ensure!(
        is_private,
        "others can write to {}; set POLLER_CACHE to a private folder",
        folder.display()
    );
    Ok(folder)
}

fn read(engine: &Engine, path: &Path) -> Option<Component> {
    let entry = fs::read(path).ok()?;
    let (code, checksum) = entry.split_last_chunk()?;
    if crc32fast::hash(code).to_le_bytes() != *checksum {
        return None;
    }
    // SAFETY: only this user can write to the folder, and the checksum shows that these are the
    // bytes which `write` got from `Component::serialize`.
    unsafe { Component::deserialize(engine, code) }.ok()
}

fn write(component: &Component, folder: &Path, path: &Path) -> Result<()> {
    let code = component.serialize()?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&code)?;
    file.write_all(&crc32fast::hash(&code).to_le_bytes())?;
    file.persist(path)?;
    for entry in fs::read_dir(folder)?.flatten() {
        // Another process may have been quicker.
        let _ = remove_if_old(&entry.path());
    }
    Ok(())
}

fn remove_if_old(path: &Path) -> io::Result<()> {
    let is_old = fs::metadata(path)?
        .modified()?
        .elapsed()
        .is_ok_and(|age| age > KEEP_FOR);
    if is_old
        && path
            .extension()
            .is_some_and(|extension| extension == EXTENSION)
    {
        fs::remove_file(path)?;
    }
    Ok(())
}
