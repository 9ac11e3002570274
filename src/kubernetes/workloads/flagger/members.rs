//! A Canary's target and primary. Each is evaluated from its own object, without history.

use crate::{
    kubernetes::workloads::{Action, Assessment, Context, PodCounts, Report, Stage, Workload, WorkloadHistory},
    model::{NextStep, ObjectRef, Template},
};
use std::sync::LazyLock;

static NO_HISTORY: LazyLock<WorkloadHistory> = LazyLock::new(WorkloadHistory::default);

pub struct CanaryMember<'a> {
    pub id: ObjectRef,
    pub workload: &'a dyn Workload,
    pub stage: Stage,
    pub assessment: Assessment<'a>,
}

pub fn build_report<'a>(id: Option<ObjectRef>, context: &Context<'a>) -> Option<Report<'a>> {
    Some(context.get_workload(&id?)?.build_report(&Context { history: &NO_HISTORY, ..*context }))
}

/// Whether Flagger considers `workload` ready if `percent` of its pods must be available. Reads only the status.
pub fn is_ready(workload: &dyn Workload, stage: Stage, percent: Option<u32>) -> bool {
    let PodCounts { total, updated, available, .. } = workload.counts();
    let required_count = u64::from(updated) * u64::from(percent.unwrap_or(100)) / 100;
    stage == Stage::Done
        || (percent.is_some()
            && stage != Stage::Unobserved
            && updated >= total.max(workload.size().unwrap_or(0))
            && u64::from(available) >= required_count)
}

impl<'a> CanaryMember<'a> {
    pub fn find(id: Option<ObjectRef>, context: &Context<'a>) -> Option<Self> {
        let (workload, context) = (context.get_workload(id.as_ref()?)?, Context { history: &NO_HISTORY, ..*context });
        Some(Self {
            id: id?,
            workload,
            stage: workload.build_report(&context).stage,
            assessment: workload.assess(&context),
        })
    }

    pub fn is_ready(&self, percent: Option<u32>) -> bool {
        is_ready(self.workload, self.stage, percent)
    }

    /// Returns the member's own steps for `action`, as if no Canary had adopted it.
    pub fn build_steps(&self, action: Action, context: &Context) -> Vec<NextStep> {
        let key = &self.id.to_workload_key(&context.key.namespace);
        self.workload.build_steps(action, &Context { key, history: &NO_HISTORY, ..*context }, &self.assessment)
    }

    pub fn template(&self) -> Option<&'a Template> {
        Some(&self.workload.template()?.fields)
    }

    pub fn runs_same_program(&self, other: &CanaryMember) -> bool {
        self.template().zip(other.template()).is_some_and(|(template, other)| template.runs_same_program(other))
    }
}
