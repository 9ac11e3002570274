//! Determines why a Rollout failed. Its status is the same after every kind of abort.

use super::{
    REVISION_ANNOTATION,
    analysis_run::AnalysisRun,
    attempt::{AttemptOrigin, RolloutMemory},
    experiment::Experiment,
    wire::Rollout,
};
use crate::{
    kubernetes::workloads::{Context, Failure, FailureKind, Stage},
    model::{Analysis, BLAME_WINDOW, FaultSource, Reason, SETTLE_DELAY},
};

impl Rollout {
    pub fn detect_failure(&self, context: &Context, memory: &RolloutMemory, analyses: &[Analysis]) -> Option<Failure> {
        let conditions = &self.status.conditions;
        match (self.stage(), conditions.get("InvalidSpec")) {
            (stage, Some(invalid)) if stage.is_failed() => Some(Failure {
                cause: Some(Reason::InvalidSpec.to_cause(&*invalid.message)),
                kind: FailureKind::InvalidSpec,
                ..Failure::new(invalid.last_transition_time.unwrap_or(context.now), "refuses the spec")
            }),
            (Stage::Failed, _) if self.timed_out_after_release(context) => None,
            (Stage::Failed, _) => Some(Failure::new(
                conditions.get_update_time("Progressing").unwrap_or(context.now),
                "gave up at the progress deadline",
            )),
            (Stage::RolledBack, _) => Some(self.build_abort_failure(context, memory, analyses)),
            _ => None,
        }
    }

    /// The progress deadline also applies when a long-promoted release is scaled up or loses a pod.
    fn timed_out_after_release(&self, context: &Context) -> bool {
        let conditions = &self.status.conditions;
        let created = || {
            let sets = context.group_replica_sets(&context.key.workload, |_| false);
            sets.iter().find(|(set, _)| set.hash == self.status.stable)?.0.created
        };
        let promoted_at = conditions
            .find_by_status("Completed", "True")
            .and_then(|completed| completed.last_transition_time)
            .or_else(created);
        let unavailable_since =
            conditions.get_update_time("Progressing").map(|timed_out| timed_out - self.progress_deadline());
        self.is_promoted()
            && self.has_been_healthy()
            && promoted_at.is_some_and(|at| Some(at + BLAME_WINDOW) < unavailable_since)
    }

    fn build_abort_failure(&self, context: &Context, memory: &RolloutMemory, analyses: &[Analysis]) -> Failure {
        let progressing = self.status.conditions.get("Progressing");
        // Argo appends its reason after a colon. A manual abort has no reason.
        let abort_reason =
            progressing.and_then(|condition| condition.message.split_once(": ")).map(|(_, abort_reason)| abort_reason);
        let since = self
            .status
            .aborted_at
            .min(progressing.and_then(|condition| condition.last_update_time))
            .unwrap_or(context.now);
        let failed_analysis = analyses.iter().rfind(|analysis| matches!(analysis.result.as_str(), "Failed" | "Error"));
        let detail = failed_analysis
            .map(|analysis| analysis.detail.as_str())
            .filter(|detail| !detail.is_empty())
            .or(abort_reason.filter(|abort_reason| !abort_reason.contains("timed out progressing")));
        let has_timeout_warning = || {
            let mut warnings = context.objects.get_warnings(&context.key.workload).iter();
            warnings.any(|warning| warning.message.contains("timed out") && warning.last_seen + SETTLE_DELAY >= since)
        };
        let is_start_observed = context.history.attempt.as_ref().is_some_and(|attempt| attempt.is_start_observed);
        let was_overdue =
            is_start_observed && context.history.last_progress + self.progress_deadline() <= since + SETTLE_DELAY;
        let at_deadline = self.spec.progress_deadline_abort && (has_timeout_warning() || was_overdue);
        let by_user = memory.abort_requested || (abort_reason.is_none() && failed_analysis.is_none() && !at_deadline);
        let is_plugin = |detail: &str| detail.starts_with("Step Plugin");
        let summary = match (by_user, detail) {
            (true, _) => "aborted it on request",
            (_, Some(detail)) if is_plugin(detail) => "aborted it after a step plugin failed",
            (_, Some(_)) => "aborted it after a failed analysis",
            _ => "aborted it at the progress deadline",
        };
        let cause = detail.map(|detail| {
            let is_measurement_error =
                failed_analysis.map_or(detail.contains("assessed Error"), |analysis| analysis.result == "Error");
            let fault_source = if is_measurement_error {
                Some(FaultSource::MetricsServer)
            } else {
                is_plugin(detail).then_some(FaultSource::ExternalCheck)
            };
            Reason::Analysis.to_cause(detail).with_fault_source(fault_source)
        });
        Failure { cause, by_user, ..Failure::new(since, summary) }
    }

    /// The finished analyses and experiments of the current attempt, oldest first.
    pub fn collect_analyses(&self, context: &Context, memory: &RolloutMemory) -> Vec<Analysis> {
        let results = context.objects.get_children(&context.key.workload).iter().filter_map(|id| {
            let (meta, result) = match context.get_other_object::<AnalysisRun>(id) {
                Some(run) => (&run.metadata, run.to_analysis()),
                None => context
                    .get_other_object::<Experiment>(id)
                    .map(|experiment| (&experiment.metadata, experiment.to_analysis()))?,
            };
            if meta.parse_annotation(REVISION_ANNOTATION) == Some(self.revision()) { result } else { None }
        });
        // A retry keeps the revision, but the results from before it no longer count.
        let retried_at = if memory.origin == AttemptOrigin::Retry { context.history.started_at() } else { None };
        let mut results: Vec<_> =
            results.filter(|analysis| Some(analysis.since + SETTLE_DELAY) >= retried_at).collect();
        results.sort_by(|a, b| (a.since, &a.name).cmp(&(b.since, &b.name)));
        results
    }
}
