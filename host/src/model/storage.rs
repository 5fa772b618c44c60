//! A [`StoreLocation`] says where the state is kept: in a SQLite file or in PostgreSQL.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt};

use crate::base::postgres::PostgresAddress;

/// Where the state is kept. It is displayed as messages name it.
#[derive(Clone, PartialEq)]
pub enum StoreLocation {
    /// The SQLite file at this path.
    File(PathBuf),
    /// A PostgreSQL database, which several nodes may share.
    Shared(Arc<PostgresLocation>),
}

impl StoreLocation {
    /// Returns the directory in which large bodies wait. The state file's is preferred to the
    /// system's, which is often in memory.
    pub fn temp_directory(&self) -> PathBuf {
        match self {
            Self::File(path) => Path::new(".").join(path).with_file_name(""),
            Self::Shared(_) => env::temp_dir(),
        }
    }
}

impl fmt::Display for StoreLocation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "state file {}", path.display()),
            Self::Shared(postgres) => write!(f, "state database {}", postgres.address),
        }
    }
}

/// The PostgreSQL database and the schema that hold the state.
#[derive(PartialEq)]
pub struct PostgresLocation {
    pub address: PostgresAddress,
    pub schema: String,
    /// How long a node's lease on a piece of work lasts unless it is renewed.
    pub lease: Duration,
}
