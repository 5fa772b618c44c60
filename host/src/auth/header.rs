//! [`FixedHeader`] is the scheme that several kinds come down to.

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
