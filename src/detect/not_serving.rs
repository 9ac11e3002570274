use super::{
    Detector, DetectorCheck, DetectorView, FailsWait, FindingDescription, Onset, Runbook, Signal, stuck, thresholds,
};
use crate::{
    diagnose::Impact,
    kubernetes::related::pod::Pod,
    model::{BLAME_WINDOW, Blame, FindingKind, NextStep, Reason, SETTLE_DELAY, Severity, Time, TimeDelta, Trigger},
};

thresholds! { NotServing:
    AFTER "after" = Duration(TimeDelta::secs(60)), "How long there must have been no ready pod";
}

pub static DETECTOR: Detector = Detector {
    kind: FindingKind::NotServing,
    severity: Severity::Critical,
    check: DetectorCheck::Pods(check),
    thresholds: &[&AFTER],
    inhibited_by: &[],
    ends_with_attempt: false,
    during_deletion: false,
    fails_wait: FailsWait::UnlessPreexisting,
    runbook: Runbook {
        headline: "A rollout left no ready pod where traffic goes",
        opens_when: "A workload that was serving has had no ready pod behind its Service for 60 s, during a rollout or rollback or in the 30 min after, or after its Rollout or Canary was deleted. With no Service, all its pods count. A Service that has lost the named port or the label that it needs reaches no pod. One with a cluster IP and `publishNotReadyAddresses` also reaches running pods that are unready. Being scaled to zero is no fault. Planned downtime (`Recreate`, a single stateful pod) counts only once its pods fail or its deadline passes.",
        impact: "This is an outage, and the rollout is the likely cause.",
        remediation: "Follow the finding's steps; they go back to the last good release if the release is to blame. After a Rollout or Canary was deleted, scale up the Deployment that it left at zero, and check that its Service still exists.",
        false_positives: "Traffic may reach the pods by some way other than a Service's selector.",
    },
};

/// How much longer than other faults a planned restart may wait for a node or a volume.
const SCHEDULING_GRACE_PERIOD: TimeDelta = TimeDelta::mins(4);

fn check<'a>(view: &'a DetectorView<'a>) -> Option<Signal<'a>> {
    let (assessment, state) = (view.assessment, view.state);
    let (pending_duration, is_open) = (view.overrides.get_duration(&AFTER), view.is_open(FindingKind::NotServing, ""));
    if view.replicas.serving > 0 || view.served_by_others {
        return None;
    }
    if let Some((since, _)) =
        state.abandoned.as_deref().filter(|(since, _)| is_open || view.context.now <= *since + BLAME_WINDOW)
    {
        return Some(Signal::new(Onset::At(*since), pending_duration, move || describe_abandoned_workload(view)));
    }
    // If it was never observed serving, require an earlier revision and a fault.
    let was_never_observed_serving = state.object.down_since.is_none();
    let had_predecessor = state.attempt.as_ref()?.trigger == Trigger::FirstObserved
        && (assessment.previous_group().is_some() || view.revision().parse().is_ok_and(|number: u16| number > 1));
    // A terminating pod stops serving before its Ready condition changes.
    let get_changed_at = |pod: &Pod| {
        pod.deletion_deadline
            .map_or(pod.readiness_changed_at, |end| end.min(view.context.now).max(pod.readiness_changed_at))
    };
    let last_change = if had_predecessor { assessment.pods().map(get_changed_at).max() } else { None };
    let down_since = state
        .object
        .down_since
        .or(last_change)
        .filter(|down_since| assessment.size > 0 && (is_open || view.is_near_rollout(*down_since)))?;
    // A status that lags its pods can end the attempt just as the last pod terminates.
    let in_attempt = state.attempt.as_ref()?.ended_at.is_none_or(|ended| down_since <= ended + SETTLE_DELAY);
    let unreachable = view.find_unreachable_cause();
    let is_explained = unreachable.as_ref().is_some_and(|(_, by_release)| *by_release);
    let is_planned = !is_explained && (was_never_observed_serving || (assessment.planned_downtime && in_attempt));
    let since = if is_planned && !is_open {
        down_since.max(get_planned_downtime_end(view, down_since, pending_duration))
    } else {
        down_since
    };
    let describe = move || {
        let summary = format!("no pod has been ready to take traffic since {} UTC", down_since.format("%T"));
        let pod_cause = assessment
            .groups
            .iter()
            .rev()
            .filter_map(|group| view.find_group_cause(group))
            .min_by_key(|cause| cause.reason);
        match (pod_cause, unreachable.clone()) {
            (Some(cause), _) if !is_explained => view.build_description(summary, cause),
            (_, Some((cause, true))) => {
                FindingDescription { advice: view.build_service_advice(), ..view.build_description(summary, cause) }
            }
            (_, Some((cause, false))) => {
                let inspect_step = NextStep::from_read_command(
                    "correct the Service's selector, or the pods' labels",
                    view.context.key.kubectl("get services -o wide"),
                );
                FindingDescription {
                    advice: Blame::Unknown.to_advice([inspect_step]),
                    ..view.build_description(summary, cause)
                }
            }
            (_, None) => view.build_description(summary, view.find_cause()),
        }
    };
    Some(Signal::new(Onset::At(since), pending_duration, describe))
}

/// When planned downtime starts to count, such that it is due no later than the deadline.
fn get_planned_downtime_end(view: &DetectorView, down_since: Time, pending_duration: TimeDelta) -> Time {
    let assessment = view.assessment;
    let faults = assessment.groups.iter().flat_map(|group| {
        group.live_pods().filter_map(|pod| pod.find_failure(view.context.now)).chain(&group.create_failure)
    });
    let failure_times = faults.filter(|fault| fault.crash_recovery.is_none()).map(|fault| {
        fault.since + if fault.cause.reason.is_transient() { SCHEDULING_GRACE_PERIOD } else { TimeDelta(0) }
    });
    let deadline = (down_since + stuck::get_progress_deadline(view)).max(assessment.grace_until.unwrap_or_default());
    let failed_at = assessment.failure.as_ref().map(|failure| failure.since);
    failure_times
        .chain(failed_at.into_iter().chain([deadline]).map(|time| time - pending_duration))
        .min()
        .unwrap_or(down_since)
}

fn describe_abandoned_workload(view: &DetectorView) -> FindingDescription {
    let (key, state) = (view.context.key, view.state);
    let parent: String = state.linked_objects.last().iter().map(ToString::to_string).collect();
    let is_parked = view.assessment.size == 0;
    FindingDescription {
        summary: format!("{parent} was deleted, and nothing serves in its place"),
        cause: if is_parked {
            Reason::ConfigError.to_cause(format!("{parent} took its pods with it and left {} at zero", key.workload))
        } else {
            view.find_cause()
        },
        impact: Impact { users_affected: true, text: "no ready pod where traffic goes".into() },
        advice: Blame::Environment.to_advice(match is_parked && view.workload.size().is_some() {
            true => vec![
                view.context.build_write_step(
                    "start it again, and then give it the size that it needs",
                    key.kubectl(format_args!(
                        "scale {} --current-replicas=0 --replicas=1",
                        key.workload.to_shell_argument()
                    )),
                ),
                NextStep::from_read_command("then check that its Service still exists", key.kubectl("get services")),
            ],
            false => vec![view.build_describe_step("")],
        }),
    }
}
