//! Argo Rollouts. It writes status last, so any reconcile error freezes all of it.

mod analysis_run;
mod assess;
mod attempt;
mod commands;
mod experiment;
mod failure;
mod groups;
mod holds;
mod report;
mod wire;

use super::{
    Action, Assessment, Context, PodCounts, Report, SpecEdit, Workload,
    attempt::{AttemptDecision, AttemptInput},
    builtin::DEPLOYMENT,
};
use crate::{
    kubernetes::{
        ControllerEntry,
        decoding::{Meta, PodTemplate, decode},
    },
    model::{
        ApiResource, Controller, ControllerInfo, Kind, KindInfo, NextStep, ObjectRef, ReplicaSetKeys, WorkloadInfo,
    },
};
use wire::Rollout;

pub(super) const ENTRY: ControllerEntry = ControllerEntry {
    controller: CONTROLLER,
    kinds: &[
        (ROLLOUT, decode::<Rollout>),
        (ANALYSIS_RUN, decode::<analysis_run::AnalysisRun>),
        (EXPERIMENT, decode::<experiment::Experiment>),
    ],
};

const REVISION_ANNOTATION: &str = "rollout.argoproj.io/revision";
const REVISION_HISTORY_ANNOTATION: &str = "rollout.argoproj.io/revision-history";
const SCALE_DOWN_DEADLINE_ANNOTATION: &str = "scale-down-deadline";

const CONTROLLER: Controller = Controller(&ControllerInfo {
    image: Some("argo-rollouts"),
    field_manager: Some("rollouts-controller"),
    annotations: &[REVISION_ANNOTATION, REVISION_HISTORY_ANNOTATION, SCALE_DOWN_DEADLINE_ANNOTATION],
    has_phases: true,
    // A Job metric's Job is named `RUN-UID.METRIC.NUMBER`.
    owns_job: |name| name.contains('.'),
    ..ControllerInfo::new("argo-rollouts", "Argo Rollouts")
});

const fn build_api(kind: &'static str, plural: &'static str, short: &'static str) -> ApiResource {
    ApiResource { group: "argoproj.io", versions: &["v1alpha1"], kind, plural, short_name: short }
}

const ROLLOUT: Kind = Kind(&KindInfo {
    owns: &[Kind::REPLICA_SET, ANALYSIS_RUN, EXPERIMENT],
    workload: Some(WorkloadInfo {
        intermediate_kinds: &[Kind::REPLICA_SET],
        auxiliary_kinds: &[DEPLOYMENT, ANALYSIS_RUN, EXPERIMENT],
        can_adopt: true,
        replica_sets: Some(ReplicaSetKeys {
            hash: "rollouts-pod-template-hash",
            revision: REVISION_ANNOTATION,
            revision_history: REVISION_HISTORY_ANNOTATION,
            scale_down_deadline: Some(SCALE_DOWN_DEADLINE_ANNOTATION),
        }),
        ..WorkloadInfo::new(CONTROLLER)
    }),
    ..KindInfo::new("Rollout", build_api("Rollout", "rollouts", "ro"))
});

const ANALYSIS_RUN: Kind = Kind(&KindInfo::new("AnalysisRun", build_api("AnalysisRun", "analysisruns", "ar")));

const EXPERIMENT: Kind = Kind(&KindInfo {
    owns: &[Kind::REPLICA_SET, ANALYSIS_RUN],
    ..KindInfo::new("Experiment", build_api("Experiment", "experiments", "exp"))
});

impl Workload for Rollout {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn adopted_workload(&self) -> Option<ObjectRef> {
        self.spec.workload_ref.as_ref()?.to_workload_ref()
    }

    fn template(&self) -> Option<&PodTemplate> {
        self.spec.workload_ref.is_none().then_some(&self.spec.template)
    }

    fn size(&self) -> Option<u32> {
        Some(self.replicas())
    }

    fn counts(&self) -> PodCounts {
        let status = &self.status;
        PodCounts {
            total: status.replicas,
            ready: status.ready_replicas,
            available: status.available_replicas,
            updated: status.updated_replicas,
        }
    }

    fn build_report<'a>(&'a self, context: &Context<'a>) -> Report<'a> {
        report::build_report(self, context)
    }

    fn advance_attempt(&self, context: &Context, input: &AttemptInput) -> AttemptDecision {
        attempt::advance_attempt(self, context, input)
    }

    fn assess<'a>(&'a self, context: &Context<'a>) -> Assessment<'a> {
        self.build_assessment(context)
    }

    fn build_steps(&self, action: Action, context: &Context, assessment: &Assessment) -> Vec<NextStep> {
        commands::build_steps(self, action, context, assessment)
    }

    /// Blue-green and traffic-routed updates always keep the old pods running.
    fn build_no_surge_edit(&self, _: bool) -> Option<SpecEdit> {
        (self.spec.strategy.canary.is_some() && !self.is_routed()).then_some(SpecEdit {
            description: "maxSurge to 0 and maxUnavailable to 1",
            patch: r#"{"spec":{"strategy":{"canary":{"maxSurge":0,"maxUnavailable":1}}}}"#,
        })
    }
}
