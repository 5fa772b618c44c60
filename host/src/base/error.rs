//! [`LoginRefused`], the one error of a database or a broker that its callers tell from the rest.

use std::fmt;

/// A server has answered that the login or the database is wrong, which waiting will not mend.
#[derive(Debug)]
pub struct LoginRefused(pub String);

impl fmt::Display for LoginRefused {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for LoginRefused {}
