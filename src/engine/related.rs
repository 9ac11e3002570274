//! Stores the objects of related kinds, and schedules the workloads affected by a change to one.

use super::Engine;
use crate::{
    kubernetes::related::{Related, Subject},
    model::{CompactString, Labels, ObjectRef, WorkloadKey},
};
use foldhash::HashMap;
use std::{collections::hash_map::Entry, hash::Hash, sync::Arc};

type NamedObject = (CompactString, Arc<dyn Related>);

/// The part of the index that belongs to one namespace. Cluster-scoped objects are in the namespace `""`.
#[derive(Default)]
pub struct RelatedObjects {
    /// The namespace's own objects, each with the number of the latest list when it was last observed.
    by_id: HashMap<ObjectRef, (Arc<dyn Related>, u32)>,
    /// Each object with a selector, under the rarest of its labels, so that a pod's labels find it without a scan.
    by_label: HashMap<Box<str>, Vec<NamedObject>>,
    /// The objects of any namespace whose subject is this object or, for `None`, the whole namespace.
    by_subject: HashMap<Option<ObjectRef>, Vec<NamedObject>>,
}

fn remove_entry<K: Eq + Hash>(index: &mut HashMap<K, Vec<NamedObject>>, key: K, object: &Arc<dyn Related>) {
    if let Entry::Occupied(mut entry) = index.entry(key) {
        entry.get_mut().retain(|(_, other)| !Arc::ptr_eq(other, object));
        if entry.get().is_empty() {
            entry.remove();
        }
    }
}

impl RelatedObjects {
    pub fn entry_count(&self) -> usize {
        self.by_id.len() + self.by_subject.len()
    }

    pub fn get<T: Related>(&self, id: &ObjectRef) -> Option<&T> {
        self.by_id.get(id)?.0.downcast_ref()
    }

    pub fn find_by_subject(&self, subject: Option<&ObjectRef>) -> &[NamedObject] {
        self.by_subject.get(&subject.cloned()).map_or(&[], Vec::as_slice)
    }

    /// The objects whose selector has one of `labels`. The caller must still check the rest of the selector.
    pub fn find_by_label<'a, T: Related>(
        &'a self,
        labels: &'a Labels,
    ) -> impl Iterator<Item = (&'a CompactString, &'a T)> {
        let candidates = labels.pairs().filter_map(|pair| self.by_label.get(pair)).flatten();
        candidates.filter_map(|(name, object)| Some((name, object.downcast_ref()?)))
    }

    pub fn mark_listed(&mut self, id: &ObjectRef, list_number: u32) {
        self.by_id.get_mut(id).into_iter().for_each(|(_, last_list_number)| *last_list_number = list_number);
    }

    /// The objects that have not been observed since list `list_number` began.
    pub fn find_unlisted(&self, list_number: u32) -> impl Iterator<Item = &ObjectRef> {
        self.by_id.iter().filter(move |(_, (_, last_list_number))| *last_list_number < list_number).map(|(id, _)| id)
    }
}

impl Engine {
    fn get_related_mut(&mut self, namespace: &str) -> &mut RelatedObjects {
        &mut self.namespaces.entry(namespace.into()).or_default().related
    }

    /// Replaces the object at `key`, or removes it if `object` is `None`.
    pub(super) fn set_related(&mut self, key: &WorkloadKey, object: Option<Arc<dyn Related>>) {
        let list_number = self.watches.list_number();
        let index = &mut self.get_related_mut(&key.namespace).by_id;
        if let Some(((previous, last_list_number), object)) = index.get_mut(&key.workload).zip(object.as_deref())
            && (**previous).equals(object)
        {
            *last_list_number = list_number;
            return;
        }
        let object = object.filter(|object| !object.get_subjects(key).is_empty());
        let previous = match &object {
            Some(object) => index.insert(key.workload.clone(), (object.clone(), list_number)),
            None => index.remove(&key.workload),
        };
        let previous = previous.map(|(previous, _)| previous);
        previous.iter().for_each(|previous| self.remove_subjects(key, previous));
        object.iter().for_each(|object| self.add_subjects(key, object));
        let versions = previous.iter().chain(&object);
        let workloads = versions.flat_map(|version| self.find_affected_workloads(key, &**version));
        for workload in std::collections::BTreeSet::from_iter(workloads) {
            if previous.as_ref().is_some_and(|previous| previous.is_churn_evidence()) {
                self.record_rewrite(&workload, &key.workload);
            }
            self.schedule_evaluation(&workload);
        }
    }

    fn add_subjects(&mut self, key: &WorkloadKey, object: &Arc<dyn Related>) {
        for subject in object.get_subjects(key) {
            let entry = match subject {
                Subject::Object(target) => {
                    self.get_related_mut(&target.namespace).by_subject.entry(Some(target.workload)).or_default()
                }
                Subject::Namespace(namespace) => self.get_related_mut(namespace).by_subject.entry(None).or_default(),
                Subject::Pods(selector) => {
                    let index = &mut self.get_related_mut(&key.namespace).by_label;
                    let rarest = selector.pairs().min_by_key(|pair| index.get(*pair).map_or(0, Vec::len));
                    index.entry(rarest.unwrap_or_default().into()).or_insert_with(|| Vec::with_capacity(1))
                }
            };
            entry.push((key.workload.name.clone(), object.clone()));
        }
    }

    fn remove_subjects(&mut self, key: &WorkloadKey, object: &Arc<dyn Related>) {
        for subject in object.get_subjects(key) {
            match subject {
                Subject::Object(target) => {
                    remove_entry(&mut self.get_related_mut(&target.namespace).by_subject, Some(target.workload), object)
                }
                Subject::Namespace(namespace) => {
                    remove_entry(&mut self.get_related_mut(namespace).by_subject, None, object)
                }
                Subject::Pods(selector) => {
                    let index = &mut self.get_related_mut(&key.namespace).by_label;
                    selector.pairs().chain([""]).for_each(|pair| remove_entry(index, pair.into(), object));
                }
            }
        }
    }

    fn find_affected_workloads(&self, key: &WorkloadKey, object: &dyn Related) -> Vec<WorkloadKey> {
        let find_users = |namespace| {
            let workloads = self.journal.projection.iter_namespace(namespace);
            let users = workloads.filter(|(_, state)| object.is_used_by(&key.workload.name, state));
            users.map(|(key, _)| key.clone()).collect()
        };
        let subjects = if self.started { object.get_subjects(key) } else { Vec::new() };
        let workloads = subjects.into_iter().flat_map(|subject| match subject {
            Subject::Object(target) => Vec::from_iter(self.find_root_workload(&target.namespace, &target.workload)),
            Subject::Namespace(namespace) => find_users(namespace),
            Subject::Pods(_) => find_users(&key.namespace),
        });
        workloads.collect()
    }
}
