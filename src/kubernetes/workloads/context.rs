//! The data that a controller module may read, besides the workload's own object.

use super::{Object, Request, Workload};
use crate::{
    kubernetes::related::{Related, event::Warning, pod::Pod, service::Service},
    model::{
        ClusterGuard, CompactString, ControllerPrivateState, NextStep, ObjectRef, ObjectState, RequestKind,
        ShellCommand, Time, Trigger, WorkloadKey, WorkloadState,
    },
};

/// The objects of one namespace.
pub trait ObjectIndex {
    fn get_object(&self, id: &ObjectRef) -> Option<&Object>;
    fn get_children(&self, id: &ObjectRef) -> &[ObjectRef];
    fn get_pods(&self, owner: &ObjectRef) -> Vec<&Pod>;
    fn get_service(&self, name: &str) -> Option<&Service>;
    /// Returns the name and object of each related object that refers to `subject`, or to the namespace if it is `None`.
    fn find_related(&self, subject: Option<&ObjectRef>) -> &[(CompactString, std::sync::Arc<dyn Related>)];
    /// Oldest first.
    fn get_warnings(&self, id: &ObjectRef) -> &[Warning];
}

impl dyn ObjectIndex + '_ {
    pub fn get_related<T: Related>(&self, subject: Option<&ObjectRef>) -> Option<&T> {
        self.find_related(subject).iter().find_map(|(_, object)| object.downcast_ref())
    }
}

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub key: &'a WorkloadKey,
    pub objects: &'a dyn ObjectIndex,
    pub history: &'a WorkloadHistory,
    pub now: Time,
}

/// A controller module's persisted state, attempt timestamps and replica counts. It has no findings or causes.
#[derive(Default)]
pub struct WorkloadHistory {
    pub memory: ControllerPrivateState,
    pub attempt: Option<AttemptSpan>,
    pub has_earlier_attempts: bool,
    /// The digests of the current template and of the template of the current attempt.
    pub template: Option<u64>,
    pub attempted_template: Option<u64>,
    pub last_progress: Time,
    /// The time of the last scale, and the replica count before it.
    pub last_scale: Option<(Time, u32)>,
    /// The desired replica count at the last evaluation.
    pub size: u32,
}

pub struct AttemptSpan {
    pub revision: CompactString,
    pub started_at: Time,
    pub ended_at: Option<Time>,
    /// False if the time was inferred from the objects at the first observation.
    pub is_start_observed: bool,
    pub is_end_observed: bool,
}

impl WorkloadHistory {
    pub fn from_state(key: &WorkloadKey, state: &WorkloadState) -> Self {
        let ObjectState { private_state: memo, scales, replicas, .. } = &state.object;
        let last_scale = scales.iter().rfind(|(_, scale)| scale.object == key.workload);
        Self {
            memory: memo.controller.clone(),
            attempt: state.attempt.as_ref().map(|attempt| AttemptSpan {
                revision: attempt.revision.clone(),
                started_at: attempt.started_at,
                ended_at: attempt.ended_at,
                is_start_observed: attempt.trigger != Trigger::FirstObserved,
                is_end_observed: !attempt.preexisting,
            }),
            has_earlier_attempts: !state.earlier_attempts.is_empty(),
            template: memo.latest_digest,
            attempted_template: memo.attempted_digest,
            last_progress: state.attempt_progress.last_progress.at,
            last_scale: last_scale.map(|(at, scale)| (*at, scale.from)),
            size: replicas.size,
        }
    }

    pub fn started_at(&self) -> Option<Time> {
        Some(self.attempt.as_ref()?.started_at)
    }

    /// The start time of the running attempt, if its start was observed.
    pub fn running_since(&self) -> Option<Time> {
        Some(
            self.attempt.as_ref().filter(|attempt| attempt.is_start_observed && attempt.ended_at.is_none())?.started_at,
        )
    }
}

impl<'a> Context<'a> {
    pub fn get_workload(&self, id: &ObjectRef) -> Option<&'a dyn Workload> {
        self.objects.get_object(id)?.as_workload()
    }

    /// Returns an object of a controller-specific kind, such as an AnalysisRun.
    pub fn get_other_object<T: 'static>(&self, id: &ObjectRef) -> Option<&'a T> {
        if let Object::Other(object) = self.objects.get_object(id)? { object.downcast_ref() } else { None }
    }

    /// Builds a step for a mutating `command`, guarded by a check of the workload's UID.
    pub fn build_write_step(&self, text: impl Into<String>, command: ShellCommand) -> NextStep {
        let uid = self.get_workload(&self.key.workload).map_or("", |workload| &workload.meta().uid);
        NextStep::from_write_command(text, ClusterGuard::new(self.key, uid), command)
    }

    /// Builds an idempotent step that applies the merge patch `patch` to the workload.
    pub fn build_patch_step(&self, text: &str, patch: &str) -> NextStep {
        self.build_write_step(
            text,
            self.key.kubectl(format_args!("patch {} --type merge -p '{patch}'", self.key.workload.to_shell_argument())),
        )
    }

    pub fn read_memory<M: serde::de::DeserializeOwned + Default>(&self) -> M {
        self.history.memory.decode()
    }

    /// When older revisions were superseded: the end of the current attempt, or its start while it runs.
    pub fn superseded_at(&self, fallback: Option<Time>) -> Time {
        let attempt = self.history.attempt.as_ref();
        attempt.map(|attempt| attempt.ended_at.unwrap_or(attempt.started_at)).or(fallback).unwrap_or(self.now)
    }

    /// Returns the last scale as a pending request if `size` equals the replica count before that scale.
    pub fn find_pending_scale(&self, size: u32) -> Option<Request> {
        let (at, previous_size) = self.history.last_scale?;
        // A later rollout may pass through the previous size, so a scale that predates it is ignored.
        (previous_size == size && self.superseded_at(None) <= at).then_some(RequestKind::Scale.to_request(Some(at)))
    }
}
