//! `kind = "bearer"`: a fixed token in the `Authorization` header (RFC 6750), which a
//! [`FixedHeader`] sends.

use anyhow::Result;
use http::header::AUTHORIZATION;

use super::header::FixedHeader;
use crate::config::{AuthKind, AuthReader, ConfigKey, Shape};
use crate::model::auth::AuthScheme;

/// Declares the `bearer` kind and its config keys.
pub const KIND: AuthKind = AuthKind {
    name: "bearer",
    keys: &[&[ConfigKey("token", Shape::Text, "The token.")]],
    read,
};

fn read(reader: &mut AuthReader) -> Result<Box<dyn AuthScheme>> {
    let token = reader.required("token", AuthReader::secret)?;
    Ok(Box::new(FixedHeader {
        name: AUTHORIZATION,
        value: format!("Bearer {}", token.trim()),
    }))
}
