use super::{
    Detector, DetectorCheck, DetectorView, FailsWait, FindingDescription, Onset, OpenCondition, Runbook, Signal,
    thresholds,
};
use crate::{
    kubernetes::workloads::{Action, GroupRole, PodGroup},
    model::{Advice, BLAME_WINDOW, Blame, FindingKind, Kind, Severity, TimeDelta},
};

thresholds! { RevisionFailing:
    AFTER "after" = Duration(TimeDelta::secs(60)), "How long pods must have failed for one cause";
    WAITING "waiting" = Duration(TimeDelta::mins(5)), "The same for pods that wait for a node, a volume or a sandbox";
}

pub static DETECTOR: Detector = Detector {
    kind: FindingKind::RevisionFailing,
    severity: Severity::Warning,
    check: DetectorCheck::Revision(check),
    thresholds: &[&AFTER, &WAITING],
    inhibited_by: &[],
    ends_with_attempt: false,
    during_deletion: false,
    fails_wait: FailsWait::OfDesiredRevision,
    runbook: Runbook {
        headline: "The pods of a new revision are failing",
        opens_when: "Pods of a revision that is rolling out, or did in the last 30 min, have failed for one cause for 60 s, or for 5 min if they wait for a node or a volume. Init containers and sidecars count, and so do pods that quota or admission refuses. Evictions count once a pod that replaced an evicted one is evicted too. Pods that are merely unready are left to `stuck`.",
        impact: "The controller will wait out its deadline, ten minutes by default, and may then leave the pods as they are.",
        remediation: "The cause names the image, exit code, missing key or scheduler's reason. If the release is to blame, go back to the last good one. Otherwise mend what the finding names.",
        false_positives: "An application may crash on purpose until a dependency is up, and a cluster autoscaler may need more than five minutes. Raise the times for that workload.",
    },
};

fn check<'a>(view: &'a DetectorView<'a>, group: &'a PodGroup<'a>) -> Option<Signal<'a>> {
    let (state, now) = (view.state, view.context.now);
    // After the daemon restarts, a pod's status shows only the last crash of the open finding's crash loop.
    let is_open = view.is_open(FindingKind::RevisionFailing, group.finding_subject());
    let between_crashes = group
        .live_pods()
        .filter_map(|pod| pod.fault.as_deref())
        .filter(|fault| is_open && fault.crash_recovery.is_some_and(|running_again| now <= running_again.until));
    let fault_timings = group.collect_faults(now).chain(between_crashes.cloned()).map(|fault| {
        // A replacement pod inherits the recorded start time of the fault.
        let recorded = state.object.faults.iter().find(|recorded_fault| {
            recorded_fault.revision == group.revision && recorded_fault.cause.reason == fault.cause.reason
        });
        let since = recorded.map_or(fault.since, |recorded_fault| recorded_fault.since.min(fault.since));
        let pending_duration =
            view.overrides.get_duration(if fault.cause.reason.is_transient() { &WAITING } else { &AFTER });
        let is_unconfirmed = fault.crash_recovery.is_some() && fault.last_confirmed_at(now) < since + pending_duration;
        (is_unconfirmed, since + pending_duration, since, pending_duration)
    });
    let (is_unconfirmed, _, since, pending_duration) = fault_timings.min()?;
    let rolled_out = state
        .earlier_attempts
        .iter()
        .any(|attempt| attempt.revision == group.revision && now <= attempt.ended_at + BLAME_WINDOW);
    let is_new =
        group.owner.kind == Kind::REPLICA_SET && group.created.is_some_and(|created| now <= created + BLAME_WINDOW);
    let is_recent_revision = (group.role == GroupRole::Desired && view.is_near_rollout(now)) || rolled_out || is_new;
    if !is_recent_revision && !is_open {
        return None;
    }
    let describe = move || {
        let summary = format!(
            "pods of revision {} {}",
            group.revision,
            if group.create_failure.is_some() { "cannot be created" } else { "are failing" }
        );
        let description =
            view.build_description(summary, view.find_group_cause(group).unwrap_or_else(|| view.find_cause()));
        if group.role == GroupRole::Desired {
            description
        } else {
            FindingDescription { advice: advise_for_previous_revision(view, group), ..description }
        }
    };
    Some(Signal {
        open_condition: if is_unconfirmed { OpenCondition::KeepOpenOnly } else { OpenCondition::Unrestricted },
        ..Signal::new(Onset::At(since), pending_duration, describe).with_revision(group)
    })
}

/// Advice for a previous revision, whose pods are removed when the current update replaces them.
fn advise_for_previous_revision(view: &DetectorView, group: &PodGroup) -> Advice {
    let rollback_target = view
        .get_baseline()
        .filter(|baseline| baseline.is_observed_serving && view.is_desired_release(&baseline.release));
    let finish_step = rollback_target.and_then(|baseline| view.build_step(Action::FinishRollback(&baseline.release)));
    let blocker = view.assessment.blocker.filter(|blocker| group.pods.iter().any(|pod| pod.name == blocker.pod.name));
    let replace_steps = blocker.map(|blocker| view.build_steps(Action::ReplaceOldPod(blocker.pod))).unwrap_or_default();
    let inspect_step = view
        .build_inspect_step(group)
        .unwrap_or_else(|| view.build_describe_step(""))
        .with_text("it is no longer the wanted revision; to see why it fails");
    let blame = view
        .state
        .get_finding(FindingKind::RevisionFailing, group.finding_subject())
        .map_or(Blame::OldRelease, |open_finding| open_finding.blame);
    blame.to_advice(finish_step.into_iter().chain(replace_steps).chain([inspect_step]))
}
