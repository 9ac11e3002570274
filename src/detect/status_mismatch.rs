use super::{
    Detector, DetectorCheck, DetectorView, FailsWait, FindingDescription, Onset, OpenCondition, Runbook, Signal,
    thresholds,
};
use crate::{
    kubernetes::workloads::Action,
    model::{Blame, FindingKind, Severity, TimeDelta},
};

thresholds! { StatusMismatch:
    AFTER "after" = Duration(TimeDelta::mins(2)), "How long the status must have been wrong";
}

pub static DETECTOR: Detector = Detector {
    kind: FindingKind::StatusMismatch,
    severity: Severity::Warning,
    check: DetectorCheck::Pods(check),
    thresholds: &[&AFTER],
    inhibited_by: &[FindingKind::ControllerDown],
    ends_with_attempt: false,
    during_deletion: false,
    fails_wait: FailsWait::Never,
    runbook: Runbook {
        headline: "The workload's status contradicts its pods",
        opens_when: "The phase or the count of ready pods has contradicted the pods themselves for 2 min, without the count changing.",
        impact: "Dashboards, Argo CD and `kubectl` repeat the status. It is frozen, so the workload looks better, or worse, than it is.",
        remediation: "Trust the pods. Read the controller's log for an error about this workload, and check that no label hands it to a controller instance that does not exist.",
        false_positives: "KubeBlocks also requires a pod to report the image of its spec, so another tag of the same image counts as unready there.",
    },
};

fn check<'a>(view: &'a DetectorView<'a>) -> Option<Signal<'a>> {
    let (mismatch, pending_duration) = (view.assessment.mismatch.as_ref()?, view.overrides.get_duration(&AFTER));
    let describe = move || {
        let phase = view
            .report
            .phase
            .filter(|phase| *phase != mismatch.reported)
            .map(|phase| format!("{phase} with "))
            .unwrap_or_default();
        let hides_failure = !view.build_steps(Action::RestoreServing(None)).is_empty();
        FindingDescription {
            summary: format!("{} says {phase}{}, but {}", view.controller(), mismatch.reported, mismatch.actual),
            cause: view.find_cause(),
            impact: view.assess_impact(),
            advice: if hides_failure {
                view.build_advice(&view.find_cause())
            } else {
                Blame::Controller.to_advice([view.build_controller_log_step()])
            },
        }
    };
    // A status whose counts are still changing is lagging, not frozen.
    Some(Signal {
        open_condition: OpenCondition::NotBefore(view.counts_changed_at + pending_duration),
        ..Signal::new(Onset::FirstObserved(mismatch.since), pending_duration, describe)
    })
}
