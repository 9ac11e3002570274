//! Workload state that must survive a restart but never appears in output.

use super::{CompactString, Labels, Template, is_default};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};
use serde_json::{Map, Value};
use std::sync::Arc;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PrivateState {
    /// Omitted from the record if it is unchanged.
    #[serde(skip_serializing_if = "is_default")]
    pub template: Option<Template>,
    /// The digest of `template`.
    #[serde(rename = "latest")]
    pub latest_digest: Option<u64>,
    /// The digest of the template that the current attempt is for, if that is known.
    #[serde(rename = "attempted")]
    pub attempted_digest: Option<u64>,
    /// The other inputs of the current attempt, if they are known.
    pub inputs: Option<Labels>,
    /// The Services that have selected its pods.
    pub services: Vec<CompactString>,
    #[serde(flatten)]
    pub controller: ControllerPrivateState,
}

/// Controller-specific state of a workload, as a JSON object. Only that controller's module knows the type.
/// Its fields are flattened into [`PrivateState`], so their names must not collide with that type's fields.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ControllerPrivateState(Option<Arc<str>>);

impl ControllerPrivateState {
    pub fn new(state: &impl Serialize) -> Self {
        // Convert through `Value`, which sorts the keys, so that equal states have equal text.
        let fields = serde_json::to_value(state).expect("controller state serializes to JSON");
        Self(fields.as_object().is_some_and(|fields| !fields.is_empty()).then(|| fields.to_string().into()))
    }

    pub fn decode<M: DeserializeOwned + Default>(&self) -> M {
        self.0.as_ref().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }
}

impl Serialize for ControllerPrivateState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.decode::<Map<String, Value>>().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for ControllerPrivateState {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Map::deserialize(deserializer).map(|fields| Self::new(&fields))
    }
}
