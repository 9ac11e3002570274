//! Builds the recommended next steps for a finding.

use super::Evidence;
use crate::{
    kubernetes::{
        related::pod::Pod,
        workloads::{Action, FailureKind, GroupRole, PodGroup, SpecEdit, Stage},
    },
    model::{
        Advice, Blame, Cause, Controller, ControllerInstance, FaultSource, NextStep, Reason, ShellCommand, text::quote,
    },
    projection::ClusterState,
};

impl<'a> Evidence<'a> {
    /// The controller-specific steps for `action`. Empty if the action is not possible.
    pub fn build_steps(&self, action: Action) -> Vec<NextStep> {
        self.workload.build_steps(action, &self.context, self.assessment)
    }

    pub fn build_step(&self, action: Action) -> Option<NextStep> {
        self.build_steps(action).into_iter().next()
    }

    pub fn build_describe_step(&self, text: &str) -> NextStep {
        NextStep::from_read_command(
            text,
            self.context.key.kubectl(format_args!("describe {}", self.context.key.workload.to_shell_argument())),
        )
    }

    /// A read-only command that shows more about the fault of `group`.
    pub fn build_inspect_step(&self, group: &PodGroup) -> Option<NextStep> {
        let now = self.context.now;
        let evicted = group.detect_eviction_loop(now).and_then(|_| {
            group.pods.iter().copied().filter(|pod| pod.eviction().is_some()).max_by_key(|pod| pod.created_at)
        });
        let faulty_pods = group.pods.iter().copied().filter(|pod| pod.is_unhealthy(now));
        match evicted.or(faulty_pods.min_by_key(|pod| (pod.find_failure(now).is_none(), &pod.name))) {
            _ if group.create_failure.is_some() => Some(NextStep::from_read_command(
                "",
                self.context.key.kubectl(format_args!("describe {}", group.owner.to_shell_argument())),
            )),
            pod => Some(self.build_pod_inspect_step(pod?)),
        }
    }

    pub fn build_pod_inspect_step(&self, pod: &Pod) -> NextStep {
        let (cause, name) = (
            pod.eviction().map_or_else(|| pod.diagnose_unready(self.context.now), |fault| fault.cause.clone()),
            quote(&pod.name),
        );
        NextStep::from_read_command(
            "",
            match (cause.crashed_container, pod.node()) {
                (Some(crashed), _) => {
                    // Until the container restarts, its current log is that of the crash, and `--previous` may be gone.
                    let has_restarted = pod.fault.as_ref().is_some_and(|fault| fault.crash_recovery.is_some());
                    self.context.key.kubectl(format_args!(
                        "logs {name} -c {}{}",
                        quote(&crashed.container),
                        if has_restarted { " --previous" } else { "" }
                    ))
                }
                (_, Some(node)) if cause.fault_source == Some(FaultSource::Node) => {
                    ShellCommand::kubectl(format_args!("describe node {}", quote(node)))
                }
                _ => self.context.key.kubectl(format_args!("describe pod {name}")),
            },
        )
    }

    /// The blame and next steps for the desired revision failing with `cause`.
    pub fn build_advice(&self, cause: &Cause) -> Advice {
        if self.has_failure(FailureKind::BlockedByOldPods) {
            return Blame::OldRelease.to_advice(self.build_unblocking_steps());
        }
        if let Some((group, inspect_step)) = self.find_failing_rollback_target() {
            return Blame::OldRelease.to_advice([inspect_step
                .with_text(&format!("the rollback waits for revision {}, so get its pods ready", group.revision))]);
        }
        let (blame, inspect_step) = (
            self.assign_blame(cause),
            self.assessment.desired_groups().find_map(|group| self.build_inspect_step(group)),
        );
        let get_any_inspect_step = || {
            inspect_step
                .clone()
                .or_else(|| self.build_inspect_step(self.assessment.previous_group()?))
                .unwrap_or_else(|| self.build_describe_step(""))
        };
        let failed_promotion = self.has_failure(FailureKind::Promotion);
        blame.to_advice(match blame {
            _ if cause.reason == Reason::InvalidSpec => {
                vec![self.build_describe_step(&format!(
                    "fix the spec in {}, or create what it refers to",
                    self.describe_manifest()
                ))]
            }
            Blame::Controller => vec![self.build_controller_log_step()],
            Blame::Strategy if !self.waits_for_old_pods() => {
                vec![get_any_inspect_step().with_text("the old pods are making way; to follow the new one")]
            }
            Blame::Strategy => self.build_strategy_steps(cause.fault_source == Some(FaultSource::VolumeInUse)),
            Blame::Environment if !failed_promotion => self.build_environment_steps(cause, get_any_inspect_step()),
            Blame::Unknown => {
                let mut rollback_steps = self.build_rollback_steps();
                rollback_steps.iter_mut().take(1).for_each(|first_step| first_step.text.insert_str(0, "if it is, "));
                let retry =
                    self.build_steps(Action::Retry).into_iter().map(|retry| retry.with_text("if it is not, try again"));
                [get_any_inspect_step().with_text("find out whether the release is at fault")]
                    .into_iter()
                    .chain(rollback_steps)
                    .chain(retry)
                    .collect()
            }
            _ => match self.build_rollback_steps() {
                steps if steps.is_empty() => {
                    vec![get_any_inspect_step().with_text("the spec is back at the last good release; to follow it")]
                }
                steps => steps
                    .into_iter()
                    .chain(inspect_step.map(|inspect_step| inspect_step.with_text("to see why it fails")))
                    .collect(),
            },
        })
    }

