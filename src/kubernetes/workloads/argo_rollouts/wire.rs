//! The fields of a Rollout that we read. Argo omits zeros and stores no defaults.

use super::REVISION_ANNOTATION;
use crate::{
    kubernetes::{
        decoding::{Condition, Conditions, IntOrString, Meta, PodTemplate, PresenceMarker, wire},
        redaction::RedactedMessage,
        workloads::spec::Reference,
    },
    model::{CompactString, Time, TimeDelta},
};

/// Argo's default for both scale-down delays, in seconds.
pub const DEFAULT_SCALE_DOWN_DELAY: i64 = 30;

wire! {
    Rollout {
        metadata: Meta,
        spec: Spec,
        status: Status,
    }
    Spec {
        replicas: Option<u32>,
        paused: bool,
        min_ready_seconds: i64,
        progress_deadline_seconds: Option<i64>,
        progress_deadline_abort: bool,
        restart_at: Option<Time>,
        workload_ref: Option<Box<Reference>>,
        strategy: Strategies,
        template: PodTemplate,
    }
    Strategies {
        canary: Option<Box<CanaryStrategy>>,
        blue_green: Option<Box<BlueGreenStrategy>>,
    }
    CanaryStrategy {
        steps: Box<[CanaryStep]>,
        stable_service: CompactString,
        traffic_routing: Option<PresenceMarker>,
        ping_pong: Option<PresenceMarker>,
        stable_metadata: Option<PresenceMarker>,
        scale_down_delay_seconds: Option<i64>,
        abort_scale_down_delay_seconds: Option<i64>,
    }
    CanaryStep {
        set_weight: Option<u32>,
        pause: Option<Pause>,
        analysis: Option<PresenceMarker>,
        experiment: Option<PresenceMarker>,
        set_canary_scale: Option<PresenceMarker>,
        plugin: Option<PresenceMarker>,
    }
    Pause {
        duration: Option<IntOrString>,
    }
    BlueGreenStrategy {
        active_service: CompactString,
        active_metadata: Option<PresenceMarker>,
        auto_promotion_enabled: Option<bool>,
        auto_promotion_seconds: i64,
        scale_down_delay_seconds: Option<i64>,
        abort_scale_down_delay_seconds: Option<i64>,
    }
    Status {
        phase: CompactString,
        message: RedactedMessage,
        observed_generation: Option<IntOrString>,
        workload_observed_generation: Option<IntOrString>,
        current_pod_hash: CompactString,
        #[serde(rename = "stableRS")]
        stable: CompactString,
        current_step_index: Option<u32>,
        replicas: u32,
        ready_replicas: u32,
        available_replicas: u32,
        updated_replicas: u32,
        abort: bool,
        aborted_at: Option<Time>,
        controller_pause: bool,
        promote_full: bool,
        restarted_at: Option<Time>,
        pause_conditions: Box<[PauseCondition]>,
        conditions: Conditions,
        canary: CanaryStatus,
        blue_green: BlueGreenStatus,
    }
    PauseCondition {
        reason: CompactString,
        start_time: Option<Time>,
    }
    CanaryStatus {
        weights: Option<Box<Weights>>,
        current_experiment: CompactString,
        current_step_analysis_run_status: Option<Box<RunStatus>>,
        current_background_analysis_run_status: Option<Box<RunStatus>>,
    }
    Weights {
        canary: Destination,
        stable: Destination,
    }
    Destination {
        weight: u32,
        pod_template_hash: CompactString,
    }
    BlueGreenStatus {
        active_selector: CompactString,
        pre_promotion_analysis_run_status: Option<Box<RunStatus>>,
        post_promotion_analysis_run_status: Option<Box<RunStatus>>,
    }
    RunStatus {
        name: CompactString,
        status: CompactString,
    }
}

impl Rollout {
    pub fn replicas(&self) -> u32 {
        self.spec.replicas.unwrap_or(1)
    }

    pub fn progress_deadline(&self) -> TimeDelta {
        TimeDelta::secs(self.spec.progress_deadline_seconds.unwrap_or(600))
    }

    pub fn canary_steps(&self) -> &[CanaryStep] {
        self.spec.strategy.canary.as_ref().map_or(&[], |canary| &canary.steps)
    }

    pub fn current_step(&self) -> Option<&CanaryStep> {
        self.canary_steps().get(self.status.current_step_index? as usize)
    }

    pub fn is_promoted(&self) -> bool {
        !self.status.stable.is_empty() && self.status.stable == self.status.current_pod_hash
    }

    pub fn is_routed(&self) -> bool {
        self.spec.strategy.canary.as_ref().is_some_and(|canary| canary.traffic_routing.is_some())
    }

    pub fn revision(&self) -> u32 {
        self.metadata.parse_annotation(REVISION_ANNOTATION).unwrap_or(1)
    }

    pub fn replica_set_create_error(&self) -> Option<&Condition> {
        self.status.conditions.find_by_reason("Progressing", "ReplicaSetCreateError")
    }

    pub fn has_been_healthy(&self) -> bool {
        self.phase() == "Healthy" || self.status.conditions.get("Healthy").is_some()
    }

    /// A restart that is due and not finished.
    pub fn pending_restart_at(&self, now: Time) -> Option<Time> {
        self.spec.restart_at.filter(|at| *at <= now && self.status.restarted_at != Some(*at))
    }
}
