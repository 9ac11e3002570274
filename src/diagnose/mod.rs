//! Determines the cause, blame, impact and advice for a failing workload. Shared by all detectors.

mod advice;
mod baseline;
mod blame;
mod cause;
mod helm;
mod impact;
mod revert;
mod service;
mod shared_dependency;

pub use advice::build_controller_log_step;
pub use baseline::{Baseline, find_earlier_ports};
pub use cause::{find_group_cause, find_preceding_upgrade};
pub use impact::Impact;

use crate::{
    kubernetes::workloads::{Assessment, Context, FailureKind, Report, Stage, Workload},
    model::{BLAME_WINDOW, Controller, ObjectRef, Outcome, Replicas, Time, WorkloadState},
    projection::ClusterState,
};

/// Everything that is known about one workload at one point in time.
pub struct Evidence<'a> {
    pub context: Context<'a>,
    pub workload: &'a dyn Workload,
    /// The object that holds the pod template, which may be the workload itself.
    pub template_source: Option<(ObjectRef, &'a dyn Workload)>,
    pub state: &'a WorkloadState,
    pub report: &'a Report<'a>,
    pub assessment: &'a Assessment<'a>,
    pub replicas: &'a Replicas,
    pub are_pods_observed: bool,
    pub cluster: &'a ClusterState,
}

impl Evidence<'_> {
    pub fn controller(&self) -> Controller {
        self.context.key.controller()
    }

    pub fn revision(&self) -> &str {
        self.state.attempt.as_ref().map_or(&self.report.revision, |attempt| &attempt.revision)
    }

    pub fn has_failure(&self, kind: FailureKind) -> bool {
        self.assessment.failure.as_ref().is_some_and(|failure| failure.kind == kind)
    }

    pub fn is_rolling(&self) -> bool {
        self.state.open_attempt().is_some() || self.report.stage == Stage::Rolling
    }

    /// Whether the attempt failed and has not succeeded since, regardless of the controller's current phase.
    pub fn is_still_failed(&self) -> bool {
        let outcome = self.state.attempt.as_ref().and_then(|attempt| attempt.outcome);
        outcome == Some(Outcome::Failed) && self.report.stage != Stage::Done
    }

    /// Whether `time` falls in a rollout, or in the `BLAME_WINDOW` after it.
    pub fn is_near_rollout(&self, time: Time) -> bool {
        self.is_rolling()
            || self
                .state
                .attempt
                .as_ref()
                .and_then(|attempt| attempt.ended_at)
                .is_some_and(|ended| time <= ended + BLAME_WINDOW)
    }
}
