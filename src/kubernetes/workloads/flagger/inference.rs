//! Infers what a Canary's status omits from its target and its primary.

use super::{
    attempt::{CanaryMemory, RunProgress},
    members::CanaryMember,
    wire::Canary,
};
use crate::{
    kubernetes::{
        related::pod::Pod,
        workloads::{Context, Failure, FailureKind, Mismatch, PodGroup, Request, Stage, builtin::DEPLOYMENT},
    },
    model::{FaultSource, Reason, RequestKind, SETTLE_DELAY, Time, text},
};

impl Canary {
    /// Determines the stage at which the run failed.
    pub fn classify_failure(
        &self,
        target: Option<&CanaryMember>,
        primary: Option<&CanaryMember>,
        run: &RunProgress,
        context: &Context,
    ) -> FailureKind {
        // Without history, a primary pod that was unready before the failure is the evidence.
        let was_primary_unready = || {
            let mut pods = primary.iter().flat_map(|primary| primary.assessment.pods());
            context.history.attempt.as_ref().is_none_or(|attempt| !attempt.is_end_observed)
                && !self.spec.skip_analysis
                && primary.is_some_and(|primary| !primary.is_ready(self.spec.analysis.primary_ready_threshold))
                && pods
                    .any(|pod| pod.is_live() && !pod.is_ready() && Some(pod.readiness_changed_at) < self.phase_since())
        };
        match run {
            RunProgress { promoted: true, .. } => FailureKind::Promotion,
            RunProgress { blocked_by_primary: true, reached_threshold: false, .. } => FailureKind::BlockedByOldPods,
            _ if self.primary_was_replaced(target, primary, context) => FailureKind::Promotion,
            RunProgress { reached_threshold: false, .. } if was_primary_unready() => FailureKind::BlockedByOldPods,
            _ => FailureKind::Revision,
        }
    }

    /// Whether the objects show that the run copied its template to the primary.
    fn primary_was_replaced(
        &self,
        target: Option<&CanaryMember>,
        primary: Option<&CanaryMember>,
        context: &Context,
    ) -> bool {
        let is_inferred = target.zip(primary).is_some_and(|(target, primary)| {
            let observed_start = context
                .history
                .attempt
                .as_ref()
                .filter(|attempt| attempt.is_start_observed)
                .map(|attempt| attempt.started_at);
            let new_template = match self.status.last_promoted_spec.as_str() {
                "" => primary.stage != Stage::Done,
                promoted => promoted != self.status.last_applied_spec,
            };
            let run_started_at =
                if new_template { observed_start.or(target.assessment.started_at) } else { observed_start };
            let is_replaced = primary.assessment.desired_groups().any(|group| group.revision != "1")
                && run_started_at.is_some()
                && primary.assessment.started_at > run_started_at;
            is_replaced && target.runs_same_program(primary)
        });
        is_inferred || self.status.canary_weight == 100
    }

    /// The status always reports a failed analysis, so the cause is derived from the observations in `run`.
    pub fn build_failure(&self, since: Time, kind: FailureKind, run: &RunProgress) -> Failure {
        let hooks = self
            .spec
            .analysis
            .webhooks
            .iter()
            .filter(|hook| matches!(hook.purpose.as_str(), "" | "pre-rollout" | "rollout"));
        let describe_unknown_check = || {
            let hooks: String = hooks.map(|hook| format!(", perhaps webhook {}", hook.name)).collect();
            format!("{} failed{hooks}", text::format_count(self.failure_threshold(), "check"))
        };
        let (summary, cause) = match (kind, run.reached_threshold) {
            (FailureKind::Promotion, _) => ("gave up on the primary", None),
            (FailureKind::BlockedByOldPods, _) => ("gave up on it because the primary was not ready", None),
            (_, true) => {
                let check = run.failed_check.clone().unwrap_or_else(describe_unknown_check);
                let contains_any = |phrases: &[&str]| phrases.iter().any(|phrase| check.contains(phrase));
                let is_unreachable =
                    contains_any(&["connection refused", "no such host", "deadline exceeded", "timeout"]);
                let fault_source = if contains_any(&["query failed", "no values found", "Metric template"]) {
                    Some(FaultSource::MetricsServer)
                } else {
                    is_unreachable.then_some(FaultSource::ExternalCheck)
                };
                let cause = Reason::Analysis.to_cause(check).with_fault_source(fault_source);
                ("rolled it back after a failed analysis", Some(cause))
            }
            _ => ("rolled it back", None),
        };
        Failure { since, summary, cause, by_user: run.rollback_requested, kind }
    }

