//! Determines which of a Rollout's pods receive traffic, and which should have been removed.

use super::{
    EXPERIMENT, REVISION_ANNOTATION,
    experiment::Experiment,
    wire::{DEFAULT_SCALE_DOWN_DELAY, Rollout},
};
use crate::{
    kubernetes::{
        related::replica_set::ReplicaSet,
        workloads::{
            Assessment, Context, Failure, FailureKind, GroupOrigin, GroupRole, Leftover, LeftoverReason, PodGroup,
            Stage, Traffic, Workload,
        },
    },
    model::{SETTLE_DELAY, Time, TimeDelta},
};

const STARTUP_ALLOWANCE: TimeDelta = TimeDelta::mins(5);

impl Rollout {
    /// When a ReplicaSet had, or will have, all its pods available. `None` while some are not ready.
    fn available_at(&self, (set, group): &(&ReplicaSet, PodGroup)) -> Option<Time> {
        let last_ready = group.live_pods().map(|pod| pod.readiness_changed_at).max().unwrap_or_default();
        (group.count_ready() >= set.size).then(|| last_ready + TimeDelta::secs(self.spec.min_ready_seconds))
    }

    /// When the stable and the desired revision had enough available pods to serve without any other revision.
    fn replaced_at(&self, sets: &[(&ReplicaSet, PodGroup)]) -> Option<Time> {
        let status = &self.status;
        let active_sets =
            || sets.iter().filter(|(set, _)| set.hash == status.stable || set.hash == status.current_pod_hash);
        let has_started = active_sets().any(|(set, group)| group.role == GroupRole::Desired && set.size > 0);
        // Nothing is scaled down during a post-promotion analysis.
        let is_verifying = status.blue_green.active_selector == status.current_pod_hash && !self.is_promoted();
        let has_enough_replicas =
            active_sets().map(|(set, _)| set.size).fold(0, u32::saturating_add) >= self.replicas();
        if !has_started || !has_enough_replicas || is_verifying {
            return None;
        }
        active_sets().try_fold(Time(0), |latest, set| Some(latest.max(self.available_at(set)?)))
    }

    pub fn mark_leftovers(&self, sets: &mut [(&ReplicaSet, PodGroup)], failure: Option<&Failure>, context: &Context) {
        let (delay, abort_delay) = match (&self.spec.strategy.blue_green, &self.spec.strategy.canary) {
            (Some(strategy), _) => (
                strategy.scale_down_delay_seconds.or(Some(DEFAULT_SCALE_DOWN_DELAY)),
                strategy.abort_scale_down_delay_seconds.or(Some(DEFAULT_SCALE_DOWN_DELAY)),
            ),
            (_, Some(strategy)) if self.is_routed() => (
                strategy.scale_down_delay_seconds.or(Some(DEFAULT_SCALE_DOWN_DELAY)),
                strategy.abort_scale_down_delay_seconds.or(Some(DEFAULT_SCALE_DOWN_DELAY)),
            ),
            _ => (None, None),
        };
        let Some(newest_revision) =
            sets.iter().find(|(_, group)| group.role == GroupRole::Desired).map(|(set, _)| set.revision)
        else {
            return;
        };
        if self.spec.paused || self.status.pause_conditions.iter().any(|pause| pause.reason.starts_with("Inconclusive"))
        {
            return;
        }
        let is_needed =
            |set: &ReplicaSet| set.hash == self.status.stable || set.hash == self.status.blue_green.active_selector;
        let mid_update = self.stage() != Stage::Done && !self.is_promoted();
        // Before it is Healthy, a promoted basic canary still needs old pods.
        let needs_old_pods = mid_update || (self.stage() != Stage::Done && delay.is_none());
        let replaced_at = if needs_old_pods { self.replaced_at(sets) } else { None };
        let superseded_at = context
            .superseded_at(self.status.conditions.get_update_time("Progressing"))
            .max(replaced_at.unwrap_or_default());
        Assessment::mark_superseded(sets, newest_revision, needs_old_pods && replaced_at.is_none(), |set| {
            (!is_needed(set))
                .then(|| set.scale_down_deadline.unwrap_or(superseded_at + TimeDelta::secs(delay.unwrap_or(0))))
        });
        let Some(failure) = failure.filter(|failure| failure.kind != FailureKind::InvalidSpec && !self.is_promoted())
        else {
            return;
        };
        let stable = sets.iter().find(|(set, _)| set.hash == self.status.stable);
        // An abort waits for the stable pods: allow the progress deadline, plus `STARTUP_ALLOWANCE` for new pods.
        let rolled_back_at = stable.map(|stable| {
            let creation_times = stable
                .1
                .live_pods()
                .map(|pod| pod.created_at)
                .filter(|created| *created + SETTLE_DELAY >= failure.since);
            let overdue_at = creation_times.map(|created| created + STARTUP_ALLOWANCE).fold(failure.since, Time::max)
                + self.progress_deadline();
            self.available_at(stable).map_or(overdue_at, |at| at.max(failure.since))
        });
        for (set, group) in sets.iter_mut().filter(|(_, group)| group.role == GroupRole::Desired) {
            if self.stage() == Stage::Failed {
                group.leftover = Some(Leftover { reason: LeftoverReason::Failed, since: failure.since });
                continue;
            }
            group.rejected_at = rolled_back_at;
            // `abortScaleDownDelaySeconds: 0` disables the scale-down.
            if abort_delay == Some(0) {
                continue;
            }
            group.leftover = rolled_back_at.map(|at| Leftover {
                reason: LeftoverReason::Aborted,
                since: set.scale_down_deadline.unwrap_or(at + TimeDelta::secs(abort_delay.unwrap_or(0))),
            });
        }
    }

