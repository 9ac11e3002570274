//! Tracks watch coverage: starts the engine, reconciles after a gap, and records unobserved resources.

use super::{Engine, EngineMode, journal::Provenance};
use crate::{
    model::{
        CompactString, GapReason, Kind, ObjectRef, RecordPayload, Time, UnobservedResource, WatchOutage, WorkloadKey,
        WorkloadState,
    },
    source::{Watch, WatchStatus},
};

impl Engine {
    /// Whether the cached state of workload `key` may be stale.
    pub fn is_stale(&self, key: &WorkloadKey) -> bool {
        self.watches.is_stale(key) || self.undecodable.contains_key(key)
    }

    /// Whether the initial lists are complete and no gap is open.
    pub fn has_watch_coverage(&self) -> bool {
        self.started && self.journal.projection.cluster.open_gaps.is_empty()
    }

    /// Whether any kind of workload may be read.
    pub fn has_access(&self) -> bool {
        self.watches.has_access()
    }

    /// Takes the watches to request an [`Observation::Confirmed`](crate::source::Observation) from.
    /// After the first call, a finding opens only once the watches that it depends on have confirmed.
    pub fn take_confirmation_requests(&mut self) -> Vec<Watch> {
        std::mem::take(self.watches.confirmation_queue.get_or_insert_default())
    }

    /// Whether all events for `key` before `time` have arrived. If not, requests confirmation from its watches.
    pub fn confirm_delivery(&mut self, key: &WorkloadKey, time: Time) -> bool {
        self.watches.request_confirmation(Some(key), time, self.now);
        self.watches.get_freshness(Some(key)).confirmed_until >= time
    }

    pub(super) fn apply_watch_status(&mut self, watch: &Watch, status: &WatchStatus) {
        let (mut gaps, list_number) = self.watches.apply_status(watch, status, self.now);
        let in_scope = |namespace: &CompactString| {
            watch.namespace.as_ref().is_none_or(|watched_namespace| watched_namespace == namespace)
        };
        if self.started {
            gaps.extend(self.watches.update_access_gap(self.now));
            gaps.into_iter().for_each(|gap| self.journal.record_for_cluster(self.now, gap));
            self.record_watch_coverage(watch);
            self.schedule_cluster_evaluation();
        }
        if let Some(list_number) = list_number {
            self.remove_unlisted(watch, list_number, in_scope);
        }
        let has_recovered = matches!(status, WatchStatus::Listed | WatchStatus::Resumed | WatchStatus::Absent);
        if !self.started && self.watches.is_synced() {
            self.start();
            self.queue_reconciliation(|_| true);
        } else if self.started && has_recovered && !watch.kind.is_advisory() {
            self.queue_reconciliation(in_scope);
        }
    }

    fn remove_unlisted(&mut self, watch: &Watch, list_number: u32, in_scope: impl Fn(&CompactString) -> bool) {
        let unlisted_keys = self.namespaces.iter().filter(|(name, _)| in_scope(name));
        let unlisted_keys = unlisted_keys.flat_map(|(name, objects)| {
            objects.find_unlisted(watch.kind, list_number).into_iter().map(|id| id.to_workload_key(name))
        });
        let is_unlisted = |(key, last_list_number): &(&WorkloadKey, &u32)| {
            key.workload.kind == watch.kind && in_scope(&key.namespace) && **last_list_number < list_number
        };
        let mut deleted_keys: Vec<_> =
            unlisted_keys.chain(self.undecodable.iter().filter(is_unlisted).map(|(key, _)| key.clone())).collect();
        deleted_keys.sort();
        deleted_keys.iter().for_each(|key| self.remove_object(&key.namespace, &key.workload, Provenance::Inferred));
    }

