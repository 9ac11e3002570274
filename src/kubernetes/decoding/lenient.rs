//! Decodes an object by dropping its invalid fields. CRDs accept values that their controllers never write.

use serde::de::{DeserializeOwned, Error};
use serde_json::value::{RawValue, to_raw_value};
use serde_path_to_error::Segment;
use std::collections::BTreeMap;

/// Each invalid field costs one pass over the object.
const MAX_INVALID_FIELDS: usize = 64;

/// Returns the object and the path of the first non-null field that was dropped.
pub fn decode<T: DeserializeOwned>(json: &RawValue) -> serde_json::Result<(T, Option<String>)> {
    let (mut json, mut first_invalid_path) = (json.to_owned(), None);
    for _ in 0..MAX_INVALID_FIELDS {
        let error = match serde_path_to_error::deserialize(&*json) {
            Ok(object) => return Ok((object, first_invalid_path)),
            Err(error) => error,
        };
        let (path, segments) = (error.path().to_string(), Vec::from_iter(error.path().iter().cloned()));
        let Some((pruned_json, was_null)) = remove_path(&json, &segments) else { return Err(error.into_inner()) };
        // Dropping a top-level field, the name or the namespace would yield an empty object or a different one.
        if !was_null && (segments.len() < 2 || ["metadata.name", "metadata.namespace"].contains(&path.as_str())) {
            return Err(error.into_inner());
        }
        (json, first_invalid_path) = (pruned_json, first_invalid_path.or((!was_null).then_some(path)));
    }
    Err(Error::custom("too many invalid fields"))
}

/// Returns `json` without the value at `path`, and whether that value was null.
fn remove_path(json: &RawValue, path: &[Segment]) -> Option<(Box<RawValue>, bool)> {
    let (pruned_json, was_null) = match path.split_first()? {
        (Segment::Map { key }, subpath) => {
            let mut members: BTreeMap<String, Box<RawValue>> = serde_json::from_str(json.get()).ok()?;
            let value = members.remove(key)?;
            let pruned = remove_path(&value, subpath);
            let was_null = pruned.as_ref().map_or(value.get() == "null", |(_, was_null)| *was_null);
            members.extend(pruned.map(|(pruned, _)| (key.clone(), pruned)));
            (to_raw_value(&members), was_null)
        }
        (Segment::Seq { index }, subpath) => {
            let mut items: Vec<Box<RawValue>> = serde_json::from_str(json.get()).ok()?;
            let item = items.get(*index)?;
            // Replace the item with `{}` to preserve the other items' indices, which step numbers depend on.
            let build_empty_item = || {
                (item.get() != "{}").then(|| Some((RawValue::from_string("{}".into()).ok()?, item.get() == "null")))?
            };
            let (pruned, was_null) = remove_path(item, subpath).or_else(build_empty_item).unzip();
            items.splice(*index..=*index, pruned);
            (to_raw_value(&items), was_null.unwrap_or(true))
        }
        _ => return None,
    };
    Some((pruned_json.ok()?, was_null))
}
