//! Matches Services to a workload's pods by selector, and counts the serving pods.

use super::objects::NamespaceIndex;
use crate::{
    kubernetes::{
        related::{
            pod::{Pod, PodState},
            service::Service,
        },
        workloads::{Assessment, ObjectIndex, Traffic},
    },
    model::{CompactString, Labels, ObjectState, Replicas, RevisionCount},
};
use std::sync::Arc;

const MAX_RECORDED_SERVICES: usize = 8;

impl NamespaceIndex {
    fn get_selector(&self, service: &str) -> Option<&Labels> {
        Some(&self.get_service(service)?.selector)
    }

    fn find_services<'a>(&'a self, pod_labels: &'a Labels) -> impl Iterator<Item = (&'a CompactString, &'a Service)> {
        self.related.find_by_label::<Service>(pod_labels).filter(|(_, service)| service.selector.selects(pod_labels))
    }

    pub fn has_matching_pod(&self, service: &str, predicate: impl Fn(&Pod) -> bool) -> bool {
        self.get_selector(service).is_some_and(|selector| {
            self.iter_pods().any(|pod| predicate(pod) && selector.selects(&pod.shared_fields.labels))
        })
    }

    /// The Services that select a workload's pods, including those that used to and now select no live pod.
    fn find_workload_services(
        &self,
        assessment: &Assessment,
        recorded_services: &[CompactString],
    ) -> Vec<CompactString> {
        let mut names: Vec<CompactString> = match &assessment.traffic {
            Traffic::RoutedOnly => return Vec::new(),
            Traffic::Service(name) => return self.get_selector(name).map(|_| name.clone()).into_iter().collect(),
            Traffic::AnyService => {
                let mut shared_field_sets: Vec<_> = assessment.pods().map(|pod| &pod.shared_fields).collect();
                shared_field_sets.dedup_by(|a, b| Arc::ptr_eq(a, b));
                shared_field_sets
                    .into_iter()
                    .flat_map(|shared_fields| self.find_services(&shared_fields.labels))
                    .map(|(name, _)| name.clone())
                    .collect()
            }
        };
        if names.is_empty() {
            let previous_template = assessment.previous_group().and_then(|group| group.template);
            let has_pods = assessment.pods().next().is_some();
            names.extend(
                recorded_services
                    .iter()
                    .chain(
                        previous_template
                            .into_iter()
                            .flat_map(|template| self.find_services(&template.labels))
                            .map(|(name, _)| name),
                    )
                    .filter(|name| {
                        self.get_selector(name).is_some() && !(has_pods && self.has_matching_pod(name, Pod::is_live))
                    })
                    .cloned(),
            );
        }
        names.sort();
        names.dedup();
        names.truncate(MAX_RECORDED_SERVICES);
        names
    }

    /// Returns a workload's pod counts and Service names. `get_previous_ports` returns the last good release's ports.
    pub fn count_replicas<'a>(
        &self,
        assessment: &Assessment,
        recorded: &ObjectState,
        get_previous_ports: &dyn Fn() -> Option<&'a Labels>,
    ) -> (Replicas, Vec<CompactString>) {
        let services = self.find_workload_services(assessment, &recorded.private_state.services);

        let counts = assessment.groups.iter().filter(|group| group.live_pods().next().is_some()).map(|group| {
            let pods: Vec<_> = group.live_pods().collect();
            let mut revision_count = RevisionCount {
                revision: group.revision.clone(),
                pods: pods.len() as u32,
                ready: group.count_ready(),
                images: Some(group.get_images(recorded.private_state.template.as_ref()))
                    .filter(|images| *images != recorded.images)
                    .unwrap_or_else(|| recorded.images.clone()),
                restarts: pods.iter().map(|pod| u32::from(pod.restart_count)).sum(),
                oom_kills: pods.iter().map(|pod| u32::from(pod.oom_kill_count)).sum(),
                ..RevisionCount::default()
            };
            for similar_pods in pods.chunk_by(|a, b| Arc::ptr_eq(&a.shared_fields, &b.shared_fields)) {
                let (shared_fields, count_pods) = (&similar_pods[0].shared_fields, |predicate: fn(&Pod) -> bool| {
                    similar_pods.iter().filter(|pod| predicate(pod)).count() as u32
                });
                let selecting_services: Vec<&Service> = match &assessment.traffic {
                    Traffic::RoutedOnly => Vec::new(),
                    Traffic::Service(name) => Vec::from_iter(
                        self.get_service(name).filter(|service| service.selector.selects(&shared_fields.labels)),
                    ),
                    Traffic::AnyService => {
                        self.find_services(&shared_fields.labels).map(|(_, service)| service).collect()
                    }
                };
                let is_reachable = match &assessment.traffic {
                    Traffic::AnyService if services.is_empty() => true,
                    // The Service is not observed, so assume that it no longer selects a rejected revision.
                    Traffic::Service(_) if services.is_empty() => group.rejected_at.is_none(),
                    _ => {
                        !selecting_services.is_empty()
                            && !selecting_services
                                .iter()
                                .any(|service| service.has_lost_target_ports(&shared_fields.ports, get_previous_ports))
                    }
                };
                if is_reachable || group.is_routed {
                    revision_count.serving += count_pods(Pod::is_ready);
                }
                if selecting_services.iter().any(|service| service.routes_to_unready) {
                    revision_count.exposed += count_pods(|pod| pod.state == PodState::Unready);
                    if selecting_services.iter().all(|service| service.routes_to_unready) {
                        revision_count.serving +=
                            count_pods(|pod| pod.state == PodState::Unready && pod.fault.is_none());
                    }
                }
            }
            revision_count
        });
        let revisions: Box<[_]> = counts.collect();
        (
            Replicas {
                size: assessment.size,
                serving: revisions.iter().map(|revision_count| revision_count.serving).sum(),
                available: assessment.available,
                revisions,
            },
            services,
        )
    }
}
