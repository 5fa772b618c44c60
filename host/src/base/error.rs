//! The errors of a database or a broker that callers treat specially.

use std::error::Error;
use std::fmt;

/// A server has answered that the login or the database is wrong, which no retry will cure.
#[derive(Debug)]
pub struct LoginRefused(pub String);

impl fmt::Display for LoginRefused {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for LoginRefused {}

/// The state cannot be had for one process alone, since a poller is running on it.
#[derive(Debug)]
pub struct StateInUse(pub String);

impl fmt::Display for StateInUse {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for StateInUse {}
