//! The commands for a Rollout.

use super::wire::Rollout;
use crate::{
    kubernetes::workloads::{Action, Assessment, Context},
    model::{NextStep, text},
};

pub fn build_steps(rollout: &Rollout, action: Action, context: &Context, assessment: &Assessment) -> Vec<NextStep> {
    let (status, strategy) = (&rollout.status, &rollout.spec.strategy);
    let build_plugin_command = |verb: &str, flag: &str| {
        context.key.kubectl(format_args!("argo rollouts {verb} {}{flag}", text::quote(&rollout.metadata.name)))
    };
    let build_plugin_step =
        |text: &str, verb: &str, flag: &str| context.build_write_step(text, build_plugin_command(verb, flag));
    // `promote --full` acts on whichever revision the controller has observed, so it must first wait for `hash`.
    let build_full_promote_step = |text: &str, hash: &str| {
        let is_current = context.key.build_field_wait("status.currentPodHash", hash);
        context.build_write_step(text, is_current.and_then(build_plugin_command("promote", " --full")))
    };
    let has_steps =
        strategy.blue_green.is_some() || strategy.canary.as_ref().is_some_and(|canary| !canary.steps.is_empty());
    let mid_update = !rollout.is_promoted() && !status.stable.is_empty();
    let has_stable_metadata = strategy.canary.as_ref().is_some_and(|canary| canary.stable_metadata.is_some())
        || strategy.blue_green.as_ref().is_some_and(|blue_green| blue_green.active_metadata.is_some());
    let step = match action {
        // `undo` copies the template with `stableMetadata` or `activeMetadata`, which makes it a new release.
        Action::Undo(release) if has_stable_metadata && release.hash == status.stable => None,
        Action::Undo(release) => assessment
            .find_release_revision(release)
            .map(|revision| build_plugin_step("", "undo", &format!(" --to-revision={revision}"))),
        Action::Abort if mid_update && !status.abort => Some(build_plugin_step("", "abort", "")),
        // With no pause condition to clear, `promote` also skips the current step.
        Action::Resume if rollout.spec.paused => Some(context.build_patch_step("", r#"{"spec":{"paused":false}}"#)),
        Action::Resume if !status.pause_conditions.is_empty() => {
            Some(build_plugin_step("run it only once, as each run passes one step", "promote", ""))
        }
        Action::Finish if mid_update && !status.abort && !status.promote_full => {
            Some(build_full_promote_step("", &status.current_pod_hash))
        }
        // Argo skips the steps by itself only on a return to the stable ReplicaSet.
        Action::FinishRollback(release) if has_steps && release.hash != status.stable => {
            let is_requested = status.promote_full && release.hash == status.current_pod_hash;
            let text = "once the spec is back, skip the steps and pauses, which also apply to a rollback";
            (!is_requested).then(|| build_full_promote_step(text, &release.hash))
        }
        Action::Retry if status.abort => Some(build_plugin_step("", "retry rollout", "")),
        _ => None,
    };
    step.into_iter().collect()
}
