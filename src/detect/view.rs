//! The inputs of the detector checks.

use super::{
    ChurnActivity, ClusterEvidence, ControllerHealth, FindingDescription, SharedFailure,
    controller_down::ControllerOutage,
};
use crate::{
    config::DetectorOverrides,
    diagnose::Evidence,
    model::{Cause, CompactString, Controller, FindingKind, Time, TimeDelta, WorkloadKey},
    projection::ClusterState,
};

pub struct DetectorView<'a> {
    pub evidence: Evidence<'a>,
    /// A ready pod of some other owner is behind the Services of an abandoned workload.
    pub served_by_others: bool,
    /// When the counts in its status last changed.
    pub counts_changed_at: Time,
    pub activity: &'a ChurnActivity,
    pub overrides: &'a DetectorOverrides,
}

impl<'a> std::ops::Deref for DetectorView<'a> {
    type Target = Evidence<'a>;

    fn deref(&self) -> &Evidence<'a> {
        &self.evidence
    }
}

impl DetectorView<'_> {
    pub fn get_attempt_subject(&self) -> CompactString {
        self.state.attempt.iter().map(|attempt| attempt.id.to_string()).collect()
    }

    /// Builds the description of a finding about a failure of the desired revision.
    pub fn build_description(&self, summary: String, cause: Cause) -> FindingDescription {
        FindingDescription { summary, impact: self.assess_impact(), advice: self.build_advice(&cause), cause }
    }

    pub fn is_open(&self, kind: FindingKind, subject: &str) -> bool {
        self.state.get_finding(kind, subject).is_some()
    }
}

/// All workloads whose watches are not stale.
pub struct FleetView<'a> {
    pub failures: Vec<(&'a WorkloadKey, &'a SharedFailure)>,
    pub cluster: &'a ClusterState,
    pub overrides: &'a DetectorOverrides,
}

/// One controller, across the cluster.
pub struct ControllerView<'a> {
    pub now: Time,
    pub controller: Controller,
    pub workload_count: usize,
    pub instances: Vec<(&'a WorkloadKey, &'a ControllerHealth)>,
    /// Workloads with a request from after the controller last acted, and when it counts as ignored; earliest first.
    pub ignored_requests: Vec<(Time, &'a WorkloadKey)>,
    /// The start of each unexplained rollout and whether it is in progress; earliest first.
    pub unexplained_rollouts: Vec<(Time, bool, &'a WorkloadKey)>,
    pub cluster: &'a ClusterState,
    pub overrides: &'a DetectorOverrides,
}

impl<'a> ControllerView<'a> {
    pub fn new(
        controller: Controller,
        workload_count: usize,
        last_action_at: Time,
        evidence: impl Iterator<Item = (&'a WorkloadKey, &'a ClusterEvidence)>,
        cluster: &'a ClusterState,
        overrides: &'a DetectorOverrides,
        now: Time,
    ) -> Self {
        let (mut instances, mut ignored_requests, mut unexplained_rollouts) = (Vec::new(), Vec::new(), Vec::new());
        for (key, evidence) in evidence {
            instances.extend(
                evidence
                    .controller_health
                    .as_ref()
                    .filter(|health| health.controller == controller)
                    .map(|health| (key, health)),
            );
            if key.controller() == controller {
                ignored_requests.extend(
                    evidence
                        .ignored_request
                        .filter(|request| request.since >= last_action_at)
                        .map(|request| (request, key)),
                );
                let recent = evidence
                    .unexplained_rollout
                    .filter(|(started, is_in_progress)| *is_in_progress || now - *started < TimeDelta::hours(1));
                unexplained_rollouts.extend(recent.map(|(started, is_in_progress)| (started, is_in_progress, key)));
            }
        }
        let ignores_all = ignored_requests.len() >= workload_count;
        ignored_requests.retain(|(request, _)| request.is_claimed || ignores_all);
        let mut ignored_requests: Vec<_> =
            ignored_requests.into_iter().map(|(request, key)| (request.due, key)).collect();
        ignored_requests.sort();
        unexplained_rollouts.sort();
        Self { now, controller, workload_count, instances, ignored_requests, unexplained_rollouts, cluster, overrides }
    }

    /// Returns the controller's Deployment that has no ready pod, with its outage.
    pub fn find_outage(&self) -> Option<(&'a WorkloadKey, &'a ControllerOutage)> {
        let is_any_instance_up = self.instances.iter().any(|(_, instance)| instance.outage.is_none());
        self.instances
            .iter()
            .filter(|(_, instance)| self.workload_count > 0 && (instance.size > 0 || !is_any_instance_up))
            .find_map(|(key, instance)| Some((*key, instance.outage.as_ref()?)))
    }
}

/// `a, b, c and 4 more`.
pub fn format_workload_list<'a>(keys: impl ExactSizeIterator<Item = &'a WorkloadKey>) -> String {
    let omitted_count = keys.len().saturating_sub(3);
    let mut names: Vec<_> = keys.map(|key| format!("{}/{}", key.namespace, key.workload.name)).collect();
    names.sort();
    names.truncate(3);
    if omitted_count > 0 { format!("{} and {omitted_count} more", names.join(", ")) } else { names.join(", ") }
}
