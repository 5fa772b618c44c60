//! Notices a module whose source was edited after its last build. Until it is built again, every
//! command runs the old logic, and would pass a source that does not even compile.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use glob::{Pattern, glob};
use tracing::warn;

use super::{Language, OUTPUT_FILE};
use crate::config::Config;

/// Logs a warning for each of the config's modules that is older than its source.
pub fn warn_of_stale_modules(config: &Config) {
    for module in &config.modules {
        let directory = Path::new(".").join(&module.path).with_file_name("");
        let directory: PathBuf = directory.components().collect();
        if module.path.ends_with(OUTPUT_FILE)
            && let Some(source) = newer_source(&directory)
        {
            warn!(
                "module {}: {} is newer than {OUTPUT_FILE}, which is what runs; to build it: poller build {}",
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
    let patterns = Language::detect(directory).ok()?.source_patterns();
    let directory = Pattern::escape(directory.to_str()?);
    patterns
        .iter()
        .flat_map(|pattern| glob(&format!("{directory}/{pattern}")))
        .flatten()
        .flatten()
        .find(|path| !is_test(path) && modified(path) > Some(built))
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
