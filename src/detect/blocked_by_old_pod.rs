use super::{Detector, DetectorCheck, DetectorView, FailsWait, FindingDescription, Onset, Runbook, Signal, thresholds};
use crate::{
    kubernetes::{
        related::pod::Pod,
        workloads::{Action, Blocker},
    },
    model::{Advice, Blame, Cause, FaultSource, FindingKind, NextStep, RequestKind, Severity, TimeDelta},
};

thresholds! { BlockedByOldPod:
    AFTER "after" = Duration(TimeDelta::mins(2)), "How long the update must have waited";
}

pub static DETECTOR: Detector = Detector {
    kind: FindingKind::BlockedByOldPod,
    severity: Severity::Warning,
    check: DetectorCheck::Pods(check),
    thresholds: &[&AFTER],
    inhibited_by: &[],
    ends_with_attempt: false,
    during_deletion: false,
    fails_wait: FailsWait::Always,
    runbook: Runbook {
        headline: "An unavailable old pod holds up the update that would replace it",
        opens_when: "An update has waited 2 min on an unavailable pod that is not on the wanted revision: a member of a set, a Flagger primary or a stable pod of a canary.",
        impact: "StatefulSets and InstanceSets wait for every pod to be ready before they replace the next, and Flagger and Argo Rollouts wait for the stable side. So neither a fix nor a revert ever reaches the broken pod.",
        remediation: "Delete the pod, and it comes back on the wanted revision. For a database, first make sure that the other members can do without it. A Flagger primary or a stable pod must be repaired where it is. If its node is down or a finalizer holds it, mend that.",
        false_positives: "The old pod may be recovering by itself, as a database does after a crash.",
    },
};

fn check<'a>(view: &'a DetectorView<'a>) -> Option<Signal<'a>> {
    let (assessment, state, now) = (view.assessment, view.state, view.context.now);
    let requested_at =
        state.object.requests.iter().find(|(kind, _)| *kind == RequestKind::SpecChange).map(|(_, since)| *since);
    let Blocker { pod, blocks_start } = assessment.blocker?;
    if assessment.hold.is_some() || !(view.is_rolling() || blocks_start) {
        return None;
    }
    let waiting_since = if view.is_rolling() { state.attempt_progress.last_progress.at } else { requested_at? };
    let group = assessment.groups.iter().find(|group| {
        group.owner == pod.shared_fields.owner && group.pods.iter().any(|candidate| candidate.name == pod.name)
    })?;
    let unavailable_since = pod
        .deletion_deadline
        .or(pod.find_failure(now).map(|fault| fault.since.min(pod.readiness_changed_at)))
        .unwrap_or(pod.readiness_changed_at);
    let describe = move || {
        let cause = match &assessment.blocking_cause {
            Some(obstacle) if pod.is_ready() => obstacle.clone(),
            _ => pod.diagnose_unready(now),
        };
        FindingDescription {
            summary: format!(
                "the update is waiting for {}, which is unavailable and still on revision {}",
                pod.name, group.revision
            ),
            impact: view.assess_impact(),
            advice: build_advice(view, pod, &cause),
            cause,
        }
    };
    Some(Signal::new(Onset::At(waiting_since.max(unavailable_since)), view.overrides.get_duration(&AFTER), describe))
}

fn build_advice(view: &DetectorView, pod: &Pod, cause: &Cause) -> Advice {
    let inspect_step = view.build_pod_inspect_step(pod);
    if pod.deletion_deadline.is_some() || cause.fault_source == Some(FaultSource::Node) {
        return Blame::Environment.to_advice(view.build_environment_steps(cause, inspect_step));
    }
    let last_good_release =
        view.get_baseline().filter(|baseline| baseline.is_observed_serving).map(|baseline| baseline.release);
    let (restore_steps, replace_steps) =
        (view.build_restore_steps(last_good_release.as_ref()), view.build_steps(Action::ReplaceOldPod(pod)));
    Blame::OldRelease.to_advice(if !restore_steps.is_empty() {
        restore_steps.into_iter().chain([NextStep::from_text("then ship the fix again")]).collect()
    } else if !replace_steps.is_empty() {
        replace_steps
    } else {
        let finish_step = view.build_step(Action::Finish).map(|finish_step| {
            finish_step.with_text("or, if the new revision is the fix, skip its remaining steps and analysis")
        });
        [inspect_step.with_text("get it ready, and the update goes on by itself")]
            .into_iter()
            .chain(finish_step)
            .collect()
    })
}
