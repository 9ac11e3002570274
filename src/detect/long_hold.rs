use super::{Detector, DetectorCheck, DetectorView, FailsWait, FindingDescription, Onset, Runbook, Signal, thresholds};
use crate::{
    kubernetes::workloads::Action,
    model::{Blame, FindingKind, HoldKind, Reason, Severity, TimeDelta},
};

thresholds! { LongHold:
    AFTER "after" = Duration(TimeDelta::hours(24)), "How long a rollout may wait";
}

pub static DETECTOR: Detector = Detector {
    kind: FindingKind::LongHold,
    severity: Severity::Info,
    check: DetectorCheck::Status(check),
    thresholds: &[&AFTER],
    inhibited_by: &[],
    ends_with_attempt: false,
    during_deletion: false,
    fails_wait: FailsWait::Never,
    runbook: Runbook {
        headline: "A rollout has waited a day for a person or a gate",
        opens_when: "A manual pause, an inconclusive analysis, a suspension, a gate or an analysis with no end of its own has held a rollout for a day. Timed pauses, partitions and `OnDelete` do not count.",
        impact: "It has probably been forgotten. Two revisions keep running, and the next release will carry this one's changes with it.",
        remediation: "Promote it, or take it back.",
        false_positives: "Some teams let a canary bake for days. Raise `after` for those workloads.",
    },
};

fn check<'a>(view: &'a DetectorView<'a>) -> Option<Signal<'a>> {
    let unbounded = view.assessment.hold.as_ref().and_then(|hold| hold.unbounded_wait.as_ref());
    let hold = view.state.object.hold.as_ref().filter(|hold| hold.kind == HoldKind::Gate || unbounded.is_some())?;
    let describe = move || FindingDescription {
        summary: format!("revision {} has been on hold since {} UTC", view.revision(), hold.since.format("%F %R")),
        cause: match unbounded {
            Some(detail) => Reason::Analysis.to_cause(format!("{}: {detail}", hold.reason)),
            None => Reason::Gate.to_cause(hold.reason.as_str()),
        },
        impact: view.assess_impact(),
        advice: Blame::Unknown.to_advice({
            let resume_step = view.build_step(Action::Resume).map_or_else(
                || view.build_describe_step("see what it waits for"),
                |resume| resume.with_text("let it go on"),
            );
            [resume_step]
                .into_iter()
                .chain(view.build_step(Action::Abort).map(|abort| abort.with_text("or take it back")))
        }),
    };
    Some(
        Signal::new(Onset::At(hold.since), view.overrides.get_duration(&AFTER), describe)
            .with_subject(view.get_attempt_subject()),
    )
}
