//! Turns values into keyed digests while decoding, so that no later layer can leak one.

use super::redact_message;
use crate::{
    kubernetes::decoding::{DecodeCache, DefaultValue, PodTemplate, get_default_value},
    model::{BorrowedStr, CompactString},
};
use serde::{Deserialize, Deserializer, Serialize, de};
use siphasher::sip::SipHasher13;
use std::{cell::RefCell, fmt, hash::Hasher, ops::Deref, sync::Arc};

#[derive(Clone, PartialEq)]
pub struct RedactionPolicy {
    key: [u8; 16],
    plaintext_annotations: Arc<[String]>,
}

struct ActivePolicy {
    policy: RedactionPolicy,
    templates: DecodeCache<PodTemplate>,
}

thread_local! {
    // `Deserialize` has no way to pass an argument down to a field.
    static ACTIVE_POLICY: RefCell<ActivePolicy> = RefCell::new(ActivePolicy::new(RedactionPolicy::with_random_key(&[])));
}

impl ActivePolicy {
    fn new(policy: RedactionPolicy) -> Self {
        Self { policy, templates: DecodeCache::default() }
    }
}

impl RedactionPolicy {
    pub fn new(key: [u8; 16], plaintext_annotations: &[String]) -> Self {
        Self { key, plaintext_annotations: plaintext_annotations.into() }
    }

    pub fn with_random_key(plaintext_annotations: &[String]) -> Self {
        Self::new(Self::generate_key(), plaintext_annotations)
    }

    pub fn generate_key() -> [u8; 16] {
        let mut key = [0; 16];
        getrandom::fill(&mut key).expect("the operating system provides randomness");
        key
    }

    /// Applies this policy to all later decoding on the current thread.
    pub fn activate(&self) {
        ACTIVE_POLICY.with_borrow_mut(|active| {
            if active.policy != *self {
                *active = ActivePolicy::new(self.clone());
            }
        });
    }
}

pub fn is_plaintext_annotation(key: &str) -> bool {
    ACTIVE_POLICY.with_borrow(|active| active.policy.plaintext_annotations.iter().any(|name| name == key))
}

pub fn get_or_decode_template<E>(
    json: &str,
    decode: impl FnOnce() -> Result<PodTemplate, E>,
) -> Result<PodTemplate, E> {
    ACTIVE_POLICY.with_borrow(|active| active.templates.get_or_decode(json, decode))
}

/// A keyed digest of any JSON value. Key order, empty members and default values do not affect it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Digest(u64);

impl Digest {
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Whether a member with `key` and this value is equivalent to an omitted member.
    pub fn is_empty_or_default(self, key: &str) -> bool {
        let digest_default = |default| match default {
            DefaultValue::Text(text) => Self::from_bytes(text.as_bytes(), 0),
            DefaultValue::Number(number) => Self::from_bytes(b"number", number),
            DefaultValue::False => Self::from_bytes(b"bool", 0),
        };
        self.is_empty() || get_default_value(key).map(digest_default) == Some(self)
    }

    pub fn to_hex(self) -> CompactString {
        compact_str::format_compact!("{:08x}", self.0 as u32)
    }

    pub fn from_bytes(bytes: &[u8], suffix: u64) -> Self {
        let mut hasher = ACTIVE_POLICY.with_borrow(|active| SipHasher13::new_with_key(&active.policy.key));
        hasher.write(bytes);
        hasher.write(&suffix.to_le_bytes());
        Self(hasher.finish())
    }
}

struct DigestVisitor;

impl<'de> de::Visitor<'de> for DigestVisitor {
    type Value = Digest;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Digest, E> {
        Ok(Digest(0))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Digest, E> {
        Ok(Digest::from_bytes(b"bool", value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Digest, E> {
        Ok(Digest::from_bytes(b"number", value))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Digest, E> {
        self.visit_u64(value as u64)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Digest, E> {
        self.visit_u64(value.to_bits())
    }

    fn visit_str<E>(self, value: &str) -> Result<Digest, E> {
        Ok(Digest::from_bytes(value.as_bytes(), 0))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<Digest, A::Error> {
        let mut combined = Digest(0);
        while let Some(Digest(item)) = items.next_element()? {
            combined = Digest::from_bytes(&combined.0.to_le_bytes(), item);
        }
        Ok(combined)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut members: A) -> Result<Digest, A::Error> {
        let mut sum = 0u64;
        while let Some((BorrowedStr(key), Digest(value))) = members.next_entry()? {
            if !Digest(value).is_empty_or_default(&key) {
                sum = sum.wrapping_add(Digest::from_bytes(key.as_bytes(), value).0);
            }
        }
        Ok(Digest(sum))
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(DigestVisitor)
    }
}

impl Serialize for Digest {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (!self.is_empty()).then(|| self.to_hex()).serialize(serializer)
    }
}

/// Free text from the cluster, redacted during deserialization.
#[derive(Clone, Default, Serialize)]
pub struct RedactedMessage(Arc<str>);

impl Deref for RedactedMessage {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl<'de> Deserialize<'de> for RedactedMessage {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        thread_local!(static RECENT: DecodeCache<RedactedMessage> = DecodeCache::default());
        let Some(BorrowedStr(text)) = Deserialize::deserialize(deserializer)? else { return Ok(Self::default()) };
        RECENT.with(|cache| cache.get_or_decode(&text, || Ok(Self(redact_message(&text).into()))))
    }
}
