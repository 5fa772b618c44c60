//! Declares what a config may hold. A [`ConfigKey`] names a key, and its [`Shape`] says what values
//! that takes. The parser refuses unknown keys by them, and `poller schema` prints them.

use super::kinds::{KindFamily, Kinds};

/// The declaration of one key: its name, its shape, and the description that `poller schema`
/// prints. By convention, the description ends with the default in parentheses.
pub struct ConfigKey(pub &'static str, pub Shape, pub &'static str);

impl ConfigKey {
    /// Returns the key as it is written in the config.
    pub(super) fn name(&self) -> &'static str {
        self.0
    }

    fn shape(&self) -> Shape {
        self.1
    }
}

/// The keys of a table, in groups that several tables can share.
pub type KeyGroups = &'static [&'static [ConfigKey]];

/// The values that a key takes. The function that reads the key is what checks its value.
#[derive(Clone, Copy)]
pub enum Shape {
    Any,
    Text,
    Boolean,
    /// A whole number, 0 or more.
    Count,
    /// A string like `"30s"`.
    Duration,
    /// A string like `"64MiB"`.
    Size,
    /// One of these strings.
    Choice(&'static [&'static str]),
    /// One value of the inner shape, or a list of such values.
    OneOrMany(&'static Shape),
    /// A string, or a value of the inner shape.
    TextOr(&'static Shape),
    /// A boolean, or a value of the inner shape.
    #[cfg_attr(not(feature = "kafka"), expect(dead_code))]
    BooleanOr(&'static Shape),
    /// A table whose keys are the user's own, and whose values have the inner shape.
    Map(&'static Shape),
    /// A table with these keys.
    Table(KeyGroups),
    /// A table whose `kind` says which keys it has.
    Kinds(KindFamily),
}

impl Shape {
    /// Returns the declared keys of a table that has this shape and this `kind`.
    pub(super) fn keys(
        self,
        kind: Option<&str>,
        kinds: &Kinds,
    ) -> impl Iterator<Item = &'static ConfigKey> + use<> {
        let groups = match (self, kind) {
            (
                Self::Table(keys)
                | Self::TextOr(&Self::Table(keys))
                | Self::BooleanOr(&Self::Table(keys)),
                _,
            ) => keys,
            (Self::Kinds(family), Some(kind)) => {
                let mut all = kinds.keys_by_kind(family).into_iter();
                let found = all.find(|(name, _)| kind.eq_ignore_ascii_case(name));
                found.map(|(_, keys)| keys).unwrap_or_default()
            }
            _ => &[],
        };
        groups.iter().copied().flatten()
    }

    /// Returns the shape of the key `name` in a table that has this shape and this `kind`.
    pub(super) fn of_member(self, kind: Option<&str>, name: &str, kinds: &Kinds) -> Self {
        if let Self::Map(shape) = self {
            return *shape;
        }
        let key = self.keys(kind, kinds).find(|key| key.name() == name);
        key.map_or(Self::Any, ConfigKey::shape)
    }
}