    /// For a revision that the controller has failed because the old pods were unavailable.
    fn build_unblocking_steps(&self) -> Vec<NextStep> {
        let good = self.get_baseline().filter(|baseline| baseline.is_observed_serving).map(|baseline| baseline.release);
        let mut steps = self.build_restore_steps(good.as_ref());
        if steps.is_empty() {
            let mut old_groups = self.assessment.groups.iter().filter(|group| group.role == GroupRole::Previous);
            steps.extend(old_groups.find_map(|group| {
                Some(
                    self.build_inspect_step(group)?
                        .with_text(&format!("get the pods of revision {} ready", group.revision)),
                )
            }));
        }
        // If the spec is the good release, restoring the old pods to it completes the rollback.
        if !good.is_some_and(|good| self.is_desired_release(&good)) {
            let order = if steps.is_empty() { "" } else { "then " };
            let text =
                format!("{order}start the release again, because {} does not retry it by itself", self.controller());
            steps.extend(self.build_steps(Action::Retry).into_iter().map(|retry| retry.with_text(&text)));
        }
        if steps.is_empty() {
            vec![self.build_describe_step("the old pods are recovering; to follow them")]
        } else {
            steps
        }
    }

    /// The revision that a rollback returns to, if its pods are also faulty, and a step to inspect them.
    fn find_failing_rollback_target(&self) -> Option<(&PodGroup<'a>, NextStep)> {
        if self.report.stage != Stage::RolledBack || self.assessment.failure.as_ref()?.kind == FailureKind::Promotion {
            return None;
        }
        let retained_groups =
            self.assessment.groups.iter().filter(|group| group.role == GroupRole::Previous && group.leftover.is_none());
        let blocks_rollback = |group: &&PodGroup| {
            group.count_ready() == 0
                || self.assessment.desired_groups().any(|failed| failed.live_pods().next().is_some())
        };
        retained_groups.filter(blocks_rollback).find_map(|group| Some((group, self.build_inspect_step(group)?)))
    }

    fn build_strategy_steps(&self, is_volume_conflict: bool) -> Vec<NextStep> {
        let Some(SpecEdit { description: words, patch }) = self.workload.build_no_surge_edit(is_volume_conflict) else {
            return Vec::new();
        };
        let conflict =
            if is_volume_conflict { "an old pod holds the volume" } else { "the old pods leave no node for a new one" };
        let alternative = if is_volume_conflict { "" } else { "make room on another node or, " };
        let cost = if is_volume_conflict || self.assessment.size <= 1 { "a short outage" } else { "one pod less" };
        let text = format!(
            "{conflict}, so every release will hang like this; {alternative}at the cost of {cost} in each, set {words} in {}",
            self.describe_manifest()
        );
        vec![if self.get_manifest_owner().is_some() {
            NextStep::from_text(text)
        } else {
            self.context.build_patch_step(&text, patch)
        }]
    }

    pub fn build_environment_steps(&self, cause: &Cause, inspect_step: NextStep) -> Vec<NextStep> {
        let remedy = match (cause.fault_source, cause.reason) {
            (Some(FaultSource::Node), _) => "repair or remove the node",
            (Some(FaultSource::Finalizer), _) => "get the finalizer's controller to finish",
            (Some(FaultSource::Quota), _) => "raise the quota, or free some of it",
            (Some(FaultSource::AdmissionWebhook), _) => "get the admission webhook to accept the pods",
            (Some(FaultSource::Config), _) => "restore the ConfigMap, Secret or key that is missing",
            (Some(FaultSource::MetricsServer), _) => "check the metrics server and the query of the analysis",
            (_, Reason::Analysis) => "get the analysis to run",
            (_, Reason::ImagePull) => "check the registry, and that it still has the image",
            (_, Reason::Unschedulable) => "make room, or add a node",
            (_, Reason::Volume) => "check the volume",
            _ => "look for what changed around it, such as its config or a service that it needs",
        };
        let inspect_step = match cause.fault_source {
            Some(FaultSource::Quota) => {
                NextStep::from_read_command("", self.context.key.kubectl("describe resourcequota"))
            }
            _ => inspect_step,
        };
        let retry =
            self.build_steps(Action::Retry).into_iter().map(|retry| retry.with_text("once that is done, try again"));
        [inspect_step.with_text(&format!("nothing points to the release, so a rollback would not help; {remedy}"))]
            .into_iter()
            .chain(retry)
            .collect()
    }

    pub fn build_controller_log_step(&self) -> NextStep {
        build_controller_log_step(self.cluster, self.controller())
    }
}

pub fn build_controller_log_step(cluster: &ClusterState, controller: Controller) -> NextStep {
    let observed = cluster.controllers.iter().find(|observed| observed.instance.controller == controller);
    match (observed.map(|observed| &observed.instance), controller.image) {
        // Without the container's name, a sidecar's log would be shown.
        (Some(ControllerInstance { deployment, container, .. }), _) => NextStep::from_read_command(
            "read the controller's log",
            deployment.kubectl(format_args!(
                "logs {} -c {} --tail=200",
                deployment.workload.to_shell_argument(),
                quote(container)
            )),
        ),
        (None, Some(image)) => NextStep::from_read_command(
            "find the controller and read its log",
            ShellCommand::kubectl("get pods -A").pipe_to(&format!("grep {image}")),
        ),
        (None, None) => NextStep::from_read_command(
            "check that kube-controller-manager runs",
            ShellCommand::kubectl("get leases -n kube-system"),
        ),
    }
}
