//! Cluster-wide evaluation: controller health, and failures that workloads share.

use super::{
    BATCH_WINDOW, Engine, EngineMode,
    lifecycle::{self, FindingLifecycle},
};
use crate::{
    detect::{ClusterEvidence, ControllerView, DETECTORS, DetectorCheck, FleetView},
    model::{
        CompactString, Controller, ControllerEvent, ControllerInstance, Finding, FindingEvent, FindingKind,
        RecordPayload, SETTLE_DELAY, Severity, Time, TimeDelta, WorkloadKey, is_default,
    },
    projection::StateProjection,
};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct ClusterTracker {
    /// Workloads with default (empty) evidence have no entry.
    pub evidence: BTreeMap<WorkloadKey, ClusterEvidence>,
    /// How many workloads are tracked, by the slug of their controller.
    pub workload_counts: BTreeMap<&'static str, usize>,
    /// The findings that are open or pending, with their subjects.
    active_conditions: Vec<(FindingKind, CompactString)>,
    /// The controllers whose Deployment is down, as opposed to those that only ignore some workloads.
    down_controllers: Vec<Controller>,
    /// When each controller last wrote something new, by its slug.
    last_action_at: BTreeMap<&'static str, Time>,
    pub next_evaluation_at: Option<Time>,
    changed_at: Time,
    pub lifecycle: FindingLifecycle,
}

impl ClusterTracker {
    /// The kinds of the active cluster findings that explain the faults of workload `key`.
    pub fn find_explaining_findings(&self, key: &WorkloadKey) -> Vec<FindingKind> {
        let controller = key.controller();
        let is_ignored = || self.evidence.get(key).is_some_and(|evidence| evidence.ignored_request.is_some());
        let is_explanation = |kind: &FindingKind| {
            *kind != FindingKind::ControllerDown || self.down_controllers.contains(&controller) || is_ignored()
        };
        self.active_conditions
            .iter()
            .filter(|(_, subject)| subject == controller.slug)
            .map(|(kind, _)| *kind)
            .filter(is_explanation)
            .collect()
    }

    pub fn get_mass_failures(&self, projection: &StateProjection, namespace: &str) -> MassFailures {
        // After a restart, the open findings are only in the projection.
        let open_findings = projection
            .cluster
            .cluster_scope
            .findings
            .iter()
            .map(|open_findings| (open_findings.kind, &open_findings.subject));
        let conditions = self.active_conditions.iter().map(|(kind, subject)| (*kind, subject)).chain(open_findings);
        let subjects = Vec::from_iter(
            conditions.filter(|(kind, _)| *kind == FindingKind::MassFailure).map(|(_, subject)| subject.clone()),
        );
        if subjects.is_empty() {
            return MassFailures::default();
        }
        let findings = projection.iter_namespace(namespace).flat_map(|(_, state)| &state.findings);
        let is_outage = |finding: &&Finding| {
            finding.users_affected && finding.cleared_at.is_none() && !finding.is_muted(projection.cluster.updated_at)
        };
        MassFailures { subjects, namespace_severity: findings.filter(is_outage).map(|finding| finding.severity).max() }
    }

    pub fn record_controller_action(&mut self, controller: Controller, now: Time) {
        self.last_action_at.insert(controller.slug, now);
    }
}

/// The `mass-failure` findings, as they concern one workload.
#[derive(Default)]
pub struct MassFailures {
    /// The subjects of those that are open or pending.
    pub subjects: Vec<CompactString>,
    /// The highest severity among the open findings that affect users in the workload's namespace.
    pub namespace_severity: Option<Severity>,
}

impl Engine {
    pub(super) fn set_evidence(&mut self, key: &WorkloadKey, evidence: ClusterEvidence) {
        let evidence = (!is_default(&evidence)).then_some(evidence);
        if self.cluster.evidence.get(key) == evidence.as_ref() {
            return;
        }
        match evidence {
            Some(evidence) => self.cluster.evidence.insert(key.clone(), evidence),
            None => self.cluster.evidence.remove(key),
        };
        self.schedule_cluster_evaluation();
    }

    pub(super) fn schedule_cluster_evaluation(&mut self) {
        let due = self.now + BATCH_WINDOW;
        (self.cluster.changed_at, self.cluster.next_evaluation_at) =
            (self.now, Some(self.cluster.next_evaluation_at.map_or(due, |scheduled_at| scheduled_at.min(due))));
    }

    pub(super) fn record_controller(&mut self, mut instance: ControllerInstance) {
        let recorded = self
            .journal
            .projection
            .cluster
            .controllers
            .iter()
            .find(|recorded| recorded.instance.deployment == instance.deployment)
            .map(|recorded| &recorded.instance);
        let (event, previous_version) = match recorded {
            None => (ControllerEvent::Seen, None),
            Some(recorded) if recorded.version != instance.version => {
                (ControllerEvent::Upgraded, Some(recorded.version.clone()))
            }
            Some(recorded) if recorded.started < instance.started => (ControllerEvent::Restarted, None),
            Some(recorded) if recorded.container != instance.container => (ControllerEvent::Seen, None),
            Some(_) => return,
        };
        instance.started = instance.started.max(recorded.map(|recorded| recorded.started).unwrap_or_default());
        self.journal.record_for_cluster(
            self.now,
            RecordPayload::Controller { instance: Box::new(instance), event, previous_version },
        );
    }

