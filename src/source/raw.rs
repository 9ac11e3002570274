//! The resource type that kube-runtime's watcher is given.

use crate::kubernetes::decoding::peek_fields;
use kube::{
    Resource,
    api::{ApiResource, ObjectMeta},
};
use serde_json::value::RawValue;
use std::borrow::Cow;

/// An object as unparsed JSON, so that a decoding error affects only this object and not its whole page.
#[derive(Clone)]
pub struct RawObject {
    pub json: Box<RawValue>,
    version: ObjectMeta,
}

impl std::fmt::Debug for RawObject {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("Raw")
    }
}

impl<'de> serde::Deserialize<'de> for RawObject {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let [version] = peek_fields(json.get(), [&["metadata", "resourceVersion"]]).unwrap_or_default();
        Ok(Self { json, version: ObjectMeta { resource_version: version.map(String::from), ..ObjectMeta::default() } })
    }
}

impl Resource for RawObject {
    type DynamicType = ApiResource;
    type Scope = kube::core::DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.version
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.version
    }
}
