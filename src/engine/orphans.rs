//! ReplicaSets whose workload no longer exists. Their findings use the deleted workload's key.

use super::{
    BATCH_WINDOW, Engine, EngineMode,
    journal::Provenance,
    lifecycle::{self, FindingLifecycle},
};
use crate::{
    detect::check_deleted_workload,
    kubernetes::workloads::{Context, Object, ObjectIndex, WorkloadHistory},
    model::{CompactString, Kind, Labels, ObjectRef, RecordPayload, Time, TimeDelta, WorkloadKey},
};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct OrphanTracker {
    /// The missing workloads that have a finding, or may get one.
    lifecycles: BTreeMap<WorkloadKey, FindingLifecycle>,
    pub next_evaluation_at: Option<Time>,
}

impl OrphanTracker {
    pub fn get_lifecycle(&self, key: &WorkloadKey) -> Option<&FindingLifecycle> {
        self.lifecycles.get(key)
    }

    pub fn track_workload(&mut self, key: WorkloadKey, now: Time) {
        self.lifecycles.entry(key).or_default();
        self.next_evaluation_at =
            Some(self.next_evaluation_at.map_or(now + BATCH_WINDOW, |due| due.min(now + BATCH_WINDOW)));
    }
}

impl Engine {
    /// `id` is an object that has changed, or whose pods have.
    pub(super) fn track_if_orphaned(&mut self, namespace: &CompactString, id: &ObjectRef) {
        let Some(objects) = self.namespaces.get(namespace) else { return };
        let may_be_orphan = |id: &ObjectRef| matches!(objects.get_object(id), Some(Object::ReplicaSet(replica_set)) if (replica_set.is_orphaned || replica_set.counts.ready < replica_set.size) && !self.config.is_ignored(namespace, &replica_set.template.labels));
        let workload = if may_be_orphan(id) {
            objects.get_parent(id)
        } else {
            objects.get_children(id).iter().any(may_be_orphan).then_some(id)
        };
        if let Some(workload) =
            workload.filter(|workload| workload.kind.is_workload() && objects.get_object(workload).is_none())
        {
            self.orphans.track_workload(workload.to_workload_key(namespace), self.now);
        }
    }

    pub(super) fn evaluate_orphans(&mut self) {
        let (now, mut next) = (self.now, None);
        for (key, mut lifecycle) in std::mem::take(&mut self.orphans.lifecycles) {
            if self.workload(&key).is_some() {
                continue;
            }
            let is_synced = self.is_existence_known(&key)
                && [Kind::REPLICA_SET, Kind::POD].iter().all(|kind| self.watches.is_kind_synced(*kind, &key.namespace));
            let (state, history) =
                (self.journal.projection.workloads.get(&key).cloned().unwrap_or_default(), WorkloadHistory::default());
            let objects = self.namespaces.entry(key.namespace.clone()).or_default();
            let context = Context { key: &key, objects, history: &history, now };
            let signals = if is_synced {
                check_deleted_workload(&context, state.deleted_at, &self.config.overrides)
            } else {
                Vec::new()
            };
            let input = lifecycle::LifecycleInput {
                now,
                key: Some(&key),
                state: &state,
                overrides: &self.config.overrides,
                max_severity: self.config.get_max_severity(&key.namespace, &Labels::default()),
                freshness: self.watches.get_freshness(Some(&key)),
                is_first_evaluation: false,
                is_snapshot: self.mode == EngineMode::Snapshot,
                first_start: self.journal.projection.cluster.first_start,
                cluster_findings: &[],
                part_of: None,
                target: &self.config.target,
                can_check: &|_| is_synced,
            };
            let update = lifecycle.update(&input, signals);
            update
                .confirmation_needed_at
                .into_iter()
                .for_each(|since| self.watches.request_confirmation(Some(&key), since, now));
            for (event, finding) in update.changes {
                self.record(&key, Provenance::Observed, RecordPayload::Finding { event, finding: Box::new(finding) });
            }
            if !is_synced || !update.active_conditions.is_empty() || !state.findings.is_empty() {
                next = [next, update.next_evaluation_at, Some(now + TimeDelta::secs(30))].into_iter().flatten().min();
                self.orphans.lifecycles.insert(key, lifecycle);
            }
        }
        self.orphans.next_evaluation_at = next;
    }
}
