//! KubeBlocks InstanceSets. No deadline, no rollback, and images change in place under one revision hash.

mod assess;
mod attempt;
mod commands;
mod report;
mod wire;

use super::{
    Action, Assessment, Context, PodCounts, Report, Workload,
    attempt::{AttemptDecision, AttemptInput},
};
use crate::{
    kubernetes::{
        ControllerEntry,
        decoding::{Meta, PodTemplate, decode},
    },
    model::{ApiResource, Controller, ControllerInfo, Kind, KindInfo, ManifestOwner, NextStep, WorkloadInfo},
};
use wire::InstanceSet;

pub(super) const ENTRY: ControllerEntry =
    ControllerEntry { controller: CONTROLLER, kinds: &[(INSTANCE_SET, decode::<InstanceSet>)] };

const CRD_API_VERSION: &str = "kubeblocks.io/crd-api-version";

const CONTROLLER: Controller = Controller(&ControllerInfo {
    image: Some("kubeblocks"),
    annotations: &[CRD_API_VERSION],
    restart_annotation: Some("kubeblocks.io/restart"),
    ..ControllerInfo::new("kubeblocks", "KubeBlocks")
});

const INSTANCE_SET: Kind = Kind(&KindInfo {
    owns: &[],
    workload: Some(WorkloadInfo {
        // With the Instance API, another object sits between a set and its pods.
        pod_label: Some("workloads.kubeblocks.io/instance"),
        updates_in_place: true,
        ..WorkloadInfo::new(CONTROLLER)
    }),
    ..KindInfo::new(
        "InstanceSet",
        ApiResource {
            group: "workloads.kubeblocks.io",
            versions: &["v1", "v1alpha1"],
            kind: "InstanceSet",
            plural: "instancesets",
            short_name: "its",
        },
    )
});

impl Workload for InstanceSet {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn template(&self) -> Option<&PodTemplate> {
        Some(&self.spec.template)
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

    fn build_report<'a>(&'a self, _: &Context<'a>) -> Report<'a> {
        report::build_report(self)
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

    /// Its owner is a Component, which the Cluster overwrites.
    fn manifest_owner(&self) -> Option<ManifestOwner> {
        match (self.metadata.find_manifest_owner()?, self.metadata.labels.get("app.kubernetes.io/instance")) {
            (ManifestOwner::Operator(_), Some(cluster)) => {
                Some(ManifestOwner::Operator(format!("clusters.apps.kubeblocks.io/{cluster}")))
            }
            (owner, _) => Some(owner),
        }
    }
}
