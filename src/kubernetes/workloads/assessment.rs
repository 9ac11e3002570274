//! The controller-independent assessment of a workload's pods.

use super::Request;
use crate::{
    kubernetes::related::pod::{CrashRecovery, Fault, Pod},
    model::{
        Analysis, Cause, CompactString, HoldKind, Images, Labels, ObjectRef, Outcome, SETTLE_DELAY, Template,
        TemplateSummary, Time, TimeDelta,
    },
};

#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    pub kind: HoldKind,
    pub reason: CompactString,
    pub since: Option<Time>,
    pub for_analysis: bool,
    /// What a timed hold waits for, if the wait has no upper bound.
    pub unbounded_wait: Option<String>,
}

impl HoldKind {
    pub fn to_hold(self, reason: impl Into<CompactString>, since: Option<Time>) -> Hold {
        Hold { kind: self, reason: reason.into(), since, for_analysis: false, unbounded_wait: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GroupRole {
    Desired,
    Previous,
    /// Not part of the rollout: an experiment, or a Deployment that only supplies its template.
    Auxiliary,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum LeftoverReason {
    Failed,
    Aborted,
    Superseded,
    Ownerless,
    Parked,
}

/// Why a group's pods should have been removed, and since when.
#[derive(Clone, Copy, Debug)]
pub struct Leftover {
    pub reason: LeftoverReason,
    pub since: Time,
}

/// Which attempt created a group's pods.
#[derive(PartialEq)]
pub enum GroupOrigin {
    OwnRevision,
    Revision(CompactString),
    /// The attempt that was running when the group was created. The engine looks it up.
    AttemptAtCreation,
}

#[derive(PartialEq)]
pub struct ReplicaSetTemplate {
    pub summary: TemplateSummary,
    /// The ReplicaSet's labels, without the template hash label.
    pub labels: Labels,
}

/// The pods of one revision.
pub struct PodGroup<'a> {
    pub revision: CompactString,
    /// The template hash of its pods.
    pub hash: CompactString,
    /// Its ReplicaSet's template and labels.
    pub template: Option<&'a ReplicaSetTemplate>,
    /// The controller's status shows that this revision was once fully rolled out.
    pub has_served: bool,
    pub origin: GroupOrigin,
    pub owner: ObjectRef,
    pub role: GroupRole,
    pub pods: Vec<&'a Pod>,
    pub created: Option<Time>,
    /// Set if quota or admission rejects its pods, so there is no pod to inspect.
    pub create_failure: Option<Fault>,
    pub leftover: Option<Leftover>,
    /// The time from which it should receive no traffic, even if its pods may remain.
    pub rejected_at: Option<Time>,
    /// A mesh or an ingress sends it traffic, regardless of Service selectors.
    pub is_routed: bool,
    /// The controller keeps it out of the Service in `Traffic::Service` on purpose, as it does with a canary.
    pub is_preview: bool,
}

impl<'a> PodGroup<'a> {
    pub fn new(revision: impl Into<CompactString>, owner: ObjectRef, role: GroupRole, pods: Vec<&'a Pod>) -> Self {
        Self {
            revision: revision.into(),
            hash: CompactString::default(),
            template: None,
            has_served: false,
            origin: GroupOrigin::OwnRevision,
            owner,
            role,
            pods,
            created: None,
            create_failure: None,
            leftover: None,
            rejected_at: None,
            is_routed: false,
            is_preview: false,
        }
    }

    /// The revision that findings are keyed by, so that the groups of one attempt share their findings.
    pub fn finding_subject(&self) -> &CompactString {
        if let GroupOrigin::Revision(revision) = &self.origin { revision } else { &self.revision }
    }

    pub fn live_pods(&self) -> impl Iterator<Item = &'a Pod> + '_ {
        self.pods.iter().copied().filter(|pod| pod.is_live())
    }

    /// Returns every confirmed fault: pod failures, a pod creation failure and an eviction loop.
    pub fn collect_faults(&self, now: Time) -> impl Iterator<Item = Fault> + '_ {
        let pod_faults = self.live_pods().filter_map(move |pod| {
            Some(Fault {
                crash_recovery: pod.find_failure(now)?.crash_recovery,
                ..Fault::new(pod.diagnose_unready(now), pod.find_failure(now)?.since)
            })
        });
        pod_faults.chain(self.create_failure.clone()).chain(self.detect_eviction_loop(now))
    }

    /// Returns a fault if the replacement of an evicted pod was evicted too. One bad node evicts each pod only once.
    pub fn detect_eviction_loop(&self, now: Time) -> Option<Fault> {
        let mut evicted: Vec<_> = self.pods.iter().filter_map(|pod| Some((pod.created_at, pod.eviction()?))).collect();
        evicted.sort_by_key(|(_, eviction)| eviction.since);
        let &(created, last_eviction) = evicted.last()?;
        let replaces = |created: Time, earlier: &Fault| {
            earlier.since <= created + SETTLE_DELAY && created <= earlier.since + TimeDelta::mins(1)
        };
        let mut first_index = None;
        for (index, (_, earlier)) in evicted.iter().enumerate().rev().skip(1) {
            let successor: Time = first_index.map_or(created, |first_index: usize| evicted[first_index].0);
            if replaces(successor, earlier) {
                first_index = Some(index);
            }
        }
        let running_again =
            CrashRecovery::from_crash(last_eviction.since - created, last_eviction.since, last_eviction.since);
        let fault = Fault {
            cause: last_eviction.cause.clone(),
            since: evicted[first_index?].1.since,
            crash_recovery: Some(running_again),
        };
        (now <= running_again.until && self.live_pods().next().is_some()).then_some(fault)
    }

    /// Returns the group's images, except those of webhook-injected containers, which `template` lacks.
    pub fn get_images(&self, template: Option<&Template>) -> Images {
        if let Some(declared) = self.template.filter(|declared| !declared.summary.images.is_empty()) {
            return declared.summary.get_images();
        }
        let pod_images = || self.live_pods().take(1).flat_map(|pod| pod.shared_fields.images.iter());
        let is_in_template =
            |name: &str| template.is_some_and(|template| template.images().any(|(declared, _)| declared == name));
        let has_template_container = pod_images().any(|(name, _)| is_in_template(name));
        pod_images()
            .filter(|(name, _)| !has_template_container || is_in_template(name))
            .map(|(_, image)| image)
            .collect()
    }

    pub fn count_ready(&self) -> u32 {
        self.live_pods().filter(|pod| pod.is_ready()).count() as u32
    }
}

/// Where traffic goes, besides to routed groups.
#[derive(Default)]
pub enum Traffic {
    /// To whatever any Service selects; with no Service, to every pod.
    #[default]
    AnyService,
    /// To what this Service selects.
    Service(CompactString),
    RoutedOnly,
}

pub struct Failure {
    pub since: Time,
    /// A phrase that follows the controller's name, such as `gave up at its deadline`.
    pub summary: &'static str,
    /// Set if the controller reports a more precise cause than the pods do.
    pub cause: Option<Cause>,
    pub by_user: bool,
    pub kind: FailureKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureKind {
    /// The controller marked the new revision as failed.
    Revision,
    /// The revision failed after its template was copied to the serving workload.
    Promotion,
    /// The controller failed the revision because the old pods are unavailable, and does not retry it automatically.
    BlockedByOldPods,
    /// The controller rejects the spec.
    InvalidSpec,
}

impl FailureKind {
    /// How long the failure may last before it is reported. A spec is invalid until all its references are applied.
    pub fn grace_period(self) -> TimeDelta {
        if self == Self::InvalidSpec { TimeDelta::secs(55) } else { TimeDelta(0) }
    }
}

/// An unavailable pod, not of the desired revision, that the controller is waiting on.
#[derive(Clone, Copy)]
pub struct Blocker<'a> {
    pub pod: &'a Pod,
    /// It also keeps a new attempt from starting.
    pub blocks_start: bool,
}

impl<'a> Blocker<'a> {
    pub fn blocking_update(pod: &'a Pod) -> Self {
        Self { pod, blocks_start: false }
    }
}

impl Failure {
    pub fn new(since: Time, summary: &'static str) -> Self {
        Self { since, summary, cause: None, by_user: false, kind: FailureKind::Revision }
    }

    pub fn outcome(&self) -> Outcome {
        if self.by_user { Outcome::Aborted } else { Outcome::Failed }
    }
}

/// A discrepancy between the controller's reported status and the state of its pods.
pub struct Mismatch {
    pub reported: String,
    pub actual: String,
    /// The start of the mismatch, if the pods' timestamps show it.
    pub since: Option<Time>,
}

/// The observed state of the pods, combined with the limits in the spec.
#[derive(Default)]
pub struct Assessment<'a> {
    /// The desired number of serving pods.
    pub size: u32,
    pub groups: Vec<PodGroup<'a>>,
    /// The number of available pods of the desired revision.
    pub available: u32,
    pub traffic: Traffic,
    pub hold: Option<Hold>,
    pub deadline: Option<TimeDelta>,
    /// The controller's reconcile interval, if it polls.
    pub poll_interval: TimeDelta,
    /// When the current attempt began and last progressed, according to the objects' timestamps.
    pub started_at: Option<Time>,
    pub last_progress_at: Option<Time>,
    /// The spec allows the rollout to make no progress until then.
    pub grace_until: Option<Time>,
    pub failure: Option<Failure>,
    /// Changes that the controller has not observed.
    pub unobserved_request: Option<Request>,
    /// The current template will get its own attempt, after the current attempt or hold ends.
    pub change_queued: bool,
    pub blocker: Option<Blocker<'a>>,
    /// What blocks the rollout, if the workload's own pods do not show it.
    pub blocking_cause: Option<Cause>,
    pub mismatch: Option<Mismatch>,
    pub planned_downtime: bool,
    /// A pending restart has begun to replace pods.
    pub has_restart_begun: bool,
    /// When this assessment expires even if no object changes.
    pub reevaluate_at: Option<Time>,
    /// The failed template has been replaced by the one that serves, which starts no attempt.
    pub is_reverted: bool,
    /// Finished analyses of the current revision.
    pub analyses: Vec<Analysis>,
    /// The previous number of the desired revision, if the controller reused its ReplicaSet.
    pub reused_revision: Option<CompactString>,
}

impl<'a> Assessment<'a> {
    pub fn pods(&self) -> impl Iterator<Item = &'a Pod> + '_ {
        self.groups.iter().flat_map(|group| group.pods.iter().copied())
    }

    /// The latest of the earlier revisions.
    pub fn previous_group(&self) -> Option<&PodGroup<'a>> {
        self.groups.iter().rfind(|group| group.role == GroupRole::Previous)
    }

    pub fn desired_groups(&self) -> impl Iterator<Item = &PodGroup<'a>> {
        self.groups.iter().filter(|group| group.role == GroupRole::Desired)
    }
}
