//! The objects of one namespace, joined by owner. They may arrive in any order.

use super::related::RelatedObjects;
use crate::{
    kubernetes::{
        related::{
            Related,
            event::Warning,
            pod::{EventHint, Pod, PodState},
            service::Service,
        },
        workloads::{Object, ObjectIndex, Workload},
    },
    model::{CompactString, Kind, ObjectRef, SETTLE_DELAY, Time, TimeDelta, dedup_key},
};
use foldhash::{HashMap, quality::FixedState};
use std::hash::BuildHasher;

const MAX_WARNINGS_PER_OBJECT: usize = 6;
/// The limit on Events for objects that are not indexed, per namespace between two sweeps.
const MAX_UNMATCHED_EVENTS: usize = 2000;
const WARNING_LIFETIME: TimeDelta = TimeDelta::hours(2);

/// An entry of the ownership graph. It is created on the first reference, possibly before its object arrives.
#[derive(Default)]
struct ObjectNode {
    object: Option<Object>,
    owner: Option<ObjectRef>,
    adopter: Option<Box<ObjectRef>>,
    children: Vec<ObjectRef>,
    pods: Vec<u64>,
    warnings: Vec<Warning>,
    /// The number of the latest list when it was last seen.
    last_list_number: u32,
}

#[derive(Default)]
pub struct NamespaceIndex {
    nodes: HashMap<ObjectRef, Box<ObjectNode>>,
    pods: HashMap<u64, (Box<Pod>, u32)>,
    /// Events that came before their pod.
    early_hints: HashMap<u64, Vec<EventHint>>,
    unmatched_event_count: usize,
    pub related: RelatedObjects,
    /// When the workloads would be deleted, if the latest pod deletions were part of a namespace deletion.
    deletion_end: Time,
}

fn hash_pod_name(name: &str) -> u64 {
    FixedState::default().hash_one(name)
}

fn remove_item<T: PartialEq>(items: &mut Vec<T>, item: &T) {
    if let Some(index) = items.iter().position(|candidate| candidate == item) {
        items.swap_remove(index);
    }
    if items.len() * 4 <= items.capacity() {
        items.shrink_to_fit();
    }
}

impl NamespaceIndex {
    pub fn get_workload(&self, id: &ObjectRef) -> Option<&dyn Workload> {
        self.get_object(id)?.as_workload()
    }

    /// The adopter or else the owner of `id`. That object may not exist.
    pub fn get_parent(&self, id: &ObjectRef) -> Option<&ObjectRef> {
        let node = self.nodes.get(id)?;
        node.adopter.as_deref().or(node.owner.as_ref())
    }

    /// The topmost existing ancestor of `id`. The loop terminates because `KindInfo::owns` has no cycle.
    pub fn find_root<'a>(&'a self, mut id: &'a ObjectRef) -> &'a ObjectRef {
        while let Some(parent) = self.get_parent(id).filter(|parent| self.get_object(parent).is_some()) {
            id = parent;
        }
        id
    }

    /// Returns whether `id` or a descendant reports pods in its status, and whether any of their pods is indexed.
    pub fn check_pod_presence(&self, id: &ObjectRef) -> (bool, bool) {
        let Some(node) = self.nodes.get(id) else { return (false, false) };
        let has_reported_pods = node.object.as_ref().and_then(Object::counts).is_some_and(|counts| counts.total > 0);
        let child_results = node.children.iter().map(|child| self.check_pod_presence(child));
        child_results.fold((has_reported_pods, !node.pods.is_empty()), |combined, child| {
            (combined.0 || child.0, combined.1 || child.1)
        })
    }

    pub fn iter_ids(&self) -> impl Iterator<Item = &ObjectRef> {
        self.nodes.iter().filter(|(_, node)| node.object.is_some()).map(|(id, _)| id)
    }

