//! In-memory state of a workload that is not in its records. A restart loses it, which can only delay a finding.

use super::{budget::RecordBudget, lifecycle::FindingLifecycle};
use crate::{
    config::DetectorOverrides,
    detect::ChurnActivity,
    kubernetes::workloads::Stage,
    model::{Cause, Outcome, SETTLE_DELAY, Time},
};

#[derive(Default)]
pub struct WorkloadTracker {
    /// When it is next evaluated.
    pub next_evaluation_at: Option<Time>,
    /// When it, or one of its objects, last changed.
    pub changed_at: Time,
    /// The number of pods in the last evaluation.
    pub pod_count: u32,
    pub pod_changed_at: Time,
    pub counts_changed_at: Time,
    pub serving: ServingHistory,
    /// The workload was created while it was watched.
    pub is_creation_observed: bool,
    pub is_evaluated: bool,
    /// The latest stage other than `Unobserved`.
    pub stage: Stage,
    /// From the controller's latest decision.
    pub has_read_template: bool,
    pub unobserved_since: Option<Time>,
    /// How the attempt will end, if the controller goes on reporting the failure.
    pub pending_failure: Option<Box<AttemptEnd>>,
    /// A hash of the metadata from which the profile and `overrides` were built.
    pub profile_hash: u64,
    pub overrides: Option<Box<DetectorOverrides>>,
    pub activity: ChurnActivity,
    pub lifecycle: FindingLifecycle,
    pub budget: RecordBudget,
}

pub struct AttemptEnd {
    pub outcome: Outcome,
    pub cause: Option<Cause>,
    pub at: Time,
}

/// Whether the workload was serving when deleted. Its pods' deletion events can arrive before its own.
#[derive(Clone, Copy, Default)]
pub enum ServingHistory {
    #[default]
    Never,
    LastAt(Time),
    /// A foreground deletion began while it served.
    UntilDeletion,
}

impl ServingHistory {
    pub fn is_recent(self, now: Time) -> bool {
        match self {
            Self::Never => false,
            Self::LastAt(time) => now <= time + SETTLE_DELAY,
            Self::UntilDeletion => true,
        }
    }
}
