//! Decodes the JSON of a registered kind into the form that the engine stores.

use super::{Meta, OwnerReference, lenient};
use crate::{
    kubernetes::{
        iter_decoders,
        related::{Related, event::Warning, pod::Pod},
        workloads::{Object, Workload},
    },
    model::{CompactString, Kind, ObjectRef, Time},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned, de::Error};
use serde_json::Value;

pub type Decoder = fn(&str, Framing) -> serde_json::Result<(Box<dyn ApiObject>, Option<String>)>;

/// Where the object is in the JSON text.
#[derive(Clone, Copy)]
pub enum Framing {
    Bare,
    /// Under `object`, as in a watch event.
    WatchEvent,
}

fn parse_framed<'a, T: Deserialize<'a>>(json: &'a str, framing: Framing) -> serde_json::Result<T> {
    #[derive(Deserialize)]
    struct WatchEvent<T> {
        object: T,
    }
    match framing {
        Framing::Bare => serde_json::from_str(json),
        Framing::WatchEvent => serde_json::from_str(json).map(|WatchEvent { object }| object),
    }
}

pub fn decode<T: ApiObject + DeserializeOwned + 'static>(
    json: &str,
    framing: Framing,
) -> serde_json::Result<(Box<dyn ApiObject>, Option<String>)> {
    let (object, invalid_field) = match parse_framed::<Box<T>>(json, framing) {
        Ok(object) => (object, None),
        Err(_) => lenient::decode(parse_framed(json, framing)?)?,
    };
    Ok((object, invalid_field))
}

/// A Kubernetes API object, reduced to the fields that are read.
pub trait ApiObject: ToJson + Send {
    fn header(&self) -> ObjectHeader<'_>;

    /// Whether a recording needs it.
    fn is_relevant(&self) -> bool {
        true
    }

    /// Returns the workload that the object belongs to despite having no owner reference.
    fn infer_owner(&self) -> Option<ObjectRef> {
        None
    }

    fn into_body(self: Box<Self>) -> ObjectBody;
}

pub trait ToJson {
    fn to_json(&self) -> serde_json::Result<Value>;
}

impl<T: Serialize> ToJson for T {
    fn to_json(&self) -> serde_json::Result<Value> {
        serde_json::to_value(self)
    }
}

pub struct ObjectHeader<'a> {
    pub namespace: &'a CompactString,
    pub name: &'a CompactString,
    pub created: Option<Time>,
    owners: &'a [OwnerReference],
}

impl<'a, W: Default> From<&'a Meta<W>> for ObjectHeader<'a> {
    fn from(meta: &'a Meta<W>) -> Self {
        Self {
            namespace: &meta.namespace,
            name: &meta.name,
            created: meta.creation_timestamp,
            owners: &meta.owner_references,
        }
    }
}

pub struct DecodedObject {
    pub kind: Kind,
    pub object: Box<dyn ApiObject>,
    /// The path of the first field that could not be decoded and was dropped.
    pub invalid_field: Option<String>,
}

pub struct ObjectUpdate {
    pub namespace: CompactString,
    pub id: ObjectRef,
    /// The owner under which the object is indexed. `None` for a pod, whose owner is stored in `Pod`.
    pub owner: Option<ObjectRef>,
    pub body: ObjectBody,
}

/// The role that an object has in the engine's index. A new kind uses one of these, usually `Related`.
pub enum ObjectBody {
    /// A workload, or an object that is joined to one by its owner reference.
    Object(Object),
    /// `None` for a pod that belongs to no workload.
    Pod(Option<Box<Pod>>),
    Related(std::sync::Arc<dyn Related>),
    /// A warning, stored with the object that it refers to. `None` if it is not relevant.
    Warning(Option<(ObjectRef, Warning)>),
}

impl DecodedObject {
    pub fn from_json(kind: Kind, json: &str) -> serde_json::Result<Self> {
        Self::from_framed(kind, json, Framing::Bare)
    }

    pub fn from_framed(kind: Kind, json: &str, framing: Framing) -> serde_json::Result<Self> {
        let (_, decode) = iter_decoders()
            .find(|(candidate, _)| *candidate == kind)
            .ok_or_else(|| Error::custom("not a watched kind"))?;
        decode(json, framing).map(|(object, invalid_field)| Self { kind, object, invalid_field })
    }

    pub fn get_namespace_and_name(&self) -> (&CompactString, &CompactString) {
        let header = self.object.header();
        (header.namespace, header.name)
    }

    pub fn owner(&self) -> Option<ObjectRef> {
        self.object.header().owners.iter().find_map(|owner| owner.to_controller_ref())
    }

    pub fn into_update(self) -> ObjectUpdate {
        let (namespace, name) = self.get_namespace_and_name();
        let namespace = match namespace.as_str() {
            _ if self.kind.is_cluster_scoped => "",
            "" => "default",
            namespace => namespace,
        };
        let namespace = namespace.into();
        let owner = if self.kind == Kind::POD { None } else { self.owner() };
        let owner = owner.filter(|owner| owner.kind.owns.contains(&self.kind)).or_else(|| self.object.infer_owner());
        ObjectUpdate { namespace, id: self.kind.to_object_ref(name.clone()), owner, body: self.object.into_body() }
    }
}

impl<T: Workload + Serialize + Send + 'static> ApiObject for T {
    fn header(&self) -> ObjectHeader<'_> {
        self.meta().into()
    }

    fn into_body(self: Box<Self>) -> ObjectBody {
        ObjectBody::Object(Object::Workload(self))
    }
}
