//! Flagger. A Canary, its target and its `-primary` are one application.

mod assess;
mod attempt;
mod commands;
mod inference;
mod members;
mod report;
mod wire;

use super::{
    Action, Assessment, Context, PodCounts, Report, Workload,
    attempt::{AttemptDecision, AttemptInput},
    builtin::{DAEMON_SET, DEPLOYMENT},
};
use crate::{
    kubernetes::{
        ControllerEntry,
        decoding::{Meta, PodTemplate, decode},
    },
    model::{ApiResource, Controller, ControllerInfo, Kind, KindInfo, NextStep, ObjectRef, WorkloadInfo},
};
use wire::Canary;

pub(super) const ENTRY: ControllerEntry =
    ControllerEntry { controller: CONTROLLER, kinds: &[(CANARY, decode::<Canary>)] };

const CONTROLLER: Controller = Controller(&ControllerInfo {
    image: Some("flagger"),
    field_manager: Some("flagger"),
    parking_selector: Some("flagger.app/scale-to-zero"),
    has_phases: true,
    promotion_phase: Some("Promoting"),
    fixed_event_reason: Some("Synced"),
    routine_warning: Some("waiting for rollout to finish"),
    ..ControllerInfo::new("flagger", "Flagger")
});

const CANARY: Kind = Kind(&KindInfo {
    owns: &[DEPLOYMENT, DAEMON_SET],
    workload: Some(WorkloadInfo {
        intermediate_kinds: &[Kind::REPLICA_SET, DEPLOYMENT],
        auxiliary_kinds: &[DAEMON_SET],
        can_adopt: true,
        ..WorkloadInfo::new(CONTROLLER)
    }),
    ..KindInfo::new(
        "Canary",
        ApiResource {
            group: "flagger.app",
            versions: &["v1beta1"],
            kind: "Canary",
            plural: "canaries",
            short_name: "canary",
        },
    )
});

impl Workload for Canary {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn adopted_workload(&self) -> Option<ObjectRef> {
        self.spec.target_ref.to_workload_ref()
    }

    fn size(&self) -> Option<u32> {
        None
    }

    fn template(&self) -> Option<&PodTemplate> {
        None
    }

    fn counts(&self) -> PodCounts {
        PodCounts::default()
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
}
