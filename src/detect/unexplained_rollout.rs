use super::{Detector, DetectorCheck, DetectorView, FailsWait, FindingDescription, Onset, Runbook, Signal};
use crate::{
    diagnose::{Impact, find_preceding_upgrade},
    model::{Blame, FindingKind, NextStep, Reason, Severity, ShellCommand, TimeDelta, Trigger},
};

pub static DETECTOR: Detector = Detector {
    kind: FindingKind::UnexplainedRollout,
    severity: Severity::Info,
    check: DetectorCheck::Status(check),
    thresholds: &[],
    inhibited_by: &[],
    ends_with_attempt: false,
    during_deletion: false,
    fails_wait: FailsWait::Never,
    runbook: Runbook {
        headline: "A rollout started although nothing changed",
        opens_when: "A rollout starts, and neither the pod template nor a tracked ConfigMap or Secret differs from the previous attempt. A restart, a retry and a first deploy all have their explanation. It resolves when the rollout ends.",
        impact: "Pods restart, and analyses run, at a time that nobody chose. The usual reason is a controller upgrade that hashes the same template differently.",
        remediation: "The same version is going out, so it is normally safe to let it finish. If many workloads are affected, see `rollout-storm`.",
        false_positives: "The controller may react to something that we do not read.",
    },
};

fn check<'a>(view: &'a DetectorView<'a>) -> Option<Signal<'a>> {
    let attempt = view.state.attempt.as_ref().filter(|attempt| attempt.trigger == Trigger::NothingChanged)?;
    // Keep the signal for 20 s, so that a very short rollout is still reported.
    if !attempt.is_open() && view.context.now > attempt.started_at + TimeDelta::secs(20) {
        return None;
    }
    let describe = move || FindingDescription {
        summary: format!("{} started a rollout although nothing changed", view.controller()),
        cause: find_preceding_upgrade(view.cluster, view.controller(), attempt.started_at).unwrap_or_else(|| {
            Reason::Unknown.to_cause("the pod template and everything tracked with it are as they were")
        }),
        impact: Impact {
            text: format!("its pods will restart; {}", view.replicas.format_serving()),
            ..view.assess_impact()
        },
        advice: Blame::Controller.to_advice([NextStep::from_read_command(
            "let it finish, as the same version is going out; to see what else started",
            ShellCommand::rollout_audit("timeline --since 30m"),
        )]),
    };
    Some(Signal::new(Onset::At(attempt.started_at), TimeDelta(0), describe).with_subject(view.get_attempt_subject()))
}
