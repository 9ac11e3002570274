//! The commands for an InstanceSet. KubeBlocks has no rollback.

use super::wire::InstanceSet;
use crate::{
    kubernetes::workloads::{
        Action, Assessment, Context,
        groups::{build_delete_old_pod_step, build_delete_pod_step},
    },
    model::NextStep,
};

pub fn build_steps(set: &InstanceSet, action: Action, context: &Context, assessment: &Assessment) -> Vec<NextStep> {
    let step = match action {
        Action::ReplaceFailedPods => assessment
            .find_failed_pod()
            .map(|pod| build_delete_pod_step(context, "then, as a revert does not replace a running pod", pod)),
        Action::ReplaceOldPod(pod) => Some(build_delete_old_pod_step(context, pod)),
        Action::Resume if set.spec.paused => Some(context.build_patch_step("", r#"{"spec":{"paused":false}}"#)),
        _ => None,
    };
    step.into_iter().collect()
}
