//! Builds the `Assessment` of a Canary from the pods of its target and primary.

use super::{attempt::CanaryMemory, members::CanaryMember, wire::Canary};
use crate::{
    kubernetes::workloads::{
        Assessment, Blocker, Context, FailureKind, GroupOrigin, GroupRole, Hold, Leftover, LeftoverReason, PodGroup,
        Stage, Traffic, Workload,
    },
    model::{HoldKind, SETTLE_DELAY, Time, TimeDelta},
};

impl Canary {
    fn find_hold(&self, context: &Context, pods_ready: bool) -> Option<Hold> {
        let build_gate_hold = |purpose: &str, since| {
            let name =
                self.spec.analysis.webhooks.iter().find(|hook| hook.purpose == purpose).map_or("", |hook| &hook.name);
            Some(HoldKind::Gate.to_hold(format!("waiting for the {purpose} gate {name}").trim_end(), since))
        };
        // The status does not show this gate. Infer it from two intervals without a write while all pods are ready.
        let has_traffic_gate =
            self.spec.analysis.webhooks.iter().any(|hook| hook.purpose == "confirm-traffic-increase");
        let last_write = self
            .status
            .last_transition_time
            .filter(|time| context.now - *time > self.analysis_interval() + self.analysis_interval());
        match self.status.phase.as_str() {
            _ if self.spec.suspend => {
                Some(HoldKind::Gate.to_hold("suspended by spec.suspend", self.metadata.get_spec_write_time()))
            }
            "Waiting" => build_gate_hold("confirm-rollout", self.phase_since()),
            "WaitingPromotion" => build_gate_hold("confirm-promotion", self.phase_since()),
            "Progressing" if has_traffic_gate && pods_ready && last_write.is_some() => {
                build_gate_hold("confirm-traffic-increase", last_write)
            }
            _ => None,
        }
    }

    pub fn build_assessment<'a>(&'a self, context: &Context<'a>) -> Assessment<'a> {
        let (target, primary) =
            (CanaryMember::find(self.adopted_workload(), context), CanaryMember::find(self.primary_ref(), context));
        let (stage, since) = (self.stage(), self.phase_since().unwrap_or(context.now));
        let memory: CanaryMemory = context.read_memory();
        let failure = stage.is_failed().then(|| {
            let kind = self.classify_failure(target.as_ref(), primary.as_ref(), &memory.run, context);
            self.build_failure(since, kind, &memory.run)
        });
        let failed_promotion = failure.as_ref().is_some_and(|failure| failure.kind == FailureKind::Promotion);
        let on_primary =
            self.is_promoting() || failed_promotion || stage == Stage::Done || self.status.phase == "Initializing";
        let analysis = &self.spec.analysis;
        let primary_ready = primary.as_ref().is_none_or(|primary| primary.is_ready(analysis.primary_ready_threshold));
        let pods_ready =
            primary_ready && target.as_ref().is_none_or(|target| target.is_ready(analysis.canary_ready_threshold));
        let hold = self.find_hold(context, pods_ready);
        let unobserved_request = if hold.is_none() {
            self.find_unobserved_request(target.as_ref(), primary.as_ref(), &memory, context)
        } else {
            None
        };
        // Flagger checks the primary first at each interval, and does nothing else while it is unready.
        let waits_on_primary = unobserved_request.is_some() || (stage == Stage::Rolling && !on_primary);
        let blocker = if waits_on_primary && !primary_ready { primary.as_ref() } else { None };
        let blocker = blocker.and_then(|primary| {
            primary
                .assessment
                .pods()
                .filter(|pod| pod.is_live() && !pod.is_ready())
                .min_by_key(|pod| (pod.readiness_changed_at, &pod.name))
        });
        let (interval, updating_member) = (self.analysis_interval(), if on_primary { &primary } else { &target });
        let last_ready_at = updating_member
            .iter()
            .flat_map(|member| member.assessment.desired_groups())
            .flat_map(PodGroup::live_pods)
            .filter(|pod| pod.is_ready())
            .map(|pod| pod.readiness_changed_at)
            .max();

        let size = match (&primary, &target) {
            // If the primary is missing, the parked target's size (0) is not the desired size.
            (None, Some(target)) => target.assessment.size.max(context.history.size),
            (primary, _) => primary.as_ref().map_or(0, |primary| primary.assessment.size),
        };
        let mut available = updating_member.as_ref().map_or(0, |member| member.assessment.available);
        // Promoting can be written before the primary shows its new revision, and the old pods are no progress.
        if self.status.phase == "Promoting" {
            let pods = primary.iter().flat_map(|primary| primary.assessment.pods());
            available = available
                .min(pods.filter(|pod| pod.is_ready() && pod.created_at + SETTLE_DELAY >= since).count() as u32);
        }
        // Flagger detects its deadline up to one interval late, and a mirrored step takes two intervals.
        let deadline = (TimeDelta::secs(self.spec.progress_deadline_seconds.unwrap_or(600))
            + (interval - TimeDelta::secs(20)).max(TimeDelta(0)))
        .max(interval + interval + interval);
        let mut assessment = Assessment {
            size,
            available,
            traffic: Traffic::Service(
                self.spec.service.name.clone().unwrap_or_else(|| self.spec.target_ref.name.clone()),
            ),
            hold,
            deadline: Some(deadline),
            // Traffic may return to the primary in steps, each of which is a write.
            grace_until: if self.is_promoting() && self.is_weighted() && pods_ready {
                self.status.last_transition_time.map(|written_at| written_at + deadline)
            } else {
                None
            },
            is_reverted: stage.is_failed()
                && target.as_ref().zip(primary.as_ref()).is_some_and(|(target, primary)| {
                    self.is_reverted(target, primary, failure.as_ref().map(|failure| failure.kind), &memory, context)
                }),
            poll_interval: interval,
            started_at: if stage == Stage::Rolling {
                self.run_started_at()
            } else {
                target.as_ref().and_then(|target| target.assessment.started_at).min(Some(since))
            },
            last_progress_at: self
                .status
                .last_transition_time
                .max(last_ready_at)
                .max(self.metadata.get_spec_write_time()),
            unobserved_request,
            change_queued: memory.is_queued(context.history).unwrap_or_else(|| {
                context.history.attempted_template.is_some_and(|digest| Some(digest) != context.history.template)
            }),
            blocker: blocker.map(|pod| Blocker { pod, blocks_start: true }),
            mismatch: primary.as_ref().and_then(|primary| self.detect_unreported_failure(primary, context.now)),
            planned_downtime: on_primary && primary.as_ref().is_some_and(|primary| primary.assessment.planned_downtime),
            ..Assessment::default()
        };
        assessment.groups = primary
            .map(|primary| {
                let attempt_started_at = context.history.started_at().or(assessment.started_at).unwrap_or_default();
                let failed_promotion_start =
                    if failed_promotion { Some(attempt_started_at) } else { memory.run.failed_promotion_start };
                self.build_primary_groups(primary, on_primary, failed_promotion_start, context)
            })
            .unwrap_or_default();
        if let Some(target) = target {
            let groups = self.build_target_groups(target, on_primary, failed_promotion, &assessment, context);
            assessment.groups.extend(groups);
        }
        Assessment { failure, ..assessment }
    }

