//! Builds the `Assessment` of a Rollout from its pods.

use super::{
    attempt::{AttemptOrigin, RolloutMemory},
    wire::Rollout,
};
use crate::{
    kubernetes::{
        related::replica_set::ReplicaSet,
        workloads::{Assessment, Blocker, Context, GroupRole, PodGroup, Stage},
    },
    model::{Reason, RequestKind, SETTLE_DELAY, TimeDelta},
};

impl Rollout {
    pub fn build_assessment<'a>(&'a self, context: &Context<'a>) -> Assessment<'a> {
        let memory: RolloutMemory = context.read_memory();
        let (analyses, hold_status) = (self.collect_analyses(context, &memory), self.get_hold_status(context));
        let failure = self.detect_failure(context, &memory, &analyses);
        let mut sets =
            context.group_replica_sets(&context.key.workload, |set| set.hash == self.status.current_pod_hash);
        self.mark_leftovers(&mut sets, failure.as_ref(), context);
        let traffic = self.resolve_traffic(&mut sets);
        let current_set = sets.iter().find(|(_, group)| group.role == GroupRole::Desired).map(|(set, _)| *set);
        let is_idle = (self.is_promoted() || self.stage() == Stage::RolledBack) && hold_status.hold.is_none();
        let stable = sets.iter().find(|(set, _)| is_idle && set.hash == self.status.stable);
        let pending_scale = stable.and_then(|(set, _)| context.find_pending_scale(set.size));
        let active_owner = sets
            .iter()
            .find(|(set, _)| set.hash == self.status.blue_green.active_selector)
            .map(|(_, group)| group.owner.clone());
        let groups = sets.into_iter().map(|(_, group)| group).chain(self.build_auxiliary_groups(context)).collect();
        let mut assessment =
            Assessment::from_groups(groups, self.replicas(), TimeDelta::secs(self.spec.min_ready_seconds), context.now);
        assessment.check_ready_count(
            self.status.ready_replicas,
            |group| active_owner.as_ref().is_none_or(|active_owner| group.owner == *active_owner),
            context.now,
        );
        let restart_at = self.pending_restart_at(context.now);
        if let Some(at) = restart_at
            && self.is_promoted()
        {
            assessment.available = assessment
                .desired_groups()
                .flat_map(PodGroup::live_pods)
                .filter(|pod| pod.is_ready() && pod.created_at >= at)
                .count() as u32;
        }
        // Argo reports a restart as complete at the last eviction, before the new pod is ready.
        let is_restart = memory.origin == AttemptOrigin::Restart;
        let blocked_eviction = restart_at.filter(|at| {
            assessment.pods().all(|pod| pod.is_ready()) && assessment.pods().any(|pod| pod.created_at < *at)
        });
        let blocked_eviction = blocked_eviction
            .map(|_| Reason::Unknown.to_cause("old pods are not being evicted; a PodDisruptionBudget may forbid it"));
        let last_progress_at = self.status.conditions.get_update_time("Progressing");
        let create_error =
            self.replica_set_create_error().map(|condition| Reason::PodRefused.to_cause(&*condition.message));
        let routing_warning = context.objects.get_warnings(&context.key.workload).iter().rfind(|warning| {
            warning.reason != "RolloutAborted"
                && !warning.reason.starts_with("AnalysisRun")
                && Some(warning.last_seen + SETTLE_DELAY) >= last_progress_at
        });
        // A canary step also waits for the stable pods.
        let waits_for_stable = self.spec.strategy.canary.is_some()
            && !self.is_promoted()
            && self.stage() != Stage::RolledBack
            && assessment.available > 0
            && assessment.are_desired_pods_ready();
        let stable_pods = assessment
            .groups
            .iter()
            .filter(|group| waits_for_stable && group.hash == self.status.stable)
            .flat_map(PodGroup::live_pods);
        let blocker = stable_pods.filter(|pod| !pod.is_ready()).min_by_key(|pod| (pod.readiness_changed_at, &pod.name));
        Assessment {
            blocker: blocker.map(Blocker::blocking_update),
            traffic,
            hold: hold_status.hold.or(assessment.hold.take()),
            deadline: Some(self.progress_deadline()),
            started_at: restart_at.or(current_set.and_then(ReplicaSet::rollout_start)).or(last_progress_at),
            last_progress_at: last_progress_at.max(hold_status.ended_at).max(
                self.collect_pending_requests(context.now)
                    .iter()
                    .filter(|request| request.kind != RequestKind::Abort)
                    .map(|request| request.since.unwrap_or(context.now))
                    .max(),
            ),
            failure,
            unobserved_request: self.find_unobserved_request(context).or(pending_scale),
            blocking_cause: hold_status.blocking_cause.or(create_error).or(blocked_eviction).or(routing_warning
                .map(|warning| Reason::Unknown.to_cause(format!("{}: {}", warning.reason, warning.message)))),
            planned_downtime: (restart_at.is_some() || is_restart) && self.replicas() == 1,
            has_restart_begun: restart_at
                .is_some_and(|at| assessment.pods().any(|pod| pod.created_at >= at || pod.deletion_deadline.is_some())),
            reevaluate_at: hold_status
                .until
                .into_iter()
                .chain(self.spec.restart_at)
                .filter(|at| *at > context.now)
                .min(),
            analyses,
            reused_revision: current_set
                .and_then(|set| set.earlier_revision)
                .map(|revision| revision.to_string().into()),
            ..assessment
        }
    }
}
