//! The kinds of authentication, one file each.
//!
//! A file has a `KIND`, which names its config keys and the function that reads them, and a type
//! that implements [`AuthScheme`](crate::model::auth::AuthScheme). [`KINDS`] registers it.

mod api_key;
mod basic;
mod bearer;
mod header;
mod jwt;
mod login;
mod oauth1;
mod oauth2;
mod token_endpoint;

use crate::config::AuthKind;

/// Every kind that `auth = { kind = … }` can name.
pub const KINDS: &[AuthKind] = &[
    basic::KIND,
    bearer::KIND,
    api_key::KIND,
    oauth1::KIND,
    oauth2::KIND,
    jwt::KIND,
    login::KIND,
];