    /// There is no `observedGeneration`: a template is unobserved until a run has begun with it.
    pub fn find_unobserved_request(
        &self,
        target: Option<&CanaryMember>,
        primary: Option<&CanaryMember>,
        memory: &CanaryMemory,
        context: &Context,
    ) -> Option<Request> {
        if self.status.phase.is_empty() {
            return Some(RequestKind::SpecChange.to_request(self.metadata.creation_timestamp));
        }
        let (target, primary) = (target?, primary?);
        let has_changed = match (memory.is_queued(context.history), context.history.attempted_template) {
            (Some(queued), _) => queued,
            // The promoted template's digest is unknown, so compare with the primary's template.
            (None, Some(attempted)) => {
                context.history.template != Some(attempted) && !target.runs_same_program(primary)
            }
            // The start of the last run was not observed, so infer the change from the target's newest ReplicaSet.
            (None, None) => {
                // A change restarts the analysis, so a run includes every change before its promotion or failure.
                let observed_attempt = context
                    .history
                    .attempt
                    .as_ref()
                    .filter(|attempt| attempt.is_end_observed && self.stage() == Stage::Done);
                let last_run_at = observed_attempt
                    .and_then(|attempt| primary.assessment.started_at.max(Some(attempt.started_at + SETTLE_DELAY)));
                let has_newer_revision = target.id.kind == DEPLOYMENT
                    && (target.stage == Stage::Unobserved
                        || target.assessment.started_at > last_run_at.or(self.phase_since()));
                let differs = !target.runs_same_program(primary);
                match self.stage() {
                    Stage::Done => {
                        // A primary that was rolled back by hand differs from the target without any new change.
                        has_newer_revision
                            || (differs
                                && primary.assessment.reused_revision.is_none()
                                && (context.now - self.phase_since()?
                                    < self.analysis_interval() + self.analysis_interval()
                                    || !target.template()?.images().eq(primary.template()?.images())))
                    }
                    Stage::RolledBack => has_newer_revision && differs,
                    _ => false,
                }
            }
        };
        let template_written_at = target.workload.meta().get_template_write_time().or(target.assessment.started_at);
        // The Canary's own last change may have ended a suspension.
        let since = template_written_at.max(self.phase_since()).max(self.metadata.get_spec_write_time());
        (has_changed && !self.is_promoting() && self.status.phase != "Initializing")
            .then_some(RequestKind::SpecChange.to_request(since))
    }

    /// Whether, after a failed run, the target's template is again the one that the primary serves.
    pub fn is_reverted(
        &self,
        target: &CanaryMember,
        primary: &CanaryMember,
        failure_kind: Option<FailureKind>,
        memory: &CanaryMemory,
        context: &Context,
    ) -> bool {
        let is_rolled_back = |member: &CanaryMember| member.assessment.reused_revision.is_some();
        let has_changed = match (memory.is_queued(context.history), context.history.attempted_template) {
            (Some(true), _) => false,
            // A promotion never reuses a ReplicaSet of the primary, so both were rolled back by hand.
            _ if failure_kind != Some(FailureKind::Revision) && is_rolled_back(target) && is_rolled_back(primary) => {
                true
            }
            (_, Some(attempted)) => context.history.template != Some(attempted),
            (_, None) => {
                target.workload.meta().get_template_write_time().max(target.assessment.started_at) > self.phase_since()
                    || target.assessment.reused_revision.is_some()
            }
        };
        let primary_is_good =
            failure_kind != Some(FailureKind::Promotion) || primary.stage == Stage::Done || is_rolled_back(primary);
        has_changed && primary_is_good && target.runs_same_program(primary)
    }

    /// Detects a failing primary that Flagger reports as Succeeded: with `skipAnalysis`, it never checks the primary.
    pub fn detect_unreported_failure(&self, primary: &CanaryMember, now: Time) -> Option<Mismatch> {
        let desired_pods = || primary.assessment.desired_groups().flat_map(PodGroup::live_pods);
        let since = desired_pods().filter_map(|pod| Some(pod.find_failure(now)?.since)).min().or(primary
            .assessment
            .failure
            .as_ref()
            .map(|failure| failure.since))?;
        let is_failing = self.status.phase == "Succeeded"
            && matches!(primary.stage, Stage::Rolling | Stage::Failed)
            && !desired_pods().any(Pod::is_ready);
        is_failing.then(|| Mismatch {
            reported: "Succeeded".into(),
            actual: format!("no pod of the promoted revision is ready in {}", primary.id),
            since: Some(since),
        })
    }
}