    fn start(&mut self) {
        (self.started, self.schedule.swept_at) = (true, self.now);
        for (reason, since, detail) in self.journal.projection.cluster.open_gaps.clone() {
            let until = Some(self.down_since().unwrap_or(self.now).max(since));
            self.journal.record_for_cluster(self.now, RecordPayload::Gap { since, until, reason, detail });
        }
        if let Some(since) = self.down_since() {
            self.record_gap(since.min(self.now), self.now, GapReason::Downtime, "rollout-audit was not running".into());
        }
        if self.journal.projection.cluster.first_start.is_none() && self.mode != EngineMode::Snapshot {
            self.journal.record_for_cluster(self.now, RecordPayload::Watching);
        }
        for (key, state) in self.journal.projection.iter_current() {
            iter_observed_kinds(key, state).for_each(|kind| self.watches.require_watch(kind, &key.namespace, self.now));
        }
        self.watches.update_access_gap(self.now);
        self.watches
            .build_open_gap_records()
            .into_iter()
            .for_each(|gap| self.journal.record_for_cluster(self.now, gap));
        self.journal
            .projection
            .cluster
            .outages
            .clone()
            .into_iter()
            .for_each(|(resource, _)| self.record_coverage(resource));
        let watches: Vec<_> = self.watches().map(|(watch, _)| watch.clone()).collect();
        watches.iter().for_each(|watch| self.record_watch_coverage(watch));
        self.undecodable.clone().keys().for_each(|key| self.record_object_coverage(key));
    }

    /// Marks `key` as undecodable. Its last decoded state is kept, and it is not treated as deleted.
    pub(super) fn record_undecodable(&mut self, key: WorkloadKey) {
        let list_number = self.watches.list_number();
        self.namespaces
            .get_mut(&key.namespace)
            .into_iter()
            .for_each(|objects| objects.mark_listed(&key.workload, list_number));
        if !key.workload.kind.is_advisory() && self.undecodable.insert(key.clone(), list_number).is_none() {
            self.record_object_coverage(&key);
        }
    }

    /// Clears the undecodable mark of an object that was decoded or deleted.
    pub(super) fn clear_undecodable(&mut self, namespace: &CompactString, id: &ObjectRef) {
        if !self.undecodable.is_empty() && self.undecodable.remove(&id.to_workload_key(namespace)).is_some() {
            self.record_object_coverage(&id.to_workload_key(namespace));
        }
    }

    fn record_watch_coverage(&mut self, watch: &Watch) {
        self.record_coverage(UnobservedResource { kind: watch.kind, namespace: watch.namespace.clone(), name: None });
    }

    fn record_object_coverage(&mut self, WorkloadKey { namespace, workload }: &WorkloadKey) {
        self.record_coverage(UnobservedResource {
            kind: workload.kind,
            namespace: Some(namespace.clone()),
            name: Some(workload.name.clone()),
        });
    }

    /// Records the outage status of `resource` if it differs from the recorded one.
    fn record_coverage(&mut self, resource: UnobservedResource) {
        let outage = match resource
            .name
            .clone()
            .zip(resource.namespace.as_ref())
            .map(|(name, namespace)| resource.kind.to_object_ref(name).to_workload_key(namespace))
        {
            Some(key) => self.undecodable.get(&key).map(|_| WatchOutage::new(self.now, "it cannot be decoded")),
            None => {
                self.watches.get_outage(&Watch { kind: resource.kind, namespace: resource.namespace.clone() }).cloned()
            }
        };
        let recorded_outage = self.journal.projection.cluster.get_outage(&resource);
        let outage = outage.map(|outage| WatchOutage {
            since: recorded_outage.map_or(outage.since, |recorded_outage| recorded_outage.since),
            ..outage
        });
        if self.started && outage.as_ref() != recorded_outage {
            self.journal.record_for_cluster(self.now, RecordPayload::WatchCoverage { resource, outage });
        }
    }
}

/// The kinds that a workload's records show to have been readable.
fn iter_observed_kinds(key: &WorkloadKey, state: &WorkloadState) -> impl Iterator<Item = Kind> {
    let (workload_kind, object) = (key.workload.kind, &state.object);
    let pod_kinds =
        workload_kind.intermediate_kinds().iter().copied().chain([Kind::POD]).filter(|_| object.replicas_at != Time(0));
    [workload_kind]
        .into_iter()
        .chain(pod_kinds)
        .chain((!object.private_state.services.is_empty()).then_some(Kind::SERVICE))
}
