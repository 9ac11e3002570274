//! The kubectl commands for the built-in kinds.

use super::{
    stateful_set::extract_hash,
    wire::{DaemonSet, Deployment, StatefulSet},
};
use crate::{
    kubernetes::{
        related::pod::Pod,
        workloads::{
            Action, Assessment, Context,
            groups::{build_delete_old_pod_step, build_delete_pod_step},
        },
    },
    model::{NextStep, ServedRelease, text::quote},
};

const DELETE_AFTER_REVERT_TEXT: &str = "then, as a revert does not replace this pod";

fn build_rollout_step(text: &str, verb: &str, flag: &str, context: &Context) -> NextStep {
    context.build_write_step(
        text,
        context.key.kubectl(format_args!("rollout {verb} {}{flag}", context.key.workload.to_shell_argument())),
    )
}

pub fn build_deployment_steps(
    deployment: &Deployment,
    action: Action,
    context: &Context,
    assessment: &Assessment,
) -> Vec<NextStep> {
    let build_resume_step = |text| deployment.spec.paused.then(|| build_rollout_step(text, "resume", "", context));
    match action {
        Action::Undo(release) => {
            let Some(revision) = assessment.find_release_revision(release) else { return Vec::new() };
            let undo = build_rollout_step("", "undo", &format!(" --to-revision={revision}"), context);
            build_resume_step("kubectl cannot roll back while it is paused, so first")
                .into_iter()
                .chain([undo])
                .collect()
        }
        Action::Resume => build_resume_step("").into_iter().collect(),
        _ => Vec::new(),
    }
}

/// Only the ControllerRevision has the number that `undo` takes, and we do not read those.
fn build_undo_steps_by_hash(
    release: &ServedRelease,
    history_limit: Option<u32>,
    context: &Context,
    assessment: &Assessment,
) -> Vec<NextStep> {
    let has_pods = assessment.groups.iter().any(|group| group.hash == release.hash);
    if release.hash.is_empty() || (history_limit == Some(0) && !has_pods) {
        return Vec::new();
    }
    // A StatefulSet's pods have the whole name in their label.
    let name = format!("{}-{}", context.key.workload.name, extract_hash(&release.hash));
    let revision_query =
        context.key.kubectl(format_args!("get controllerrevision {} -o 'jsonpath={{.revision}}'", quote(&name)));
    let undo = context.key.kubectl(format_args!("rollout undo {}", context.key.workload.to_shell_argument()));
    vec![context.build_write_step("", undo.add_substitution("--to-revision=", revision_query))]
}

pub fn build_stateful_set_steps(
    set: &StatefulSet,
    action: Action,
    context: &Context,
    assessment: &Assessment,
) -> Vec<NextStep> {
    let replaces_unready =
        set.spec.pod_management_policy == "Parallel" && set.spec.update_strategy.get_on_delete_hold().is_none();
    match action {
        Action::Undo(release) => {
            build_undo_steps_by_hash(release, set.spec.revision_history_limit, context, assessment)
        }
        Action::ReplaceFailedPods if !replaces_unready => assessment
            .find_failed_pod()
            .map(|pod| build_delete_pod_step(context, DELETE_AFTER_REVERT_TEXT, pod))
            .into_iter()
            .collect(),
        Action::ReplaceOldPod(pod) => build_replace_old_pod_steps(set, pod, context),
        _ => Vec::new(),
    }
}

/// Below the partition, or with no `rollingUpdate` at all, a deleted pod comes back on `currentRevision`.
fn build_replace_old_pod_steps(set: &StatefulSet, pod: &Pod, context: &Context) -> Vec<NextStep> {
    let (strategy, delete) = (&set.spec.update_strategy, build_delete_old_pod_step(context, pod));
    let ordinal = pod
        .name
        .rsplit('-')
        .next()
        .and_then(|ordinal| ordinal.parse::<u32>().ok())
        .unwrap_or(0)
        .saturating_sub(set.spec.ordinals.start);
    let partition =
        strategy.partition().and_then(|partition| partition.resolve_count(set.spec.replicas.unwrap_or(1))).unwrap_or(0);
    if set.status.current_revision == set.status.update_revision {
        vec![delete]
    } else if ordinal < partition {
        vec![NextStep::from_text(format!(
            "it is below partition {partition}, so it would come back on its old revision: get it ready, or lower the partition to {ordinal} first"
        ))]
    } else if strategy.name == "RollingUpdate" && strategy.rolling_update.is_none() {
        let explanation = "without updateStrategy.rollingUpdate it would come back on its old revision, so first";
        vec![
            context.build_patch_step(explanation, r#"{"spec":{"updateStrategy":{"rollingUpdate":{"partition":0}}}}"#),
            delete,
        ]
    } else {
        vec![delete]
    }
}

pub fn build_daemon_set_steps(
    set: &DaemonSet,
    action: Action,
    context: &Context,
    assessment: &Assessment,
) -> Vec<NextStep> {
    match action {
        Action::Undo(release) => {
            build_undo_steps_by_hash(release, set.spec.revision_history_limit, context, assessment)
        }
        Action::ReplaceFailedPods if set.spec.update_strategy.get_on_delete_hold().is_some() => assessment
            .find_failed_pod()
            .map(|pod| build_delete_pod_step(context, DELETE_AFTER_REVERT_TEXT, pod))
            .into_iter()
            .collect(),
        Action::ReplaceOldPod(pod) => vec![build_delete_old_pod_step(context, pod)],
        _ => Vec::new(),
    }
}