    pub(super) fn evaluate_cluster(&mut self) {
        let now = self.now;
        self.cluster.next_evaluation_at = None;
        let (cluster, state, overrides, watches) =
            (&mut self.cluster, &self.journal.projection.cluster, &self.config.overrides, &self.watches);
        let view = |controller: Controller| {
            let workloads = cluster.workload_counts.get(controller.slug).copied().unwrap_or(0);
            let last_action_at = cluster.last_action_at.get(controller.slug).copied().unwrap_or_default();
            let fresh_evidence = cluster.evidence.iter().filter(|(key, _)| !watches.is_stale(key));
            ControllerView::new(controller, workloads, last_action_at, fresh_evidence, state, overrides, now)
        };
        let views: Vec<_> = Controller::all().map(view).collect();
        let down_controllers =
            views.iter().filter(|view| view.find_outage().is_some()).map(|view| view.controller).collect();
        let can_check = |open_finding: &Finding| {
            let instances =
                state.controllers.iter().map(|recorded| (recorded.instance.controller, &recorded.instance.deployment));
            let workloads = cluster.evidence.keys().map(|key| (key.controller(), key));
            let has_stale_members = || {
                let is_member = |finding: &Finding| finding.part_of.as_ref() == Some(&open_finding.subject);
                self.journal
                    .projection
                    .iter_current()
                    .any(|(key, state)| state.findings.iter().any(is_member) && watches.is_stale(key))
            };
            let is_stale = match open_finding.kind {
                FindingKind::MassFailure => !state.open_gaps.is_empty() && has_stale_members(),
                _ => instances
                    .chain(workloads)
                    .any(|(controller, key)| open_finding.subject == controller.slug && watches.is_stale(key)),
            };
            watches.has_access() && !is_stale
        };
        let fresh_evidence = cluster.evidence.iter().filter(|(key, _)| !watches.is_stale(key));
        let fleet = FleetView {
            failures: fresh_evidence.filter_map(|(key, evidence)| Some((key, evidence.failure.as_deref()?))).collect(),
            cluster: state,
            overrides,
        };
        let mut signals = Vec::new();
        for detector in DETECTORS.iter().filter(|detector| overrides.is_enabled(detector.kind)) {
            let detector_signals = match detector.check {
                DetectorCheck::Cluster(check) => views.iter().filter_map(check).collect(),
                DetectorCheck::Fleet(check) => check(&fleet),
                _ => continue,
            };
            signals.extend(detector_signals.into_iter().map(|signal| (detector.kind, signal)));
        }
        let pending = signals.iter().map(|(kind, signal)| (*kind, signal.subject.clone()));
        let active_conditions: Vec<_> = pending
            .chain(
                state
                    .cluster_scope
                    .findings
                    .iter()
                    .map(|open_finding| (open_finding.kind, open_finding.subject.clone())),
            )
            .collect();
        let input = lifecycle::LifecycleInput {
            now,
            key: None,
            state: &state.cluster_scope,
            overrides,
            max_severity: Severity::Critical,
            freshness: watches.get_freshness(None),
            is_first_evaluation: false,
            is_snapshot: self.mode == EngineMode::Snapshot,
            first_start: state.first_start,
            cluster_findings: &[],
            part_of: None,
            can_check: &can_check,
            target: &self.config.target,
        };
        let update = cluster.lifecycle.update(&input, signals);
        let next_poll_at = (!update.active_conditions.is_empty() || !state.cluster_scope.findings.is_empty())
            .then(|| now + TimeDelta((now - cluster.changed_at).0 / 10).max(SETTLE_DELAY));
        cluster.next_evaluation_at = update.next_evaluation_at.into_iter().chain(next_poll_at).min();
        let is_inhibitor = |kind: &FindingKind| {
            *kind == FindingKind::MassFailure || DETECTORS.iter().any(|detector| detector.inhibited_by.contains(kind))
        };
        let has_resolved = update
            .changes
            .iter()
            .any(|(event, finding)| *event == FindingEvent::Resolved && is_inhibitor(&finding.kind));
        if has_resolved {
            cluster.next_evaluation_at = Some(now + BATCH_WINDOW);
        }
        let has_inhibition_ended = cluster
            .active_conditions
            .iter()
            .any(|condition| is_inhibitor(&condition.0) && !active_conditions.contains(condition));
        (cluster.active_conditions, cluster.down_controllers) = (active_conditions, down_controllers);
        update.confirmation_needed_at.into_iter().for_each(|since| self.watches.request_confirmation(None, since, now));
        for (event, finding) in update.changes {
            self.journal.record_for_cluster(self.now, RecordPayload::Finding { event, finding: Box::new(finding) });
        }
        if has_inhibition_ended {
            let scheduled_keys: Vec<_> = self.schedule.timers.iter().map(|(_, key)| key.clone()).collect();
            scheduled_keys.iter().for_each(|key| self.schedule_evaluation_at(key, now + SETTLE_DELAY));
        }
    }
}
