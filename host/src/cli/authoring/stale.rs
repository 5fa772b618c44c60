//! Notices a module whose source was edited after its last build. Until it is built again, every
//! command runs the old logic, and would pass a source that does not even compile.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tracing::warn;

use super::{Language, OUTPUT_FILE};
use crate::config::Config;

/// These hold other people's code, or what a tool has written.
const FOREIGN_DIRECTORIES: [&str; 5] = ["node_modules", "target", "dist", "venv", "__pycache__"];
/// A module may lie at the top of a large tree, of which only this much is searched.
const MAX_DIRECTORIES: usize = 1000;

/// Logs a warning for each of the config's modules that is older than its source.
pub fn warn_of_stale_modules(config: &Config) {
    for module in &config.modules {
        let directory = Path::new(".").join(&module.path).with_file_name("");
        let directory: PathBuf = directory.components().collect();
        if module.path.ends_with(OUTPUT_FILE)
            && let Some(source) = newer_source(&directory)
        {
            warn!(
                "module {}: {} is newer than {OUTPUT_FILE}, which is what runs; to build it: poller build '{}'",
                module.name,
                source.display(),
                directory.display()
            );
        }
    }
}

/// Returns a file in a module's directory that has changed since the module was built.
fn newer_source(directory: &Path) -> Option<PathBuf> {
    let built = modified(&directory.join(OUTPUT_FILE))?;
    let language = Language::detect(directory).ok()?;
    let is_source = |path: &Path| {
        let extension = path.extension().and_then(|extension| extension.to_str());
        path.ends_with(language.marker_file())
            || extension.is_some_and(|extension| language.source_extensions().contains(&extension))
    };
    let mut directories = vec![directory.to_owned()];
    for _ in 0..MAX_DIRECTORIES {
        for entry in fs::read_dir(directories.pop()?)
            .into_iter()
            .flatten()
            .flatten()
        {
            let path = entry.path();
            let name = entry.file_name().to_string_lossy().into_owned();
            if is_test(&path)
                || name.starts_with('.')
                || FOREIGN_DIRECTORIES.contains(&name.as_str())
            {
                continue;
            }
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                directories.push(path);
            } else if is_source(&path) && modified(&path) > Some(built) {
                return Some(path);
            }
        }
    }
    None
}

/// Returns whether a file has a name like `test_module.py` or `module.test.js`.
fn is_test(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.split(['.', '_'])
        .any(|word| matches!(word, "test" | "tests"))
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.modified().ok()
}
