use super::{Detector, DetectorCheck, DetectorView, FailsWait, FindingDescription, Onset, Runbook, Signal, thresholds};
use crate::{
    diagnose::Impact,
    model::{FindingKind, Severity, TimeDelta},
};

thresholds! { ServiceMismatch:
    AFTER "after" = Duration(TimeDelta::secs(60)), "How long a pod of the release must have been ready";
}

pub static DETECTOR: Detector = Detector {
    kind: FindingKind::ServiceMismatch,
    severity: Severity::Warning,
    check: DetectorCheck::Pods(check),
    thresholds: &[&AFTER],
    inhibited_by: &[FindingKind::NotServing],
    ends_with_attempt: false,
    during_deletion: false,
    fails_wait: FailsWait::UnlessPreexisting,
    runbook: Runbook {
        headline: "A release moved a port, and its Service still targets the old one",
        opens_when: "For 60 s since a release, a Service's target port is one that the last good revision declared and the serving one has replaced with another. A port that is merely no longer declared is no evidence. If a named port is gone, so that the Service has no endpoint at all, that is `not-serving`.",
        impact: "Every pod is ready and the rollout succeeds, yet connections through the Service are probably refused.",
        remediation: "Go back to the last good release, or point the Service at the new port.",
        false_positives: "Declared ports are only information: the program may still listen on the old one.",
    },
};

fn check<'a>(view: &'a DetectorView<'a>) -> Option<Signal<'a>> {
    if !view.is_near_rollout(view.context.now) && !view.is_open(FindingKind::ServiceMismatch, "") {
        return None;
    }
    let (cause, since) = view.find_changed_port()?;
    let describe = move || FindingDescription {
        summary: format!("revision {} moved a port that its Service still targets", view.revision()),
        cause: cause.clone(),
        impact: Impact { users_affected: true, text: "connections to that port of the new pods probably fail".into() },
        advice: view.build_service_advice(),
    };
    Some(Signal::new(Onset::At(since), view.overrides.get_duration(&AFTER), describe))
}
