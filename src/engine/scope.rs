//! The inputs for evaluating one workload. They do not change during an evaluation.

use super::{WatchState, objects::NamespaceIndex, watches::Watches};
use crate::{
    config::Config,
    kubernetes::{
        related::namespace::NamespaceMetadata,
        workloads::{Assessment, Context, GroupOrigin, ObjectIndex, Workload, WorkloadHistory},
    },
    model::{Kind, Labels, ObjectRef, TemplateSummary, Time, WorkloadKey, WorkloadState},
    projection::ClusterState,
};

pub struct WorkloadScope<'a> {
    pub key: &'a WorkloadKey,
    pub workload: &'a dyn Workload,
    pub objects: &'a NamespaceIndex,

    pub config: &'a Config,
    pub watches: &'a Watches,
    pub cluster: &'a ClusterState,
    pub now: Time,
    /// Changes were inferred from a list, not observed on a live watch.
    pub inferred: bool,
    /// This process has not evaluated the workload before.
    pub is_first_evaluation: bool,
    /// There will be no second evaluation.
    pub is_snapshot: bool,
}

impl<'a> WorkloadScope<'a> {
    pub fn build_context<'b>(&'b self, history: &'b WorkloadHistory) -> Context<'b> {
        Context { key: self.key, objects: self.objects, history, now: self.now }
    }

    pub fn assess<'b>(&'b self, history: &'b WorkloadHistory, state: &WorkloadState) -> Assessment<'b> {
        let mut assessment = self.workload.assess(&self.build_context(history));
        for group in assessment.groups.iter_mut().filter(|group| group.origin == GroupOrigin::AttemptAtCreation) {
            group.origin = group
                .created
                .and_then(|created| state.find_revision_at(created))
                .map_or(GroupOrigin::OwnRevision, GroupOrigin::Revision);
        }
        assessment
    }

    /// The object that holds the pod template.
    pub fn get_template_source(&self) -> Option<(ObjectRef, &'a dyn Workload)> {
        match self.workload.adopted_workload() {
            Some(id) => self.objects.get_workload(&id).map(|workload| (id, workload)),
            None => Some((self.key.workload.clone(), self.workload)),
        }
    }

    pub fn get_template_summary(&self) -> TemplateSummary {
        self.get_template_source()
            .and_then(|(_, source)| source.template())
            .map(|template| template.summary())
            .unwrap_or_default()
    }

    /// The annotations listed in `config.annotations`, from the pod template or else from the objects' metadata.
    pub fn collect_annotations(&self) -> Labels {
        let source = self.get_template_source().map_or(self.workload, |(_, source)| source);
        let annotation_sources = [
            source.template().map(|template| &template.annotations),
            Some(&source.meta().annotations),
            Some(&self.workload.meta().annotations),
        ];
        let find_annotation =
            |name| Some((name, annotation_sources.iter().flatten().find_map(|annotations| annotations.get(name))?));
        self.config.annotations.iter().map(String::as_str).filter_map(find_annotation).collect()
    }

    /// Returns `timestamp`, capped at `now`, for a change that was not observed live. Otherwise returns `now`.
    pub fn resolve_timestamp(&self, timestamp: Option<Time>) -> Time {
        match timestamp {
            Some(timestamp) if self.inferred || self.is_first_evaluation => timestamp.min(self.now),
            _ => self.now,
        }
    }

    pub fn get_namespace_metadata(&self) -> Option<&'a NamespaceMetadata> {
        (self.objects as &dyn ObjectIndex).get_related(None)
    }

    /// Whether the workload or its namespace is being deleted. A namespace's pods are deleted before its workloads.
    pub fn is_being_deleted(&self) -> bool {
        self.workload.meta().deletion_timestamp.is_some()
            || self.get_namespace_metadata().is_some_and(|metadata| metadata.is_terminating)
    }

    /// If Namespaces cannot be watched: the time until which a deletion of the namespace would explain that all its
    /// pods were deleted and none was replaced.
    pub fn get_suspected_deletion_end(&self, assessment: &Assessment) -> Option<Time> {
        let can_watch_namespaces =
            self.watches.get_state(Kind::NAMESPACE, &self.key.namespace) == Some(WatchState::Live);
        let has_other_explanation =
            assessment.size == 0 || assessment.groups.iter().any(|group| group.create_failure.is_some());
        self.objects.get_deletion_end(self.now).filter(|_| !can_watch_namespaces && !has_other_explanation)
    }

    pub fn can_observe_pods(&self) -> bool {
        let mut kinds = self.key.workload.kind.intermediate_kinds().iter().chain(&[Kind::POD]);
        kinds.all(|kind| self.watches.get_state(*kind, &self.key.namespace) == Some(WatchState::Live))
            && !(self.is_snapshot && self.has_omitted_pods())
    }

    /// A dump may hold the pods of some namespaces or workloads only.
    fn has_omitted_pods(&self) -> bool {
        let (has_reported_pods, has_observed_pods) = self.objects.check_pod_presence(&self.key.workload);
        !has_observed_pods && (has_reported_pods || self.get_template_source().is_none())
    }
}
