//! The fields of a Canary that we read.

use crate::{
    kubernetes::{
        decoding::{Conditions, IntOrString, Meta, wire},
        redaction::Digest,
        workloads::{Workload, spec::Reference},
    },
    model::{CompactString, ObjectRef, Time, TimeDelta},
};
use std::collections::BTreeMap;

wire! {
    Canary {
        metadata: Meta,
        spec: Spec,
        status: Status,
    }
    Spec {
        provider: CompactString,
        target_ref: Reference,
        service: ServiceName,
        suspend: bool,
        /// With it, Flagger never checks the primary.
        skip_analysis: bool,
        progress_deadline_seconds: Option<i64>,
        #[serde(alias = "canaryAnalysis")]
        analysis: Plan,
    }
    ServiceName {
        name: Option<CompactString>,
    }
    Plan {
        interval: Option<IntOrString>,
        threshold: u32,
        primary_ready_threshold: Option<u32>,
        canary_ready_threshold: Option<u32>,
        iterations: u32,
        max_weight: u32,
        step_weight: u32,
        step_weights: Box<[u32]>,
        webhooks: Box<[Webhook]>,
    }
    /// URLs and metadata hold tokens, so they are not read.
    Webhook {
        name: CompactString,
        #[serde(rename = "type")]
        purpose: CompactString,
    }
    Status {
        phase: CompactString,
        canary_weight: u32,
        failed_checks: u32,
        iterations: i64,
        last_applied_spec: CompactString,
        last_promoted_spec: CompactString,
        last_transition_time: Option<Time>,
        /// Flagger's digest of a Secret is unsalted, so it is digested again.
        tracked_configs: BTreeMap<CompactString, Digest>,
        conditions: Conditions,
    }
}

impl Canary {
    pub fn primary_ref(&self) -> Option<ObjectRef> {
        self.adopted_workload().map(|target| target.kind.to_object_ref(format!("{}-primary", target.name)))
    }

    pub fn analysis_interval(&self) -> TimeDelta {
        self.spec
            .analysis
            .interval
            .as_ref()
            .and_then(IntOrString::to_duration)
            .unwrap_or(TimeDelta::secs(60))
            .max(TimeDelta::secs(10))
    }

    /// Iterations take precedence over weights, and Flagger falls back to iterations if its flags name no mesh.
    pub fn is_weighted(&self) -> bool {
        self.spec.provider != "kubernetes"
            && self.spec.analysis.iterations == 0
            && self.status.iterations <= 0
            && (self.spec.analysis.step_weight > 0 || !self.spec.analysis.step_weights.is_empty())
    }

    /// With no provider, Flagger's own flag decides, and that defaults to a mesh.
    pub fn has_mesh(&self) -> bool {
        self.spec.provider != "kubernetes"
    }

    pub fn is_promoting(&self) -> bool {
        matches!(self.status.phase.as_str(), "Promoting" | "Finalising")
    }

    pub fn phase_since(&self) -> Option<Time> {
        self.status.conditions.get_update_time("Promoted")
    }

    /// When the run began, or when the last one ended.
    pub fn run_started_at(&self) -> Option<Time> {
        self.status.conditions.get("Promoted")?.last_transition_time
    }

    /// A run has begun, but Flagger has not yet written its hashes.
    pub fn is_preparing(&self) -> bool {
        matches!(self.status.phase.as_str(), "Waiting" | "Initializing")
    }

    pub fn failure_threshold(&self) -> u32 {
        self.spec.analysis.threshold.max(1)
    }
}
