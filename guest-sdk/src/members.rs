//! Reads a struct from an object that is known to be JSON. `key` and `watermark` want a few of an
//! item's members, and the others need only be stepped over, not checked again.

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{Deserialize, DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, Visitor};
use serde_json::Error;

/// Whatever is unusual, and every error, is left to serde_json.
pub fn read<T: DeserializeOwned>(json: &str) -> Result<T, Error> {
    T::deserialize(Members { rest: json, value: "" }).or_else(|_| serde_json::from_str(json))
}

/// An item as its text, for a module that learns only from its settings which members it wants.
pub struct Text(String);

/// How [`Members`] knows that it is asked for a [`Text`].
const TEXT: &str = "poller_sdk::Text";

impl Text {
    /// The item's JSON.
    pub fn get(&self) -> &str {
        &self.0
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        struct Whole;

        impl<'de> Visitor<'de> for Whole {
            type Value = Text;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("JSON")
            }

            fn visit_str<E>(self, json: &str) -> Result<Text, E> {
                Ok(Text(json.into()))
            }

            fn visit_newtype_struct<D: Deserializer<'de>>(
                self,
                reader: D,
            ) -> Result<Text, D::Error> {
                Ok(Text(crate::Json::deserialize(reader)?.get().into()))
            }
        }

        reader.deserialize_newtype_struct(TEXT, Whole)
    }
}

/// The text of an object's member, which is `null` if there is none. `json` must be valid, for it is
/// not checked. `None` if it is no object, or has a name with an escape.
pub fn member<'a>(json: &'a str, name: &str) -> Option<&'a str> {
    let rest = Some(json.trim_ascii_start()).filter(|rest| rest.starts_with('{'))?;
    let (mut members, mut found) = (Members { rest, value: "" }, "null");
    // To the end: of a repeated name, the last counts.
    while !members.rest.starts_with('}') {
        if members.next()? == name {
            found = members.value.trim_ascii();
        }
    }
    Some(found)
}

struct Members<'de> {
    /// From the `{` or `,` before the next member.
    rest: &'de str,
    value: &'de str,
}

fn unusual() -> Error {
    Error::io(std::io::ErrorKind::Unsupported.into())
}

impl<'de> Deserializer<'de> for Members<'de> {
    type Error = Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if self.rest.starts_with('{') { visitor.visit_map(self) } else { Err(unusual()) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        if name == TEXT { visitor.visit_str(self.rest) } else { Err(unusual()) }
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(unusual())
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl<'de> Members<'de> {
    fn next(&mut self) -> Option<&'de str> {
        let rest = self.rest.get(1..)?.trim_ascii_start();
        let (end, has_escape) = end_of_string(rest.strip_prefix('"')?.as_bytes())?;
        let value = rest[end + 2..].trim_ascii_start().strip_prefix(':')?;
        (self.value, self.rest) = value.split_at(end_of_value(value.as_bytes())?);
        (!has_escape).then(|| &rest[1..=end])
    }
}

impl<'de> MapAccess<'de> for Members<'de> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        if self.rest.starts_with('}') {
            return Ok(None);
        }
        seed.deserialize(BorrowedStrDeserializer::new(self.next().ok_or_else(unusual)?)).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        seed.deserialize(Value(self.value))
    }
}

struct Value<'de>(&'de str);

macro_rules! leave_to_serde_json {
    ($($method:ident($($name:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($name: $type,)* visitor: V) -> Result<V::Value, Error> {
            let mut reader = serde_json::Deserializer::from_str(self.0);
            let value = reader.$method($($name,)* visitor)?;
            reader.end().map(|()| value)
        }
    )*};
}

impl<'de> Deserializer<'de> for Value<'de> {
    type Error = Error;

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    leave_to_serde_json! {
        deserialize_any() deserialize_bool() deserialize_i8() deserialize_i16() deserialize_i32()
        deserialize_i64() deserialize_i128() deserialize_u8() deserialize_u16() deserialize_u32()
        deserialize_u64() deserialize_u128() deserialize_f32() deserialize_f64() deserialize_char()
        deserialize_str() deserialize_string() deserialize_bytes() deserialize_byte_buf()
        deserialize_option() deserialize_unit() deserialize_seq() deserialize_map() deserialize_identifier()
        deserialize_unit_struct(name: &'static str)
        deserialize_newtype_struct(name: &'static str)
        deserialize_tuple(length: usize)
        deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }
}

/// The index of the `,` or `}` after a member's value.
fn end_of_value(text: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (0, 0_usize);
    loop {
        match *text.get(at)? {
            b'"' => at += end_of_string(&text[at + 1..])?.0 + 1,
            b',' | b'}' if depth == 0 => return Some(at),
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.checked_sub(1)?,
            _ => {}
        }
        at += 1;
    }
}

/// In the text after an opening quote: the index of the closing one, and whether it passed an escape.
#[cfg_attr(target_arch = "wasm32", target_feature(enable = "simd128"))]
fn end_of_string(text: &[u8]) -> Option<(usize, bool)> {
    let (mut at, mut has_escape) = (0, false);
    loop {
        if let Some(block) = text.get(at..)?.first_chunk() {
            let plain = plain_start(block);
            at += plain;
            if plain == block.len() {
                continue;
            }
        }
        match *text.get(at)? {
            b'"' => return Some((at, has_escape)),
            b'\\' => (at, has_escape) = (at + 2, true),
            _ => at += 1,
        }
    }
}

/// How many bytes come before the first quote or backslash.
#[cfg(target_arch = "wasm32")]
#[target_feature(enable = "simd128")]
#[inline]
fn plain_start(block: &[u8; 16]) -> usize {
    use std::arch::wasm32::{u8x16_bitmask, u8x16_eq, u8x16_splat, v128_load, v128_or};
    // SAFETY: the block has sixteen bytes, and the load needs no alignment.
    let block = unsafe { v128_load(block.as_ptr().cast()) };
    let found = v128_or(u8x16_eq(block, u8x16_splat(b'"')), u8x16_eq(block, u8x16_splat(b'\\')));
    u8x16_bitmask(found).trailing_zeros() as usize
}

#[cfg(not(target_arch = "wasm32"))]
fn plain_start(block: &[u8; 16]) -> usize {
    block.iter().take_while(|byte| !matches!(byte, b'"' | b'\\')).count()
}
