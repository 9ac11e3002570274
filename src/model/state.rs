//! The state of one workload: the result of applying its records in order. The engine, queries and a restart share it.

use super::{
    Attempt, AttemptId, Cause, CompactString, Finding, FindingKind, HoldState, Images, Labels, ObjectRef, Outcome,
    PodFault, PrivateState, Profile, Releases, Replicas, RequestKind, SETTLE_DELAY, Scale, ServedRelease, Step, Time,
    TimeDelta, is_default, stable_hash,
};
use serde::{Deserialize, Serialize};

/// The fields at this level belong to the workload's name, and outlive its deletion.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkloadState {
    #[serde(rename = "updated")]
    pub updated_at: Time,
    #[serde(rename = "deleted")]
    pub deleted_at: Option<Time>,
    /// Every object that has ever been its parent or member.
    #[serde(rename = "relatives")]
    pub linked_objects: Vec<ObjectRef>,
    /// When its parent was deleted while serving, and the Services that this workload must now back alone.
    pub abandoned: Option<Box<(Time, Vec<CompactString>)>>,
    /// Oldest first.
    #[serde(rename = "earlier")]
    pub earlier_attempts: Vec<EarlierAttempt>,
    pub findings: Vec<Finding>,
    pub object: ObjectState,
    pub attempt: Option<Attempt>,
    #[serde(rename = "course")]
    pub attempt_progress: AttemptProgress,
    pub releases: Releases,
}

/// Reset when the object is deleted, created again, adopted or released.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ObjectState {
    pub uid: CompactString,
    /// Set while another workload has adopted this one.
    #[serde(rename = "lead")]
    pub parent: Option<ObjectRef>,
    pub profile: Profile,
    #[serde(rename = "memo")]
    pub private_state: PrivateState,
    /// When the object was created or first observed.
    pub since: Time,
    /// The images of the current template.
    pub images: Images,
    /// The profile's annotations or, after an undo that left those unchanged, the annotations of the restored release.
    pub annotations: Labels,
    /// When the profile's annotations last changed.
    pub annotated_at: Time,
    /// The revision, images and annotations of the last successful attempt.
    pub rolled_out: Option<Box<(CompactString, Images, Labels)>>,
    /// Oldest first.
    #[serde(rename = "served")]
    pub served_releases: Vec<ServedRelease>,
    /// The time and a short description of the change made since the current attempt began.
    pub pending_change: Option<(Time, CompactString)>,
    /// Whether that change only restarts the pods.
    #[serde(skip_serializing_if = "is_default")]
    pub is_restart_pending: bool,
    pub phase: Option<PhaseState>,
    pub conditions: Labels,
    pub step: Option<(Step, Time)>,
    pub weight: Option<u32>,
    pub hold: Option<HoldState>,
    pub requests: Vec<(RequestKind, Time)>,
    pub replicas: Replicas,
    pub replicas_at: Time,
    /// When the number of serving pods dropped to zero.
    pub down_since: Option<Time>,
    #[serde(rename = "troubles")]
    pub faults: Vec<PodFault>,
    pub scales: Vec<(Time, Scale)>,
    #[serde(rename = "transitions")]
    pub transition_count: u64,
    pub outcomes: OutcomeCounts,
    /// How long the pods of the last successful attempt took to become ready.
    #[serde(rename = "startup")]
    pub startup_duration: Option<TimeDelta>,
}

/// The progress of the current attempt. Reset when the next attempt starts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AttemptProgress {
    #[serde(rename = "progress")]
    pub last_progress: ProgressMark,
    /// The last fault to end, and when. A rollback removes the pods that showed it.
    #[serde(rename = "past_trouble")]
    pub past_fault: Option<Box<(Cause, Time)>>,
    /// Phase changes since the last new revision, step, size or request.
    #[serde(rename = "swings")]
    pub phase_changes: Vec<PhaseChange>,
    /// The `dedup_key` of each of the latest Events that have a record.
    #[serde(rename = "told")]
    pub recorded_events: Vec<u32>,
    /// The `dedup_key` of each recorded analysis. Kept separately, so that a burst of Events cannot evict them.
    #[serde(rename = "analyses")]
    pub recorded_analyses: Vec<u32>,
    #[serde(rename = "startups")]
    pub startup_count: u8,
    pub slowest_startup: Option<TimeDelta>,
    /// The time of the first definite pod fault, failed check or warning.
    #[serde(rename = "first_fault")]
    pub first_fault_at: Option<Time>,
    /// The field manager that requested an abort.
    pub aborted_by: Option<CompactString>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OutcomeCounts {
    succeeded: u32,
    failed: u32,
    aborted: u32,
    superseded: u32,
}

