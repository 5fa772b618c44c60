//! [`FixedHeader`] is the scheme of every kind whose credential is one header that never changes.

use http::HeaderName;

use crate::model::auth::{AuthScheme, Grant};
use crate::model::connection::FetchError;
use crate::model::request::Request;

/// Sets the same header on every request.
pub struct FixedHeader {
    pub name: HeaderName,
    pub value: String,
}

impl AuthScheme for FixedHeader {
    fn sign(&self, request: &mut Request, _: &Grant) -> Result<(), FetchError> {
        request.set_credential(self.name.clone(), &self.value)
    }
}
