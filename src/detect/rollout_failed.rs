use super::{Detector, DetectorCheck, DetectorView, FailsWait, Onset, Runbook, Signal, thresholds};
use crate::{
    kubernetes::workloads::{FailureKind, GroupRole, Stage},
    model::{Blame, FindingKind, NextStep, Outcome, SETTLE_DELAY, Severity, TimeDelta},
};

thresholds! { RolloutFailed:
    AFTER "after" = Duration(SETTLE_DELAY), "How long the controller must go on saying so";
    FORGET "forgetAfter" = Duration(TimeDelta::hours(1)), "When it resolves by itself, if the old revision serves in full";
}

pub static DETECTOR: Detector = Detector {
    kind: FindingKind::RolloutFailed,
    severity: Severity::Warning,
    check: DetectorCheck::Status(check),
    thresholds: &[&AFTER, &FORGET],
    inhibited_by: &[FindingKind::FailedPromotion],
    ends_with_attempt: true,
    during_deletion: false,
    fails_wait: FailsWait::OfCurrentAttempt,
    runbook: Runbook {
        headline: "The controller gave up on a revision",
        opens_when: "An analysis failed, the deadline passed or the controller rolled back, and it still says so 5 s later. A spec that Argo Rollouts refuses counts after a minute. A person's own abort is an outcome, not a finding. A deadline that passes long after the release, as in a scale-up, does not count. It resolves at the next attempt, once the spec again matches what runs, or after an hour if the old revision serves in full.",
        impact: "The release did not ship, and some controllers tell nobody: Flagger sends no alert when it rolls back at its deadline.",
        remediation: "Read the cause, then ship a fix or revert, so that the spec again says what runs.",
        false_positives: "A deadline shorter than the pods' start-up fails healthy releases. Raise `progressDeadlineSeconds`.",
    },
};

fn check<'a>(view: &'a DetectorView<'a>) -> Option<Signal<'a>> {
    let subject = view.get_attempt_subject();
    let attempt = view.state.attempt.as_ref()?;
    // A briefly ready pod clears the controller's deadline condition, but the rollout has still failed.
    let is_still_failed = view.is_open(FindingKind::RolloutFailed, &subject) && view.is_still_failed();
    let (since, failure_description, kind) = match &view.assessment.failure {
        Some(failure) if !failure.by_user || is_still_failed => {
            (failure.since.max(attempt.started_at), failure.summary, failure.kind)
        }
        None if is_still_failed => (attempt.ended_at?, "gave up at the progress deadline", FailureKind::Revision),
        _ => return None,
    };
    let previous_serving_count: u32 = view
        .assessment
        .groups
        .iter()
        .filter(|group| group.role == GroupRole::Previous)
        .map(|group| view.count_serving(group))
        .sum();
    let is_open = view.is_open(FindingKind::RolloutFailed, &subject);
    // A later pod loss in the old revision must not reopen the finding for a finished rollback.
    let is_over = previous_serving_count >= view.replicas.size || (view.report.stage == Stage::RolledBack && !is_open);
    let is_expired = is_over && view.context.now >= since + view.overrides.get_duration(&FORGET);
    let is_retried = view.assessment.change_queued && !is_open;
    if is_expired || is_retried || view.assessment.is_reverted {
        return None;
    }
    let describe = move || {
        let summary = match attempt.outcome {
            // The controller rejected the next spec before assigning it a revision.
            Some(Outcome::Succeeded) if kind == FailureKind::InvalidSpec => {
                format!("{} {failure_description}", view.controller())
            }
            _ => format!("revision {} failed: {} {failure_description}", view.revision(), view.controller()),
        };
        let mut description = view.build_description(summary, view.find_cause());
        if view.report.stage == Stage::RolledBack && description.advice.blame == Blame::Release {
            description.advice.steps.insert(
                0,
                NextStep::from_text("it is already rolled back; ship a fix, or make the spec match what runs"),
            );
        }
        description
    };
    Some(
        Signal::new(Onset::At(since), view.overrides.get_duration(&AFTER) + kind.grace_period(), describe)
            .with_subject(subject),
    )
}