    fn build_primary_groups<'a>(
        &self,
        primary: CanaryMember<'a>,
        on_primary: bool,
        failed_promotion_start: Option<Time>,
        context: &Context,
    ) -> Vec<PodGroup<'a>> {
        let (since, mut groups) = (self.phase_since().unwrap_or(context.now), primary.assessment.groups);

        for group in &mut groups {
            let is_failed_copy = failed_promotion_start
                .is_some_and(|start| group.created >= Some(start - SETTLE_DELAY))
                && group.revision != "1"
                && group.created <= Some(since + SETTLE_DELAY);
            if is_failed_copy {
                group.leftover = Some(Leftover { reason: LeftoverReason::Failed, since });
            }
            if group.role == GroupRole::Desired && !on_primary {
                group.role = GroupRole::Previous;
            }
            group.origin = GroupOrigin::AttemptAtCreation;
            group.revision.push_str(" (primary)");
        }
        groups
    }

    fn build_target_groups<'a>(
        &self,
        target: CanaryMember<'a>,
        on_primary: bool,
        failed_promotion: bool,
        canary_assessment: &Assessment,
        context: &Context,
    ) -> Vec<PodGroup<'a>> {
        let (stage, since, mut groups) =
            (self.stage(), self.phase_since().unwrap_or(context.now), target.assessment.groups);
        // From 1.44, Flagger deliberately keeps the target running after a failed promotion.
        let is_kept_running = self.status.canary_weight == 100;
        // A manifest that sets `replicas` starts the target up to one interval before the run.
        let is_parked = matches!(stage, Stage::Done | Stage::RolledBack)
            && canary_assessment.unobserved_request.is_none()
            && !is_kept_running
            && !self.spec.suspend
            && self.status.phase != "Terminating";
        for group in &mut groups {
            group.is_preview = true;
            let first_pod_created_at = group.pods.iter().map(|pod| pod.created_at).min().unwrap_or(context.now);
            group.is_routed = group.role == GroupRole::Desired && self.has_mesh() && self.status.canary_weight > 0;
            // Without `spec.provider`, a mesh is likely but not certain, so raise no finding that depends on it.
            let may_serve = group.is_routed && self.spec.provider.is_empty() && !self.is_weighted();
            group.leftover = match (is_parked, group.is_routed && failed_promotion && !may_serve) {
                (true, _) => Some(Leftover { reason: LeftoverReason::Parked, since: since.max(first_pod_created_at) }),
                (_, true) => Some(Leftover { reason: LeftoverReason::Failed, since }),
                _ => None,
            };
            let is_attempted =
                context.history.attempt.as_ref().is_some_and(|attempt| attempt.revision == group.revision);
            group.rejected_at = (stage.is_failed() && is_attempted && !may_serve).then_some(since);
            if is_parked {
                group.owner = target.id.clone();
            }
            if on_primary {
                group.role = GroupRole::Auxiliary;
            }
        }
        groups
    }
}
