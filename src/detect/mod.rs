//! One file per finding: the check, its defaults, its message and its runbook.
//! A check only reports the current condition; the engine runs the lifecycle. Checks are controller-independent.

mod activity;
mod blocked_by_old_pod;
mod churn;
mod cluster_evidence;
mod controller_down;
mod failed_promotion;
mod failed_revision_live;
mod flapping;
mod long_hold;
mod mass_failure;
mod not_serving;
mod orphaned_replicas;
mod request_ignored;
mod revision_failing;
mod rollout_failed;
mod rollout_storm;
mod runbook;
mod service_mismatch;
mod status_mismatch;
mod stuck;
mod unexplained_rollout;
mod unfinished_rollback;
mod view;

pub use activity::ChurnActivity;
pub use cluster_evidence::{ClusterEvidence, find_running_controller};
pub use controller_down::ControllerHealth;
pub use mass_failure::{MassFailureMembership, SharedFailure};
pub use orphaned_replicas::check_deleted_workload;
pub use unfinished_rollback::extend_finding;
pub use view::{ControllerView, DetectorView, FleetView};

pub use runbook::{Runbook, render_runbook_page};

use crate::{
    config::Threshold,
    diagnose::Impact,
    kubernetes::workloads::PodGroup,
    model::{Advice, Cause, CompactString, FindingKind, Severity, Time, TimeDelta},
};
use std::sync::LazyLock;

/// In the order of `FindingKind`, so that each detector comes after those that inhibit it.
pub static DETECTORS: [&Detector; 18] = [
    &not_serving::DETECTOR,
    &failed_revision_live::DETECTOR,
    &mass_failure::DETECTOR,
    &controller_down::DETECTOR,
    &rollout_storm::DETECTOR,
    &failed_promotion::DETECTOR,
    &service_mismatch::DETECTOR,
    &blocked_by_old_pod::DETECTOR,
    &stuck::DETECTOR,
    &rollout_failed::DETECTOR,
    &orphaned_replicas::DETECTOR,
    &request_ignored::DETECTOR,
    &revision_failing::DETECTOR,
    &flapping::DETECTOR,
    &status_mismatch::DETECTOR,
    &churn::DETECTOR,
    &unexplained_rollout::DETECTOR,
    &long_hold::DETECTOR,
];

pub static THRESHOLDS: LazyLock<Vec<&Threshold>> =
    LazyLock::new(|| DETECTORS.iter().flat_map(|detector| detector.thresholds).copied().collect());

pub fn get_detector(kind: FindingKind) -> &'static Detector {
    DETECTORS.iter().find(|detector| detector.kind == kind).expect("every kind has a detector")
}

pub struct Detector {
    pub kind: FindingKind,
    pub severity: Severity,
    pub check: DetectorCheck,
    pub thresholds: &'static [&'static Threshold],
    /// The finding does not open while a condition of one of these kinds is active.
    pub inhibited_by: &'static [FindingKind],
    /// It resolves as soon as the next attempt begins.
    pub ends_with_attempt: bool,
    /// It is also checked while the workload is being deleted.
    pub during_deletion: bool,
    pub fails_wait: FailsWait,
    pub runbook: Runbook,
}

/// When an open finding makes `rollout-audit wait` fail.
pub enum FailsWait {
    Never,
    Always,
    UnlessPreexisting,
    OfDesiredRevision,
    OfCurrentAttempt,
}

pub enum DetectorCheck {
    /// Needs only the workload's own object.
    Status(for<'a> fn(&'a DetectorView<'a>) -> Option<Signal<'a>>),
    /// Needs its pods too.
    Pods(for<'a> fn(&'a DetectorView<'a>) -> Option<Signal<'a>>),
    /// Runs once per revision, on its pods.
    Revision(for<'a> fn(&'a DetectorView<'a>, &'a PodGroup<'a>) -> Option<Signal<'a>>),
    /// Runs once per controller.
    Cluster(for<'a> fn(&'a ControllerView<'a>) -> Option<Signal<'a>>),
    /// Runs once, on all workloads.
    Fleet(for<'a> fn(&'a FleetView<'a>) -> Vec<Signal<'a>>),
}

pub enum Onset {
    /// It may lie in the future: the condition will be true then, unless something changes.
    At(Time),
    /// When the condition is first observed. The timestamp is used only in the workload's first evaluation.
    FirstObserved(Option<Time>),
}

/// A condition that holds, or is about to.
pub struct Signal<'a> {
    pub subject: CompactString,
    pub revision: Option<CompactString>,
    pub onset: Onset,
    /// How long the condition must be true before the finding opens.
    pub pending_duration: TimeDelta,
    pub open_condition: OpenCondition,
    pub members: Option<MemberSummary>,
    pub describe: Box<dyn Fn() -> FindingDescription + 'a>,
}

/// Summarizes the findings that an aggregate finding replaces. It must notify whenever one of them would.
#[derive(Clone, Copy)]
pub struct MemberSummary {
    pub severity: Severity,
    /// When the last member began to fail.
    pub latest_failure_at: Time,
}

/// What else a signal needs before its finding opens.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum OpenCondition {
    /// The signal depends only on received writes, so a stalled watch cannot make it false.
    SkipConfirmation,
    Unrestricted,
    NotBefore(Time),
    /// It keeps an open finding open, but opens none.
    KeepOpenOnly,
}

pub struct FindingDescription {
    pub summary: String,
    pub cause: Cause,
    pub impact: Impact,
    pub advice: Advice,
}

impl<'a> Signal<'a> {
    fn new(onset: Onset, pending_duration: TimeDelta, describe: impl Fn() -> FindingDescription + 'a) -> Self {
        Self {
            subject: CompactString::default(),
            revision: None,
            onset,
            pending_duration,
            open_condition: OpenCondition::Unrestricted,
            members: None,
            describe: Box::new(describe),
        }
    }

    /// Sorts the signal that would open first to the front.
    pub fn get_sort_key(&self) -> impl Ord + use<> {
        let due = if let Onset::At(onset) = self.onset { Some(onset + self.pending_duration) } else { None };
        (self.open_condition, due)
    }

    fn with_subject(self, subject: CompactString) -> Self {
        Self { subject, ..self }
    }

    fn with_revision(self, group: &PodGroup) -> Self {
        Self { subject: group.finding_subject().clone(), revision: Some(group.revision.clone()), ..self }
    }
}

macro_rules! thresholds {
    ($kind:ident: $($constant:ident $name:literal = $type:ident($default:expr), $help:literal;)*) => {
        $(pub(super) static $constant: $crate::config::Threshold =
            $crate::config::Threshold { kind: FindingKind::$kind, name: $name, default: $crate::config::Setting::$type($default), help: $help };)*
    };
}
use thresholds;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_has_its_detector_and_thresholds_in_order() {
        for kind in <FindingKind as strum::IntoEnumIterator>::iter() {
            let detector = get_detector(kind);
            assert_eq!(detector.kind, kind);
            assert!(detector.thresholds.iter().all(|threshold| threshold.kind == kind));
            assert!(DETECTORS.is_sorted_by_key(|detector| detector.kind));
            assert!(detector.inhibited_by.iter().all(|other| *other < kind));
        }
    }
}
