//! Reads members of an object that is known to be valid JSON.
//!
//! `key` and `watermark` want a few of an item's members, so the others need only be skipped, not
//! validated again. [`Members`] walks the object. [`read`] drives serde with it, and hands each
//! wanted [`MemberValue`] to serde_json; [`member`] looks for one name; [`Text`] takes the whole.

use std::fmt;

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{Deserialize, DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, Visitor};
use serde_json::Error;

use crate::__scan as scan;

/// Reads `json` as a `T`. The fast path handles a struct or a [`Text`]. Any other type, and every
/// error, is left to serde_json.
pub fn read<T: DeserializeOwned>(json: &str) -> Result<T, Error> {
    T::deserialize(Members::new(json)).or_else(|_| serde_json::from_str(json))
}

/// Returns the text of an object's member, or `null` if the object has no such member.
///
/// `json` must be valid, for it is not checked. The result is `None` if `json` is not an object, or
/// has a name with an escape.
pub fn member<'a>(json: &'a str, name: &str) -> Option<&'a str> {
    let mut found = "null";
    // The search goes on after a match, because the last of a repeated name counts.
    for_each(json, |other, value| {
        if other == name {
            found = value;
        }
    })?;
    Some(found)
}

/// Calls `visit` with the name and the value of each member. It gives up where [`member`] does.
#[inline]
pub fn for_each<'a>(json: &'a str, mut visit: impl FnMut(&'a str, &'a str)) -> Option<()> {
    let json = json.trim_ascii_start();
    if json.strip_prefix('{')?.trim_ascii_start().starts_with('}') {
        return Some(());
    }
    let mut members = Members::new(json);
    while !members.is_at_end() {
        let name = members.next_name()?;
        visit(name, members.value);
    }
    Some(())
}

/// An item as its text, for a module that learns only from its settings which members it wants.
pub struct Text(String);

/// The newtype name by which [`Members`] knows that it is asked for a [`Text`].
const TEXT_NEWTYPE: &str = "poller_sdk::Text";

impl Text {
    /// Returns the item's JSON.
    pub fn get(&self) -> &str {
        &self.0
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(TEXT_NEWTYPE, TextVisitor)
    }
}

struct TextVisitor;

impl<'de> Visitor<'de> for TextVisitor {
    type Value = Text;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    /// [`Members`] calls this with the whole text.
    fn visit_str<E>(self, json: &str) -> Result<Text, E> {
        Ok(Text(json.into()))
    }

    /// serde_json calls this.
    fn visit_newtype_struct<D: Deserializer<'de>>(self, deserializer: D) -> Result<Text, D::Error> {
        let json = crate::Json::deserialize(deserializer)?;
        Ok(Text(json.get().into()))
    }
}

/// A cursor over the members of an object.
struct Members<'de> {
    /// The text from the `{` or `,` before the next member, or from the closing `}`.
    rest: &'de str,
    /// The value of the member whose name was read last.
    value: &'de str,
}

impl<'de> Members<'de> {
    fn new(json: &'de str) -> Self {
        Self {
            rest: json,
            value: "",
        }
    }

    fn is_at_end(&self) -> bool {
        self.rest.starts_with('}')
    }

    /// Moves to the next member and returns its name. The result is `None` if the name has an
    /// escape, or if no member follows.
    #[inline]
    fn next_name(&mut self) -> Option<&'de str> {
        let from_name = self.rest.get(1..)?.trim_ascii_start().strip_prefix('"')?;
        let name_length = scan::find_special_byte(from_name.as_bytes(), 0);
        let (name, after_name) = from_name.split_at(name_length);

        let from_colon = after_name.strip_prefix('"')?.trim_ascii_start();
        let from_value = from_colon.strip_prefix(':')?.trim_ascii_start();
        let value_length = scan::end_of_value(from_value.as_bytes(), 0);
        let (value, after_value) = from_value.split_at(value_length);

        self.value = value;
        self.rest = after_value.trim_ascii_start();
        Some(name)
    }
}

/// Returns the error that makes [`read`] fall back to serde_json. No user sees it.
fn unsupported() -> Error {
    Error::io(std::io::ErrorKind::Unsupported.into())
}

impl<'de> Deserializer<'de> for Members<'de> {
    type Error = Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &str,
        _fields: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if !self.rest.starts_with('{') {
            return Err(unsupported());
        }
        visitor.visit_map(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        if name != TEXT_NEWTYPE {
            return Err(unsupported());
        }
        visitor.visit_str(self.rest)
    }

    fn deserialize_any<V: Visitor<'de>>(self, _visitor: V) -> Result<V::Value, Error> {
        Err(unsupported())
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl<'de> MapAccess<'de> for Members<'de> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        if self.is_at_end() {
            return Ok(None);
        }
        let name = self.next_name().ok_or_else(unsupported)?;
        let key = seed.deserialize(BorrowedStrDeserializer::new(name))?;
        Ok(Some(key))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        seed.deserialize(MemberValue(self.value))
    }
}

/// The text of one member's value. It costs nothing to ignore; serde_json reads it if it is wanted.
struct MemberValue<'de>(&'de str);

/// Defines each of the given `Deserializer` methods as a call of the same method of serde_json's.
macro_rules! forward_to_serde_json {
    ($($method:ident($($name:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($name: $type,)* visitor: V) -> Result<V::Value, Error> {
            let mut deserializer = serde_json::Deserializer::from_str(self.0);
            let value = deserializer.$method($($name,)* visitor)?;
            deserializer.end()?;
            Ok(value)
        }
    )*};
}

impl<'de> Deserializer<'de> for MemberValue<'de> {
    type Error = Error;

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    forward_to_serde_json! {
        deserialize_any() deserialize_bool() deserialize_char() deserialize_identifier()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_f32() deserialize_f64()
        deserialize_str() deserialize_string() deserialize_bytes() deserialize_byte_buf()
        deserialize_option() deserialize_unit() deserialize_seq() deserialize_map()
        deserialize_unit_struct(name: &'static str)
        deserialize_newtype_struct(name: &'static str)
        deserialize_tuple(length: usize)
        deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }
}
