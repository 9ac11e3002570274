use super::{Detector, DetectorCheck, DetectorView, FailsWait, FindingDescription, Onset, Runbook, Signal, thresholds};
use crate::{
    config::DetectorOverrides,
    diagnose::{Impact, find_group_cause},
    kubernetes::{
        related::pod::PodState,
        workloads::{Action, Context, GroupRole, Leftover, LeftoverReason, PodGroup, Stage, Traffic},
    },
    model::{Blame, ClusterGuard, FindingKind, NextStep, Reason, Severity, Time, TimeDelta, text::format_count},
};

thresholds! { OrphanedReplicas:
    AFTER "after" = Duration(TimeDelta::mins(2)), "How long the pods may stay, beyond any delay in the spec";
}

pub static DETECTOR: Detector = Detector {
    kind: FindingKind::OrphanedReplicas,
    severity: Severity::Warning,
    check: DetectorCheck::Revision(check),
    thresholds: &[&AFTER],
    inhibited_by: &[],
    ends_with_attempt: false,
    during_deletion: false,
    fails_wait: FailsWait::Never,
    runbook: Runbook {
        headline: "Pods that should be gone are still there",
        opens_when: "Pods of a failed, aborted, superseded or ownerless revision, or of a Deployment that should be parked at zero, remain 2 min beyond any delay in the spec. The last good revision is not superseded until the update has replaced it. A missed deadline counts only if an abort would remove the pods, so never for a Deployment or a first deploy. A ReplicaSet that outlives its workload counts if its pods fail.",
        impact: "They hold resources and may consume from queues. If a Service selects them, a failing one goes live the moment that it recovers.",
        remediation: "For a failed revision, roll back or abort, and the controller removes the pods. For any other, remove them with the command in the finding.",
        false_positives: "Someone may be keeping the pods to debug them. Mute the workload meanwhile.",
    },
};

fn check<'a>(view: &'a DetectorView<'a>, group: &'a PodGroup<'a>) -> Option<Signal<'a>> {
    // A briefly ready pod clears the controller's deadline condition, and postpones the next one.
    let is_still_failing = || {
        group.role == GroupRole::Desired
            && view.is_still_failed()
            && view.report.stage != Stage::RolledBack
            && view.assessment.hold.is_none()
            && view.find_group_cause(group).is_some()
    };
    let retained_leftover = match view.state.get_finding(FindingKind::OrphanedReplicas, group.finding_subject()) {
        Some(open_finding) if is_still_failing() => {
            Some(Leftover { reason: LeftoverReason::Failed, since: open_finding.since })
        }
        _ => None,
    };
    let (Leftover { reason: discard_reason, since }, now) = (group.leftover.or(retained_leftover)?, view.context.now);
    // `rollout-failed` covers pods kept after a missed deadline. They are orphans only if an abort would remove them.
    let at_deadline = discard_reason == LeftoverReason::Failed && view.report.stage != Stage::RolledBack;
    if at_deadline && view.build_step(Action::Abort).is_none() {
        return None;
    }
    let live_count = group.live_pods().count();
    let overdue_pod = group
        .pods
        .iter()
        .filter(|pod| pod.is_overdue(now) && pod.state != PodState::Finished)
        .min_by_key(|pod| (pod.deletion_deadline, &pod.name));
    let since = if live_count > 0 { since } else { since.max(overdue_pod?.deletion_deadline?) };
    let describe = move || {
        let pods =
            if live_count > 0 { live_count } else { group.pods.iter().filter(|pod| pod.is_overdue(now)).count() };
        let (serving, is_still_desired) = (view.count_serving(group), group.role == GroupRole::Desired);
        let pod_status = match (serving, group.count_ready() as usize) {
            _ if live_count == 0 => "stuck terminating",
            (0, ready) if ready == live_count => "running, with no traffic",
            (0, _)
                if view.replicas.revisions.iter().any(|count| count.revision == group.revision)
                    && (is_still_desired || matches!(view.assessment.traffic, Traffic::AnyService)) =>
            {
                "failing, and could still go live"
            }
            (0, _) => "failing",
            _ => "taking traffic",
        };
        let cause = view
            .find_group_cause(group)
            .unwrap_or_else(|| Reason::LeftBehind.to_cause(format!("nothing has scaled {} down", group.owner)));
        let build_command = |verb: &str, flag: &str| {
            view.context.key.kubectl(format_args!("{verb} {}{flag}", group.owner.to_shell_argument()))
        };
        FindingDescription {
            summary: match discard_reason {
                LeftoverReason::Parked => {
                    format!(
                        "{} should be parked at zero but has {}, {pod_status}",
                        group.owner,
                        format_count(pods, "pod")
                    )
                }
                _ => format!(
                    "{discard_reason} revision {} still has {}, {pod_status}",
                    group.revision,
                    format_count(pods, "pod")
                ),
            },
            impact: match serving {
                0 => view.assess_impact(),
                _ => Impact {
                    users_affected: true,
                    text: format!("part of the traffic goes to it: {}", view.replicas.format_serving()),
                },
            },
            advice: match (overdue_pod, discard_reason) {
                (Some(pod), _) if live_count == 0 => {
                    Blame::Environment.to_advice(view.build_environment_steps(&cause, view.build_pod_inspect_step(pod)))
                }
                _ if serving > 0
                    && serving == view.replicas.serving
                    && !matches!(discard_reason, LeftoverReason::Failed | LeftoverReason::Aborted) =>
                {
                    Blame::Unknown.to_advice([view.build_describe_step(
                        "only these pods serve, so get the wanted ones ready before you remove them",
                    )])
                }
                (_, LeftoverReason::Parked) => Blame::Environment.to_advice([view.context.build_write_step(
                    format!("remove replicas in {}, then", view.describe_manifest()),
                    build_command("scale", " --replicas=0"),
                )]),
                (_, LeftoverReason::Failed | LeftoverReason::Aborted) => view.build_advice(&view.find_cause()),
                _ => Blame::Controller.to_advice([view.context.build_write_step("", build_command("delete", ""))]),
            },
            cause,
        }
    };
    let signal = Signal::new(Onset::At(since), view.overrides.get_duration(&AFTER), describe).with_revision(group);
    // One command parks a Deployment, however many revisions it runs.
    Some(if discard_reason == LeftoverReason::Parked {
        signal.with_subject(group.owner.to_string().into())
    } else {
        signal
    })
}

