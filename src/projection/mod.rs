//! The state of the cluster and of every workload: the result of applying all records in order.

mod cluster;
pub mod releases;
mod summary;
mod workload;

pub use cluster::ClusterState;

use crate::model::{Finding, Kind, Record, RecordPayload, Time, WorkloadKey, WorkloadState};
use std::{collections::BTreeMap, sync::Arc};

/// Cheap to clone, since each workload's state is shared until it changes. Readers work on a clone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StateProjection {
    pub cluster: ClusterState,
    pub workloads: BTreeMap<WorkloadKey, Arc<WorkloadState>>,
}

impl StateProjection {
    pub fn apply(&mut self, record: &Record) {
        self.cluster.apply(record);
        if record.payload == RecordPayload::Rekeyed {
            return self.clear_digests();
        }
        let Some(key) = &record.key else { return };
        match self.workloads.get_mut(key) {
            Some(state) => Arc::make_mut(state).apply(record),
            // A migration writes these for workloads that were deleted and pruned earlier.
            None if matches!(record.payload, RecordPayload::Release(_) | RecordPayload::Identity(_)) => {}
            None => Arc::make_mut(self.workloads.entry(key.clone()).or_default()).apply(record),
        }
    }

    /// Call when later digests will not match the stored ones, which would make every template appear changed.
    pub fn clear_digests(&mut self) {
        self.workloads.values_mut().for_each(|state| Arc::make_mut(state).clear_digests());
    }

    pub fn iter_current(&self) -> impl Iterator<Item = (&WorkloadKey, &WorkloadState)> {
        self.workloads.iter().map(|(key, state)| (key, &**state)).filter(|(_, state)| state.is_current())
    }

    pub fn iter_namespace(&self, namespace: &str) -> impl Iterator<Item = (&WorkloadKey, &Arc<WorkloadState>)> {
        self.workloads
            .range(Kind::MIN.to_object_ref("").to_workload_key(namespace)..)
            .take_while(move |(key, _)| key.namespace == namespace)
    }

    pub fn open_findings(&self) -> impl Iterator<Item = &Finding> {
        self.cluster.cluster_scope.findings.iter().chain(self.workloads.values().flat_map(|state| &state.findings))
    }

    /// Removes from the open findings any writing command that an earlier release stored, because it does not name
    /// its cluster. A running daemon replaces the steps at its next evaluation.
    pub fn remove_unguarded_commands(&mut self) {
        for state in [&mut self.cluster.cluster_scope].into_iter().chain(self.workloads.values_mut()) {
            if state.findings.iter().any(Finding::has_unguarded_command) {
                let findings =
                    Arc::make_mut(state).findings.iter_mut().filter(|finding| finding.has_unguarded_command());
                findings.for_each(Finding::clear_unguarded_steps);
            }
        }
    }

    /// Drops workloads deleted before `time`. Their history is still found in the store, by name.
    pub fn prune_deleted(&mut self, time: Time) {
        self.workloads
            .retain(|_, state| !state.findings.is_empty() || state.deleted_at.is_none_or(|deleted| deleted >= time));
    }
}
