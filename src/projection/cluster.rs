//! The state that belongs to no workload: controllers, gaps, and what cannot be observed.

use crate::model::{
    CompactString, ControllerInstance, GapReason, Kind, PresenceEvent, Record, RecordPayload, Time, UnobservedResource,
    WatchOutage, WorkloadKey, WorkloadState,
};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterState {
    /// Faults that began before this time are preexisting.
    pub first_start: Option<Time>,
    #[serde(rename = "updated")]
    pub updated_at: Time,
    /// Holds the cluster-level findings.
    #[serde(rename = "own")]
    pub cluster_scope: Arc<WorkloadState>,
    pub controllers: Vec<ObservedController>,
    /// Gaps that have begun and not ended.
    #[serde(rename = "blind")]
    pub open_gaps: Vec<(GapReason, Time, String)>,
    /// Sorted by resource.
    #[serde(rename = "unseen")]
    pub outages: Vec<(UnobservedResource, WatchOutage)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ObservedController {
    pub instance: ControllerInstance,
    /// The time of the latest upgrade, and the previous version.
    #[serde(rename = "upgraded")]
    pub last_upgrade: Option<(Time, CompactString)>,
}

impl ClusterState {
    /// `record` may be about the cluster or about a workload.
    pub fn apply(&mut self, record: &Record) {
        self.updated_at = self.updated_at.max(record.time);
        match &record.payload {
            RecordPayload::Workload { event: PresenceEvent::Deleted | PresenceEvent::Unwatched, .. } => {
                self.controllers.retain(|controller| Some(&controller.instance.deployment) != record.key.as_ref());
            }
            _ if record.key.is_some() => {}
            RecordPayload::Rekeyed => {}
            RecordPayload::Watching => self.first_start = self.first_start.or(Some(record.time)),
            RecordPayload::Gap { since, until, reason, detail } => {
                self.open_gaps.retain(|(open_reason, ..)| open_reason != reason);
                if until.is_none() {
                    self.open_gaps.push((*reason, *since, detail.clone()));
                }
            }
            RecordPayload::WatchCoverage { resource, outage } => self.set_outage(resource, outage.as_ref()),
            RecordPayload::Controller { instance, previous_version, .. } => {
                let position = self
                    .controllers
                    .iter()
                    .position(|controller| controller.instance.deployment == instance.deployment);
                let previous_upgrade = position.and_then(|position| self.controllers.remove(position).last_upgrade);
                let last_upgrade = previous_version.clone().map(|version| (record.time, version)).or(previous_upgrade);
                self.controllers.push(ObservedController { instance: (**instance).clone(), last_upgrade });
            }
            _ => Arc::make_mut(&mut self.cluster_scope).apply(record),
        }
    }

    pub fn get_outage(&self, resource: &UnobservedResource) -> Option<&WatchOutage> {
        self.outages.binary_search_by(|(candidate, _)| candidate.cmp(resource)).ok().map(|index| &self.outages[index].1)
    }

    fn set_outage(&mut self, resource: &UnobservedResource, outage: Option<&WatchOutage>) {
        let index = self.outages.partition_point(|(candidate, _)| candidate < resource);
        let existing_count = usize::from(self.get_outage(resource).is_some());
        self.outages.splice(index..index + existing_count, outage.map(|outage| (resource.clone(), outage.clone())));
    }

    /// The outage that prevents a full evaluation of `key`, and whether the workload object itself may be stale.
    pub fn find_workload_outage(&self, key: &WorkloadKey) -> Option<(WatchOutage, bool)> {
        // A gap without a per-watch outage applies to all watches.
        let covers_all = |reason| matches!(reason, GapReason::Downtime | GapReason::Store) || self.outages.is_empty();
        if let Some((_, since, detail)) = self.open_gaps.iter().find(|(reason, ..)| covers_all(*reason)) {
            return Some((WatchOutage::new(*since, detail), true));
        }
        let (workload_kind, namespace) = (key.workload.kind, || Some(key.namespace.clone()));
        let object =
            UnobservedResource { kind: workload_kind, namespace: namespace(), name: Some(key.workload.name.clone()) };
        let watches = workload_kind
            .iter_dependencies()
            .flat_map(|kind| [None, namespace()].map(|namespace| UnobservedResource { kind, namespace, name: None }));
        [object].into_iter().chain(watches).find_map(|resource| {
            let hides_pods = resource.kind == Kind::POD || workload_kind.intermediate_kinds().contains(&resource.kind);
            Some((
                self.get_outage(&resource).filter(|outage| hides_pods || !outage.is_missing_from_dump)?.clone(),
                resource.kind == workload_kind,
            ))
        })
    }

    /// A warning that names the objects that exist but cannot be decoded.
    pub fn format_decode_warning(&self) -> Option<String> {
        let to_key = |(resource, _): &(UnobservedResource, _)| {
            Some(resource.kind.to_object_ref(resource.name.clone()?).to_workload_key(resource.namespace.as_ref()?))
        };
        let mut keys = self.outages.iter().filter_map(to_key);
        Some(match (keys.next()?, keys.count()) {
            (only, 0) => format!("{only} cannot be decoded, so it is not evaluated"),
            (first, other_count) => {
                format!("{first} and {other_count} more cannot be decoded, so they are not evaluated")
            }
        })
    }
}
