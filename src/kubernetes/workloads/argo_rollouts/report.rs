//! Builds the `Report` of a Rollout from its status.

use super::wire::{CanaryStep, Rollout};
use crate::{
    kubernetes::{
        decoding::IntOrString,
        workloads::{Context, Report, Request, Stage, Workload},
    },
    model::{CompactString, RequestKind, Step, Time},
};

impl CanaryStep {
    fn describe_action(&self) -> CompactString {
        let other_steps = [
            (&self.analysis, "analysis"),
            (&self.experiment, "experiment"),
            (&self.set_canary_scale, "set canary scale"),
            (&self.plugin, "plugin"),
        ];
        match (self.set_weight, &self.pause) {
            (Some(weight), _) => compact_str::format_compact!("set weight {weight}"),
            (_, Some(pause)) => pause
                .duration
                .as_ref()
                .and_then(IntOrString::to_duration)
                .map_or("pause".into(), |duration| compact_str::format_compact!("pause {duration}")),
            _ => other_steps.into_iter().find(|(step, _)| step.is_some()).map_or("set route", |(_, name)| name).into(),
        }
    }
}

/// Anything but a number at or below the generation is a hash from before v0.10, and counts as observed.
fn parse_observed_generation(status: &Option<IntOrString>) -> i64 {
    status.as_ref().map_or(0, |value| value.to_int().unwrap_or(i64::MAX))
}

impl Rollout {
    /// Before v1.0 the controller wrote no phase and clients derived it, as this does if `status.phase` is empty.
    pub fn phase(&self) -> &str {
        let (status, conditions) = (&self.status, &self.status.conditions);
        if !status.phase.is_empty() || status.observed_generation.is_none() || self.replica_set_create_error().is_some()
        {
            return &status.phase;
        }
        let has_failed = ["RolloutAborted", "ProgressDeadlineExceeded"]
            .iter()
            .any(|reason| conditions.find_by_reason("Progressing", reason).is_some());
        let is_complete =
            conditions.find_by_reason("Progressing", "NewReplicaSetAvailable").is_some() || self.is_promoted();
        if has_failed || conditions.get("InvalidSpec").is_some() {
            "Degraded"
        } else if self.spec.paused || !status.pause_conditions.is_empty() {
            "Paused"
        } else if is_complete && status.updated_replicas.min(status.available_replicas) >= self.replicas() {
            "Healthy"
        } else {
            "Progressing"
        }
    }

    pub fn stage(&self) -> Stage {
        let never_healthy = self.revision() == 1 && !self.has_been_healthy();
        match self.phase() {
            "" => Stage::Unobserved,
            // A retry clears `abort` shortly before Argo reconciles it.
            "Degraded" if self.status.aborted_at.is_some() || (self.status.abort && self.status.phase.is_empty()) => {
                Stage::RolledBack
            }
            // Before v1.8, the phase stays Degraded for one write after an abort is cleared.
            "Degraded" if !self.status.abort && self.status.message.starts_with("RolloutAborted") => Stage::Rolling,
            "Degraded" => Stage::Failed,
            // The reconcile fails before Argo computes the phase, so the phase is still the previous revision's.
            _ if self.replica_set_create_error().is_some() => Stage::Rolling,
            "Healthy" => Stage::Done,
            _ if self.is_promoted() && !never_healthy => Stage::Unavailable,
            _ => Stage::Rolling,
        }
    }

    pub fn weight(&self) -> Option<u32> {
        let last_step_weight = || {
            self.canary_steps()
                .iter()
                .take(self.status.current_step_index.unwrap_or(0) as usize + 1)
                .rev()
                .find_map(|step| step.set_weight)
        };
        match &self.status.canary.weights {
            _ if self.canary_steps().is_empty() => None,
            Some(weights) => Some(weights.canary.weight),
            None if self.is_promoted() || self.status.aborted_at.is_some() || self.is_routed() => Some(0),
            None if self.status.stable.is_empty() => Some(0),
            None if self.current_step().is_none() => Some(100),
            None => Some(last_step_weight().unwrap_or(0)),
        }
    }

    pub fn collect_pending_requests(&self, now: Time) -> Vec<Request> {
        let status = &self.status;
        // `controllerPause` stays set after Argo has acted, until the promoted pods are up and analysed.
        let is_promote_pending =
            (status.controller_pause && status.pause_conditions.is_empty() && status.phase == "Paused")
                || (status.promote_full && (self.current_step().is_some() || !status.pause_conditions.is_empty()));
        let pending = [
            (RequestKind::Abort, status.abort && status.aborted_at.is_none(), self.metadata.get_status_write_time()),
            // A plain promote only removes a field, which leaves no timestamp.
            (
                RequestKind::Promote,
                is_promote_pending && !status.abort && !self.spec.paused,
                if status.promote_full { self.metadata.get_status_write_time() } else { None },
            ),
            (RequestKind::Restart, self.pending_restart_at(now).is_some(), self.pending_restart_at(now)),
        ];
        pending
            .into_iter()
            .filter(|(_, is_pending, _)| *is_pending)
            .map(|(kind, _, since)| Request { kind, since, manager: self.find_requester(kind) })
            .collect()
    }

    /// Returns the field manager that made the request. A promote that only removes a field records none.
    fn find_requester(&self, kind: RequestKind) -> Option<CompactString> {
        match kind {
            RequestKind::Abort => self.metadata.find_status_patcher("abort"),
            RequestKind::Promote if self.status.promote_full => self.metadata.find_status_patcher("promoteFull"),
            RequestKind::Promote => self.metadata.find_status_patcher("currentStepIndex"),
            _ => None,
        }
    }

    pub fn find_unobserved_request(&self, context: &Context) -> Option<Request> {
        let referenced =
            self.adopted_workload().and_then(|id| context.get_workload(&id)).map(|workload| workload.meta());
        // While the spec is invalid, Argo does not read the workload in `workloadRef`.
        let referenced = if self.status.conditions.get("InvalidSpec").is_none() { referenced } else { None };
        self.metadata.get_unobserved_spec_request(parse_observed_generation(&self.status.observed_generation)).or_else(
            || {
                referenced?
                    .get_unobserved_spec_request(parse_observed_generation(&self.status.workload_observed_generation))
            },
        )
    }
}

pub fn build_report<'a>(rollout: &'a Rollout, context: &Context) -> Report<'a> {
    let status = &rollout.status;
    let in_steps = !rollout.is_promoted() && !status.stable.is_empty() && status.aborted_at.is_none();
    let build_step = |index: u32| Step {
        number: index.saturating_add(1),
        total: rollout.canary_steps().len() as u32,
        action: rollout.current_step().map_or("promotion".into(), CanaryStep::describe_action),
    };
    Report {
        stage: rollout.stage(),
        phase: Some(rollout.phase()),
        message: &status.message,
        since: status
            .pause_conditions
            .first()
            .and_then(|pause| pause.start_time)
            .or(status.conditions.get_update_time("Progressing")),
        revision: compact_str::format_compact!("{}", rollout.revision()),
        conditions: status.conditions.to_states(&["ReplicaSetCreateError", "ProgressDeadlineExceeded"]),
        step: if in_steps { status.current_step_index.map(build_step) } else { None },
        weight: rollout.weight(),
        requests: rollout.collect_pending_requests(context.now),
        strategy: if rollout.spec.strategy.blue_green.is_some() { "blue-green" } else { "canary" },
        paused: rollout.spec.paused,
        ..Report::default()
    }
}
