//! Updates the object index, and schedules an evaluation of the affected workload.

use super::{BATCH_WINDOW, Engine, journal::Provenance, objects::NamespaceIndex};
use crate::{
    kubernetes::{
        decoding::{ObjectBody, ObjectUpdate},
        related::pod::Pod,
        workloads::{Object, ObjectIndex, PodCounts},
    },
    model::{CompactString, Kind, ObjectRef, RecordPayload, Scale, WorkloadKey},
};

impl Engine {
    fn get_namespace_mut(&mut self, namespace: &CompactString) -> &mut NamespaceIndex {
        self.namespaces.entry(namespace.clone()).or_default()
    }

    pub(super) fn find_root_workload(&self, namespace: &CompactString, id: &ObjectRef) -> Option<WorkloadKey> {
        Some(self.namespaces.get(namespace)?.find_root(id).to_workload_key(namespace))
            .filter(|key| self.trackers.contains_key(key))
    }

    pub(super) fn upsert_object(&mut self, ObjectUpdate { namespace, id, owner, body }: ObjectUpdate) {
        let provenance = self.watches.get_provenance(id.kind, &namespace);
        self.clear_undecodable(&namespace, &id);
        match body {
            ObjectBody::Object(object) => self.set_object(&namespace, &id, Some(object), owner, provenance),
            ObjectBody::Pod(pod) => self.set_pod(&namespace, &id.name, pod, provenance),
            ObjectBody::Related(object) => self.set_related(&id.to_workload_key(&namespace), Some(object)),
            ObjectBody::Warning(Some((subject, warning))) if subject.kind == Kind::POD => {
                self.get_namespace_mut(&namespace).add_hint(&subject.name, &warning);
                let owner = self
                    .get_namespace_mut(&namespace)
                    .get_pod(&subject.name)
                    .filter(|pod| !pod.is_ready())
                    .map(|pod| pod.shared_fields.owner.clone());
                owner
                    .and_then(|owner| self.find_root_workload(&namespace, &owner))
                    .inspect(|key| self.schedule_evaluation(key));
            }
            ObjectBody::Warning(Some((subject, warning))) => {
                self.get_namespace_mut(&namespace).add_warning(&subject, warning);
                self.find_root_workload(&namespace, &subject)
                    .inspect(|key| self.observe_workload(key, false, Provenance::Observed));
            }
            ObjectBody::Warning(None) => {}
        }
    }

    pub(super) fn remove_object(&mut self, namespace: &CompactString, id: &ObjectRef, provenance: Provenance) {
        self.clear_undecodable(namespace, id);
        if id.kind == Kind::POD {
            self.set_pod(namespace, &id.name, None, provenance);
        } else if id.kind.is_workload() || self.get_namespace_mut(namespace).get_object(id).is_some() {
            self.set_object(namespace, id, None, None, provenance);
        } else {
            self.set_related(&id.to_workload_key(namespace), None);
        }
    }

    fn set_object(
        &mut self,
        namespace: &CompactString,
        id: &ObjectRef,
        object: Option<Object>,
        owner: Option<ObjectRef>,
        provenance: Provenance,
    ) {
        let (previous_root, list_number) = (self.find_root_workload(namespace, id), self.watches.list_number());
        let get_adopted = |object: &Option<Object>| object.as_ref()?.as_workload()?.adopted_workload();
        let (adopted, size, counts) =
            (get_adopted(&object), object.as_ref().and_then(Object::size), object.as_ref().and_then(Object::counts));
        let previous = self.get_namespace_mut(namespace).set_object(id, object, owner, list_number);
        self.track_if_orphaned(namespace, id);
        if !self.started {
            return;
        }
        let is_workload = id.kind.is_workload();
        if is_workload {
            let owned_workloads = self
                .get_namespace_mut(namespace)
                .get_children(id)
                .iter()
                .filter(|child| previous.is_none() && child.kind.is_workload())
                .cloned()
                .collect::<Vec<_>>();
            let members = [get_adopted(&previous), adopted].into_iter().flatten().chain(owned_workloads);
            [id.clone()]
                .into_iter()
                .chain(members)
                .for_each(|id| self.reconcile(&id.to_workload_key(namespace), provenance));
        }
        let root = self.find_root_workload(namespace, id);
        previous_root
            .filter(|previous| Some(previous) != root.as_ref())
            .inspect(|previous| self.schedule_evaluation(previous));
        let Some(key) = root else { return };
        if let Some(previous) = previous {
            self.compare_versions(&key, id, previous.size().zip(size), previous.counts().zip(counts), provenance);
        }
        if is_workload { self.observe_workload(&key, false, provenance) } else { self.schedule_evaluation(&key) }
    }

