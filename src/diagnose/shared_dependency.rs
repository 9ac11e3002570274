//! Identifies the external dependency that a failure implicates, and that other workloads may share.

use super::Evidence;
use crate::{
    kubernetes::related::pod::Pod,
    model::{Cause, CauseSubject, FaultSource, ImageReference, Reason},
};

impl Evidence<'_> {
    /// Such as `registry registry.example` or `node a`. It is the stored `subject` of a `mass-failure` and a label of
    /// its alert, so it must not be reworded.
    pub fn find_shared_dependency(&self, cause: &Cause) -> Option<String> {
        match (cause.subject.as_deref(), cause.fault_source) {
            (Some(CauseSubject::Image { image, error }), _) => Some(match error {
                Some(error) if error.is_specific_to_image() => format!("image {image}"),
                _ => format!("registry {}", ImageReference::parse(image).get_registry()),
            }),
            _ if cause.reason == Reason::Sandbox => Some("pod networking".into()),
            (_, Some(FaultSource::Node)) => {
                let mut failing = self.assessment.pods().filter(|pod| {
                    !pod.is_ready() && pod.diagnose_unready(self.context.now).fault_source == cause.fault_source
                });
                Some(failing.find_map(Pod::node).map_or("the nodes".into(), |node| format!("node {node}")))
            }
            (Some(CauseSubject::Webhook { name }), _) => Some(format!("admission webhook {name}")),
            (_, Some(FaultSource::Quota)) => Some(format!("the quota of namespace {}", self.context.key.namespace)),
            (_, Some(FaultSource::MetricsServer)) => Some("the metrics server".into()),
            (Some(CauseSubject::Capacity), _) => Some("capacity".into()),
            _ => None,
        }
    }
}
