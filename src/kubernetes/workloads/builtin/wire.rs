//! The fields of Deployments, StatefulSets and DaemonSets that we read.

use crate::{
    kubernetes::{
        decoding::{Conditions, Meta, PodTemplate, wire},
        workloads::{PodCounts, Stage, groups::derive_stage_from_counts, spec::Strategy},
    },
    model::CompactString,
};

wire! {
    Deployment {
        metadata: Meta,
        spec: DeploymentSpec,
        status: Status,
    }
    DeploymentSpec {
        replicas: Option<u32>,
        paused: bool,
        min_ready_seconds: i64,
        progress_deadline_seconds: Option<i32>,
        strategy: Strategy,
        template: PodTemplate,
    }
    StatefulSet {
        metadata: Meta,
        spec: StatefulSetSpec,
        status: Status,
    }
    StatefulSetSpec {
        replicas: Option<u32>,
        min_ready_seconds: i64,
        pod_management_policy: CompactString,
        revision_history_limit: Option<u32>,
        ordinals: Ordinals,
        update_strategy: Strategy,
        template: PodTemplate,
    }
    Ordinals {
        start: u32,
    }
    /// Only a StatefulSet has the two revisions.
    Status {
        observed_generation: i64,
        replicas: u32,
        ready_replicas: u32,
        available_replicas: u32,
        updated_replicas: u32,
        conditions: Conditions,
        current_revision: CompactString,
        update_revision: CompactString,
    }
    DaemonSet {
        metadata: Meta,
        spec: DaemonSetSpec,
        status: DaemonSetStatus,
    }
    DaemonSetSpec {
        revision_history_limit: Option<u32>,
        min_ready_seconds: i64,
        update_strategy: Strategy,
        template: PodTemplate,
    }
    DaemonSetStatus {
        observed_generation: i64,
        desired_number_scheduled: u32,
        current_number_scheduled: u32,
        number_ready: u32,
        number_available: u32,
        updated_number_scheduled: u32,
        conditions: Conditions,
    }
}

impl Status {
    pub fn counts(&self) -> PodCounts {
        PodCounts {
            total: self.replicas,
            ready: self.ready_replicas,
            available: self.available_replicas,
            updated: self.updated_replicas,
        }
    }

    pub fn stage(&self, metadata: &Meta, size: u32) -> Stage {
        derive_stage_from_counts(metadata.generation, self.observed_generation, size, self.counts())
    }
}
