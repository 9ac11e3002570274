use super::{
    ControllerView, Detector, DetectorCheck, FailsWait, FindingDescription, Onset, Runbook, Signal, thresholds,
    view::format_workload_list,
};
use crate::{
    diagnose::{Impact, find_preceding_upgrade},
    model::{Blame, FindingKind, NextStep, Reason, Severity, ShellCommand, TimeDelta},
};

thresholds! { RolloutStorm:
    ROLLOUTS "rollouts" = Count(3), "How many unexplained rollouts make a storm";
    WINDOW "window" = Duration(TimeDelta::mins(5)), "Within how long; at most an hour";
}

pub static DETECTOR: Detector = Detector {
    kind: FindingKind::RolloutStorm,
    severity: Severity::Warning,
    check: DetectorCheck::Cluster(check),
    thresholds: &[&ROLLOUTS, &WINDOW],
    inhibited_by: &[],
    ends_with_attempt: false,
    during_deletion: false,
    fails_wait: FailsWait::Never,
    runbook: Runbook {
        headline: "One controller is rolling out many workloads for no reason",
        opens_when: "One controller starts three or more unexplained rollouts in 5 min. It is one finding for the cluster, and names the controller's upgrade if there was one.",
        impact: "Every workload doubles its pods and then restarts at once, which can exhaust nodes, quotas and the metrics server that the analyses query.",
        remediation: "Watch capacity and let the rollouts finish. Do not downgrade the controller: the old hashes would start them all again.",
        false_positives: "The controller may react to something that we do not read.",
    },
};

fn check<'a>(view: &'a ControllerView<'a>) -> Option<Signal<'a>> {
    let (min_count, window) = (view.overrides.get_count(&ROLLOUTS), view.overrides.get_duration(&WINDOW));
    let first_index =
        view.unexplained_rollouts.windows(min_count).position(|batch| batch[min_count - 1].0 - batch[0].0 <= window)?;
    let rollouts = &view.unexplained_rollouts[first_index..];
    if !rollouts.iter().any(|(started, is_in_progress, _)| *is_in_progress || view.now - *started < TimeDelta::secs(20))
    {
        return None;
    }
    let describe = move || FindingDescription {
        summary: format!("{} is rolling out workloads in which nothing changed", view.controller),
        cause: find_preceding_upgrade(view.cluster, view.controller, rollouts[0].0)
            .unwrap_or_else(|| Reason::Unknown.to_cause("no upgrade of the controller was seen")),
        impact: Impact {
            users_affected: false,
            text: format!(
                "{} workloads restart their pods at once: {}",
                rollouts.len(),
                format_workload_list(rollouts.iter().map(|(.., key)| *key))
            ),
        },
        advice: Blame::Controller.to_advice([NextStep::from_read_command(
            "let them finish, and do not downgrade, which would start them all again; follow them with",
            ShellCommand::rollout_audit("list"),
        )]),
    };
    Some(Signal::new(Onset::At(rollouts[0].0), TimeDelta(0), describe).with_subject(view.controller.slug.into()))
}
