//! Decides which objects are tracked as standalone workloads: first observation, adoption, release and deletion.

use super::{
    Engine, EngineMode, WatchState, journal::Provenance, tracker::WorkloadTracker, transitions::build_condition_labels,
};
use crate::{
    detect::{ChurnActivity, ClusterEvidence},
    kubernetes::workloads::WorkloadHistory,
    model::{
        Attempt, AttemptEvent, CompactString, Finding, FindingEvent, Labels, LinkEvent, ObjectRef, Outcome,
        PresenceEvent, RecordPayload, TimeDelta, WorkloadKey, WorkloadState,
    },
};

/// An object younger than this when first observed is recorded as created.
const NEW_OBJECT_MAX_AGE: TimeDelta = TimeDelta::mins(1);

enum Classification {
    Deleted,
    Unwatched,
    /// A member of this parent workload, which may not exist.
    Member(ObjectRef),
    Standalone,
}

impl Engine {
    /// Whether the index reliably shows if `key` exists.
    pub(super) fn is_existence_known(&self, key: &WorkloadKey) -> bool {
        self.watches.is_kind_synced(key.workload.kind, &key.namespace) && !self.undecodable.contains_key(key)
    }

    fn classify_workload(&self, key: &WorkloadKey) -> Option<Classification> {
        let (namespace, id) = (&key.namespace, &key.workload);
        let objects = self.namespaces.get(namespace);
        let recorded_parent = self.journal.projection.workloads.get(key).and_then(|state| state.object.parent.as_ref());
        if self.watches.get_state(id.kind, namespace).is_none() {
            return Some(Classification::Unwatched);
        }
        let Some((objects, workload)) = objects.and_then(|objects| Some((objects, objects.get_workload(id)?))) else {
            return self.is_existence_known(key).then_some(Classification::Deleted);
        };
        match objects.get_parent(id).filter(|parent| {
            self.watches.get_state(parent.kind, namespace) != Some(WatchState::Forbidden)
                || objects.get_workload(parent).is_some()
        }) {
            Some(parent) => Some(Classification::Member(parent.clone())),
            None if recorded_parent
                .is_some_and(|parent| !self.is_existence_known(&parent.to_workload_key(namespace))) =>
            {
                None
            }
            None if self.config.is_ignored(namespace, &workload.meta().labels) => Some(Classification::Unwatched),
            None => Some(Classification::Standalone),
        }
    }

    /// Updates the records to match the current classification of `key`. Does nothing while that is unknown.
    pub(super) fn reconcile(&mut self, key: &WorkloadKey, provenance: Provenance) {
        let Some(classification) = self.classify_workload(key) else { return };
        let state = self.journal.projection.workloads.get(key).cloned().unwrap_or_default();
        let is_recorded = state.is_current() || state.object.parent.is_some() || !state.findings.is_empty();
        match classification {
            Classification::Deleted if !state.is_current() && state.object.parent.is_none() && is_recorded => {
                self.orphans.track_workload(key.clone(), self.now)
            }
            Classification::Deleted if is_recorded => self.close_workload(key, provenance, PresenceEvent::Deleted),
            Classification::Unwatched if is_recorded => self.close_workload(key, provenance, PresenceEvent::Unwatched),
            Classification::Member(parent) if state.object.parent.as_ref() != Some(&parent) => {
                self.reconcile(&parent.to_workload_key(&key.namespace), provenance);
                if self.trackers.contains_key(&parent.to_workload_key(&key.namespace)) {
                    self.untrack_workload(key, provenance);
                    self.record_link(key, provenance, LinkEvent::Adopted, parent, None);
                } else if state.is_current() {
                    self.close_workload(key, provenance, PresenceEvent::Unwatched);
                }
            }
            Classification::Standalone => self.track_workload(key, provenance, &state),
            _ => {}
        }
    }

