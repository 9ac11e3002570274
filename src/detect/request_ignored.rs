use super::{
    Detector, DetectorCheck, DetectorView, FailsWait, FindingDescription, Onset, Runbook, Signal, stuck, thresholds,
};
use crate::{
    kubernetes::{related::pod::Pod, workloads::Action},
    model::{
        Advice, Blame, FaultSource, FindingKind, NextStep, Reason, RequestKind, Severity, Time, TimeDelta,
        text::to_printable,
    },
};

thresholds! { RequestIgnored:
    AFTER "after" = Duration(TimeDelta::secs(60)), "How long a request may wait; never less than two of the controller's ticks";
}

pub static DETECTOR: Detector = Detector {
    kind: FindingKind::RequestIgnored,
    severity: Severity::Warning,
    check: DetectorCheck::Status(check),
    thresholds: &[&AFTER],
    inhibited_by: &[FindingKind::ControllerDown],
    ends_with_attempt: false,
    during_deletion: true,
    fails_wait: FailsWait::Always,
    runbook: Runbook {
        headline: "The controller has not acted on a request",
        opens_when: "An abort, promote, restart, scale or spec change has not been acted on for 60 s, or for two of the controller's ticks if that is longer. A spec change is acted on once the controller has observed it, and a scale once it is under way. A pause or a gate excuses everything that it is meant to hold back, but never an abort. A deletion counts when a finalizer holds it while no pod is starting or stopping.",
        impact: "Whoever asked saw the command succeed, and believes that it took effect.",
        remediation: "Read the controller's log. Check that the workload is not labelled for another controller instance. If an abort is ignored, go back to the last good release instead.",
        false_positives: "A controller with a very long queue may only be late.",
    },
};

pub fn get_request_timeout(view: &DetectorView) -> TimeDelta {
    view.overrides.get_duration(&AFTER).max(view.assessment.poll_interval + view.assessment.poll_interval)
}

fn check<'a>(view: &'a DetectorView<'a>) -> Option<Signal<'a>> {
    if let Some(since) = view.workload.meta().deletion_timestamp {
        return check_deletion(view, since);
    }
    let assessment = view.assessment;
    let pending_requests = view.state.object.requests.iter().filter(|(kind, _)| match kind {
        // A restart has begun once the first pod is deleted; after that, the `stuck` detector covers it.
        RequestKind::Restart => assessment.hold.is_none() && !assessment.has_restart_begun,
        _ => true,
    });
    let &(kind, since) = pending_requests.min_by_key(|(_, since)| *since)?;
    let describe = move || FindingDescription {
        summary: format!("{} has not acted on the {kind} requested at {} UTC", view.controller(), since.format("%T")),
        cause: match (kind, assessment.blocker) {
            (RequestKind::Restart, _) => {
                Reason::Unknown.to_cause("no pod has been evicted; a PodDisruptionBudget may forbid it")
            }
            (_, Some(blocker)) => blocker.pod.diagnose_unready(view.context.now),
            _ => view.find_cause(),
        },
        impact: view.assess_impact(),
        advice: match kind {
            RequestKind::Abort => {
                let mut revert_steps = view.build_revert_steps();
                revert_steps.iter_mut().take(1).for_each(|step| step.text.insert_str(0, "in place of the abort, "));
                Blame::Controller.to_advice(revert_steps.into_iter().chain([view.build_controller_log_step()]))
            }
            RequestKind::Restart => advise_checking_disruption_budgets(view),
            _ => Blame::Controller.to_advice([view.build_controller_log_step()]),
        },
    };
    Some(Signal::new(Onset::At(since), get_request_timeout(view), describe))
}

pub fn advise_checking_disruption_budgets(view: &DetectorView) -> Advice {
    Blame::Environment.to_advice([NextStep::from_read_command(
        "find the budget that allows no disruption",
        view.context.key.kubectl("get poddisruptionbudgets"),
    )])
}

fn check_deletion<'a>(view: &'a DetectorView<'a>, since: Time) -> Option<Signal<'a>> {
    // The garbage collector's own finalizers wait for the pods.
    let finalizer = view
        .workload
        .meta()
        .finalizers
        .iter()
        .find(|name| !matches!(name.as_str(), "foregroundDeletion" | "orphan"))?;
    let get_startup_deadline =
        |pod: &Pod| (pod.is_live() && !pod.is_ready()).then(|| pod.created_at + stuck::get_progress_deadline(view));
    let busy_until =
        view.assessment.pods().filter_map(|pod| pod.deletion_deadline.or_else(|| get_startup_deadline(pod))).max();
    let describe = move || {
        let controller_message = view
            .get_controller_message()
            .map(|message| format!("; {} says: {message}", view.controller()))
            .unwrap_or_default();
        FindingDescription {
            summary: format!("it was deleted at {} UTC, and is still there", since.format("%T")),
            cause: Reason::Terminating
                .to_cause(format!("finalizer {} holds it{controller_message}", to_printable(finalizer)))
                .with_fault_source(FaultSource::Finalizer),
            impact: view.assess_impact(),
            advice: Blame::Controller.to_advice([view
                .build_step(Action::RemoveFinalizer)
                .unwrap_or_else(|| view.build_describe_step("get the finalizer's controller to finish"))]),
        }
    };
    Some(Signal::new(Onset::At(since.max(busy_until.unwrap_or_default())), get_request_timeout(view), describe))
}
