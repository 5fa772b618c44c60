//! The kinds of authentication, one file each.
//!
//! A kind's file has three parts, in this order: `KIND`, which names the kind and its config keys;
//! `read`, which turns those keys into a scheme; and the scheme, a type that implements
//! [`AuthScheme`](crate::model::auth::AuthScheme). [`KINDS`] registers the `KIND`. `bearer.rs` is
//! the shortest example, and `login.rs` is one that renews a token.
//!
//! `header.rs`, `nonce.rs` and `token_endpoint.rs` hold what several kinds share.

mod api_key;
#[cfg(feature = "aws")]
pub mod aws;
mod basic;
mod bearer;
#[cfg(feature = "digest")]
mod digest;
mod header;
mod hmac;
mod jwt;
mod login;
mod nonce;
mod oauth1;
mod oauth2;
mod token_endpoint;

use crate::config::AuthKind;

/// Lists every kind that `auth = { kind = … }` can name.
pub const KINDS: &[AuthKind] = &[
    basic::KIND,
    bearer::KIND,
    api_key::KIND,
    oauth1::KIND,
    oauth2::KIND,
    jwt::KIND,
    login::KIND,
    hmac::KIND,
    #[cfg(feature = "aws")]
    aws::KIND,
    #[cfg(feature = "digest")]
    digest::KIND,
];
