//! The permanent history: one record for each observed or derived event.

use super::{
    Analysis, Attempt, AttemptId, Cause, CompactString, Controller, FieldChange, Finding, HoldKind, Images, Labels,
    ObjectRef, PrivateState, Release, ReleaseIdentity, RequestKind, ServedRelease, Step, Time, TimeDelta,
    UnobservedResource, WatchOutage, WorkloadKey, WorkloadState, is_default,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// Its position in the store.
    #[serde(default)]
    pub seq: u64,
    pub time: Time,
    /// `None` for a record about the cluster.
    #[serde(flatten)]
    pub key: Option<WorkloadKey>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempt: Option<AttemptId>,
    /// Found by comparing a list with the previous state, so it happened some time before `time`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inferred: bool,
    #[serde(flatten)]
    pub payload: RecordPayload,
}

/// Stored as JSON under these names: a field may be added, with a default, but never changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::EnumDiscriminants)]
#[serde(tag = "type", rename_all = "kebab-case")]
#[strum_discriminants(name(RecordType), derive(strum::EnumIter, strum::EnumString, strum::IntoStaticStr))]
#[strum_discriminants(strum(serialize_all = "kebab-case"))]
pub enum RecordPayload {
    Workload {
        event: PresenceEvent,
        uid: CompactString,
        /// Each condition as `Status/Reason`, so that the first observation takes one record.
        #[serde(default, skip_serializing_if = "is_default")]
        conditions: Labels,
    },
    Profile(Profile),
    /// Written on both the parent and the member.
    Link {
        event: LinkEvent,
        #[serde(rename = "lead")]
        parent: ObjectRef,
        member: ObjectRef,
        /// Set when a serving parent is deleted: the Services that routed to it.
        #[serde(default, skip_serializing_if = "is_default")]
        served_through: Option<Vec<CompactString>>,
    },
    Change(Box<Change>),
    Attempt {
        event: AttemptEvent,
        #[serde(flatten)]
        state: Box<Attempt>,
        /// When the attempt last progressed, if it was already running when first observed.
        #[serde(rename = "moved_at", default, skip_serializing_if = "is_default")]
        progressed_at: Option<Time>,
    },
    /// The current state of a release. Its latest record replaces the earlier ones.
    Release(Box<Release>),
    /// A good release is fully serving again, after a failure that began at `since`.
    Recovery {
        since: Time,
        /// If absent, the record's own time.
        #[serde(default, skip_serializing_if = "is_default")]
        until: Option<Time>,
    },
    Phase {
        from: Option<CompactString>,
        to: CompactString,
        #[serde(default, skip_serializing_if = "is_default")]
        message: CompactString,
        #[serde(default, skip_serializing_if = "is_default")]
        failed: bool,
        /// When `from` was entered; on the first observation, when `to` was.
        since: Time,
    },
    /// With no status, the condition was removed.
    Condition {
        condition: CompactString,
        status: Option<CompactString>,
        reason: CompactString,
        #[serde(default, skip_serializing_if = "is_default")]
        message: CompactString,
        #[serde(default, skip_serializing_if = "is_default")]
        alarming: bool,
    },
    /// `from` ran from `since` until now. With no `to`, the attempt ended.
    Step {
        from: Option<Step>,
        to: Option<Step>,
        since: Time,
    },
    Weight {
        from: Option<u32>,
        to: u32,
    },
    Scale(Scale),
    Request {
        request: RequestKind,
        since: Time,
        pending: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        manager: Option<CompactString>,
    },
    Hold {
        #[serde(flatten)]
        hold: HoldState,
        ended: bool,
    },
    /// A `count` of 0 means that the fault has ended.
    Pods(PodFault),
    Replicas(Replicas),
    /// One of an attempt's first pods became ready.
    Startup {
        pod: CompactString,
        since: Time,
        ready_at: Time,
    },
    Analysis(Box<Analysis>),
    Event {
        object: ObjectRef,
        reason: CompactString,
        message: String,
    },
    Finding {
        event: FindingEvent,
        finding: Box<Finding>,
    },
    /// Without `until`, the gap is still open.
    Gap {
        since: Time,
        until: Option<Time>,
        reason: GapReason,
        detail: String,
    },
    Controller {
        #[serde(flatten)]
        instance: Box<ControllerInstance>,
        event: ControllerEvent,
        #[serde(default, skip_serializing_if = "is_default")]
        previous_version: Option<CompactString>,
    },
    /// The initial lists of the daemon's first start are complete.
    Watching,
    /// A workload in a hot loop exceeded the record limit, and `count` records were dropped.
    Omitted {
        count: u32,
        since: Time,
    },
    /// Holds keyed digests, so it never leaves the store.
    #[serde(rename = "memo")]
    #[strum_discriminants(strum(serialize = "memo"))]
    PrivateState(Box<PrivateState>),
    /// A release is fully serving. Also holds keyed digests.
    Served(Box<ServedRelease>),
    Identity(ReleaseIdentity),
    /// The way digests are computed has changed, so earlier digests match no later ones.
    Rekeyed,
    /// Without `outage`, `resource` can be observed again.
    #[serde(rename = "sight")]
    #[strum_discriminants(strum(serialize = "sight"))]
    WatchCoverage {
        #[serde(rename = "what")]
        resource: UnobservedResource,
        #[serde(rename = "lost")]
        outage: Option<WatchOutage>,
    },
    /// Follows `Omitted`: the state that results from the dropped records.
    State(Box<WorkloadState>),
}

