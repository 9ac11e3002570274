use super::{Detector, DetectorCheck, DetectorView, FailsWait, FindingDescription, Onset, Runbook, Signal};
use crate::{
    kubernetes::workloads::FailureKind,
    model::{Advice, FindingKind, SETTLE_DELAY, Severity},
};

pub static DETECTOR: Detector = Detector {
    kind: FindingKind::FailedPromotion,
    severity: Severity::Warning,
    check: DetectorCheck::Status(check),
    thresholds: &[],
    inhibited_by: &[],
    ends_with_attempt: true,
    during_deletion: false,
    fails_wait: FailsWait::OfCurrentAttempt,
    runbook: Runbook {
        headline: "A Canary failed after its template had been copied to the primary",
        opens_when: "A Canary goes from Promoting or Finalising to Failed, or is found Failed with the failed template on its primary. It resolves at the next attempt, or once the primary and the target are both back at the last good release.",
        impact: "Flagger reports a rollback, but never restores the primary. The failed revision stays where traffic goes: it goes live if its pods recover, and with `Recreate` nothing serves. Reverting the target starts no run.",
        remediation: "Roll the primary itself back. Then fix the release and ship it again; Flagger starts no run while the primary is unready.",
        false_positives: "Somebody may have edited the primary by hand during the run.",
    },
};

fn check<'a>(view: &'a DetectorView<'a>) -> Option<Signal<'a>> {
    if view.assessment.is_reverted {
        return None;
    }
    let subject = view.get_attempt_subject();
    let failure = view.assessment.failure.as_ref().filter(|failure| {
        failure.kind == FailureKind::Promotion || view.is_open(FindingKind::FailedPromotion, &subject)
    })?;
    let describe = move || FindingDescription {
        summary: format!(
            "revision {} failed after it was copied to the primary, and {} does not take it back",
            view.revision(),
            view.controller()
        ),
        cause: view.find_cause(),
        impact: view.assess_impact(),
        advice: Advice {
            blame: view.assign_blame(&view.find_cause()),
            steps: match view.build_rollback_steps() {
                steps if steps.is_empty() => {
                    vec![view.build_describe_step("it is going back to the last good release; to follow it")]
                }
                steps => steps,
            },
        },
    };
    Some(Signal::new(Onset::At(failure.since), SETTLE_DELAY, describe).with_subject(subject))
}