    pub fn iter_pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.values().map(|(pod, _)| &**pod)
    }

    pub fn get_pod(&self, name: &str) -> Option<&Pod> {
        self.pods.get(&hash_pod_name(name)).map(|(pod, _)| &**pod)
    }

    pub fn object_count(&self) -> usize {
        self.nodes.len() + self.related.entry_count()
    }

    /// `None` if any pod is live, or that time has passed.
    pub fn get_deletion_end(&self, now: Time) -> Option<Time> {
        Some(self.deletion_end).filter(|end| now < *end && !self.pods.values().any(|(pod, _)| pod.is_live()))
    }

    pub fn pod_count(&self) -> usize {
        self.pods.len()
    }

    /// The number of pods whose Events arrived before the pod.
    pub fn early_event_count(&self) -> usize {
        self.early_hints.len()
    }

    fn get_or_insert_node(&mut self, id: &ObjectRef) -> &mut ObjectNode {
        self.nodes.entry(id.clone()).or_default()
    }

    fn remove_if_unused(&mut self, id: &ObjectRef) {
        if self.nodes.get(id).is_some_and(|node| node.is_unused()) {
            self.nodes.remove(id);
        }
    }

    /// Upserts an object, or removes it if `object` is `None`. Returns the previous version.
    pub fn set_object(
        &mut self,
        id: &ObjectRef,
        object: Option<Object>,
        owner: Option<ObjectRef>,
        list_number: u32,
    ) -> Option<Object> {
        let adopted = object.as_ref().and_then(|object| object.as_workload()?.adopted_workload());
        let node = self.get_or_insert_node(id);
        node.last_list_number = list_number;
        let previous = std::mem::replace(&mut node.object, object);
        if node.owner != owner {
            if let Some(previous_ref) = std::mem::replace(&mut node.owner, owner.clone()) {
                remove_item(&mut self.get_or_insert_node(&previous_ref).children, id);
                self.remove_if_unused(&previous_ref);
            }
            if let Some(owner) = owner {
                let children = &mut self.get_or_insert_node(&owner).children;
                children.reserve_exact(1 + children.len() / 4);
                children.push(id.clone());
            }
        }
        if let Some(released) = previous
            .as_ref()
            .and_then(|object| object.as_workload()?.adopted_workload())
            .filter(|previous_ref| Some(previous_ref) != adopted.as_ref())
        {
            self.get_or_insert_node(&released).adopter.take_if(|adopter| **adopter == *id);
            self.remove_if_unused(&released);
        }
        if let Some(adopted) = adopted {
            self.get_or_insert_node(&adopted).adopter.get_or_insert_with(|| Box::new(id.clone()));
        }
        self.remove_if_unused(id);
        previous
    }

    /// Upserts or removes a pod, and returns the previous version. `observed_at` is `None` if it comes from a list.
    pub fn set_pod(
        &mut self,
        name: &str,
        pod: Option<Box<Pod>>,
        observed_at: Option<Time>,
        list_number: u32,
    ) -> Option<Box<Pod>> {
        let id = hash_pod_name(name);
        let previous = self.pods.remove(&id).map(|(pod, _)| pod);
        let early_hints = self.early_hints.remove(&id).unwrap_or_default();
        let has_owner_changed =
            previous.as_ref().map(|pod| &pod.shared_fields.owner) != pod.as_ref().map(|pod| &pod.shared_fields.owner);
        if has_owner_changed && let Some(previous) = &previous {
            remove_item(&mut self.get_or_insert_node(&previous.shared_fields.owner).pods, &id);
            self.remove_if_unused(&previous.shared_fields.owner);
        }
        let Some(mut pod) = pod else { return previous };
        if let Some(grace_end) = pod.deletion_deadline {
            // The namespace controller checks for remaining pods at intervals of half their grace period.
            let half_grace = TimeDelta(observed_at.map_or(0, |now| (grace_end - now).0 / 2));
            self.deletion_end = self.deletion_end.max(grace_end + half_grace + SETTLE_DELAY + SETTLE_DELAY);
        }
        let sibling = self
            .nodes
            .get(&pod.shared_fields.owner)
            .and_then(|node| self.pods.get(node.pods.last()?))
            .map(|(sibling, _)| sibling);
        if let Some(matching_pod) =
            previous.iter().chain(sibling).find(|other| other.shared_fields == pod.shared_fields)
        {
            pod.shared_fields = matching_pod.shared_fields.clone();
        }
        let same_pod = previous.as_ref().filter(|previous| previous.created_at == pod.created_at);
        if pod.state != PodState::Finished
            && let Some(fault) = pod.fault.as_deref_mut()
        {
            let now = observed_at.unwrap_or(fault.since);
            match same_pod.as_ref().and_then(|previous| previous.fault.as_deref()) {
                Some(previous_fault) if previous_fault.is_continued_by(fault, now) => {
                    fault.since = previous_fault.since
                }
                _ if fault.crash_recovery.is_none() => fault.since = now,
                _ => {}
            }
        }
        if let Some(previous) = same_pod.filter(|previous| previous.oom_kill_count > 0) {
            let new_oom_kills =
                if pod.oom_kill_count > 0 { pod.restart_count.saturating_sub(previous.restart_count) } else { 0 };
            pod.oom_kill_count = previous.oom_kill_count.saturating_add(new_oom_kills);
        }
        pod.hints = same_pod.map(|previous| previous.hints.clone()).unwrap_or_default();
        early_hints.into_iter().for_each(|hint| pod.add_hint(hint));
        if has_owner_changed {
            self.get_or_insert_node(&pod.shared_fields.owner.clone()).pods.push(id);
        }
        self.pods.insert(id, (pod, list_number));
        previous
    }

    pub fn add_hint(&mut self, pod: &str, warning: &Warning) {
        let Some(hint) = warning.to_pod_hint() else { return };
        if let Some((pod, _)) = self.pods.get_mut(&hash_pod_name(pod)) {
            pod.add_hint(hint);
        } else if self.early_hints.len() < MAX_UNMATCHED_EVENTS {
            let pending_hints = self.early_hints.entry(hash_pod_name(pod)).or_default();
            pending_hints.drain(..pending_hints.len().saturating_sub(MAX_WARNINGS_PER_OBJECT));
            pending_hints.push(hint);
        }
    }

    pub fn add_warning(&mut self, id: &ObjectRef, warning: Warning) {
        self.unmatched_event_count += usize::from(!self.nodes.contains_key(id));
        if self.unmatched_event_count > MAX_UNMATCHED_EVENTS && !self.nodes.contains_key(id) {
            return;
        }
        let warnings = &mut self.get_or_insert_node(id).warnings;
        let key = dedup_key(&warning.reason, &warning.message);
        let repeated = warnings
            .iter()
            .position(|existing| dedup_key(&existing.reason, &existing.message) == key)
            .map(|index| warnings.remove(index));
        let (first, last) = repeated.map_or((warning.first_seen, warning.last_seen), |existing| {
            (existing.first_seen.min(warning.first_seen), existing.last_seen.max(warning.last_seen))
        });
        warnings.insert(
            warnings.partition_point(|existing| existing.last_seen <= last),
            Warning { first_seen: first, last_seen: last, ..warning },
        );
        warnings.drain(..warnings.len().saturating_sub(MAX_WARNINGS_PER_OBJECT));
    }

    pub fn mark_listed(&mut self, id: &ObjectRef, list_number: u32) {
        if id.kind == Kind::POD {
            self.pods
                .get_mut(&hash_pod_name(&id.name))
                .into_iter()
                .for_each(|(_, last_list_number)| *last_list_number = list_number);
        }
        self.nodes.get_mut(id).into_iter().for_each(|node| node.last_list_number = list_number);
        self.related.mark_listed(id, list_number);
    }

    /// The objects of `kind` that have not been observed since list `list_number` began.
    pub fn find_unlisted(&self, kind: Kind, list_number: u32) -> Vec<ObjectRef> {
        let mut ids: Vec<_> = if kind == Kind::POD {
            self.pods
                .values()
                .filter(|(_, last_list_number)| *last_list_number < list_number)
                .map(|(pod, _)| kind.to_object_ref(&*pod.name))
                .collect()
        } else {
            let nodes =
                self.nodes.iter().filter(|(_, node)| node.object.is_some() && node.last_list_number < list_number);
            let ids = nodes.map(|(id, _)| id).chain(self.related.find_unlisted(list_number));
            ids.filter(|id| id.kind == kind).cloned().collect()
        };
        ids.sort();
        ids
    }

    /// Removes expired Events. Returns whether the index still has entries.
    pub fn remove_expired_events(&mut self, now: Time) -> bool {
        self.unmatched_event_count = 0;
        self.early_hints
            .retain(|_, early_hints| early_hints.iter().any(|hint| now - hint.last_seen < TimeDelta::mins(5)));
        self.nodes.retain(|_, node| {
            node.warnings.retain(|warning| now - warning.last_seen < WARNING_LIFETIME);
            node.warnings.shrink_to_fit();
            !node.is_unused()
        });
        self.early_hints.shrink_to_fit();
        self.object_count() + self.pod_count() + self.early_event_count() > 0
    }
}

