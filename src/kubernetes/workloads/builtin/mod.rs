//! The workloads of kube-controller-manager.

mod attempt;
mod commands;
mod daemon_set;
mod deployment;
mod stateful_set;
mod wire;

use crate::{
    kubernetes::{ControllerEntry, decoding::decode},
    model::{ApiResource, Controller, ControllerInfo, Kind, KindInfo, ReplicaSetKeys, Requirement, WorkloadInfo},
};

pub(super) const ENTRY: ControllerEntry = ControllerEntry {
    controller: CONTROLLER,
    kinds: &[
        (DEPLOYMENT, decode::<wire::Deployment>),
        (STATEFUL_SET, decode::<wire::StatefulSet>),
        (DAEMON_SET, decode::<wire::DaemonSet>),
    ],
};

const REVISION_ANNOTATION: &str = "deployment.kubernetes.io/revision";
const REVISION_HISTORY_ANNOTATION: &str = "deployment.kubernetes.io/revision-history";
const TEMPLATE_GENERATION_ANNOTATION: &str = "deprecated.daemonset.template.generation";

const CONTROLLER: Controller = Controller(&ControllerInfo {
    field_manager: Some("kube-controller-manager"),
    annotations: &[REVISION_ANNOTATION, REVISION_HISTORY_ANNOTATION, TEMPLATE_GENERATION_ANNOTATION],
    restart_annotation: Some("kubectl.kubernetes.io/restartedAt"),
    ..ControllerInfo::new("kubernetes", "Kubernetes")
});

const fn build_api(kind: &'static str, plural: &'static str, short: &'static str) -> ApiResource {
    ApiResource { group: "apps", versions: &["v1"], kind, plural, short_name: short }
}

pub const DEPLOYMENT: Kind = Kind(&KindInfo {
    requirement: Requirement::Required,
    owns: &[Kind::REPLICA_SET],
    workload: Some(WorkloadInfo {
        intermediate_kinds: &[Kind::REPLICA_SET],
        replica_sets: Some(ReplicaSetKeys {
            hash: "pod-template-hash",
            revision: REVISION_ANNOTATION,
            revision_history: REVISION_HISTORY_ANNOTATION,
            scale_down_deadline: None,
        }),
        name_attribute: Some("k8s.deployment.name"),
        ..WorkloadInfo::new(CONTROLLER)
    }),
    ..KindInfo::new("Deployment", build_api("Deployment", "deployments", "deploy"))
});

pub const STATEFUL_SET: Kind = Kind(&KindInfo {
    requirement: Requirement::Required,
    workload: Some(WorkloadInfo { name_attribute: Some("k8s.statefulset.name"), ..WorkloadInfo::new(CONTROLLER) }),
    ..KindInfo::new("StatefulSet", build_api("StatefulSet", "statefulsets", "sts"))
});

pub const DAEMON_SET: Kind = Kind(&KindInfo {
    requirement: Requirement::Required,
    workload: Some(WorkloadInfo { name_attribute: Some("k8s.daemonset.name"), ..WorkloadInfo::new(CONTROLLER) }),
    ..KindInfo::new("DaemonSet", build_api("DaemonSet", "daemonsets", "ds"))
});
