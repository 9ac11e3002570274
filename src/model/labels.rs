//! A small string map in one allocation, for labels, selectors and annotations.

use super::text::to_printable;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::{borrow::Cow, fmt};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Labels(Box<str>);

impl Labels {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.pairs().filter_map(|pair| pair.split_once('='))
    }

    /// Each entry as `key=value`.
    pub fn pairs(&self) -> impl Iterator<Item = &str> {
        self.0.split_terminator('\n')
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.pairs()
            .filter(|pair| pair.as_bytes().get(key.len()) == Some(&b'='))
            .find_map(|pair| pair.strip_prefix(key)?.get(1..))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// An empty selector selects nothing, as on a Service.
    pub fn selects(&self, labels: &Labels) -> bool {
        !self.is_empty() && self.pairs().all(|required| labels.pairs().any(|pair| pair == required))
    }

    /// Deserializes a map, skipping the values of keys that `keep` rejects without decoding them.
    pub fn deserialize_filtered<'de, D: Deserializer<'de>>(
        deserializer: D,
        keep: fn(&str) -> bool,
    ) -> Result<Self, D::Error> {
        deserializer.deserialize_any(LabelsVisitor(keep))
    }
}

fn push_entry(text: &mut String, key: &str, value: &str) {
    text.extend([&*to_printable(key), "=", &*to_printable(value), "\n"]);
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut text = String::new();
        entries.into_iter().for_each(|(key, value)| push_entry(&mut text, key.as_ref(), value.as_ref()));
        Self(text.into())
    }
}

/// A string that borrows from the input unless it holds escapes.
#[derive(Deserialize)]
pub struct BorrowedStr<'a>(#[serde(borrow)] pub Cow<'a, str>);

struct LabelsVisitor(fn(&str) -> bool);

impl<'de> de::Visitor<'de> for LabelsVisitor {
    type Value = Labels;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map of strings")
    }

    fn visit_unit<E>(self) -> Result<Labels, E> {
        Ok(Labels::default())
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Labels, A::Error> {
        let mut text = String::with_capacity(256);
        while let Some(BorrowedStr(key)) = map.next_key()? {
            if self.0(&key) {
                push_entry(&mut text, &key, &map.next_value::<BorrowedStr>()?.0);
            } else {
                map.next_value::<de::IgnoredAny>()?;
            }
        }
        Ok(Labels(text.as_str().into()))
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::deserialize_filtered(deserializer, |_| true)
    }
}

impl Serialize for Labels {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}
