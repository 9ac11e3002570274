//! `--soak`: watches the pods of a release after it has rolled out.

use crate::{
    kubernetes::{
        related::pod::Pod,
        workloads::{Assessment, PodGroup},
    },
    model::{Replicas, Time, TimeDelta, text::format_count},
};
use std::collections::BTreeMap;

pub struct Soak {
    started_at: Time,
    /// Since when at least `ready_count` pods have been ready without interruption.
    pub stable_since: Time,
    /// How many pods were ready at the start.
    ready_count: u32,
    /// Each pod's restart count at the start.
    restart_counts: BTreeMap<Box<str>, u16>,
}

fn count_ready_pods(assessment: &Assessment) -> u32 {
    assessment.desired_groups().map(PodGroup::count_ready).sum()
}

impl Soak {
    pub fn start(assessment: &Assessment, now: Time) -> Self {
        let pods = assessment.desired_groups().flat_map(PodGroup::live_pods);
        Self {
            started_at: now,
            stable_since: now,
            ready_count: count_ready_pods(assessment),
            restart_counts: pods.map(|pod| (pod.name.clone(), pod.restart_count)).collect(),
        }
    }

    /// Fails if a pod has restarted or failed, or if no pod is serving. If only some ready pods are lost, as in a node
    /// drain, it resets `stable_since` instead.
    pub fn observe(&mut self, assessment: &Assessment, replicas: &Replicas, now: Time) -> Result<(), String> {
        let (pods, elapsed) = (
            || assessment.desired_groups().flat_map(PodGroup::live_pods),
            (now - self.started_at).max(TimeDelta::secs(1)),
        );
        let has_restarted = |pod: &Pod| pod.restart_count > self.restart_counts.get(&pod.name).copied().unwrap_or(0);
        let is_failing = |pod: &Pod| pod.find_failure(now).is_some_and(|fault| !fault.cause.reason.is_transient());
        let failed: Vec<_> = pods().filter(|pod| has_restarted(pod) || is_failing(pod)).collect();
        if let Some(pod) = failed.first() {
            let last_crash = pod.fault.as_ref().filter(|_| !is_failing(pod));
            let cause = last_crash.map_or_else(|| pod.diagnose_unready(now), |fault| fault.cause.clone());
            return Err(format!("{} failed within {elapsed}: {cause}", format_count(failed.len(), "pod")));
        }
        if assessment.size > 0 && (replicas.serving == 0 || !assessment.pods().any(Pod::is_ready)) {
            let cause = pods().find(|pod| !pod.is_ready()).map(|pod| format!(": {}", pod.diagnose_unready(now)));
            return Err(format!("no pod was serving after {elapsed}{}", cause.unwrap_or_default()));
        }
        if count_ready_pods(assessment) < self.ready_count.min(assessment.size) {
            self.stable_since = now;
        }
        Ok(())
    }
}
