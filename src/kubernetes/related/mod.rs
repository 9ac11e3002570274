//! The kinds that are not workloads, one file each.
//!
//! To add one, write a file with an `ENTRY` and list it in `RELATED_KINDS`. Its watch and RBAC rule are derived.

pub mod event;
pub mod namespace;
pub mod pod;
pub mod replica_set;
pub mod service;

use super::KindEntry;
use crate::model::{ApiResource, Kind, KindInfo, Labels, WorkloadKey, WorkloadState};
use std::any::Any;

pub(super) static RELATED_KINDS: &[KindEntry] =
    &[replica_set::ENTRY, pod::ENTRY, service::ENTRY, event::ENTRY, namespace::ENTRY];

impl Kind {
    /// It is never watched, and only groups the pods of an analysis.
    pub const JOB: Self = Self(&build_v1_kind("batch", "Job", "jobs", "job"));
}

const fn build_v1_kind(group: &'static str, kind: &'static str, plural: &'static str, short: &'static str) -> KindInfo {
    KindInfo::new(kind, ApiResource { group, versions: &["v1"], kind, plural, short_name: short })
}

/// The retained state of an object that affects workloads without being owned by one.
/// When it is created, changed or deleted, the workloads of its subjects are evaluated again.
pub trait Related: DynEq + Send + Sync {
    /// `key` identifies this object. An object without subjects is not retained.
    fn get_subjects<'a>(&'a self, key: &'a WorkloadKey) -> Vec<Subject<'a>>;

    /// Narrows `Subject::Namespace` and `Subject::Pods` to the workloads for which this returns true.
    fn is_used_by(&self, _name: &str, _workload: &WorkloadState) -> bool {
        true
    }

    /// Whether frequent changes to it count towards the finding `churn`.
    fn is_churn_evidence(&self) -> bool {
        false
    }
}

/// The workloads that a related object concerns.
pub enum Subject<'a> {
    /// The workload that is or owns this object, in any namespace.
    Object(WorkloadKey),
    /// The workloads of this namespace.
    Namespace(&'a str),
    /// The workloads in the object's own namespace whose pods match this selector.
    Pods(&'a Labels),
}

/// `PartialEq` for trait objects.
pub trait DynEq: Any {
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<T: PartialEq + Any> DynEq for T {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

impl dyn Related {
    pub fn downcast_ref<T: Related>(&self) -> Option<&T> {
        (self as &dyn Any).downcast_ref()
    }
}
