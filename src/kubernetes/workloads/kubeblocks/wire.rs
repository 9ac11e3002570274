//! The fields of an InstanceSet that we read.

use crate::{
    kubernetes::{
        decoding::{Conditions, Meta, PodTemplate, PresenceMarker, wire},
        redaction::Digest,
        workloads::spec::Strategy,
    },
    model::{CompactString, Labels},
};

wire! {
    InstanceSet {
        metadata: Meta,
        spec: Spec,
        status: Status,
    }
    Spec {
        replicas: Option<u32>,
        paused: bool,
        stop: bool,
        min_ready_seconds: i64,
        instance_update_strategy: Option<Strategy>,
        /// The KubeBlocks 0.9 name of `instanceUpdateStrategy`.
        update_strategy: Strategy,
        roles: Box<[PresenceMarker]>,
        template: PodTemplate,
        instances: Digest,
        volume_claim_templates: Digest,
        configs: Digest,
    }
    Status {
        observed_generation: i64,
        replicas: u32,
        ready_replicas: u32,
        available_replicas: u32,
        updated_replicas: u32,
        conditions: Conditions,
        update_revision: CompactString,
        update_revisions: Labels,
    }
}

impl InstanceSet {
    pub fn replicas(&self) -> u32 {
        if self.spec.stop { 0 } else { self.spec.replicas.unwrap_or(1) }
    }

    pub fn strategy(&self) -> &Strategy {
        self.spec.instance_update_strategy.as_ref().unwrap_or(&self.spec.update_strategy)
    }
}
