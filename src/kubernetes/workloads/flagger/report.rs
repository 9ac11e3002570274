//! Builds the `Report` of a Canary from its status.

use super::{members, wire::Canary};
use crate::{
    kubernetes::workloads::{AttemptKey, ConditionState, Context, Report, Stage, Workload},
    model::Step,
};

impl Canary {
    pub fn stage(&self) -> Stage {
        match self.status.phase.as_str() {
            "" => Stage::Unobserved,
            "Initialized" | "Succeeded" | "Terminating" | "Terminated" => Stage::Done,
            "Failed" => Stage::RolledBack,
            _ => Stage::Rolling,
        }
    }

    /// Returns `None` outside Progressing, where the counters alternate or are reset.
    fn get_current_step(&self) -> Option<Step> {
        let (analysis, status) = (&self.spec.analysis, &self.status);
        let (completed_count, total, label) = if self.is_weighted() {
            let max_weight = if analysis.max_weight > 0 { analysis.max_weight } else { 100 };
            match analysis.step_weight {
                0 => (
                    analysis.step_weights.iter().filter(|weight| **weight <= status.canary_weight).count() as u32,
                    analysis.step_weights.len() as u32,
                    "traffic step",
                ),
                step_weight => {
                    (status.canary_weight.div_ceil(step_weight), max_weight.div_ceil(step_weight), "traffic step")
                }
            }
        } else {
            (
                status.iterations.try_into().unwrap_or(0),
                if analysis.iterations > 0 { analysis.iterations } else { 10 },
                "iteration",
            )
        };
        let label = if completed_count > total { "analysis passed" } else { label };
        let action = match status.failed_checks {
            0 => label.into(),
            failed_count => format!("{label}, {failed_count} of {} checks failed", self.failure_threshold()).into(),
        };
        (status.phase == "Progressing" && (completed_count > 0 || status.failed_checks > 0)).then_some(Step {
            number: completed_count,
            total,
            action,
        })
    }
}

pub fn build_report<'a>(canary: &'a Canary, context: &Context<'a>) -> Report<'a> {
    let status = &canary.status;
    let mut conditions = status.conditions.to_states(&[]);
    // Flagger's message reports a failed analysis regardless of the actual cause.
    conditions.iter_mut().for_each(|condition| condition.message = "");
    let primary_conditions = members::build_report(canary.primary_ref(), context)
        .into_iter()
        .flat_map(|primary_report| primary_report.conditions);
    conditions.extend(
        primary_conditions
            .filter(|condition| condition.is_abnormal)
            .map(|condition| ConditionState { name: format!("primary {}", condition.name).into(), ..condition }),
    );
    let inputs = || status.tracked_configs.iter().map(|(name, digest)| (name, digest.to_hex())).collect();
    Report {
        stage: canary.stage(),
        phase: Some(&status.phase),
        since: canary.phase_since(),
        revision: members::build_report(canary.adopted_workload(), context)
            .map_or_else(|| status.last_applied_spec.clone(), |target| target.revision),
        attempt_key: AttemptKey::Start(canary.run_started_at().unwrap_or_default()),
        conditions,
        step: canary.get_current_step(),
        weight: (canary.is_weighted() && status.phase != "WaitingPromotion").then_some(status.canary_weight),
        inputs: (!canary.is_preparing() && !status.phase.is_empty()).then(inputs),
        strategy: if canary.is_weighted() { "canary" } else { "blue-green" },
        ..Report::default()
    }
}
