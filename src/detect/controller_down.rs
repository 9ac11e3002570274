use super::{
    ControllerView, Detector, DetectorCheck, DetectorView, FailsWait, FindingDescription, Onset, Runbook, Signal,
    thresholds, view::format_workload_list,
};
use crate::{
    diagnose::{Impact, build_controller_log_step},
    kubernetes::related::pod::Pod,
    model::{Blame, Cause, Controller, FindingKind, NextStep, Reason, Severity, Time, TimeDelta, text::format_count},
};

thresholds! { ControllerDown:
    AFTER "after" = Duration(TimeDelta::secs(60)), "How long its Deployment must have had no ready pod";
    WORKLOADS "workloads" = Count(3), "How many workloads it must ignore at once";
}

pub static DETECTOR: Detector = Detector {
    kind: FindingKind::ControllerDown,
    severity: Severity::Warning,
    check: DetectorCheck::Cluster(check),
    thresholds: &[&AFTER, &WORKLOADS],
    inhibited_by: &[],
    ends_with_attempt: false,
    during_deletion: false,
    fails_wait: FailsWait::Always,
    runbook: Runbook {
        headline: "A rollout controller is not running, or not working",
        opens_when: "A controller that has workloads, and whose Deployment we can see, has had no ready pod for 60 s; or a controller has done nothing since three of its workloads got requests that it ignores. A workload that it has never reported on counts only if all are ignored. It is one finding for the cluster.",
        impact: "Running pods go on serving, but no release, abort or rollback happens, and a canary keeps the share of traffic that it has.",
        remediation: "Get the controller running again. The waiting rollouts then go on by themselves.",
        false_positives: "The Deployment is recognised by its image, whose last path element is `argo-rollouts`, `flagger` or `kubeblocks`. A controller that runs outside the cluster may have replaced it.",
    },
};

fn check<'a>(view: &'a ControllerView<'a>) -> Option<Signal<'a>> {
    let (controller, pending_duration) = (view.controller, view.overrides.get_duration(&AFTER));
    let outage = view.find_outage();
    let ignored_since =
        view.ignored_requests.get(view.overrides.get_count(&WORKLOADS) - 1).map(|(due, _)| *due - pending_duration);
    let since = outage.map(|(_, (since, ..))| *since).into_iter().chain(ignored_since).min()?;
    let describe = move || FindingDescription {
        summary: match outage {
            Some((key, _)) => format!("{controller} is down: {key} has no ready pod"),
            None => format!("{controller} is ignoring several workloads at once"),
        },
        cause: outage.map_or_else(
            || Reason::Unknown.to_cause("it is stopped, has lost its lease, or does not watch these namespaces"),
            |(_, (_, cause, _))| cause.clone(),
        ),
        impact: Impact {
            users_affected: false,
            text: match view.ignored_requests.len() {
                0 => format!(
                    "running pods still serve, but none of its {} can roll out or back",
                    format_count(view.workload_count, "workload")
                ),
                _ => format!(
                    "running pods still serve, but changes wait: {}",
                    format_workload_list(view.ignored_requests.iter().map(|(_, key)| *key))
                ),
            },
        },
        advice: Blame::Controller.to_advice(outage.map_or_else(
            || vec![build_controller_log_step(view.cluster, controller)],
            |(_, (.., steps))| steps.clone(),
        )),
    };
    Some(Signal::new(Onset::At(since), pending_duration, describe).with_subject(controller.slug.into()))
}

/// A controller's own Deployment.
#[derive(Clone, PartialEq)]
pub struct ControllerHealth {
    pub controller: Controller,
    pub size: u32,
    pub outage: Option<ControllerOutage>,
}

/// The start time, the cause and the remediation steps.
pub type ControllerOutage = (Time, Cause, Vec<NextStep>);

impl ControllerHealth {
    pub fn from_view(controller: Controller, view: &DetectorView, previous: Option<&Self>) -> Self {
        let (key, size) = (view.context.key, view.assessment.size);
        let outage = (!view.assessment.pods().any(Pod::is_ready)
            && (previous.is_some() || view.workload.counts().ready == 0))
            .then(|| {
                let previous_since =
                    previous.map(|previous| previous.outage.as_ref().map_or(view.context.now, |(since, ..)| *since));
                let inferred_since = view
                    .assessment
                    .pods()
                    .map(|pod| pod.readiness_changed_at)
                    .max()
                    .or(view.workload.meta().get_status_write_time());
                let since = previous_since.or(inferred_since).unwrap_or(view.context.now);
                match size {
                    0 => (
                        since,
                        Reason::ConfigError.to_cause("it is scaled to zero"),
                        vec![view.context.build_write_step(
                            "",
                            key.kubectl(format_args!(
                                "scale {} --current-replicas=0 --replicas=1",
                                key.workload.to_shell_argument()
                            )),
                        )],
                    ),
                    _ => (since, view.find_cause(), view.build_advice(&view.find_cause()).steps),
                }
            });
        Self { controller, size, outage }
    }
}
