//! Field types that several kinds use.

use crate::{
    kubernetes::redaction::strip_image_credentials,
    model::{BorrowedStr, CompactString, TimeDelta, text},
};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, IgnoredAny},
};
use std::fmt;

/// A field that is skipped during deserialization.
#[derive(Default, Serialize)]
pub struct IgnoredField;

impl<'de> Deserialize<'de> for IgnoredField {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        IgnoredAny::deserialize(deserializer).map(|_| Self)
    }
}

/// An object of which only the presence matters.
#[derive(Default, Deserialize, Serialize)]
pub struct PresenceMarker {}

/// An image name with any credentials removed.
#[derive(Default, Serialize)]
pub struct Image(pub CompactString);

impl<'de> Deserialize<'de> for Image {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BorrowedStr::deserialize(deserializer).map(|image| Self(strip_image_credentials(&image.0).into()))
    }
}

#[derive(Clone, Serialize)]
#[serde(untagged)]
pub enum IntOrString {
    Int(i64),
    String(CompactString),
}

struct IntOrStringVisitor;

// An untagged enum would copy each value first, and every pod has several.
impl de::Visitor<'_> for IntOrStringVisitor {
    type Value = IntOrString;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a number or a string")
    }

    fn visit_i64<E>(self, number: i64) -> Result<IntOrString, E> {
        Ok(IntOrString::Int(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<IntOrString, E> {
        Ok(IntOrString::Int(number.try_into().unwrap_or(i64::MAX)))
    }

    fn visit_f64<E>(self, number: f64) -> Result<IntOrString, E> {
        Ok(IntOrString::String(number.to_string().into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<IntOrString, E> {
        Ok(IntOrString::String(text.into()))
    }
}

impl<'de> Deserialize<'de> for IntOrString {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(IntOrStringVisitor)
    }
}

impl fmt::Display for IntOrString {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Int(number) => number.fmt(f),
            Self::String(text) => text::to_printable(text).fmt(f),
        }
    }
}

impl IntOrString {
    pub fn to_int(&self) -> Option<i64> {
        match self {
            Self::Int(number) => Some(*number),
            Self::String(text) => text.parse().ok(),
        }
    }

    /// A number without a unit is in seconds.
    pub fn to_duration(&self) -> Option<TimeDelta> {
        match (self.to_int(), self) {
            (Some(seconds), _) => Some(TimeDelta::secs(seconds)),
            (None, Self::String(text)) => text.parse().ok(),
            (None, Self::Int(_)) => None,
        }
    }

    /// A number, or a percentage of `total` rounded up.
    pub fn resolve_count(&self, total: u32) -> Option<u32> {
        match self {
            Self::String(text) if text.ends_with('%') => {
                Some(text.trim_end_matches('%').parse::<u32>().ok()?.saturating_mul(total).div_ceil(100))
            }
            other => other.to_int()?.try_into().ok(),
        }
    }
}