impl ObjectNode {
    fn is_unused(&self) -> bool {
        self.object.is_none()
            && self.adopter.is_none()
            && self.children.is_empty()
            && self.pods.is_empty()
            && self.warnings.is_empty()
    }
}

impl ObjectIndex for NamespaceIndex {
    fn get_object(&self, id: &ObjectRef) -> Option<&Object> {
        self.nodes.get(id)?.object.as_ref()
    }

    fn get_children(&self, id: &ObjectRef) -> &[ObjectRef] {
        self.nodes.get(id).map_or(&[], |node| &node.children)
    }

    fn get_pods(&self, owner: &ObjectRef) -> Vec<&Pod> {
        self.nodes
            .get(owner)
            .into_iter()
            .flat_map(|node| &node.pods)
            .filter_map(|id| Some(&*self.pods.get(id)?.0))
            .collect()
    }

    fn get_service(&self, name: &str) -> Option<&Service> {
        self.related.get(&Kind::SERVICE.to_object_ref(name))
    }

    fn find_related(&self, subject: Option<&ObjectRef>) -> &[(CompactString, std::sync::Arc<dyn Related>)] {
        self.related.find_by_subject(subject)
    }

    fn get_warnings(&self, id: &ObjectRef) -> &[Warning] {
        self.nodes.get(id).map_or(&[], |node| &node.warnings)
    }
}