    pub fn resolve_traffic(&self, sets: &mut [(&ReplicaSet, PodGroup)]) -> Traffic {
        let service = match (&self.spec.strategy.blue_green, &self.spec.strategy.canary) {
            (Some(strategy), _) => strategy.active_service.as_str(),
            // With `pingPong`, the two Services swap roles at each update, so only the weights show the routing.
            (_, Some(strategy)) if strategy.ping_pong.is_some() => "",
            (_, Some(strategy)) if self.is_routed() => &strategy.stable_service,
            _ => return Traffic::AnyService,
        };
        let weights = self.status.canary.weights.as_ref();
        for (set, group) in sets {
            let as_canary = weights
                .is_some_and(|weights| weights.canary.weight > 0 && weights.canary.pod_template_hash == set.hash);
            let as_stable = service.is_empty()
                && set.hash == self.status.stable
                && weights.is_none_or(|weights| weights.stable.weight > 0);
            group.is_routed = as_canary || as_stable;
            group.is_preview = set.hash != self.status.stable && set.hash != self.status.blue_green.active_selector;
        }
        let all_to_canary = weights.is_some_and(|weights| weights.stable.weight == 0 && weights.canary.weight > 0);
        if service.is_empty() || all_to_canary { Traffic::RoutedOnly } else { Traffic::Service(service.into()) }
    }

    /// The pods of experiments and of the referenced Deployment.
    pub fn build_auxiliary_groups<'a>(&self, context: &Context<'a>) -> Vec<PodGroup<'a>> {
        let experiments = context.objects.get_children(&context.key.workload).iter().filter(|id| id.kind == EXPERIMENT);
        let scales_down = self
            .spec
            .workload_ref
            .as_ref()
            .is_some_and(|reference| matches!(reference.scale_down.as_str(), "onsuccess" | "progressively"));
        // The Deployment serves until the Rollout first becomes healthy.
        let is_parked = scales_down && self.has_been_healthy();
        let superseded_at = context.superseded_at(self.status.conditions.get_update_time("Progressing"));
        let mut groups = Vec::new();
        for owner in experiments.chain(self.adopted_workload().as_ref()) {
            for (set, mut group) in context.group_replica_sets(owner, |_| false) {
                if set.size == 0 && group.pods.is_empty() {
                    continue;
                }
                (group.role, group.leftover) = (GroupRole::Auxiliary, None);
                if let Some(experiment) = context.get_other_object::<Experiment>(owner) {
                    let ended_at =
                        superseded_at.max(context.history.last_progress) + TimeDelta::secs(DEFAULT_SCALE_DOWN_DELAY);
                    let since = set.scale_down_deadline.unwrap_or(ended_at);
                    group.leftover =
                        experiment.to_analysis().map(|_| Leftover { reason: LeftoverReason::Superseded, since });
                    group.origin = experiment
                        .metadata
                        .parse_annotation(REVISION_ANNOTATION)
                        .map_or(GroupOrigin::OwnRevision, GroupOrigin::Revision);
                    group.revision = group.owner.name.clone();
                } else {
                    group.origin = GroupOrigin::AttemptAtCreation;
                    group.revision = format!("{} of {owner}", group.revision).into();
                    if is_parked {
                        let first_pod_created_at =
                            group.pods.iter().map(|pod| pod.created_at).min().unwrap_or(context.now);
                        group.leftover = Some(Leftover {
                            reason: LeftoverReason::Parked,
                            since: first_pod_created_at.max(superseded_at),
                        });
                        group.owner = owner.clone();
                    }
                }
                groups.push(group);
            }
        }
        groups
    }
}