    fn track_workload(&mut self, key: &WorkloadKey, provenance: Provenance, state: &WorkloadState) {
        let Some(meta) = self
            .namespaces
            .get(&key.namespace)
            .and_then(|objects| objects.get_workload(&key.workload))
            .map(|workload| workload.meta())
        else {
            return;
        };
        // Hand-written dumps have no UIDs.
        let uid = if meta.uid.is_empty() { "-" } else { &meta.uid };
        if state.object.uid == uid && self.trackers.contains_key(key) {
            return;
        }
        let (uid, is_current) = (CompactString::from(uid), state.is_current());
        let is_new = meta.generation <= 1
            && meta.creation_timestamp.is_some_and(|created| self.now - created < NEW_OBJECT_MAX_AGE)
            && state.object.parent.is_none()
            && self.mode != EngineMode::Snapshot;
        if let Some(parent) = state.object.parent.clone() {
            let parent_state = self.journal.projection.workloads.get(&parent.to_workload_key(&key.namespace));
            let is_parent_deleted = self.namespaces[&key.namespace].get_workload(&parent).is_none();

            let has_recently_served = self
                .trackers
                .get(&parent.to_workload_key(&key.namespace))
                .is_some_and(|parent| parent.serving.is_recent(self.now));
            let served_through = parent_state
                .filter(|parent_state| {
                    is_parent_deleted && (parent_state.object.replicas.serving > 0 || has_recently_served)
                })
                .map(|parent_state| parent_state.object.private_state.services.clone());
            self.record_link(key, provenance, LinkEvent::Released, parent, served_through);
        } else if is_current && state.object.uid != uid {
            self.close_workload(key, provenance, PresenceEvent::Deleted);
        }
        *self.cluster.workload_counts.entry(key.controller().slug).or_default() += 1;
        self.trackers.insert(
            key.clone(),
            Box::new(WorkloadTracker {
                is_creation_observed: is_new,
                budget: self.journal.budgets.remove(key).unwrap_or_default(),
                changed_at: self.now,
                activity: ChurnActivity::new(self.now),
                ..WorkloadTracker::default()
            }),
        );
        if !is_current || state.object.uid != uid {
            self.with_workload(key, provenance, |scope, _, out| {
                let conditions = build_condition_labels(
                    &scope.workload.build_report(&scope.build_context(&WorkloadHistory::default())),
                );
                out.record(RecordPayload::Workload {
                    event: if is_new { PresenceEvent::Created } else { PresenceEvent::Seen },
                    uid,
                    conditions,
                });
            });
        }
        self.schedule_evaluation_at(key, self.now);
    }

    fn record_link(
        &mut self,
        member: &WorkloadKey,
        provenance: Provenance,
        event: LinkEvent,
        parent: ObjectRef,
        served_through: Option<Vec<CompactString>>,
    ) {
        let payload =
            RecordPayload::Link { event, parent: parent.clone(), member: member.workload.clone(), served_through };
        self.record(&parent.to_workload_key(&member.namespace), provenance, payload.clone());
        self.record(member, provenance, payload);
    }

    /// Stops tracking a workload, ends its open attempt and resolves its findings.
    fn untrack_workload(&mut self, key: &WorkloadKey, provenance: Provenance) {
        self.cancel_evaluation(key);
        if let Some(tracker) = self.trackers.remove(key) {
            *self.cluster.workload_counts.entry(key.controller().slug).or_default() -= 1;
            self.journal.budgets.insert(key.clone(), tracker.budget);
        }
        self.set_evidence(key, ClusterEvidence::default());
        let Some(state) = self.journal.projection.workloads.get(key).cloned() else { return };
        if let Some(attempt) = state.open_attempt() {
            let state = Attempt { outcome: Some(Outcome::Superseded), ended_at: Some(self.now), ..attempt.clone() };
            self.record(
                key,
                provenance,
                RecordPayload::Attempt { event: AttemptEvent::Ended, state: Box::new(state), progressed_at: None },
            );
        }
        for open_finding in &state.findings {
            self.record(
                key,
                provenance,
                RecordPayload::Finding {
                    event: FindingEvent::Resolved,
                    finding: Box::new(Finding { resolved_at: Some(self.now), ..open_finding.clone() }),
                },
            );
        }
    }

    fn close_workload(&mut self, key: &WorkloadKey, provenance: Provenance, event: PresenceEvent) {
        let Some(state) = self.journal.projection.workloads.get(key).cloned() else { return };
        // Reconcile its members first, while its records still show whether it was serving.
        if state.is_current()
            && self.namespaces.get(&key.namespace).is_none_or(|objects| objects.get_workload(&key.workload).is_none())
        {
            state
                .linked_objects
                .iter()
                .map(|member| member.to_workload_key(&key.namespace))
                .filter(|member| key.workload.kind.can_adopt() && !member.workload.kind.can_adopt())
                .for_each(|member| self.reconcile(&member, provenance));
        }
        self.untrack_workload(key, provenance);
        self.record(
            key,
            provenance,
            RecordPayload::Workload { event, uid: state.object.uid.clone(), conditions: Labels::default() },
        );
    }
}
