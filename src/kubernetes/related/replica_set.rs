//! ReplicaSets: the revisions of Deployments and Rollouts.

use super::{build_v1_kind, event::parse_create_failure, pod::Fault};
use crate::{
    kubernetes::{
        KindEntry,
        decoding::{ApiObject, Conditions, IgnoredField, Meta, ObjectBody, ObjectHeader, PodTemplate, decode},
        workloads::{Object, PodCounts, ReplicaSetTemplate},
    },
    model::{CompactString, Kind, KindInfo, ObjectRef, ReplicaSetKeys, Requirement, Time},
};
use serde::{Deserialize, Serialize};

impl Kind {
    pub const REPLICA_SET: Self = Self(&KindInfo {
        requirement: Requirement::Required,
        ..build_v1_kind("apps", "ReplicaSet", "replicasets", "rs")
    });
}

pub const ENTRY: KindEntry = (Kind::REPLICA_SET, decode::<WireReplicaSet>);

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct WireReplicaSet {
    pub metadata: Meta<IgnoredField>,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Spec {
    replicas: Option<u32>,
    template: PodTemplate,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    replicas: u32,
    ready_replicas: u32,
    available_replicas: u32,
    conditions: Conditions,
}

/// The retained fields of a ReplicaSet. A workload keeps ten old ReplicaSets by default, so this must stay small.
pub struct ReplicaSet {
    pub hash: CompactString,
    pub revision: u32,
    /// The number that it had before a rollback reused it.
    pub earlier_revision: Option<u32>,
    pub size: u32,
    pub template: ReplicaSetTemplate,
    pub counts: PodCounts,
    pub created: Option<Time>,
    pub scale_down_deadline: Option<Time>,
    pub is_orphaned: bool,
    /// Set only if it is orphaned. Commands for an owned ReplicaSet are guarded by its workload's UID.
    pub uid: Option<Box<CompactString>>,
    pub create_failure: Option<Box<Fault>>,
}

impl WireReplicaSet {
    /// Returns the template hash, the workload kind that uses that hash label, and the keys of that kind.
    fn find_template_hash(&self) -> Option<(&str, Kind, &'static ReplicaSetKeys)> {
        Kind::iter_watched().find_map(|kind| {
            let keys = kind.0.workload.as_ref()?.replica_sets.as_ref()?;
            Some((self.metadata.labels.get(keys.hash)?, kind, keys))
        })
    }

    /// An orphaned ReplicaSet is still named after the workload that created it.
    pub fn infer_owner_from_name(&self) -> Option<ObjectRef> {
        if self.metadata.is_owned() {
            return None;
        }
        let (hash, kind, _) = self.find_template_hash()?;
        Some(kind.to_object_ref(self.metadata.name.strip_suffix(hash)?.strip_suffix('-')?))
    }

    pub fn to_replica_set(&self) -> ReplicaSet {
        let Self { metadata, spec, status } = self;
        let hash = self.find_template_hash();
        let owner_keys = || metadata.owner()?.kind.0.workload.as_ref()?.replica_sets.as_ref();
        let keys = hash.map(|(.., keys)| keys).or_else(owner_keys);
        let failure_condition = status.conditions.find_by_reason("ReplicaFailure", "FailedCreate");
        ReplicaSet {
            hash: hash.map_or("", |(hash, ..)| hash).into(),
            revision: keys.and_then(|keys| metadata.parse_annotation(keys.revision)).unwrap_or_default(),
            earlier_revision: keys
                .and_then(|keys| metadata.annotations.get(keys.revision_history)?.rsplit(',').next()?.parse().ok()),
            template: ReplicaSetTemplate {
                summary: spec.template.summary(),
                labels: metadata.labels.iter().filter(|(key, _)| keys.is_none_or(|keys| keys.hash != *key)).collect(),
            },
            size: spec.replicas.unwrap_or(1),
            counts: PodCounts {
                total: status.replicas,
                ready: status.ready_replicas,
                available: status.available_replicas,
                updated: 0,
            },
            created: metadata.creation_timestamp,
            scale_down_deadline: keys.and_then(|keys| metadata.parse_annotation(keys.scale_down_deadline?)),
            is_orphaned: !metadata.is_owned(),
            uid: (!metadata.is_owned()).then(|| Box::new(metadata.uid.clone())),
            create_failure: failure_condition.map(|condition| {
                Box::new(parse_create_failure(&condition.message, condition.last_transition_time.unwrap_or_default()))
            }),
        }
    }
}

impl ReplicaSet {
    /// When its rollout began, unless a rollback has reused it.
    pub fn rollout_start(&self) -> Option<Time> {
        if self.earlier_revision.is_none() { self.created } else { None }
    }
}

impl ApiObject for WireReplicaSet {
    fn header(&self) -> ObjectHeader<'_> {
        (&self.metadata).into()
    }

    fn infer_owner(&self) -> Option<ObjectRef> {
        self.infer_owner_from_name()
    }

    fn into_body(self: Box<Self>) -> ObjectBody {
        ObjectBody::Object(Object::ReplicaSet(Box::new(self.to_replica_set())))
    }
}