impl RecordPayload {
    pub fn record_type(&self) -> RecordType {
        self.into()
    }

    /// Whether a record with this payload can describe the cluster, and so have no workload key.
    pub fn can_describe_cluster(&self) -> bool {
        match self {
            Self::Finding { finding, .. } => finding.workload.is_none(),
            Self::Gap { .. }
            | Self::Controller { .. }
            | Self::Watching
            | Self::Rekeyed
            | Self::WatchCoverage { .. } => true,
            _ => false,
        }
    }
}

impl RecordType {
    /// The value of `type` in the record's JSON.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether records of this type never leave the store, because they hold keyed digests or internal state.
    pub fn is_private(self) -> bool {
        use RecordType::*;
        match self {
            PrivateState | Served | Identity | Rekeyed | WatchCoverage | State => true,
            Workload | Profile | Link | Change | Attempt | Release | Recovery | Phase | Condition | Step | Weight
            | Scale | Request | Hold | Pods | Replicas | Startup | Analysis | Event | Finding | Gap | Controller
            | Watching | Omitted => false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum PresenceEvent {
    Seen,
    Created,
    Deleted,
    Unwatched,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum LinkEvent {
    Adopted,
    Released,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum AttemptEvent {
    Started,
    Explained,
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum FindingEvent {
    Opened,
    Updated,
    Resolved,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ControllerEvent {
    Seen,
    Restarted,
    Upgraded,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Serialize,
    Deserialize,
    Eq,
    PartialOrd,
    Ord,
    strum::Display,
    strum::EnumIter,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum GapReason {
    Downtime,
    Disconnected,
    Forbidden,
    Store,
}

/// The rarely changing attributes of a workload.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Profile {
    pub strategy: CompactString,
    /// All of the workload's labels, then those of the object that provides its template. Used by `-l`.
    #[serde(rename = "own_labels")]
    pub all_labels: Labels,
    /// The labels that are copied to metrics and alerts, under their Prometheus names.
    pub labels: Labels,
    /// The annotations selected by `showAnnotations` in the config.
    #[serde(skip_serializing_if = "is_default")]
    pub annotations: Labels,
    /// The GitOps application that owns it, such as `Argo CD app shop`.
    #[serde(skip_serializing_if = "is_default")]
    pub app: Option<CompactString>,
    #[serde(skip_serializing_if = "is_default")]
    pub muted_until: Option<Time>,
    /// Set if the `mute-until` annotation is not a valid time: the duration that it appears to request.
    #[serde(skip_serializing_if = "is_default")]
    pub ignored_mute: Option<TimeDelta>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub fields: Vec<FieldChange>,
    /// The number of changed fields that are not in `fields`.
    #[serde(rename = "more_fields", default, skip_serializing_if = "is_default")]
    pub omitted_field_count: usize,
    pub object: ObjectRef,
    #[serde(default, skip_serializing_if = "is_default")]
    pub manager: Option<CompactString>,
    /// The time in the manager's `managedFields` entry.
    #[serde(default, skip_serializing_if = "is_default")]
    pub written_at: Option<Time>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub app: Option<CompactString>,
    /// The annotations selected by `showAnnotations` in the config.
    #[serde(default, skip_serializing_if = "is_default")]
    pub annotations: Labels,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scale {
    pub object: ObjectRef,
    pub from: u32,
    pub to: u32,
    pub manager: Option<CompactString>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HoldState {
    pub kind: HoldKind,
    pub reason: CompactString,
    pub since: Time,
    /// The hold waits for an analysis, which has its own record.
    #[serde(default, skip_serializing_if = "is_default")]
    pub for_analysis: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodFault {
    pub revision: CompactString,
    pub cause: Cause,
    pub count: u32,
    pub since: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Replicas {
    pub size: u32,
    /// Ready pods that receive traffic.
    pub serving: u32,
    /// Available pods of the desired revision.
    pub available: u32,
    pub revisions: Box<[RevisionCount]>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RevisionCount {
    pub revision: CompactString,
    #[serde(skip_serializing_if = "is_default")]
    pub images: Images,
    pub pods: u32,
    pub ready: u32,
    pub serving: u32,
    /// Unready pods that a Service sends traffic to anyway.
    #[serde(skip_serializing_if = "is_default")]
    pub exposed: u32,
    /// The total container restarts of these pods.
    #[serde(skip_serializing_if = "is_default")]
    pub restarts: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub oom_kills: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ControllerInstance {
    pub controller: Controller,
    pub deployment: WorkloadKey,
    pub version: CompactString,
    #[serde(default)]
    pub container: CompactString,
    pub started: Time,
}
