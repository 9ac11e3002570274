use super::{
    Detector, DetectorCheck, DetectorView, FailsWait, FindingDescription, Onset, OpenCondition, Runbook, Signal,
    thresholds,
};
use crate::{
    diagnose::Impact,
    kubernetes::workloads::Action,
    model::{Blame, FindingKind, NextStep, PhaseChange, Reason, SETTLE_DELAY, Severity, TimeDelta, text::format_count},
};

thresholds! { Flapping:
    FAILURES "failures" = Count(2), "How often a failed phase must be entered and left";
    WINDOW "window" = Duration(TimeDelta::hours(1)), "Within how long; at most a day";
    SWINGS "swings" = Count(10), "How many moves between any two phases also count";
    SWING_WINDOW "swingWindow" = Duration(TimeDelta::mins(10)), "Within how long";
}

pub static DETECTOR: Detector = Detector {
    kind: FindingKind::Flapping,
    severity: Severity::Warning,
    check: DetectorCheck::Status(check),
    thresholds: &[&FAILURES, &WINDOW, &SWINGS, &SWING_WINDOW],
    inhibited_by: &[],
    ends_with_attempt: false,
    during_deletion: false,
    fails_wait: FailsWait::Never,
    runbook: Runbook {
        headline: "The phase keeps flipping although nothing is happening",
        opens_when: "With no new revision, step, size or request, the workload enters and leaves a failed phase, however briefly, twice in an hour, or moves between two phases ten times in ten minutes. Moves that go with replacing a pod, as in a node drain, do not count.",
        impact: "A flip of a few milliseconds falls between two scrapes, yet Argo CD, notifications and pipelines act on it. With `progressDeadlineAbort` it aborts a healthy preview.",
        remediation: "If the rollout is waiting for a person, promote or abort it. Argo Rollouts before v1.8.0 times out a paused blue-green Rollout at every resync, so upgrade it. Otherwise look for a pod whose readiness comes and goes.",
        false_positives: "It reports only what the controller wrote. If the flips are known and harmless, mute the workload.",
    },
};

fn check<'a>(view: &'a DetectorView<'a>) -> Option<Signal<'a>> {
    let (phase_changes, now) = (&view.state.attempt_progress.phase_changes, view.context.now);
    let last = phase_changes.last()?;
    // Once the finding is open, one failure transition within the window keeps it open.
    let is_open = view.is_open(FindingKind::Flapping, "");
    let failure_transitions: Vec<_> = phase_changes
        .iter()
        .filter(|change| change.failed_for.is_some() && now - change.time < view.overrides.get_duration(&WINDOW))
        .collect();
    let pods_settled_at = view.assessment.pods().map(|pod| pod.created_at).max().unwrap_or_default() + SETTLE_DELAY;
    let is_same_phase_pair = |change: &&PhaseChange| {
        [&change.from, &change.to].iter().all(|phase| **phase == last.from || **phase == last.to)
    };
    let phase_transitions: Vec<_> = phase_changes
        .iter()
        .filter(is_same_phase_pair)
        .filter(|change| {
            change.time > pods_settled_at && now - change.time < view.overrides.get_duration(&SWING_WINDOW)
        })
        .collect();
    let keeps_failing = failure_transitions.len() >= if is_open { 1 } else { view.overrides.get_count(&FAILURES) };
    let (first_transition_at, summary) = if keeps_failing {
        let last_failure = failure_transitions.last()?;
        (
            failure_transitions[0].time,
            format!(
                "it keeps turning {} for about {} and going back to {}, with nothing changed",
                last_failure.from,
                last_failure.failed_for?.max(TimeDelta(1)),
                last_failure.to
            ),
        )
    } else if phase_transitions.len() >= if is_open { 2 } else { view.overrides.get_count(&SWINGS) } {
        (
            phase_transitions[0].time,
            format!(
                "it moved between {} and {} {} in {}, with nothing changed",
                last.from,
                last.to,
                format_count(phase_transitions.len(), "time"),
                last.time - phase_transitions[0].time
            ),
        )
    } else {
        return None;
    };
    let describe = move || FindingDescription {
        summary: summary.clone(),
        cause: match (
            &view.assessment.hold,
            view.assessment.desired_groups().find_map(|group| view.find_group_cause(group)),
        ) {
            (_, Some(cause)) => cause,
            (Some(hold), None) => Reason::Gate.to_cause(format!(
                "{} keeps failing a rollout that is only on hold ({})",
                view.controller(),
                hold.reason
            )),
            (None, None) => view.find_cause(),
        },
        impact: Impact {
            text: format!("{}; tools that read the phase may act on a flip", view.assess_impact().text),
            ..view.assess_impact()
        },
        advice: match (
            view.build_step(Action::Resume),
            view.assessment.desired_groups().find_map(|group| view.build_inspect_step(group)),
        ) {
            (Some(resume), _) => Blame::Controller.to_advice([
                resume.with_text("end the hold when you are ready"),
                NextStep::from_text(format!("to stop it recurring, upgrade {}", view.controller())),
            ]),
            (None, Some(inspect_step)) => Blame::Unknown.to_advice([inspect_step]),
            (None, None) => Blame::Controller.to_advice([view.build_controller_log_step()]),
        },
    };
    // A pod that has not been observed yet could explain transitions that involve no failed phase.
    let open_condition = if keeps_failing { OpenCondition::SkipConfirmation } else { OpenCondition::Unrestricted };
    Some(Signal { open_condition, ..Signal::new(Onset::At(first_transition_at), TimeDelta(0), describe) })
}
