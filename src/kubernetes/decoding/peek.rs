//! Reads a few fields of an object without decoding the rest.

use crate::model::{BorrowedStr, CompactString};
use serde::{Deserializer, de};
use std::fmt;

/// Reads the strings at `paths` from a JSON object, and stops as soon as it has them all.
/// Each path is a sequence of nested keys.
pub fn peek_fields<const N: usize>(json: &str, paths: [&[&str]; N]) -> serde_json::Result<[Option<CompactString>; N]> {
    let mut values = [const { None }; N];
    let result = serde_json::Deserializer::from_str(json).deserialize_map(PeekVisitor {
        paths: &paths,
        values: &mut values,
        parent_path: &[],
    });
    // Stopping early leaves the object unclosed, which serde_json reports as an error.
    result.or_else(|error| if values.iter().all(Option::is_some) { Ok(()) } else { Err(error) })?;
    Ok(values)
}

struct PeekVisitor<'a> {
    paths: &'a [&'a [&'a str]],
    values: &'a mut [Option<CompactString>],
    /// The path to the object that is being read.
    parent_path: &'a [&'a str],
}

impl<'de> de::DeserializeSeed<'de> for PeekVisitor<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> de::Visitor<'de> for PeekVisitor<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while !self.values.iter().all(Option::is_some) {
            let Some(BorrowedStr(key)) = map.next_key()? else { break };
            let depth = self.parent_path.len() + 1;
            let matches_key =
                |path: &&[&str]| path.get(depth - 1) == Some(&&*key) && path.starts_with(self.parent_path);
            match self.paths.iter().position(matches_key).map(|index| (index, self.paths[index])) {
                Some((index, path)) if path.len() == depth => self.values[index] = map.next_value()?,
                Some((_, path)) => map.next_value_seed(PeekVisitor {
                    paths: self.paths,
                    values: self.values,
                    parent_path: &path[..depth],
                })?,
                None => _ = map.next_value::<de::IgnoredAny>()?,
            }
        }
        Ok(())
    }
}
