use super::{Detector, DetectorCheck, DetectorView, FailsWait, Onset, Runbook, Signal, request_ignored, thresholds};
use crate::{
    kubernetes::workloads::{Action, Stage},
    model::{FindingKind, Reason, RequestKind, Severity, TimeDelta},
};

thresholds! { Stuck:
    DEADLINE "deadline" = Duration(TimeDelta::mins(10)), "The deadline of a workload that has none. Once set, it is also the least for those that have one";
    AFTER "after" = Duration(TimeDelta::secs(30)), "How long the controller gets to react once the deadline has passed";
}

pub static DETECTOR: Detector = Detector {
    kind: FindingKind::Stuck,
    severity: Severity::Warning,
    check: DetectorCheck::Pods(check),
    thresholds: &[&DEADLINE, &AFTER],
    inhibited_by: &[FindingKind::ControllerDown, FindingKind::BlockedByOldPod],
    ends_with_attempt: false,
    during_deletion: false,
    fails_wait: FailsWait::OfCurrentAttempt,
    runbook: Runbook {
        headline: "A rollout is past its deadline, and its controller has not reacted",
        opens_when: "There has been no progress for the workload's deadline plus 30 s, outside a hold. Progress is a new step or a new high in available pods of the wanted revision, so a pod that keeps turning ready and unready does not count. The clock restarts when a hold ends. An analysis that cannot run is no hold.",
        impact: "Nothing will fail it or roll it back. StatefulSets, DaemonSets and InstanceSets have no deadline of their own, and an error inside Argo Rollouts can freeze a Rollout's status, deadline included.",
        remediation: "Read the cause. If the new pods are at fault, go back to the last good release. If no pod is, read the controller's log.",
        false_positives: "One pod may need longer than the deadline to start, as a large database does. Raise `deadline` for that workload.",
    },
};

pub fn get_progress_deadline(view: &DetectorView) -> TimeDelta {
    let configured = view.overrides.get_duration(&DEADLINE);
    view.assessment.deadline.map_or(configured, |spec_deadline| {
        if view.overrides.is_set(&DEADLINE) { spec_deadline.max(configured) } else { spec_deadline }
    })
}

fn check<'a>(view: &'a DetectorView<'a>) -> Option<Signal<'a>> {
    let (assessment, state) = (view.assessment, view.state);
    if !view.is_rolling()
        || assessment.hold.is_some()
        || assessment.failure.is_some()
        || view.report.stage == Stage::Done
    {
        return None;
    }
    let deadline = get_progress_deadline(view);
    let has_unrecorded_progress =
        assessment.available > state.attempt_progress.last_progress.max_available.max(state.object.replicas.available);
    let progressed_at =
        if has_unrecorded_progress { view.context.now } else { state.attempt_progress.last_progress.at };
    // The deadline restarts if the controller reported a failure and a pod then became ready.
    let deadline_reset_at =
        if view.is_still_failed() { state.object.phase.as_ref().map(|phase| phase.since) } else { None };
    let expiry = (progressed_at.max(deadline_reset_at.unwrap_or_default()) + deadline)
        .max(assessment.grace_until.unwrap_or_default());
    let is_restarting = state.object.requests.iter().any(|(kind, _)| *kind == RequestKind::Restart);
    let describe = move || {
        let summary = match assessment.deadline {
            Some(_) => format!(
                "revision {} passed its {deadline} deadline and {} has not reacted",
                view.revision(),
                view.controller()
            ),
            None => {
                format!("revision {} has made no progress for {deadline}, and nothing will fail it", view.revision())
            }
        };
        let mut description = view.build_description(summary, view.find_cause());
        if is_restarting && description.cause.reason == Reason::Unknown {
            description.advice = request_ignored::advise_checking_disruption_budgets(view);
        } else if description.cause.reason == Reason::Analysis {
            description
                .advice
                .steps
                .extend(view.build_step(Action::Abort).map(|abort| abort.with_text("or give the update up")));
        }
        description
    };
    Some(
        Signal::new(Onset::At(expiry), view.overrides.get_duration(&AFTER), describe)
            .with_subject(view.get_attempt_subject()),
    )
}
