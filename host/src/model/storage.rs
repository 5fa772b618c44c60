//! A [`StoreLocation`] says where the state is kept: in a SQLite file or in PostgreSQL.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::base::postgres::PostgresAddress;

#[derive(Clone, PartialEq)]
pub enum StoreLocation {
    File(PathBuf),
    Shared(Arc<PostgresLocation>),
}

impl fmt::Display for StoreLocation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "state file {}", path.display()),
            Self::Shared(state) => write!(f, "state database {}", state.address),
        }
    }
}

#[derive(PartialEq)]
pub struct PostgresLocation {
    pub address: PostgresAddress,
    pub schema: String,
    pub lease: Duration,
}
