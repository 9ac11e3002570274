//! Reduces a live pod template to the fields that can be compared with a manifest.
//!
//! A live template may have a field that the manifest lacks for two reasons. Either an earlier manifest set it, so
//! the new one has not been applied; or an admission webhook or another manager added it. `managedFields` tells which.

use crate::kubernetes::decoding::normalize_quantity;
use serde_json::{Map, Value};

/// Keys of volume sources that the API server defaults, but not to a constant.
const DEFAULTED_VOLUME_KEYS: [&str; 9] =
    ["cachingMode", "fsType", "iscsiInterface", "keyring", "kind", "pool", "pullPolicy", "storageMode", "user"];
/// Keys of `resource.Quantity` values, which the API server canonicalizes.
const QUANTITY_KEYS: [&str; 5] = ["cpu", "divisor", "memory", "sizeLimit", "storage"];
/// List merge keys in priority order. The first one that an item has identifies the item.
const MERGE_KEYS: [&str; 6] = ["mountPath", "devicePath", "containerPort", "topologyKey", "ip", "name"];

/// Which parts of a value the applier owns.
#[derive(Clone, Copy)]
enum Ownership<'a> {
    None,
    All,
    /// A node of `fieldsV1`.
    Fields(&'a Map<String, Value>),
}

impl<'a> Ownership<'a> {
    /// In `fieldsV1`, `{}` is either a fully owned atomic value, or a struct with no owned fields.
    fn get_member_ownership(self, key: &str, value: &Value) -> Self {
        let Self::Fields(fields) = self else { return self };
        let can_be_atomic = value.is_array() || key.ends_with("Selector") || key.ends_with("Ref");
        match fields.get(&format!("f:{key}")).and_then(Value::as_object) {
            Some(member) if member.is_empty() && can_be_atomic => Self::All,
            member => member.map_or(Self::None, Self::Fields),
        }
    }

    /// An item's node has a name such as `k:{"name":"app"}`.
    fn get_item_ownership(self, item: &Value) -> Self {
        let Self::Fields(fields) = self else { return self };
        let identifies_item = |name: &str| {
            let key: Map<String, Value> = serde_json::from_str(name.strip_prefix("k:")?).ok()?;
            Some(key.iter().all(|(name, value)| item[name] == *value))
        };
        let node = fields.iter().find(|(name, _)| identifies_item(name) == Some(true));
        node.and_then(|(_, node)| node.as_object()).map_or(Self::None, Self::Fields)
    }
}

/// Returns `spec.template` of the live `object` with only the fields that `manifest` has, or that the applier owns.
/// The applier is the manager that last set a container's image.
pub fn extract_applied_template(object: &Value, manifest: &Value) -> Value {
    let entries = object["metadata"]["managedFields"].as_array().into_iter().flatten();
    let templates = entries.map(|entry| (entry["time"].as_str(), &entry["fieldsV1"]["f:spec"]["f:template"]));
    let owns_image = |template: &Value| {
        let containers = template["f:spec"]["f:containers"].as_object();
        containers.is_some_and(|nodes| nodes.is_empty() || nodes.values().any(|node| node["f:image"].is_object()))
    };
    let applier = templates.filter(|(_, template)| owns_image(template)).max_by_key(|(time, _)| *time);
    let ownership = applier.and_then(|(_, template)| template.as_object()).map_or(Ownership::All, Ownership::Fields);
    extract_value("template", &object["spec"]["template"], manifest, ownership, false).unwrap_or_default()
}

/// `manifest` is null where the manifest lacks the value.
fn extract_value(key: &str, live: &Value, manifest: &Value, ownership: Ownership, is_in_volume: bool) -> Option<Value> {
    let is_default = is_in_volume && DEFAULTED_VOLUME_KEYS.contains(&key);
    if manifest.is_null() && (is_default || matches!(ownership, Ownership::None)) {
        return None;
    }
    let is_in_volume = is_in_volume || key == "volumes";
    Some(match live {
        Value::Object(members) => {
            let extracted = members.iter().filter_map(|(key, member)| {
                Some((
                    key.clone(),
                    extract_value(
                        key,
                        member,
                        &manifest[key],
                        ownership.get_member_ownership(key, member),
                        is_in_volume,
                    )?,
                ))
            });
            // The API server omits a field whose value is the empty string.
            let omitted = manifest
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(key, value)| *value == "" && !members.contains_key(*key));
            Value::Object(extracted.chain(omitted.map(|(key, value)| (key.clone(), value.clone()))).collect())
        }
        Value::Array(items) => {
            let extract_item = |(index, item)| {
                extract_value(
                    key,
                    item,
                    find_manifest_item(manifest, index, item),
                    ownership.get_item_ownership(item),
                    is_in_volume,
                )
            };
            items.iter().enumerate().filter_map(extract_item).collect()
        }
        _ if QUANTITY_KEYS.contains(&key) && is_same_quantity(live, manifest) => manifest.clone(),
        _ => live.clone(),
    })
}

fn find_manifest_item<'a>(manifest_list: &'a Value, index: usize, item: &Value) -> &'a Value {
    let Some(merge_key) = MERGE_KEYS.into_iter().find(|key| !item[key].is_null()) else { return &manifest_list[index] };
    let mut candidates = [&manifest_list[index]].into_iter().chain(manifest_list.as_array().into_iter().flatten());
    candidates.find(|candidate| candidate[merge_key] == item[merge_key]).unwrap_or(&Value::Null)
}

fn is_same_quantity(live: &Value, manifest: &Value) -> bool {
    let normalize = |value: &Value| normalize_quantity(&value.as_str().map_or_else(|| value.to_string(), String::from));
    normalize(live).is_some_and(|quantity| Some(quantity) == normalize(manifest))
}
