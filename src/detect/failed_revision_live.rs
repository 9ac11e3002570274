use super::{Detector, DetectorCheck, DetectorView, FailsWait, FindingDescription, Onset, Runbook, Signal, thresholds};
use crate::{
    diagnose::Impact,
    kubernetes::{
        related::pod::Pod,
        workloads::{LeftoverReason, PodGroup, Stage},
    },
    model::{Blame, FindingKind, NextStep, Reason, Severity, TimeDelta},
};

thresholds! { FailedRevisionLive:
    AFTER "after" = Duration(TimeDelta::secs(30)), "How long it must have served";
}

pub static DETECTOR: Detector = Detector {
    kind: FindingKind::FailedRevisionLive,
    severity: Severity::Critical,
    check: DetectorCheck::Revision(check),
    thresholds: &[&AFTER],
    inhibited_by: &[],
    ends_with_attempt: false,
    during_deletion: false,
    fails_wait: FailsWait::Never,
    runbook: Runbook {
        headline: "The controller says failed, yet the failed revision is serving",
        opens_when: "The controller reports a rollback and the failed revision takes traffic, or it reports a failure and a pod of that revision has gone live since. What the Service selects decides: without a mesh, a Canary's weight routes nothing.",
        impact: "Everybody believes that the old version is live. Users are on the one that was rejected.",
        remediation: "Decide which version you want. To go back, use the command in the finding. To keep the new one, ship it again so that the controller agrees.",
        false_positives: "A mesh or gateway may route differently from what the Service and the controller's weights say.",
    },
};

fn check<'a>(view: &'a DetectorView<'a>, group: &'a PodGroup<'a>) -> Option<Signal<'a>> {
    let failure = view.assessment.failure.as_ref()?;
    let failed_at =
        group.leftover.filter(|leftover| leftover.reason == LeftoverReason::Failed).map(|leftover| leftover.since);
    let rejected_at = group.rejected_at.or(failed_at)?;
    if view.count_serving(group) == 0 {
        return None;
    }
    // A missed deadline does not roll back, so pods that were already serving are expected.
    let is_unexpectedly_ready = |pod: &&Pod| {
        pod.is_ready() && (view.report.stage == Stage::RolledBack || pod.readiness_changed_at > failure.since)
    };
    let live_since = group.live_pods().filter(is_unexpectedly_ready).map(|pod| pod.readiness_changed_at).min()?;
    let describe = move || FindingDescription {
        summary: format!(
            "{} says {}, yet the failed revision {} is serving",
            view.controller(),
            view.report.phase.unwrap_or("Failed"),
            view.revision()
        ),
        cause: match live_since > failure.since {
            true => Reason::LeftBehind
                .to_cause(format!("its pods were left in place, and turned ready at {} UTC", live_since.format("%T"))),
            false => Reason::LeftBehind.to_cause("the rollback has not taken traffic off its pods"),
        },
        impact: Impact {
            users_affected: true,
            text: format!("users are on the failed version: {}", view.replicas.format_serving()),
        },
        advice: Blame::Release.to_advice(
            view.build_rollback_steps().into_iter().chain([NextStep::from_text(
                "or, to keep the new version, ship it again so that the controller agrees",
            )]),
        ),
    };
    Some(Signal::new(Onset::At(live_since.max(rejected_at)), view.overrides.get_duration(&AFTER), describe))
}