    /// Compares two successive versions of an object to detect a resize, a count change or a no-op write.
    fn compare_versions(
        &mut self,
        key: &WorkloadKey,
        id: &ObjectRef,
        sizes: Option<(u32, u32)>,
        counts: Option<(PodCounts, PodCounts)>,
        provenance: Provenance,
    ) {
        self.with_workload(key, provenance, |scope, tracker, out| {
            let (now, resized) = (scope.now, sizes.filter(|(from, to)| from != to));
            tracker.activity.reset_if_explained(out.state());
            match (resized, scope.objects.get_workload(id), counts) {
                (Some((from, to)), Some(workload), _) => out.record(RecordPayload::Scale(Scale {
                    object: id.clone(),
                    from,
                    to,
                    manager: workload.meta().find_replicas_manager(),
                })),
                (Some((from, to)), None, _) => tracker.activity.record_resize(id, to > from, now),
                (None, _, Some((previous, current))) if previous != current && *id == key.workload => {
                    tracker.counts_changed_at = now
                }
                (None, _, Some((previous, current)))
                    if previous == current && !scope.inferred && now - tracker.pod_changed_at > BATCH_WINDOW =>
                {
                    tracker.activity.record_rewrite(id, now);
                }
                _ => {}
            }
        });
    }

    fn set_pod(&mut self, namespace: &CompactString, name: &str, pod: Option<Box<Pod>>, provenance: Provenance) {
        let (now, list_number, is_observed) =
            (self.now, self.watches.list_number(), self.started && provenance == Provenance::Observed);
        let objects = self.namespaces.entry(namespace.clone()).or_default();
        let previous = objects.set_pod(name, pod, is_observed.then_some(now), list_number);
        let current = objects.get_pod(name);
        if !self.started || current == previous.as_deref() {
            if is_observed
                && let Some(key) = previous.and_then(|pod| self.find_root_workload(namespace, &pod.shared_fields.owner))
            {
                self.record_rewrite(&key, &Kind::POD.to_object_ref(name));
            }
            return;
        }
        let (was_live, is_live) = (previous.as_deref().is_some_and(Pod::is_live), current.is_some_and(Pod::is_live));
        let owners = [current, previous.as_deref()].map(|pod| pod.map(|pod| pod.shared_fields.owner.clone()));
        for (index, owner) in owners.iter().enumerate().filter(|(index, _)| *index == 0 || owners[0] != owners[1]) {
            let Some((owner, key)) =
                owner.as_ref().and_then(|owner| Some((owner, self.find_root_workload(namespace, owner)?)))
            else {
                owner.iter().for_each(|owner| self.track_if_orphaned(namespace, owner));
                continue;
            };
            if is_observed
                && let Some((tracker, state)) =
                    self.trackers.get_mut(&key).zip(self.journal.projection.workloads.get(&key))
            {
                tracker.pod_changed_at = now;
                tracker.activity.reset_if_explained(state);
                match (was_live, is_live && index == 0) {
                    (true, false) => tracker.activity.record_pod_end(owner, name),
                    (false, true) => tracker.activity.record_pod_creation(owner, name, now),
                    _ => {}
                }
            }
            self.schedule_evaluation(&key);
        }
    }

    pub(super) fn record_rewrite(&mut self, key: &WorkloadKey, id: &ObjectRef) {
        let Some((tracker, state)) = self.trackers.get_mut(key).zip(self.journal.projection.workloads.get(key)) else {
            return;
        };
        tracker.activity.reset_if_explained(state);
        if tracker.activity.record_rewrite(id, self.now) {
            self.schedule_evaluation(key);
        }
    }
}
