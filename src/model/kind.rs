//! The static description of a Kubernetes kind, from its controller's module or `objects`. `controllers` lists all.

use super::{CompactString, Controller, ObjectRef};
use std::{cmp::Ordering, fmt, hash, ops::Deref};

/// Compared and ordered by name.
#[derive(Clone, Copy)]
pub struct Kind(pub &'static KindInfo);

pub struct KindInfo {
    /// Its name in the store and in all output. It never changes and no two kinds share it, unlike `api.kind`.
    pub name: &'static str,
    pub api: ApiResource,
    /// An object of one of these kinds counts as part of its owner of this kind. There must be no cycle.
    pub owns: &'static [Kind],
    pub workload: Option<WorkloadInfo>,
    pub requirement: Requirement,
    pub is_cluster_scoped: bool,
    /// Narrows its lists and watches.
    pub field_selector: Option<&'static str>,
    /// If false, the API server serves each watch from etcd, so the watch is renewed as rarely as possible.
    pub has_watch_cache: bool,
}

/// The consequence if a kind cannot be listed and watched.
#[derive(Clone, Copy, PartialEq)]
pub enum Requirement {
    /// Every cluster serves it, so the engine does not start until it has been listed or is forbidden.
    Required,
    /// The engine starts without it. An outage of its watch is a gap, during which its workloads are not evaluated.
    Optional,
    /// It only adds detail to findings, so an outage of its watch is not a gap.
    Advisory,
}

/// Where the API server serves a kind.
pub struct ApiResource {
    pub group: &'static str,
    /// In order of preference.
    pub versions: &'static [&'static str],
    pub kind: &'static str,
    pub plural: &'static str,
    pub short_name: &'static str,
}

pub struct WorkloadInfo {
    pub controller: Controller,
    /// The kinds between the workload and its pods. Without them, its pods cannot be found.
    pub intermediate_kinds: &'static [Kind],
    /// Other kinds that its assessment reads if they can be observed.
    pub auxiliary_kinds: &'static [Kind],
    /// Whether it can adopt another workload as a member.
    pub can_adopt: bool,
    pub replica_sets: Option<ReplicaSetKeys>,
    /// A label that names the workload on pods which it owns only indirectly.
    pub pod_label: Option<&'static str>,
    /// Whether it changes the image of a running pod.
    pub updates_in_place: bool,
    /// The OpenTelemetry attribute for its name.
    pub name_attribute: Option<&'static str>,
}

/// The label and annotations that a controller puts on its ReplicaSets.
pub struct ReplicaSetKeys {
    pub hash: &'static str,
    pub revision: &'static str,
    pub revision_history: &'static str,
    pub scale_down_deadline: Option<&'static str>,
}

impl KindInfo {
    /// An optional, namespaced kind that owns nothing and is not a workload.
    pub const fn new(name: &'static str, api: ApiResource) -> Self {
        Self {
            name,
            api,
            owns: &[],
            workload: None,
            requirement: Requirement::Optional,
            is_cluster_scoped: false,
            field_selector: None,
            has_watch_cache: true,
        }
    }
}

impl WorkloadInfo {
    /// A workload that owns its pods directly and replaces them to update them.
    pub const fn new(controller: Controller) -> Self {
        Self {
            controller,
            intermediate_kinds: &[],
            auxiliary_kinds: &[],
            can_adopt: false,
            replica_sets: None,
            pod_label: None,
            updates_in_place: false,
            name_attribute: None,
        }
    }
}

impl Kind {
    /// Sorts before every real kind.
    pub const MIN: Self =
        Self(&KindInfo::new("", ApiResource { group: "", versions: &[], kind: "", plural: "", short_name: "" }));

    pub fn is_custom(self) -> bool {
        self.api.group.contains('.')
    }

    pub fn is_required(self) -> bool {
        self.requirement == Requirement::Required
    }

    pub fn is_advisory(self) -> bool {
        self.requirement == Requirement::Advisory
    }

    pub fn is_workload(self) -> bool {
        self.workload.is_some()
    }

    pub fn can_adopt(self) -> bool {
        self.workload.as_ref().is_some_and(|workload| workload.can_adopt)
    }

    pub fn intermediate_kinds(self) -> &'static [Kind] {
        self.workload.as_ref().map_or(&[], |workload| workload.intermediate_kinds)
    }

    /// The controller that rolls this kind out, if it is a workload.
    pub fn controller(self) -> Option<Controller> {
        Some(self.workload.as_ref()?.controller)
    }

    pub fn to_object_ref(self, name: impl Into<CompactString>) -> ObjectRef {
        ObjectRef { kind: self, name: name.into() }
    }
}

impl Deref for Kind {
    type Target = KindInfo;

    fn deref(&self) -> &KindInfo {
        self.0
    }
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0) || self.name == other.name
    }
}

impl Eq for Kind {}

impl Ord for Kind {
    fn cmp(&self, other: &Self) -> Ordering {
        if std::ptr::eq(self.0, other.0) { Ordering::Equal } else { self.name.cmp(other.name) }
    }
}

impl PartialOrd for Kind {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl hash::Hash for Kind {
    fn hash<H: hash::Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl fmt::Debug for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl serde::Serialize for Kind {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}
