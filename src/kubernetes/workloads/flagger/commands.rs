//! The commands for a Canary. Most operate on its target or its primary.

use super::{members::CanaryMember, wire::Canary};
use crate::{
    kubernetes::workloads::{
        Action, Assessment, Context, FailureKind, GroupRole, PodGroup, Stage, Workload, builtin::DEPLOYMENT,
    },
    model::{CompactString, ManifestOwner, NextStep, ServedRelease},
};

const FINALIZER: &str = "finalizer.flagger.app";

pub fn build_steps(canary: &Canary, action: Action, context: &Context, assessment: &Assessment) -> Vec<NextStep> {
    let failure_kind = assessment.failure.as_ref().map(|failure| failure.kind);
    let [failed_promotion, is_blocked] =
        [FailureKind::Promotion, FailureKind::BlockedByOldPods].map(|kind| failure_kind == Some(kind));
    let (target, primary) =
        (CanaryMember::find(canary.adopted_workload(), context), CanaryMember::find(canary.primary_ref(), context));
    match (action, target, primary) {
        (Action::RestoreServing(release), target, Some(primary)) => {
            // The primary has the template of the target, or the one that the target was rolled back from.
            let has_reverted_target = target.is_some_and(|target| {
                target.assessment.reused_revision.is_some() && !target.runs_same_program(&primary)
            });
            let is_promoted = primary.assessment.previous_group().is_some()
                && ((canary.stage() == Stage::Done && assessment.unobserved_request.is_none())
                    || (has_reverted_target && is_blocked));
            let has_failing_template =
                canary.is_promoting() || failed_promotion || assessment.mismatch.is_some() || is_promoted;
            if release.map_or(has_failing_template, |release| !runs_release(&primary, release)) {
                build_restore_steps(&primary, release, context)
            } else {
                Vec::new()
            }
        }
        // Parking rewrites a DaemonSet's template, so its revisions are not its releases.
        (Action::Undo(release), Some(target), primary) if target.id.kind == DEPLOYMENT => {
            let hash = find_promoted_hash(&target, primary.as_ref(), release);
            hash.map(|hash| target.build_steps(Action::Undo(&ServedRelease { hash, ..release.clone() }), context))
                .unwrap_or_default()
        }
        (Action::Resume, ..) if canary.spec.suspend => {
            vec![context.build_patch_step("", r#"{"spec":{"suspend":false}}"#)]
        }
        (Action::Retry, Some(target), _) if canary.stage().is_failed() && !failed_promotion => {
            if let Some(ManifestOwner::Git(app)) = target.workload.manifest_owner() {
                return vec![NextStep::from_text(format!(
                    "change an annotation of its pod template in Git, for {app}"
                ))];
            }
            let restart = context.key.kubectl(format_args!("rollout restart {}", target.id.to_shell_argument()));
            vec![context.build_write_step("run it only once, as each run starts the analysis anew", restart)]
        }
        // Flagger scales the target up before it removes its finalizer, so a missing target blocks the deletion.
        (Action::RemoveFinalizer, None, _) if canary.adopted_workload().is_some() => {
            build_remove_finalizer_step(canary, context).into_iter().collect()
        }
        _ => Vec::new(),
    }
}

/// Whether the primary's template is the copy of `release`, also after a restart.
fn runs_release(primary: &CanaryMember, release: &ServedRelease) -> bool {
    let get_digest = |group: &PodGroup| Some(group.template?.summary.digests?.release);
    let release_digest = primary.assessment.groups.iter().find(|group| group.hash == release.hash).and_then(get_digest);
    primary
        .assessment
        .desired_groups()
        .any(|group| group.hash == release.hash || (release_digest.is_some() && get_digest(group) == release_digest))
}

fn build_restore_steps(primary: &CanaryMember, release: Option<&ServedRelease>, context: &Context) -> Vec<NextStep> {
    let undo = release.map(|release| primary.build_steps(Action::Undo(release), context)).unwrap_or_default();
    let history = context.key.kubectl(format_args!("rollout history {}", primary.id.to_shell_argument()));
    if undo.is_empty() {
        return vec![NextStep::from_read_command(
            "Flagger does not restore the primary, and no good revision of it is known; choose one to roll it back to",
            history,
        )];
    }
    undo
}

/// The target's ReplicaSet that `release` was promoted from. A release's own hash is that of the primary's pods.
fn find_promoted_hash(
    target: &CanaryMember,
    primary: Option<&CanaryMember>,
    release: &ServedRelease,
) -> Option<CompactString> {
    let release_digests = release.template.digests?;
    let get_digests = |group: &PodGroup| group.template?.summary.digests;
    let previous_groups = || target.assessment.groups.iter().filter(|group| group.role == GroupRole::Previous);
    // If we know only the primary's copy, its labels and the names of its config differ from the target's.
    let copied_at = primary
        .iter()
        .flat_map(|primary| &primary.assessment.groups)
        .find(|group| group.hash == release.hash)
        .and_then(|group| group.created);
    let find_by_copy_time = || {
        previous_groups()
            .filter(|group| {
                get_digests(group).is_some_and(|group_digests| group_digests.program == release_digests.program)
                    && group.created <= copied_at
            })
            .max_by_key(|group| group.created)
    };
    let source_group = if release.attempt.is_some() {
        previous_groups().find(|group| get_digests(group) == Some(release_digests))
    } else {
        find_by_copy_time()
    };
    Some(source_group?.hash.clone())
}

fn build_remove_finalizer_step(canary: &Canary, context: &Context) -> Option<NextStep> {
    let path =
        format!("/metadata/finalizers/{}", canary.metadata.finalizers.iter().position(|name| name == FINALIZER)?);
    let patch = format!(r#"[{{"op":"test","path":"{path}","value":"{FINALIZER}"}},{{"op":"remove","path":"{path}"}}]"#);
    let command = context
        .key
        .kubectl(format_args!("patch {} --type json -p '{patch}'", context.key.workload.to_shell_argument()));
    Some(context.build_write_step(
        "its target is gone, so Flagger cannot finish; to delete it with its primary, which still serves",
        command,
    ))
}