impl OutcomeCounts {
    pub fn get(&self, outcome: Outcome) -> u32 {
        *self.clone().entry(outcome)
    }

    pub fn entry(&mut self, outcome: Outcome) -> &mut u32 {
        match outcome {
            Outcome::Succeeded => &mut self.succeeded,
            Outcome::Failed => &mut self.failed,
            Outcome::Aborted => &mut self.aborted,
            Outcome::Superseded => &mut self.superseded,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PhaseState {
    pub name: CompactString,
    pub since: Time,
    pub failed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EarlierAttempt {
    pub id: AttemptId,
    pub revision: CompactString,
    pub template: Option<u64>,
    pub started_at: Time,
    pub ended_at: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProgressMark {
    pub at: Time,
    /// The maximum number of available pods of the desired revision during this step.
    #[serde(rename = "high")]
    pub max_available: u32,
    pub phases: Vec<CompactString>,
    /// The latest step, even if it has ended.
    pub step: Option<Step>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PhaseChange {
    pub time: Time,
    pub from: CompactString,
    pub to: CompactString,
    /// How long `from` lasted, if it was a failed phase whose start was observed.
    pub failed_for: Option<TimeDelta>,
}

pub fn push_bounded<T>(list: &mut Vec<T>, item: T, limit: usize) {
    if list.len() >= limit {
        list.remove(0);
    }
    list.reserve_exact(1);
    list.push(item);
}

/// Tokens with digits or quotes are ignored: repeats of a message differ in counts and generated names.
pub fn dedup_key(subject: &str, text: &str) -> u32 {
    let normalized: String =
        text.split(' ').filter(|token| !token.contains(|c: char| c.is_ascii_digit() || c == '"')).collect();
    stable_hash(&[subject, &normalized]) as u32
}

impl ObjectState {
    /// The images and annotations that identify the current spec.
    pub fn get_release_identity(&self) -> (Images, Labels) {
        (self.images.clone(), self.annotations.clone())
    }
}

impl WorkloadState {
    /// The images and annotations of `revision`, if it has pods, is the current attempt's or was the last to roll out.
    pub fn find_release_identity(&self, revision: &str) -> (Images, Labels) {
        let rolled_out =
            self.object.rolled_out.as_deref().map(|(revision, images, annotations)| (revision, images, annotations));
        let attempts = [
            rolled_out,
            self.attempt.as_ref().map(|attempt| (&attempt.revision, &attempt.images, &attempt.annotations)),
        ];
        let pod_images =
            self.object.replicas.revisions.iter().find(|count| count.revision == revision).map(|count| &count.images);
        let candidate = attempts.into_iter().flatten().rfind(|(candidate, ..)| *candidate == revision);
        let images = pod_images.filter(|images| !images.is_empty()).or(candidate.map(|(_, images, _)| images));
        // A copy of the template has a different revision, so fall back to matching by images.
        let annotation_source =
            candidate.or(attempts.into_iter().flatten().find(|(_, candidate, _)| Some(*candidate) == images));
        (
            images.cloned().unwrap_or_default(),
            annotation_source.map(|(.., annotations)| annotations.clone()).unwrap_or_default(),
        )
    }

    /// Whether the workload exists and has no parent.
    pub fn is_current(&self) -> bool {
        self.deleted_at.is_none() && self.object.parent.is_none() && !self.object.uid.is_empty()
    }

    pub fn open_attempt(&self) -> Option<&Attempt> {
        self.attempt.as_ref().filter(|attempt| attempt.is_open())
    }

    /// The revision of the latest attempt that started no later than `SETTLE_DELAY` after `created`.
    pub fn find_revision_at(&self, created: Time) -> Option<CompactString> {
        let earlier_attempts = self.earlier_attempts.iter().map(|attempt| (attempt.started_at, &attempt.revision));
        let current = self.attempt.iter().map(|attempt| (attempt.started_at, &attempt.revision));
        earlier_attempts
            .chain(current)
            .rfind(|(started, _)| *started <= created + SETTLE_DELAY)
            .map(|(_, revision)| revision.clone())
    }

    pub fn get_finding(&self, kind: FindingKind, subject: &str) -> Option<&Finding> {
        self.findings.iter().find(|finding| finding.kind == kind && finding.subject == subject)
    }

    /// Whether an Event or analysis already has a record in this attempt.
    pub fn is_recorded(&self, dedup_key: u32) -> bool {
        self.attempt_progress.recorded_events.contains(&dedup_key)
            || self.attempt_progress.recorded_analyses.contains(&dedup_key)
    }
}
