//! The kinds of sink and of authentication, as the parser sees them.
//!
//! The kinds themselves are in `sinks/` and `auth/`, a layer above. Whoever loads a config passes
//! them in as [`Kinds`], so nothing here names one.

use std::sync::Arc;

use anyhow::Result;

use super::auth::AuthReader;
use super::shape::KeyGroups;
use super::sink::SinkReader;
use crate::model::auth::AuthScheme;
use crate::model::sink::Sink;

/// All kinds that this build of poller has.
pub struct Kinds {
    pub sinks: &'static [SinkKind],
    pub auth: &'static [AuthKind],
    /// Makes the sink `stdout`, which exists without a table.
    pub default_sink: fn() -> Arc<dyn Sink>,
}

/// One value of `kind` in `[sinks.NAME]`.
pub struct SinkKind {
    pub name: &'static str,
    /// The keys that its table may have besides `kind`. `poller schema` prints them, and any other
    /// key is an error.
    pub keys: KeyGroups,
    /// Reads the table. It must ask for each of `keys`, and then call `finish` on the table.
    pub read: fn(&mut SinkReader) -> Result<Arc<dyn Sink>>,
}

/// One value of `kind` in an `auth` table.
pub struct AuthKind {
    pub name: &'static str,
    /// The keys that its table may have besides `kind`. `poller schema` prints them, and any other
    /// key is an error.
    pub keys: KeyGroups,
    /// Reads the table. It must ask for each of `keys`.
    pub read: fn(&mut AuthReader) -> Result<Box<dyn AuthScheme>>,
}

/// The tables whose `kind` decides which keys they have.
#[derive(Clone, Copy)]
pub enum KindFamily {
    Sink,
    Auth,
    /// The `auth` inside an `auth`, which signs the login request.
    LoginAuth,
}

impl Kinds {
    /// Returns the name and the keys of each kind in a family.
    pub fn keys_by_kind(&self, family: KindFamily) -> Vec<(&'static str, KeyGroups)> {
        match family {
            KindFamily::Sink => self
                .sinks
                .iter()
                .map(|kind| (kind.name, kind.keys))
                .collect(),
            KindFamily::Auth | KindFamily::LoginAuth => self
                .auth_kinds(family)
                .map(|kind| (kind.name, kind.keys))
                .collect(),
        }
    }

    /// Returns the kinds of authentication in a family. One that has an `auth` of its own cannot be
    /// inside another, so the nesting ends.
    pub(super) fn auth_kinds(&self, family: KindFamily) -> impl Iterator<Item = &'static AuthKind> {
        let is_inside = matches!(family, KindFamily::LoginAuth);
        self.auth.iter().filter(move |kind| {
            let mut keys = kind.keys.iter().copied().flatten();
            !is_inside || keys.all(|key| key.name() != "auth")
        })
    }
}