/// Checks the ReplicaSets of a deleted workload. Healthy ones are skipped: they may be awaiting adoption.
pub fn check_deleted_workload<'a>(
    context: &Context<'a>,
    deleted_at: Option<Time>,
    overrides: &DetectorOverrides,
) -> Vec<(FindingKind, Signal<'a>)> {
    let (key, now) = (context.key, context.now);

    let signals =
        context.group_replica_sets(&key.workload, |_| false).into_iter().filter_map(|(replica_set, group)| {
            let since = group.collect_faults(now).map(|fault| fault.since).min()?.max(deleted_at.unwrap_or_default());
            let (cause, id, ready) = (find_group_cause(&group, now)?, group.owner.clone(), group.count_ready());
            let summary = format!(
                "it no longer exists, but {id} is left with {}, failing",
                format_count(group.live_pods().count(), "pod")
            );
            let describe = move || FindingDescription {
                summary: summary.clone(),
                cause: cause.clone(),
                impact: Impact {
                    users_affected: false,
                    text: "nothing manages these pods, and they hold resources".into(),
                },
                advice: Blame::Environment.to_advice([match ready {
                    // If the owner reference remains, the workload may only be missing from the input.
                    0 if let Some(uid) = &replica_set.uid => NextStep::from_write_command(
                        "",
                        ClusterGuard::new(&id.to_workload_key(&key.namespace), uid),
                        key.kubectl(format_args!("delete {}", id.to_shell_argument())),
                    ),
                    _ => NextStep::from_read_command(
                        "create the workload again, or delete this once you know that nothing needs it",
                        key.kubectl(format_args!("describe {}", id.to_shell_argument())),
                    ),
                }]),
            };
            Some((
                DETECTOR.kind,
                Signal::new(Onset::At(since), overrides.get_duration(&AFTER), describe).with_revision(&group),
            ))
        });
    signals.collect()
}
